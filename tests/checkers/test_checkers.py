"""Each checker scores a valid result as calculated by hand, and rejects an invalid one."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.checkers.inputs import CheckError

CLASSES = "class,exposures,count\na,1,4\nb,2,4\n"
PLAN_OPTIONS = ("--fibers", 2, "--exposures", 4)
# For the pointing (0, 0, 0), fiber 1 is at (-6.93, 4) mm and fiber 2 at (-13.86, 0) mm, with
# x = 320 dec and y = -320 ra. Targets b and c are 0.3 mm apart, midway between the two fibers.
TARGETS = """id,ra,dec,class,exposures,resolution
a,-0.0125,-0.02,x,1,L
b,-0.0063,-0.032,x,2,L
c,-0.0063,-0.033,y,1,L
d,0,-0.045,y,1,L
medium,0,-0.044,y,1,M
far,5,5,y,1,L
"""
POINTING = ("--pointing", 0, 0, 0)
VALID_ROWS = "1,1,a 1,2,d 2,1,b"


@pytest.fixture
def write_file(tmp_path):
    def write(name, text):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


@pytest.fixture
def write_schedule(write_file):
    def write(rows):
        header = "exposure,fiber,id,pointing_ra,pointing_dec,pointing_pa,year\n"
        body = "".join(f"{row},0,0,0,2026\n" for row in rows.split())
        return write_file("targets.csv", TARGETS), write_file("schedule.csv", header + body)

    return write


@pytest.fixture
def halos():
    """300 main branches of two halos each."""
    uid = np.arange(600)
    is_root = uid % 2 == 0
    mass = np.where(is_root, 1e12, 1e11)
    return pd.DataFrame(
        {
            "uid": uid,
            "desc_uid": np.where(is_root, -1, uid - 1),
            "forest_id": uid // 2,
            "redshift": np.where(is_root, 0, 1),
            "mass": mass,
            "stellar_mass": mass * 10 ** np.random.default_rng(0).normal(-2, 0.1, 600),
        }
    )


@pytest.fixture
def check_halos(checker, halos, write_file):
    header, body = halos.to_csv(index=False).split("\n", 1)
    trees_path = write_file("trees.csv", f"#{header}\n#types\n#units\n{body}")
    return lambda name, result: checker(name, trees_path, write_file("out.csv", result.to_csv()))


def test_checkers_do_not_import_galviz():
    sources = [path.read_text() for path in Path(__file__).parent.glob("*.py")]
    assert not [text for text in sources if re.search(r"(?m)^\s*(from|import) galviz", text)]


def test_valid_plan_is_scored(checker, write_file):
    plan_path = write_file("plan.csv", "fiber,class,galaxies\n1,a,3\n2,b,2\n")
    scores = checker("check_plan", write_file("classes.csv", CLASSES), plan_path, *PLAN_OPTIONS)
    assert scores == {"min_completion": 2 / 4, "time_bound": 8 / 12, "time_used": 7 / 8}


@pytest.mark.parametrize(
    ("rows", "rule"),
    [
        ("1,a,0.5", "non-negative integers"),
        ("1,a,-1", "non-negative integers"),
        ("3,a,1", "numbered 1 to 2"),
        ("1,c,1", "in the class table"),
        ("1,a,1\n1,b,2", "exceeds its exposures"),
        ("1,a,4\n2,a,1", "exceeds its size"),
    ],
)
def test_invalid_plan_is_rejected(checker, write_file, rows, rule):
    plan_path = write_file("plan.csv", f"fiber,class,galaxies\n{rows}\n")
    with pytest.raises(CheckError, match=rule):
        checker("check_plan", write_file("classes.csv", CLASSES), plan_path, *PLAN_OPTIONS)


def test_valid_schedule_is_scored(checker, write_schedule):
    paths, expected = write_schedule(VALID_ROWS), {"completed": 2, "wasted_exposures": 1}
    schedule_scores = checker("check_schedule", *paths, *POINTING)
    assert schedule_scores == expected | {"min_completion": 1 / 3, "reachable": 5}
    program_scores = checker("check_program", *paths)
    assert program_scores == expected | {"min_completion": 1 / 4, "exposures": 2, "targets": 6}


@pytest.mark.parametrize(("name", "options"), [("check_schedule", POINTING), ("check_program", ())])
@pytest.mark.parametrize(
    ("rows", "rule"),
    [
        ("1,1,unknown", "every id is a target"),
        ("1,2395,a", "numbered 1 to 2394"),
        ("1,1,a 1,1,b", "one target per fiber"),
        ("1,1,b 1,2,b", "one fiber per target"),
        ("1,1,d", "fibers reach"),
        ("1,1,b 1,2,c", "no collisions"),
    ],
)
def test_invalid_schedule_is_rejected(checker, write_schedule, name, options, rows, rule):
    with pytest.raises(CheckError, match=rule):
        checker(name, *write_schedule(rows), *options)


def test_schedule_must_respect_reach_table_and_exposure_count(checker, write_schedule, write_file):
    paths, reach_path = write_schedule(VALID_ROWS), write_file("reach.csv", "id,fiber\na,1\nd,2\n")
    with pytest.raises(CheckError, match="fibers reach"):
        checker("check_schedule", *paths, "--reach", reach_path)
    with pytest.raises(CheckError, match="exposures are numbered 1 to 1"):
        checker("check_schedule", *paths, *POINTING, "--exposures", 1)


def test_program_must_respect_resolutions_and_black_dots(checker, write_schedule, write_file):
    with pytest.raises(CheckError, match="one resolution"):
        checker("check_program", *write_schedule("1,1,a 1,2,medium"))
    dots_path = write_file("dots.csv", "x,y,r\n-6.3,4,0.75\n")
    with pytest.raises(CheckError, match="black dot"):
        checker("check_program", *write_schedule(VALID_ROWS), "--black-dots", dots_path)


def test_predictions_are_scored_and_must_cover_every_halo(check_halos, halos):
    residuals = np.tile([0.1, 0.5], 300)
    predictions = halos.assign(
        log_stellar_mass=np.log10(halos.stellar_mass) - residuals, log_stellar_mass_sigma=0.3
    )
    scores = check_halos("score_predictions", predictions)
    assert (scores["bias"], scores["scatter"], scores["within_1_sigma"]) == (0.3, 0.2, 0.5)
    with pytest.raises(CheckError, match="every halo has a prediction"):
        check_halos("score_predictions", predictions[1:])


def test_biased_mock_is_detected_and_incomplete_mock_is_rejected(check_halos, halos):
    scores = check_halos("check_mock", halos)
    assert (scores["mass_function"], scores["scatter_ratio"], scores["tell_apart"]) == (0, 1, 0.5)
    scores = check_halos("check_mock", halos.assign(stellar_mass=10 * halos.stellar_mass))
    assert scores["tell_apart"] > 0.99 and scores["mass_function"] > 0.3
    with pytest.raises(CheckError, match="every halo has a stellar mass"):
        check_halos("check_mock", halos[1:])
