"""Rockstar's ``out_*.list``: a file for each snapshot, whose DescID is an id in the next."""

import re
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path

from galviz.core.errors import InputError, format_list
from galviz.trees.readers.catalog import (
    Catalog,
    FileFormat,
    ReaderConfig,
    list_numbered_files,
    parse_file_number,
)
from galviz.trees.readers.columns import find_unit
from galviz.trees.readers.text import TextFiles, parse_header_value, read_start_text

_UNITS = {
    "^(M|SM$|Gas$|BH_Mass$)": "Msun/h",
    "^[XYZ]$": "Mpc/h",
    "^V": "km/s",
    r"^([Rr]|Xoff|A\[|Halfmass)": "kpc/h",
}


def find_files(path: Path) -> list[Path]:
    is_numbered = re.search(r"\d\.list(\.gz)?$", path.name)
    has_header = is_numbered and re.match(r"(ï»¿)?#ID\s+DescID\s", read_start_text(path))
    return list_numbered_files(path) if has_header else []


def read_catalog(name: str, files: list[Path], config: ReaderConfig) -> Catalog:
    files = files[::-1]  # ytree's order, so that the generated uids agree
    snapshots = [parse_file_number(path) for path in files]
    missing_snapshots = [
        earlier + 1 for later, earlier in pairwise(snapshots) if later != earlier + 1
    ]
    if missing_snapshots:
        raise InputError(
            f"The set of {name} has no file for snapshot {format_list(missing_snapshots[::-1])}. "
            "Rockstar links each file to the next, so the snapshots must be consecutive."
        )
    text_files = TextFiles(name, files)
    scale_factors = [parse_header_value(header, "a") for header in text_files.headers]
    if not all(scale_factors):
        raise InputError(
            f"{files[scale_factors.index(0)].name} does not state its scale factor (#a = )."
        )
    file_values: dict[str, Collection[float]] = {
        "scale_factor": scale_factors,
        "snapshot": snapshots,
        "desc_snapshot": [snapshot + 1 for snapshot in snapshots],
    }
    # The third column is the mass of MASS_DEFINITION. The later ones are secondary.
    has_standard_layout = len(text_files.labels) > 2 and text_files.labels[2].startswith(("M", "m"))
    primary_mass = {"mass": text_files.labels[2]} if has_standard_layout else {}
    return replace(
        text_files.read_catalog(
            config, primary_mass, partial(find_unit, units=_UNITS), file_values
        ),
        hubble=parse_header_value(text_files.headers[0], "h"),
        omega_matter=parse_header_value(text_files.headers[0], "Om"),
        box_size=parse_header_value(text_files.headers[0], "Box size"),
        ids_restart=True,
        has_star_particles=True,
    )


FORMAT = FileFormat(find_files, read_catalog)
