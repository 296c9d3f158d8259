"""Keyword signatures and their documentation, derived from declared settings."""

import inspect
from collections.abc import Callable
from textwrap import fill
from typing import Any, NamedTuple

from galviz.core.model import Settings
from galviz.core.parameters import Input, Setting


class Keyword(NamedTuple):
    """One setting, as a caller passes it."""

    name: str
    annotation: str
    default: object
    description: str


def list_keywords(owner: type[Settings]) -> list[Keyword]:
    """Return the settings of ``owner`` that are not data, in their order of declaration."""
    side_tables = getattr(owner, "side_tables", ())
    return [
        Keyword(
            name,
            "str | PathLike[str] | DataFrame" if name in side_tables else setting.annotation,
            setting.default,
            str(setting.doc),
        )
        for name, setting in owner.param.objects(instance=False).items()
        if isinstance(setting, Setting) and not isinstance(setting, Input)
    ]


def expand_keywords[Target: Callable[..., Any]](
    owner: type[Settings] | None = None,
) -> Callable[[Target], Target]:
    """Replace the ``**`` parameter of a function or class by the settings of ``owner``.

    ``owner`` defaults to the decorated class. The signature names each setting, and so does the
    docstring, in place of its line ``**settings``. Static tools read ``galviz.core.keywords``.
    """

    def decorator(target: Any) -> Any:
        function = vars(target)["__init__"] if isinstance(target, type) else target
        signature = inspect.signature(function)
        *explicit, _ = signature.parameters.values()
        keywords = [k for k in list_keywords(owner or target) if k.name not in signature.parameters]
        generated = [
            inspect.Parameter(
                k.name, inspect.Parameter.KEYWORD_ONLY, default=k.default, annotation=k.annotation
            )
            for k in keywords
        ]
        function.__signature__ = signature.replace(parameters=[*explicit, *generated])
        entries = (
            f"{k.name} : {k.annotation}, default {k.default!r}\n"
            + fill(k.description, 96, initial_indent="    ", subsequent_indent="    ")
            for k in keywords
        )
        target.__doc__ = (inspect.getdoc(target) or "").replace("**settings", "\n".join(entries))
        return target

    return decorator
