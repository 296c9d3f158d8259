"""Parsing and conversion of mass and length units, and cosmic time."""

import math
import re
import unicodedata
from typing import Any, NamedTuple

import numpy as np

from galviz.core.errors import InputError
from galviz.trees.data.topology import FloatArray

PLANCK_HUBBLE, PLANCK_OMEGA_MATTER = 0.6774, 0.3089
MIN_REDSHIFT = -0.6
SOLAR_MASS_KG, KILOPARSEC_METERS = 1.98841e30, 3.0856776e19
_HUBBLE_TIME_GYR = 9.77792  # 1 / (100 km/s/Mpc)
# Factors such as 1010 and 10e10 are rejected, since they are usually a mistyped 10¹⁰.
_MASS_UNIT_PATTERN = re.compile(
    r"(?P<log>log10|log|dex)?"
    r"(?:10\^(?P<power>\d\d?)|(?P<factor>\d(?:\.\d*)?e[+-]?\d\d?|10{0,40}(?:\.0*)?))?"
    r"(?P<h_first>h\^?-1)?"
    r"(?P<base>msun|msol|msolar|solmass|m☉|m⊙|modot|kg|g)"
    r"(?P<h>/h|/littleh|h\^?-1)?"
)
_SOLAR_MASSES_PER_UNIT = {"kg": 1 / SOLAR_MASS_KG, "g": 1 / 1.98841e33}
_LENGTH_UNIT_PATTERN = re.compile(
    r"(?P<factor>\d+\.?\d*(?:e[+-]?\d+)?)?"
    r"(?P<h_first>h\^?-1)?"
    r"(?:c?(?P<parsecs>[kmg]?pc)(?:cm)?|(?P<meters>[ck]?m))"
    r"(?P<h>/h|/littleh|h\^?-1)?"
)
_KPC_PER_UNIT = {"pc": 1e-3, "kpc": 1.0, "mpc": 1e3, "gpc": 1e6} | {
    name: meters / KILOPARSEC_METERS for name, meters in {"cm": 0.01, "m": 1, "km": 1e3}.items()
}


class LengthUnit(NamedTuple):
    """A length of ``kpc`` kiloparsecs, divided by h if ``per_hubble``."""

    kpc: float
    per_hubble: bool


def parse_length_unit(unit: str) -> LengthUnit | None:
    """Parse a comoving unit such as ``Mpc/h``, ``ckpc`` or ``h^-1 Mpc``; None if it is unknown."""
    text = unicodedata.normalize("NFKC", unit).replace("−", "-").casefold()
    match = _LENGTH_UNIT_PATTERN.fullmatch(re.sub(r"comoving|[\s*(){},]", "", text))
    if not match or not float(match["factor"] or 1) or (match["h"] and match["h_first"]):
        return None
    kpc = float(match["factor"] or 1) * _KPC_PER_UNIT[match["parsecs"] or match["meters"]]
    return LengthUnit(kpc, bool(match["h"] or match["h_first"]))


def build_hubble_error(subject: str, unit: str) -> InputError:
    """Return the error for values whose ``unit`` contains an unknown h."""
    return InputError(
        f"{subject} are in {unit}, but the file gives no h. Set `hubble`.", parameters=["hubble"]
    )


def convert_to_solar_masses(
    values: FloatArray, unit: str, hubble: float, subject: str
) -> FloatArray:
    """Convert masses in ``unit`` to M☉. ``subject`` names them in error messages."""
    text = re.sub(r"\*\*|(?<![⁻¹²³⁰⁴-⁹])(?=[⁻¹²³⁰⁴-⁹])", "^", unit)
    text = unicodedata.normalize("NFKC", text).replace("−", "-").casefold()
    text = re.sub(r"(?<!log10)(?<=[\d.])[\s*]+(?=[\d.])", "×", text)  # keep numbers separate
    match = _MASS_UNIT_PATTERN.fullmatch(re.sub(r"[\s*_(){}\\]", "", text))
    if not match or not float(match["factor"] or 1) or (match["h"] and match["h_first"]):
        raise InputError(
            f"{subject}: '{unit:.40}' is not a mass unit. Expected a unit such as Msun, Msun/h, "
            "1e10 Msun/h or log Msun."
        )
    scale = float(match["factor"] or 1) * 10.0 ** int(match["power"] or 0)
    scale *= _SOLAR_MASSES_PER_UNIT.get(match["base"], 1)
    if match["h"] or match["h_first"]:
        if not hubble:
            raise build_hubble_error(subject, unit)
        scale /= hubble
    values = np.asarray(values, float)  # float32 would overflow
    if not match["log"]:
        return np.asarray(values * scale)
    with np.errstate(over="ignore"):
        masses = 10.0**values * scale
    return np.where((values <= 0) & (masses < 10), 0, masses)  # −99, −999 and 0 are sentinels


def format_mass_unit(kilograms: float, hubble_power: float) -> str:
    """Format a mass unit from its value in kg and its power of h."""
    factor = _round_to_power_of_ten(kilograms * _SOLAR_MASSES_PER_UNIT["kg"])
    return f"{factor:.6e} Msun".replace(".000000e+", "e").removeprefix(
        "1e00 "
    ) + _format_hubble_power(hubble_power)


def format_length_unit(meters: float, hubble_power: float) -> str:
    """Format a length unit from its value in meters and its power of h."""
    parsecs = _round_to_power_of_ten(meters / 3.0856776e16)
    name = {1.0: "pc", 1e3: "kpc", 1e6: "Mpc"}.get(parsecs, f"{parsecs:.6g} pc")
    return name + _format_hubble_power(hubble_power)


def _round_to_power_of_ten(factor: float) -> float:
    """Round to a power of 10 within 0.1%, since codes use slightly different constants."""
    power = 10.0 ** round(math.log10(factor))
    return power if math.isclose(factor, power, rel_tol=1e-3) else factor


def _format_hubble_power(hubble_power: float) -> str:
    return {0: "", -1: "/h"}.get(int(hubble_power), f" h^{hubble_power:g}")


def compute_redshift(scale_factor: FloatArray) -> FloatArray:
    with np.errstate(divide="ignore", over="ignore"):
        return 1 / np.asarray(scale_factor, float) - 1


def compute_cosmic_time(redshift: Any, hubble: float, omega_matter: float) -> FloatArray:
    """Return the age of a flat ΛCDM universe in Gyr, ignoring radiation."""
    omega_lambda = max(1 - omega_matter, 1e-12)
    dimensionless_age = np.arcsinh(
        np.sqrt(omega_lambda / omega_matter) * (1 + np.asarray(redshift)) ** -1.5
    )
    return np.asarray(
        _HUBBLE_TIME_GYR / hubble * 2 / (3 * np.sqrt(omega_lambda)) * dimensionless_age
    )
