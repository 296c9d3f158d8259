import subprocess
import sys
from unittest.mock import Mock

import pandas as pd
import pytest

import galviz
from galviz.cli import main


def test_the_paper_preset_scores_as_published_and_reports_what_the_checker_finds(
    command, checker, real_data, tmp_path
):
    trees, out = real_data / "trees/sg256.csv", tmp_path / "p.csv"
    scores = command("trees", "train", trees, "--preset", "paper", "--folds", 5, "--out", out)
    checker_scores = checker(
        "score_predictions", trees, out, "--min-halo-mass", 1e5, "--max-stellar-mass", 1e5
    )
    assert 0.33 <= checker_scores["scatter"] <= 0.44
    for name in ("scatter", "bias", "pearson", "r2"):
        assert scores[name] == pytest.approx(checker_scores[name], abs=1e-4)


@pytest.mark.timeout(900)
def test_the_default_model_beats_the_line_on_the_papers_simulation(
    command, checker, real_data, tmp_path
):
    trees, out = real_data / "trees/sg256.csv", tmp_path / "p.csv"
    scores = command("trees", "train", trees, "--max-stellar-mass", 1e5, "--folds", 5, "--out", out)
    checker_scores = checker("score_predictions", trees, out, "--max-stellar-mass", 1e5)
    assert scores["baselines"]["linear"]["scatter"] == pytest.approx(0.343, abs=0.001)
    assert checker_scores["scatter"] <= 0.340
    assert 0.62 <= checker_scores["within_1_sigma"] <= 0.74


def test_the_network_plan_is_feasible_and_within_a_percent_of_the_optimum(
    command, checker, real_data, tmp_path
):
    size = ("--fibers", 2000, "--fields", 10)
    scores = command("fibers", "plan", *size, "--out", tmp_path / "plan.csv")
    checker_scores = checker(
        "check_plan", real_data / "fibers/pfs_classes.csv", tmp_path / "plan.csv", *size
    )
    assert checker_scores["min_completion"] == pytest.approx(scores["min_completion"])
    assert checker_scores["min_completion"] >= 0.99 * 0.654545
    assert scores["network_completion"] >= 0.95 * 0.654545


def test_a_saved_run_predicts_an_exported_forest(command, forest, tmp_path):
    forest.save(tmp_path / "trees.nc")
    main(["trees", "export", str(tmp_path / "trees.nc"), "--out", str(tmp_path / "arbor.h5")])
    assert command("trees", "info", tmp_path / "arbor.h5")["halos"] == 8000
    command(
        "trees",
        "train",
        "--epochs",
        2,
        "--max-stellar-mass",
        "inf",
        "--features",
        "position_x,position_y",
        "--save",
        tmp_path / "run.nc",
    )
    assert (
        command(
            "trees",
            "predict",
            tmp_path / "run.nc",
            tmp_path / "trees.nc",
            "--out",
            tmp_path / "p.csv",
        )["halos"]
        == 8000
    )
    assert pd.read_csv(tmp_path / "p.csv")["uid"].tolist() == forest["uid"].tolist()


def test_a_sweep_names_its_best_trial(command):
    result = command(
        "sweep",
        "fibers",
        "--method",
        "exact",
        "--fields",
        10,
        "--vary",
        "fibers=2000,100",
        "--workers",
        1,
    )
    assert result["best"] == {"fibers": 2000, "score": pytest.approx(0.654545, abs=1e-6)}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("trees info absent.csv", "absent.csv does not exist"),
        ("trees train --width 0", "from 2 to 256"),
        ("trees train --min-halo-mass nan", "--min-halo-mass cannot be nan"),
        ("trees train --out absent/p.csv", "existing directory"),
        ("trees train --out both --save both", "already an output"),
        ("trees predict run.nc trees.csv", "--out"),
        ("fibers plan --exposures 10", "row 4: class '4' needs 12"),
        ("fibers assign --broken-fibers 7-", "--broken-fibers cannot be '7-'"),
        ("sweep fibers --vary noise=0,1 --count-column n", "--count-column applies to a file"),
        ("sweep fibers --vary noise=0,05", "ambiguous"),
        ("sweep fibers --vary noise=0...5 --trials 2", "ambiguous"),
        ("sweep fibers --vary noise=0,1 --trials -1", "--trials cannot be -1"),
        ("sweep fibers --vary noise=0,1 --workers -1", "--workers cannot be -1"),
        ("serve --address 0.0.0.0", "needs a password"),
    ],
)
def test_bad_input_exits_with_status_2_and_the_remedy(arguments, message, capsys, monkeypatch):
    monkeypatch.delenv("GALVIZ_PASSWORD", raising=False)
    monkeypatch.setattr("panel.serve", lambda *_, **__: pytest.fail("a server was started"))
    with pytest.raises(SystemExit) as exit_info:
        main(arguments.split())
    assert exit_info.value.code == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("error", [MemoryError(), RuntimeError("CUDA out of memory.")])
