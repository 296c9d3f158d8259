import inspect
import runpy

import pytest

import galviz
from tests.paths import ROOT


@pytest.mark.parametrize(
    ("entry_point", "name", "annotation", "default"),
    [
        ("open_forest", "hubble", "float", 0.0),
        ("open_forest", "join", "str | PathLike[str] | DataFrame", ""),
        ("StellarMassModel", "epochs", "int", 24),
        ("open_classes", "count_column", "str", ""),
        ("Survey", "fibers", "int", 2394),
        ("FiberPlanner", "method", "str", "network"),
        ("open_targets", "ra_unit", "str", "auto"),
        ("FiberScheduler", "whole_list", "bool", False),
        ("ProgramPlanner", "broken_fibers", "Sequence[int]", []),
    ],
)
def test_entry_point_shows_each_setting_as_a_typed_keyword(entry_point, name, annotation, default):
    target = getattr(galviz, entry_point)
    parameters = inspect.signature(target).parameters
    assert (parameters[name].annotation, parameters[name].default) == (annotation, default)
    assert all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters.values())
    assert f"\n{name} : {annotation}, default {default!r}\n" in target.__doc__


def test_generated_keywords_match_the_declared_settings():
    script = runpy.run_path(ROOT / "scripts/write_keywords.py")
    assert script["MODULE_PATH"].read_text(encoding="utf-8") == script["build_module"]()
