import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import galviz
from galviz import FiberPlanner, InputError, Survey
from galviz.fibers.planning.exact import solve_exactly
from galviz.fibers.planning.nn.fiber_network import FiberNetwork
from galviz.fibers.planning.nn.rounds import compute_best_times, iterate_rounds
from galviz.fibers.planning.nn.training import FiberTrainer, train_weights
from galviz.fibers.planning.nn.weights import initialize_weights
from galviz.fibers.planning.pretrained import (
    load_shipped_weights,
    plan_reachable_counts,
)
from scripts.train_fiber_network import SHIPPED_CONFIG
from tests.fibers.planning.surveys import assert_feasible, build_survey, generate_tiny_problems
from tests.fibers.planning.test_migrations import FORMAT_1_PATH

PFS, PFS_OPTIMUM = Survey(fibers=2000, fields=10), 0.654545
LONG_EXPOSURE_SURVEY = build_survey([5, 9, 11, 13, 17, 23], [900, 700, 400, 500, 300, 200], 42, 400)
SHORT_CONFIG = replace(SHIPPED_CONFIG, epochs=8)


@pytest.fixture(scope="module")
def released_run():
    """A run that the release which shipped the weights trained and planned."""
    return galviz.open_run(FORMAT_1_PATH.with_name("fibers-2.nc"))


def compute_network_completion(weights, input_survey=PFS):
    problem = input_survey.build_problem()
    counts = compute_best_times(FiberNetwork(weights), problem, 80, 0) // problem.class_exposures
    assert_feasible(problem, counts)
    return (counts.sum(0) * problem.fields / problem.class_sizes).min()


def build_untrained_weights(blocks=2):
    return initialize_weights(16, blocks, np.random.default_rng(0))


def flatten_weights(weights):
    return np.concatenate([weights[name].ravel() for name in sorted(weights)])


@given(generate_tiny_problems(), st.integers(0, 3), st.booleans())
def test_every_round_of_any_network_is_a_feasible_plan(problem, blocks, has_reach):
    shape = (problem.fibers, problem.class_count)
    reach = np.random.default_rng(blocks).integers(0, 3, shape) if has_reach else None
    network = FiberNetwork(build_untrained_weights(blocks))
    for state in iterate_rounds(network, problem, 6, 0, reach):
        counts = state.times // problem.class_exposures
        assert_feasible(problem, counts)
        assert state.score == problem.compute_score(counts.sum(0))
        assert reach is None or (counts <= reach).all()


def test_shipped_weights_reach_99_percent_of_the_optimum_and_untrained_weights_do_not():
    assert compute_network_completion(load_shipped_weights()) > 0.99 * PFS_OPTIMUM
    assert compute_network_completion(build_untrained_weights()) < 0.9 * PFS_OPTIMUM


def test_shipped_weights_pack_long_exposures():
    solution = solve_exactly(LONG_EXPOSURE_SURVEY.build_problem(), np.inf)
    completion = compute_network_completion(load_shipped_weights(), LONG_EXPOSURE_SURVEY)
    assert solution.is_proven and completion > 0.97 * solution.score


def test_messages_add_at_least_3_percent_of_the_optimum(plan_run):
    without_messages = compute_network_completion(train_weights(replace(plan_run.config, blocks=0)))
    with_messages = compute_network_completion(plan_run.get_weights())
    assert without_messages + 0.03 * PFS_OPTIMUM < with_messages > 0.98 * PFS_OPTIMUM


def test_stored_weights_reproduce_the_stored_times_and_plan(released_run):
    run = released_run.plan(released_run.survey)
    expected_times = released_run.part("network")["times"]
    np.testing.assert_allclose(run.part("network")["times"], expected_times, atol=1e-4)
    assert run.table().equals(released_run.table())
    assert run.weights_digest == released_run.weights_digest


def test_training_reproduces_the_released_weights(released_run):
    actual, expected = train_weights(released_run.config), released_run.get_weights()
    np.testing.assert_allclose(flatten_weights(actual), flatten_weights(expected), atol=1e-3)


def test_shipped_weights_were_trained_from_the_initialization_of_their_config():
    """Trained weights remain correlated with their initial values, and with no other seed's."""
    shipped = flatten_weights(load_shipped_weights())

    def compute_correlation(config):
        initial = flatten_weights(FiberTrainer(config).network.export_weights())
        return np.corrcoef(shipped, initial)[0, 1]

    assert compute_correlation(SHIPPED_CONFIG) > 0.5
    for seed in range(SHIPPED_CONFIG.seed + 1, SHIPPED_CONFIG.seed + 6):
        assert abs(compute_correlation(replace(SHIPPED_CONFIG, seed=seed))) < 0.2


def test_training_is_deterministic_and_does_not_use_the_global_generator():
    rng_state = torch.get_rng_state()
    first, second = (flatten_weights(train_weights(SHORT_CONFIG)) for _ in range(2))
    np.testing.assert_array_equal(first, second)
    assert torch.equal(torch.get_rng_state(), rng_state)


@pytest.mark.parametrize(
    "override",
    [
        {"alpha_start": 1},
        {"alpha_end": 1},
        {"annealing": "quadratic"},
        {"noise": 0},
        {"overtime_penalty": 100},
        {"overshoot_penalty": 100},
        {"learning_rate": 0.1},
        {"seed": 1},
    ],
)
def test_each_setting_changes_the_trained_weights(override):
    default, changed = (train_weights(replace(SHORT_CONFIG, **o)) for o in ({}, override))
    assert not np.array_equal(flatten_weights(default), flatten_weights(changed))