def test_an_allocation_failure_exits_with_status_2(error, capsys, monkeypatch):
    monkeypatch.setattr("galviz.FiberPlanner.fit", Mock(side_effect=error))
    with pytest.raises(SystemExit) as exit_info:
        main(["fibers", "plan"])
    assert exit_info.value.code == 2
    assert "ran out of memory" in capsys.readouterr().err


def test_reader_notes_go_to_standard_error(tmp_path, capsys):
    (tmp_path / "t.csv").write_text("id,desc_id,mass [Msun],redshift\n1,7,1e12,0\n")
    main(["trees", "export", str(tmp_path / "t.csv"), "--out", str(tmp_path / "t.nc")])
    assert "descendant is not in the file" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("code", "heavy_modules"),
    [
        ("import galviz.cli; galviz.cli.main(['--help'])", {"numpy", "param"}),
        (
            "import galviz; galviz.TreeLab().panel('Browse').get_root(); galviz.FiberLab()",
            {"torch", "torch_geometric", "ytree", "numba"},
        ),
    ],
)
def test_heavy_imports_wait_until_they_are_needed(code, heavy_modules):
    output = subprocess.check_output(
        [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"], text=True
    )
    assert "galviz" in output.split()
    assert not heavy_modules & set(output.split())


def test_the_published_test_field_is_scheduled_near_its_bound(
    command, checker, real_data, tmp_path
):
    targets, reach = (
        real_data / f"fibers/wang_melchior_{name}.csv" for name in ("targets", "reach")
    )
    scores = command("fibers", "assign", targets, "--reach", reach, "--out", tmp_path / "s.csv")
    checker_scores = checker("check_schedule", targets, tmp_path / "s.csv", "--reach", reach)
    assert scores["bound"] == pytest.approx(0.9278, abs=1e-4)
    assert scores["min_completion"] == pytest.approx(checker_scores["min_completion"])
    assert checker_scores["min_completion"] >= 0.923 and checker_scores["wasted_exposures"] == 0


def test_the_observatorys_test_list_is_scheduled_without_collisions(
    command, checker, real_data, tmp_path
):
    targets, field = (
        real_data / "fibers/ets_test_data.dat",
        ("--pointing", 34, -4.5, 0, "--exposures", 2),
    )
    no_margins = ("--dot-margin", 0, "--reach-margin", 0, "--reserved-fibers", 0)
    scores = command("fibers", "assign", targets, *field, *no_margins, "--out", tmp_path / "s.csv")
    checker_scores = checker("check_schedule", targets, tmp_path / "s.csv", *field)
    assert (scores["reachable"], scores["completed"]) == (
        checker_scores["reachable"],
        checker_scores["completed"],
    )
    assert checker_scores["min_completion"] >= 0.51 and checker_scores["completed"] >= 4580


def test_a_script_that_only_imports_ipykernel_gets_no_progress_bar(command):
    import ipykernel  # noqa: F401

    assert command("fibers", "plan", "--fibers", 10, "--method", "exact")["score"] >= 0


@pytest.mark.parametrize("kind", ["ecsv", "fits"])
def test_a_mock_states_its_units(command, tmp_path, kind):
    halo = "id,desc_id,z,mass [Msun],pos_x [Mpc/h],pos_y [Mpc/h],pos_z [Mpc/h]\n1,-1,0,1e12,1,2,3\n"
    (tmp_path / "halo.csv").write_text(halo)
    command("trees", "mock", "tng50", tmp_path / "halo.csv", "--out", out := tmp_path / f"m.{kind}")
    mock = galviz.open_forest(out)
    units = [mock.get_unit(name).replace(" ", "") for name in ("position_x", "sfr")]
    assert units == ["Mpc/h", "solMass/yr"]


def test_a_sweep_of_programs_ranks_the_number_of_exposures(command, tmp_path):
    path = tmp_path / "targets.csv"
    path.write_text("id,ra,dec,exposures\n1,150.1,2.1,1\n2,150.2,2.1,3\n")
    result = command("sweep", "program", path, "--vary", "exposures=1,3", "--workers", 1)
    assert result["best"] == {"exposures": 3, "score": 1}
