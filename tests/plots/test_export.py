"""Saved figures are stamped according to the run's input record."""

import json
from xml.etree import ElementTree

import pytest

import galviz


@pytest.mark.parametrize(("name", "is_synthetic"), [("Synthetic.csv", False), ("mock", True)])
def test_the_stamp_depends_on_the_synthetic_field_and_not_the_name(tmp_path, name, is_synthetic):
    run = galviz.FiberPlanner(galviz.Survey(fibers=2), method="exact").fit()
    run.data.attrs["input"] = json.dumps(run.input | {"name": name, "synthetic": is_synthetic})
    galviz.save_plot(run, "Completion of the plan", tmp_path / "plot.svg")
    svg_texts = [node.text for node in ElementTree.parse(tmp_path / "plot.svg").iter()]
    assert ("Synthetic data" in svg_texts) == is_synthetic


@pytest.mark.parametrize("keywords", [{"redshift": 0}, {"property": "sfr"}])
def test_a_keyword_that_does_not_apply_is_refused(tmp_path, keywords):
    run = galviz.FiberPlanner(galviz.Survey(fibers=2), method="exact").fit()
    with pytest.raises(galviz.InputError, match=f"`{next(iter(keywords))}`"):
        galviz.save_plot(run, "Completion of the plan", tmp_path / "plot.svg", **keywords)
