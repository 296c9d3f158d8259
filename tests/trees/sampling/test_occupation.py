"""Halos without galaxies: those with no mass, and those before the onset of star formation."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import galviz
from galviz.trees.sampling import occupation
from tests.trees.forests import create_small_model, replace_columns


@pytest.fixture(scope="module")
def massless(forest):
    """Return a forest with a massless tree and a massless leaf, and the mask of those halos."""
    is_massless = np.zeros(len(forest), bool)
    is_massless[forest.get_subtree_slice(forest.roots[0])] = True
    is_massless[np.flatnonzero(forest["subtree_size"] == 1)[-1]] = True
    mass = np.where(is_massless, 0, forest["mass"])
    mass[forest.roots[1]] = 0  # its progenitors have mass
    return replace_columns(forest, mass=mass), is_massless


@pytest.fixture(scope="module")
def galaxy_hosts(other_forest):
    return other_forest.select(other_forest["stellar_mass"] > 0)


@pytest.fixture(scope="module")
def onset_run(galaxy_hosts):
    return create_small_model(galaxy_hosts, folds=1, environment=False).fit()


@pytest.fixture(scope="module")
def dark_forest(forest):
    return galviz.Forest(forest.data.drop_vars("stellar_mass"))


def test_massless_history_has_nan_predictions_and_a_flag(joint_run, massless):
    forest, is_massless = massless
    predicted = joint_run.predict(forest)
    for name in joint_run.input_record.outputs:
        np.testing.assert_array_equal(predicted[name].isnull(), is_massless, name)
    assert predicted["outside_training"][is_massless].all()
    assert f"{is_massless.sum()} halos" in joint_run.trained_model.get_warnings(forest)[0]


def test_massless_history_has_no_mock_galaxy(joint_run, massless):
    forest, is_massless = massless
    mock = joint_run.sample(forest)
    for name in ("stellar_mass", "sfr", "gas_mass"):
        assert not mock[name][is_massless].any()
        assert np.isfinite(mock[name]).all()
    assert mock["outside_training"][is_massless].all()
    assert (mock["gas_mass"][~is_massless] > 0).mean() > 0.9


def test_massless_history_can_be_scored_and_explained(tree_run, forest, massless):
    expected, (forest, _) = tree_run.evaluate(forest), massless
    scores = tree_run.evaluate(forest)
    assert scores["scatter"] == pytest.approx(expected["scatter"], rel=0.1)
    assert scores["stars"]["brier"] == pytest.approx(expected["stars"]["brier"], rel=0.1)
    explanation = tree_run.why(forest["uid"][0], forest)
    assert np.isnan(explanation.attrs["predicted"]) and not explanation["effect"].size
    assert tree_run.histories(forest, forest["uid"][0], draws=2)["drawn"].isnull().all()


def test_massless_history_has_no_held_out_prediction(massless):
    forest, is_massless = massless
    run = create_small_model(forest, folds=2, epochs=1).fit()
    predicted = run.table().set_index("uid").loc[forest["uid"], "log_stellar_mass"]
    np.testing.assert_array_equal(predicted.isna(), is_massless)
    assert np.isfinite(run.metrics["stars"]["brier"])


def test_onset_is_the_kaplan_meier_estimate_with_the_earliest_snapshot_censored():
    generator = np.random.default_rng(0)
    log_mass, redshift = generator.normal(7, 1, 40), generator.integers(3, size=40)
    onset = occupation.estimate_onset(log_mass, redshift)
    mirrored = stats.CensoredData.right_censored(-log_mass, redshift == 2)
    expected = stats.ecdf(mirrored).sf.evaluate(-np.array(onset["log_mass"]) - 1e-9)
    np.testing.assert_allclose(onset["probability"], expected, atol=1e-12)


def test_branches_that_all_begin_in_the_earliest_snapshot_imply_no_onset():
    assert set(occupation.estimate_onset(np.arange(9.0, 13), np.ones(4))["probability"]) == {1}


def test_occupation_counts_merged_branches_and_matches_its_samples():
    halos = {"id": [1, 2, 3, 4], "desc_id": [-1, 1, 2, 1], "redshift": [0, 1, 2, 1]}
    forest = galviz.open_forest(pd.DataFrame(halos | {"mass [Msun]": [9e8, 5e8, 1e8, 2e8]}))
    onset_probability, expected = np.array([0.6, 0.5, 0.1, 0.25]), [0.7, 0.5, 0.1, 0.25]
    actual = occupation.compute_occupation_probability(forest, onset_probability)
    np.testing.assert_allclose(actual, expected)
    samples = np.random.default_rng(0).random((2000, 4))
    is_host = [occupation.sample_occupation(forest, onset_probability, row) for row in samples]
    np.testing.assert_allclose(np.mean(is_host, axis=0), expected, atol=0.03)


def test_run_trained_on_galaxy_hosts_recovers_the_true_occupation(onset_run, forest, dark_forest):
    mock = onset_run.sample(dark_forest)
    has_stars = mock["stellar_mass"].values > 0
    halos = pd.DataFrame({"mock": has_stars, "true": forest["stellar_mass"] > 0})
    halos["probability"] = onset_run.predict(dark_forest)["star_probability"]
    fractions = halos.groupby(pd.qcut(forest["mass"], 4)).mean()
    assert fractions["true"].min() < 0.1
    np.testing.assert_allclose(fractions["mock"], fractions["true"], atol=0.1)
    np.testing.assert_allclose(fractions["mock"], fractions["probability"], atol=0.05)
    links = forest["descendant"][has_stars]
    assert has_stars[links[links >= 0]].all()
    assert mock["outside_training"][halos["probability"].to_numpy() < 0.9].all()


def test_onset_is_the_same_in_histories_and_for_any_row_order(onset_run, dark_forest):
    mock = onset_run.sample(dark_forest, seed=1)
    histories = onset_run.histories(dark_forest, dark_forest["uid"][0], draws=2)
    drawn = 10 ** histories["drawn"][1, 0]
    assert drawn.isnull().any()
    np.testing.assert_allclose(drawn.fillna(0), mock["stellar_mass"][histories["position"]], 1e-4)
    table = mock[["uid", "desc_uid", "redshift", "mass"]].to_dataframe()
    reordered = galviz.open_forest(table.assign(forest_id=-table["uid"]), mass_unit="Msun")
    actual = onset_run.sample(reordered, seed=1).to_dataframe().set_index("uid").loc[table["uid"]]
    np.testing.assert_allclose(actual["stellar_mass"], mock["stellar_mass"], rtol=1e-3)


def test_onset_is_skipped_where_every_halo_hosts_a_galaxy(
    onset_run, galaxy_hosts, dark_forest, command, tmp_path
):
    assert (onset_run.sample(galaxy_hosts)["stellar_mass"] > 0).all()
    dark_forest.save(trees_path := tmp_path / "trees.nc")
    arguments = onset_run.save(tmp_path / "run.nc"), trees_path, "--out", tmp_path / "mock.csv"
    assert command("trees", "mock", *arguments)["galaxies"] < 0.9 * len(dark_forest)
    assert command("trees", "mock", *arguments, "--no-apply-onset")["galaxies"] == len(dark_forest)


def test_side_table_of_galaxies_gives_the_same_onset_as_a_list_of_hosts(other_forest, galaxy_hosts):
    stellar_mass = other_forest["stellar_mass"]
    joined = replace_columns(
        other_forest, stellar_mass=np.where(stellar_mass > 0, stellar_mass, np.nan)
    )
    actual, expected = (
        occupation.fit_onset(trees, np.ones(len(trees), bool)) for trees in (joined, galaxy_hosts)
    )
    np.testing.assert_allclose(actual["log_mass"], expected["log_mass"], atol=0.05)
    assert occupation.fit_onset(other_forest, np.ones(len(other_forest), bool)) is None


def test_format_2_run_gets_its_onset_from_the_held_out_halos(onset_run, dark_forest, tmp_path):
    data = onset_run.data.copy()
    record = {name: value for name, value in onset_run.input.items() if name != "onset"}
    data.attrs |= {"galviz_format": 2, "input": json.dumps(record)}
    data.to_netcdf(tmp_path / "run.nc", engine="h5netcdf")
    actual, expected = (
        run.predict(dark_forest)["star_probability"]
        for run in (galviz.open_run(tmp_path / "run.nc"), onset_run)
    )
    assert abs(actual - expected).mean() < 0.05
    assert galviz.open_run("tng50").input_record.onset is None
