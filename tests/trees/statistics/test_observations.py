import numpy as np
import pandas as pd
import pytest

import galviz
from galviz import InputError
from galviz.trees.statistics.estimators import Statistic
from galviz.trees.statistics.observations import read_observations
from galviz.trees.statistics.published_fits import evaluate_published_fits


@pytest.fixture
def statistics():
    table = pd.DataFrame({"redshift": 0, "mass": 2e12, "stellar_mass": [2e9] * 4, "sfr": 1.0})
    table.attrs["hubble"] = 0.7
    return galviz.compute_statistics(table, volume=1000)


@pytest.mark.parametrize(
    "text",
    [
        "9 -2 1\n10 -3 1\n",
        '"9,0";"−2,0";"1"\n"10,0";"−3,0";"1"\n',
        "9,0\t-2,0\t1\n10,0\t-3,0\t1\n",
        "# A survey\n# 1 Mass (log10)\n# 2 log phi\n# 3 delta log phi\n10 -3 1\n9 -2 1\n",
        "\ufeffMstar,phi,phi_err\r\n1e9,0.01,0.09\r\n1e10,0.001,0.009\r\n",
        "logM_lo,logM_hi,phi,error\n8.5,9.5,0.01,0.09\n9.5,10.5,0.001,0.009\n",
        "logM,logM_low,logM_high,phi,error\n9,8,10,0.01,0.09\n10,9,11,0.001,0.009\n",
        "logM,e_logM,phi,e_phi\n9,0.2,0.01,0.09\n10,0.2,0.001,0.009\n",
        "z_min,z_max,logM,phi,err\n0.02,0.5,9,0.01,0.09\n0.02,0.5,10,0.001,0.009\n0.5,1,9,1,1\n",
        "logM,phi_per_dex,err\n9,0.01,0.09\n10,0.001,0.009\n",
        "logM,phi,err_dex\n9,0.01,1\n10,0.001,1\n",
        "logM,log(dn/dlogM),err\n9,-2,1\n10,-3,1\n",
        "logM,phi [10⁻³ Mpc⁻³ dex⁻¹],err\n9,10,90\n10,1,9\n",
        "M/1e9,phi [x10^-3],err\n1,10,90\n10,1,9\n",
        "9 0.01 0.1 0.005\n10 0.001 0.01 0.0005\n",
        "9 -2 +1 -0.5\n10 -3 +1 -0.5\n",
        "logM,dn/dlogM,error\n9,0.01,0.09\n10,0.001,0.009\n",
        "logM,dN / d log M,error\n9,0.01,0.09\n10,0.001,0.009\n",
        "mass [1e10 Msun],phi [10^-3 Mpc^-3],error\n0.1,10,90\n1,1,9\n",
        "N;log_phi_high;log_phi_low;log_phi;log_mass\n5;-1;-3;-2;9\n7;-2;-4;-3;10\n",
        "z,logM,logphi,err_plus,err_minus\n0,9,-2,1,-0.1\n0,10,-3,1,-0.1\n1,9,-5,1,1\n",
    ],
)
def test_spellings_of_a_mass_function_agree(tmp_path, text):
    (path := tmp_path / "survey.txt").write_text(text, newline="")
    points = read_observations(path, Statistic.MASS_FUNCTION, 0)
    np.testing.assert_allclose(
        [points.log_mass, points.value, points.high], [[9, 10], [0.01, 0.001], [0.1, 0.01]]
    )


def test_logarithm_with_a_scale_factor_is_refused():
    table = pd.DataFrame({"log_mass [1e10 Msun]": [1], "phi": [0.01]})
    with pytest.raises(InputError, match="a logarithm with a scale factor"):
        read_observations(table, Statistic.MASS_FUNCTION, 0)


@pytest.mark.parametrize("value", [1e10, 10, 0.01, -2])
def test_stellar_to_halo_relation_may_be_a_mass_or_a_ratio(value):
    table = pd.DataFrame({"y": [value], "halo_mass": [1e12]})
    assert read_observations(table, Statistic.STELLAR_TO_HALO, 0).value == pytest.approx([10])


def test_a_missing_value_code_does_not_make_a_linear_column_logarithmic():
    table = pd.DataFrame({"mass": [9, 10], "phi": [0.01, -99], "error": [-999, 1]})
    points = read_observations(table, Statistic.MASS_FUNCTION, 0)
    np.testing.assert_allclose([points.value, points.high], [[0.01, np.nan], [np.nan, np.nan]])


