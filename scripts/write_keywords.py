"""Write galviz/core/keywords.py from the declared settings."""

import inspect
from pathlib import Path
from textwrap import fill

import galviz
from galviz.core.signatures import list_keywords
from galviz.fibers.planning.survey import ClassOptions
from galviz.fibers.targets.options import TargetOptions
from galviz.trees.readers.options import OpenOptions

MODULE_PATH = Path(__file__).parents[1] / "galviz" / "core" / "keywords.py"
HEADER = '''"""The keywords of each entry point, for editors and type checkers.

scripts/write_keywords.py generates this file from the declared settings.
"""

from collections.abc import Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any, TypedDict

if TYPE_CHECKING:
    from pandas import DataFrame
'''
ENTRY_POINTS = {
    "ForestKeywords": (galviz.open_forest, OpenOptions),
    "StellarMassKeywords": (galviz.StellarMassModel, galviz.StellarMassModel),
    "ClassKeywords": (galviz.open_classes, ClassOptions),
    "SurveyKeywords": (galviz.Survey, galviz.Survey),
    "PlannerKeywords": (galviz.FiberPlanner, galviz.FiberPlanner),
    "TargetKeywords": (galviz.open_targets, TargetOptions),
    "SchedulerKeywords": (galviz.FiberScheduler, galviz.FiberScheduler),
    "ProgramKeywords": (galviz.ProgramPlanner, galviz.ProgramPlanner),
}


def build_module() -> str:
    """Return the source of one TypedDict for each entry point."""
    lines = [HEADER]
    for class_name, (entry_point, owner) in ENTRY_POINTS.items():
        function = entry_point.__init__ if inspect.isclass(entry_point) else entry_point
        explicit_names = inspect.getargs(function.__code__).args
        lines += ["", f"class {class_name}(TypedDict, total=False):"]
        lines.append(f'    """The keywords of ``{entry_point.__name__}``."""\n')
        for keyword in list_keywords(owner):
            if keyword.name not in explicit_names:
                lines.append(f"    {keyword.name}: {keyword.annotation}")
                docstring = f'"""{keyword.description}"""'
                lines.append(fill(docstring, 100, initial_indent="    ", subsequent_indent="    "))
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    MODULE_PATH.write_text(build_module(), encoding="utf-8")