def test_a_sent_alpha_overrides_the_annealing_for_one_epoch():
    steps = FiberPlanner(build_survey([2, 3], [50, 50], 7, 5), epochs=5, rounds=2).steps()
    next(steps)
    for alpha in (3.5, 0.0, None):
        steps.send(alpha)
    *_, last = steps
    assert last.run.part("history")["alpha"].values.tolist() == [0, 3.5, 0, 15, 20]
    assert last.run.metrics["alpha_by_hand"]


def test_a_saved_run_plans_another_survey_without_training(plan_run, tmp_path, command):
    (path := tmp_path / "trained.nc").write_bytes(plan_run.to_bytes())
    small_survey = build_survey([2, 3, 5], [900, 700, 400], 12, 100)
    small_survey.save_classes(tmp_path / "classes.csv")
    run = galviz.open_run(path).plan(small_survey)
    assert (run.settings["method"], run.metrics["train_seconds"]) == ("pretrained", 0)
    assert run.survey.fingerprint == small_survey.fingerprint
    planner = pickle.loads(pickle.dumps(FiberPlanner(small_survey, weights=path)))
    assert planner.fit().table().equals(run.table())
    shipped_planner = FiberPlanner(small_survey, method="pretrained")
    assert not shipped_planner.fit().table().equals(run.table())
    assert shipped_planner.compute_fingerprint() != planner.compute_fingerprint()
    flags = ("--fibers", 100, "--exposures", 12, "--weights", path)
    metrics = command("fibers", "plan", tmp_path / "classes.csv", *flags)
    assert metrics["network_completion"] == run.metrics["network_completion"]


def test_unusable_weights_raise_input_error(plan_run):
    with pytest.raises(InputError, match="contains no network"):
        galviz.open_run(FORMAT_1_PATH).plan(LONG_EXPOSURE_SURVEY)
    with pytest.raises(InputError, match="not a class-level plan"):
        FiberPlanner(weights=FORMAT_1_PATH.with_name("trees-1.nc"))
    with pytest.raises(InputError, match="takes no weights"):
        FiberPlanner(weights=plan_run, method="exact").fit()
    corrupted_run = type(plan_run)(plan_run.data.copy(deep=True))
    corrupted_run.data["weights/bid"].values[0] = np.nan
    with pytest.raises(InputError, match="not a valid fiber network"):
        FiberPlanner(weights=corrupted_run)


def test_goals_scale_the_counts_and_change_the_score_label():
    # Level x takes 1000 x + 0.25 × 2 × 2000 x of the 1,000 exposures, so x = 0.5.
    goal_survey = build_survey([1, 2], [1000, 2000], 10, 100, goal=[1, 0.25])
    run = FiberPlanner(goal_survey, method="pretrained").fit()
    assert run.part("network")["floored"].values == pytest.approx([500, 250], rel=0.02)
    assert "Minimum completion over goal 50.00%" in run.headline()
    assert (
        run.scores().columns[0]
        == run.get_comparison_curve().attrs["label"]
        == "Minimum completion over goal"
    )


def test_counts_do_not_exceed_class_sizes_and_rounds_stop_at_full_completion():
    run = FiberPlanner(build_survey([3, 5], [70, 11], 42, 50), method="pretrained").fit()
    assert run.part("network")["floored"].values.tolist() == [70, 11]
    assert run.part("rounds")["at_round"].max() < 100


def test_recorded_rounds_end_at_the_best_round(plan_run):
    scores = plan_run.part("rounds")["whole_completion"].min("class").values
    assert scores[0] < 0.9 * scores[-1]
    assert scores[-1] == scores.max() == plan_run.metrics["network_completion"]


def test_counts_stay_within_reach_and_equalize_completion():
    reach = np.tile([[6.0, 0], [6, 6]], (50, 1))  # only every other fiber reaches the second class
    counts = plan_reachable_counts(reach, np.array([1, 1]), 6, 0)
    assert (counts <= reach).all() and (counts.sum(1) <= 6).all()
    assert counts.sum(0) == pytest.approx([400, 200], rel=0.02)


def test_the_exact_method_does_not_import_torch():
    script = (
        "import sys, galviz; "
        "galviz.FiberPlanner(galviz.Survey(fibers=9), method='exact').fit(); "
        "sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("extreme_survey", "expected"),
    [
        (build_survey([1], [1], 1, 1), 1),
        (
            build_survey([1, 2], [100, 100], 4, 5, goal=[1e-300, 1]),
            0.09,
        ),  # one galaxy of a, nine of b
        (build_survey([3, 5], [1, 10**9], 10, 50, fields=100_000), 0.0099),
        (build_survey([5, 5, 5], [9, 9, 9], 5, 1), 0),
    ],
)
def test_extreme_surveys_are_planned(extreme_survey, expected):
    metrics = FiberPlanner(extreme_survey, method="pretrained", rounds=40).fit().metrics
    assert 0.8 * expected <= metrics["network_completion"] <= metrics["score"]
    assert metrics["score"] == pytest.approx(expected)


def test_overflowing_weights_and_too_many_edges_raise_input_error():
    huge_weights = {name: 1e30 * matrix for name, matrix in load_shipped_weights().items()}
    with pytest.raises(InputError, match="diverged"):
        compute_network_completion(huge_weights)
    classes = {"class": range(26), "exposures": [1] * 26, "count": [9] * 26}
    with pytest.raises(InputError, match="limit of 2,500,000"):
        FiberPlanner(Survey(classes, fibers=100_000), method="pretrained").fit()
