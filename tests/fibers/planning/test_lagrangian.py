import numpy as np
import pytest
import torch

import galviz
from galviz.fibers.planning.lagrangian import loss
from galviz.fibers.planning.lagrangian.network import Block, LagrangianNetwork
from galviz.plots.alpha_sweep import list_sweep_plots
from galviz.plots.export import render_plot

CLASSES = {"class": [*"abc"], "exposures": [12, 8, 3], "count": [400, 300, 600]}


def fit_plan(classes=CLASSES, fibers=200, **settings):
    survey = galviz.Survey(classes, fibers=fibers, exposures=42)
    settings = {"epochs": 150, "time_limit": 2} | settings
    return galviz.FiberPlanner(survey, method="lagrangian", **settings).fit()


def get_network_fraction(run):
    return run.metrics["network_completion"] / run.metrics["bound"]


@pytest.fixture(scope="module")
def run():
    return fit_plan()


def test_loss_terms_match_a_hand_calculation():
    counts, class_exposures = torch.tensor([[2.0, 1.0], [1.0, 0.0]]), torch.tensor([4.0, 3.0])
    weights = torch.tensor([0.25, 0.75])
    # The fibers use 11 and 4 of 10 exposures. Class 0 takes 3 galaxies of 2.
    assert loss.compute_overtime_term(counts, class_exposures, 10) == pytest.approx(0.05)
    overshoot = loss.compute_overshoot_term(counts.sum(0), torch.tensor([2.0, 5.0]), weights)
    assert overshoot == pytest.approx(0.25 / 9)
    assert loss.compute_completion_term(torch.tensor([0.8, 0.4]), weights) == pytest.approx(-0.5)


def test_one_network_is_equivariant_on_graphs_of_any_size():
    torch.manual_seed(0)
    network = LagrangianNetwork(blocks=2, width=8)
    for fiber_count, class_count in ((5, 3), (9, 4)):
        priors, features = torch.randn(3, fiber_count, class_count), torch.randn(class_count, 4)
        class_exposures = torch.arange(2.0, 2 + class_count)
        fibers, classes = torch.randperm(fiber_count), torch.randperm(class_count)
        expected = network(priors, features, class_exposures, 20, 2.0)[fibers][:, classes]
        permuted = priors[:, fibers][..., classes], features[classes], class_exposures[classes]
        torch.testing.assert_close(network(*permuted, 20, 2.0), expected, atol=1e-4, rtol=1e-4)


def test_node_update_averages_the_edges_of_each_class():
    update, edges = Block(width=4).class_update, torch.randn(5, 3, 4)
    classes, context = torch.randn(3, 4), torch.randn(4)
    edge_index = torch.cartesian_prod(torch.arange(5), torch.arange(3)).T
    expected = classes + update.mlp(torch.cat([classes, edges.mean(0), context.expand(3, 4)], 1))
    torch.testing.assert_close(update(classes, edges, edge_index, context), expected)


def test_floored_times_are_near_the_optimum_and_need_the_soft_floor(run):
    assert get_network_fraction(run) > 0.9
    assert get_network_fraction(fit_plan(alpha_end=0)) < get_network_fraction(run) - 0.1


def test_loss_is_the_sum_of_its_terms_and_survives_a_save(run, tmp_path):
    history = galviz.open_run(run.save(tmp_path / "run.nc")).part("history")
    total = history["completion_term"] + history["overtime_term"] + history["overshoot_term"]
    np.testing.assert_allclose(history["loss"], total)
    with pytest.raises(galviz.InputError, match="no network for other surveys"):
        run.plan(galviz.Survey())


def test_goals_set_the_ratio_of_completions():
    classes = {"class": [*"ab"], "exposures": [2, 3], "count": [5000, 5000], "goal": [1, 0.5]}
    floored = fit_plan(classes).part("network")["floored"].values
    assert floored[0] / floored[1] == pytest.approx(2, rel=0.1)


def test_limited_supply_is_completed_and_not_exceeded():
    run = fit_plan({"class": [*"ab"], "exposures": [6, 4], "count": [300, 20]})
    assert run.part("network")["floored"].values.tolist() == [300, 20]


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"alpha_start": 5},
        {"annealing": "cosine"},
        {"noise": 0},
        {"overtime_penalty": 0},
        {"overshoot_penalty": 50},
        {"blocks": 1},
        {"width": 8},
        {"learning_rate": 0.05},
        {"seed": 1},
    ],
    ids=str,
)
def test_each_setting_changes_the_times_and_nothing_else_does(change):
    default, changed = (
        fit_plan(fibers=400, epochs=12, time_limit=0, **settings).part("network")["times"]
        for settings in ({}, change)
    )
    assert default.equals(changed) == (not change)


def test_method_brings_its_defaults_unless_they_were_set():
    planner = galviz.FiberPlanner(learning_rate=0.2)
    planner.method = "lagrangian"
    assert (planner.epochs, planner.learning_rate) == (500, 0.2)
    assert planner.get_changed_settings() == {"method": "lagrangian", "learning_rate": 0.2}
    planner.configure(method="network")
    assert (planner.epochs, planner.overtime_penalty) == (400, 0.1)
    assert galviz.FiberPlanner(method="lagrangian", epochs=400).copy().epochs == 400


def test_oversized_survey_is_rejected_before_training():
    with pytest.raises(galviz.InputError, match="at most 1,000,000 fibers"):
        galviz.FiberPlanner(galviz.Survey(fibers=100_000), method="lagrangian").fit()


def test_alpha_sweep_holds_the_completion_of_each_trained_plan():
    planner = galviz.FiberPlanner(galviz.Survey(CLASSES, fibers=200), epochs=30)
    sweep = galviz.AlphaSweep(planner, [0], workers=1)
    data = sweep.fit()
    assert data["alpha_start"].values.tolist() == [0, 0] and data["alpha"].values.tolist() == [
        0,
        20,
    ]
    expected = fit_plan(epochs=30).part("network")["floored"] / CLASSES["count"]
    np.testing.assert_allclose(data["whole_completion"][-1], expected)
    for build_plot in list_sweep_plots(data, sweep.problem).values():
        assert b"floored" in render_plot(build_plot, "svg")