def test_the_subscript_of_a_halo_mass_is_not_a_factor_of_h():
    table = pd.DataFrame({"log(M_h/Msun)": [12], "log(M*/M_h)": [-2]})
    assert read_observations(table, Statistic.STELLAR_TO_HALO, 0).value == pytest.approx([10])


def test_public_tables_are_read(real_data):
    directory = real_data / "observations"
    gama = read_observations(directory / "gama_driver2022_smf.dat", Statistic.MASS_FUNCTION, 0)
    assert (len(gama.value), gama.log_mass[-1]) == (39, 11.625)
    assert np.log10([gama.value[-1], gama.high[-1]]) == pytest.approx([-4.704, -4.704 + 0.176])
    tng = read_observations(directory / "tng50_smf.txt", Statistic.MASS_FUNCTION, 2.01)
    assert (tng.log_mass[0], tng.value[0]) == pytest.approx((np.log10(1.292447e7), 0.1724749))
    with pytest.raises(InputError, match=r"near z = 1\.5"):
        read_observations(directory / "tng50_smf.txt", Statistic.MASS_FUNCTION, 1.5)

    baldry = evaluate_published_fits(0, None)[0]  # an earlier measurement by the same survey
    fit = np.interp(gama.log_mass, baldry.log_mass, np.log10(baldry.value))
    is_well_measured = (gama.log_mass > 8.5) & (gama.log_mass < 11.2)
    assert abs(fit - np.log10(gama.value))[is_well_measured].max() < 0.15


def test_published_fits_apply_only_at_their_redshifts():
    def get_fits(redshift):
        return {fit.label: fit for fit in evaluate_published_fits(redshift, None)}

    assert list(get_fits(1)) == ["Leja+ 2020", "Moster+ 2013", "Speagle+ 2014"]
    assert not get_fits(9)
    # The abstract of Moster et al. gives peak efficiencies of 23% at z = 0 and 9% at z = 4.
    for redshift, efficiency, log_mass in [(0, 0.23, 11.8), (4, 0.09, 12.5)]:
        fit = get_fits(redshift)["Moster+ 2013"]
        ratio = 10 ** (fit.value - fit.log_mass)
        assert ratio.max() / 0.167 == pytest.approx(efficiency, abs=0.012)
        assert fit.log_mass[ratio.argmax()] == pytest.approx(log_mass, abs=0.11)


def test_observations_are_converted_to_the_h_of_the_catalog(statistics):
    table = pd.DataFrame({"mass": [1e10], "phi": [1.0]})
    (points,) = statistics.with_observations(table, hubble=1).observations
    assert (10 ** points.log_mass[0], points.value[0]) == pytest.approx((1e10 / 0.49, 0.343))


@pytest.mark.parametrize(
    ("columns", "name", "message"),
    [
        ({"mass": [9], "a": [1], "b": [2]}, "mass_function", "several columns .*: a, b"),
        ({"mass": [9]}, "mass_function", "Expected a mass, a value"),
        ({"mass [Msun/h^2]": [1e9], "phi": [1]}, "mass_function", "factor of h"),
        ({"mass": [9], "phi h^3": [1]}, "mass_function", "factor of h"),
        ({"mass": [9], "phi x 10^3": [1]}, "mass_function", "ambiguous or not supported"),
        ({"mass": [9], "phi [Gpc^-3]": [1]}, "mass_function", "ambiguous or not supported"),
        ({"mass": [9], "phi": [-99]}, "mass_function", "no valid value"),
        ({"mass": [9], "phi": [1], "z_lo": 1, "z_hi": 2}, "mass_function", "near z = 0"),
        ({"mass": [9], "fraction": [40]}, "quenched_fraction", "expected a fraction"),
        ({"mass": [9], "log_ssfr": [-10]}, "main_sequence", "may not be a star-formation rate"),
        ({"mass": [9], "phi": [1]}, "luminosity", "No `statistic` is named"),
    ],
)
def test_ambiguous_observations_are_refused(statistics, columns, name, message):
    with pytest.raises(InputError, match=message):
        statistics.with_observations(pd.DataFrame(columns), name)


def test_saved_plot_has_the_overlays_and_protects_the_observations(statistics, tmp_path):
    (path := tmp_path / "survey.csv").write_text("mass,phi\n8.5,0.01\n")
    statistics = statistics.with_observations(path)
    galviz.save_plot(statistics, "Stellar mass function", tmp_path / "plot.svg")
    figure = (tmp_path / "plot.svg").read_text()
    assert all(f">{label}<" in figure for label in ("survey", "Baldry+ 2012", "Incomplete"))
    with pytest.raises(InputError, match="already an input"):
        galviz.save_plot(statistics, "Stellar mass function", path)
