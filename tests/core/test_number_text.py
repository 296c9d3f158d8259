"""The constructor, a widget, a link and a flag accept the same spellings."""

import pytest

import galviz
from galviz import FiberScheduler, InputError, ProgramPlanner, StellarMassModel, Survey


@pytest.mark.parametrize(
    ("model_type", "name", "text", "expected"),
    [
        *((FiberScheduler, "broken_fibers", text, [7, 101, 102, 103])
          for text in ("7, 101 to 103", "7 101 – 103", "7; 101..103")),
        (FiberScheduler, "pointing", "34.5, -4.0", [[34.5, -4, 0]]),
        (FiberScheduler, "pointing", "34.5 −4; 35 1 20", [[34.5, -4, 0], [35, 1, 20]]),
        *((StellarMassModel, "learning_rate", text, 0.03)
          for text in ("0,03", "0,030", "3x10^-2", "3×10⁻²")),
        *((StellarMassModel, "min_halo_mass", text, 1e10)
          for text in ("10^10", "10**10", "10¹⁰", "10,000,000,000", " 1E10 ")),
        (StellarMassModel, "min_halo_mass", "10^9.5", 10**9.5),
        (StellarMassModel, "validation", "7 %", 0.07),
        (StellarMassModel, "folds", "auto", 0),
        (ProgramPlanner, "completion", "90%", 0.9),
        (Survey, "fibers", "2,000", 2000),
        (Survey, "fibers", "1e3", 1000),
    ],
)  # fmt: skip
def test_an_unambiguous_spelling_is_accepted(model_type, name, text, expected):
    assert model_type.get_setting(name).parse_value(text) == expected
    assert getattr(model_type(**{name: text}), name) == expected


@pytest.mark.parametrize(
    ("model_type", "name", "text"),
    [
        *((StellarMassModel, "min_halo_mass", text)
          for text in ("1,500", "1,2,3", "50%", "", "auto", "10^999.5", "-10^2", "nan")),
        *((Survey, "fibers", text) for text in ("1.000", "2.5", "inf")),
        (ProgramPlanner, "completion", "90"),
        (FiberScheduler, "broken_fibers", "150 to 101"),
        (FiberScheduler, "pointing", "34,5 -4,1"),
    ],
)  # fmt: skip
def test_an_ambiguous_or_invalid_spelling_is_refused(model_type, name, text):
    with pytest.raises(InputError, match=f"`{name}` cannot be"):
        model_type.get_setting(name).parse_value(text)


@pytest.mark.parametrize("text", ["-12.5", "−12,5"])
def test_position_angle_accepts_the_spellings_of_a_number(text):
    assert ProgramPlanner(position_angle=text).position_angle == -12.5


def test_a_flag_accepts_the_same_spellings(command):
    flags = ("fibers", "plan", "--method", "exact", "--fibers")
    metrics = command(*flags, "1e2", "--time-limit", "0,5")
    expected = galviz.FiberPlanner(Survey(fibers=100), method="exact").fit().metrics
    assert metrics["score"] == expected["score"]


def test_an_automatic_value_is_formatted_as_auto():
    assert StellarMassModel.format_settings({"folds": 0, "layers": 0}) == {
        "folds": "Auto",
        "layers": "0",
    }
