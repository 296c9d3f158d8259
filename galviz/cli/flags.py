"""Command-line flags derived from declared settings."""

from dataclasses import asdict, field, make_dataclass
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from galviz.core.errors import InputError
from galviz.core.model import Settings

JsonFlag = Annotated[bool, Parameter(name="--json", negative=(), help="Print one JSON object.")]
SaveFlag = Annotated[Path | None, Parameter(help="Save the run to this NetCDF file.")]
OutFlag = Annotated[Path | None, Parameter(help="Write the result as CSV, ECSV, FITS or Parquet.")]


def build_flags(owner: type[Settings], group: str, exclude: tuple[str, ...] = ()) -> Any:
    """Return a dataclass with one optional flag for each setting."""
    fields = []
    for name, setting in owner.get_declared_settings().items():
        if name not in exclude:
            default = "" if setting.default in ("", []) else f" [default: {setting.default}]"
            details = Parameter(help=f"{setting.doc}{default}", group=group)
            optional: Any = setting.flag_type
            fields.append((name, Annotated[optional | None, details], field(default=None)))
    return Annotated[
        make_dataclass(owner.__name__, fields, namespace={"owner": owner, "__module__": __name__}),
        Parameter(name="*"),
    ]


def parse_flags(flags: Any) -> dict[str, Any]:
    """Return the parsed value of each flag that is on the command line."""
    if flags is None:
        return {}
    return {
        name: flags.owner.get_setting(name).parse_value(value) if isinstance(value, str) else value
        for name, value in asdict(flags).items()
        if value is not None
    }


def require_file(file: Path | None, flags: Any) -> None:
    """Raise InputError for a reader's flag when no file is given."""
    if not file and (names := list(parse_flags(flags))):
        raise InputError(f"`{names[0]}` applies to a file. Name one.", parameters=names[:1])
