"""No Python call overwrites a file that its result was made from."""

import pickle

import pandas as pd
import pytest

import galviz

TARGETS = "id,ra,dec,class,exposures\na,150.0,2.1,x,1\nb,150.1,2.1,x,1\n"
CLASSES = "class,exposures,count,remark\na,1,40,first\nb,2,30,second\n"


@pytest.fixture
def directory(tmp_path, monkeypatch):
    (path := tmp_path / "inputs").mkdir()
    monkeypatch.chdir(path)
    return path


def assert_protected(path, *writers):
    expected = path.read_bytes()
    for write in writers:
        with pytest.raises(galviz.InputError, match="already an input"):
            write(path)
    assert path.read_bytes() == expected


def test_schedule_protects_inputs_after_chdir_and_reopening(directory, monkeypatch):
    (directory / "targets.csv").write_text(TARGETS)
    (directory / "stars.csv").write_text("id,ra,dec\nstar,150.2,2.2\n")
    sky = pd.DataFrame({"id": ["sky"], "ra": [150.0], "dec": [2.3]})
    targets = galviz.open_targets("targets.csv", sky=sky, standards="stars.csv")
    monkeypatch.chdir(directory.parent)
    model = galviz.FiberScheduler(targets, pointing=(150, 2, 0), exposures=1)
    run = galviz.open_run(pickle.loads(pickle.dumps(model)).fit().save("run.nc"))
    for name in ("targets.csv", "stars.csv"):
        assert_protected(
            directory / name,
            targets.save,
            run.write,
            run.write_pointings,
            run.save,
            lambda path: galviz.save_plot(run, "Completion", path),
            lambda path: galviz.write_report(run, path),
        )
    for _ in range(2):
        run.write("targets.csv")  # the same name in another directory


def test_plan_protects_class_file_without_disclosing_its_directory(directory, monkeypatch):
    (path := directory / "classes.csv").write_text(CLASSES)
    survey = galviz.Survey("classes.csv", fibers=10, exposures=4)
    monkeypatch.chdir(directory.parent)
    planner = galviz.FiberPlanner(survey, method="exact")
    run = planner.fit()
    lab = galviz.FiberLab(planner, workspace=str(directory))
    writers = (
        survey.save_classes,
        run.write,
        lambda path: galviz.save_plot(lab, next(iter(lab.plots())), path),
        lambda path: galviz.Sweep(planner, {"fibers": [5]}, path=path).fit(),
    )
    assert_protected(path.rename(directory / "renamed.csv"), *writers)
    path.write_text(CLASSES + "c,1,5,added\n")
    assert_protected(path, *writers)
    galviz.write_report(run, "report.html")
    assert str(directory).encode() not in run.to_bytes()
    assert str(directory) not in (directory.parent / "report.html").read_text()


def test_plan_protects_the_run_that_holds_its_weights(plan_run, directory):
    path = directory / "weights.nc"
    path.write_bytes(plan_run.to_bytes())
    survey = galviz.Survey(fibers=10, fields=2000)
    assert_protected(
        path,
        galviz.FiberPlanner(survey, weights=path, rounds=2).fit().save,
        galviz.open_run(path).plan(survey).save,
    )
    galviz.open_run(path).save(path)


def test_forest_and_tree_run_protect_inputs_after_chdir(directory, monkeypatch):
    source = galviz.synthetic_forest(2000)
    source.save("forest.nc")
    source.save_arbor("arbor.h5")
    forest, arbor = galviz.open_forest("forest.nc"), galviz.open_forest("arbor.h5")
    arbor = arbor.with_columns(arbor.fields)
    run = galviz.StellarMassModel(forest=forest, epochs=1, ensemble=1).fit()
    monkeypatch.chdir(directory.parent)
    assert_protected(directory / "forest.nc", forest.save, run.save)
    assert_protected(directory / "arbor.h5", arbor.save_arbor)
