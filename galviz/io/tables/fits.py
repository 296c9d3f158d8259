"""Writing a FITS binary table, whose headings are short ASCII and whose nulls depend on type."""

import unicodedata
from collections.abc import Mapping
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
from astropy.io import fits
from astropy.table import Column, MaskedColumn, Table
from astropy.units import UnrecognizedUnit

from galviz.core.errors import InputError

_MAX_COLUMN_COUNT = 999
_MAX_NAME_LENGTH = 68  # of a string value in one header card


def write_fits(
    frame: pd.DataFrame, path: Path, units: Mapping[str, str], metadata: Mapping[str, float | str]
) -> None:
    """Write ``frame``. A heading that had to change is kept, backslash-escaped, in ``TCOMMn``."""
    if frame.shape[1] > _MAX_COLUMN_COUNT:
        raise InputError(
            f"The table has {frame.shape[1]:,} columns, and FITS allows {_MAX_COLUMN_COUNT}. "
            "Write .parquet or .csv."
        )
    headings = [str(label) for label in frame.columns]
    names = _convert_headings(headings)
    table = Table([_convert_column(values) for _, values in frame.items()], names=names)
    for heading, name in zip(headings, names, strict=True):
        if heading in units:
            unit = units[heading].replace("M☉", "solMass").replace("Å", "Angstrom")
            table[name].unit = UnrecognizedUnit(_convert_to_ascii(unit))
    hdu = fits.table_to_hdu(table, character_as_bytes=True)
    for number, (heading, name) in enumerate(zip(headings, names, strict=True), 1):
        if heading != name:
            hdu.header[f"TCOMM{number}"] = heading.encode("unicode_escape").decode()
    for key, value in metadata.items():  # HIERARCH keeps a key's case, and allows over 8 characters
        hdu.header[f"HIERARCH {key}"] = (
            _convert_to_ascii(value.replace("\n", " ")) if isinstance(value, str) else value
        )
    hdu.writeto(path)


def _convert_to_ascii(text: str) -> str:
    """Return printable ASCII: Greek letters by name, no accents, and ``_`` for anything else."""
    parts = []
    for character in unicodedata.normalize("NFKD", text):
        name = unicodedata.name(character, "").replace("LAMDA", "LAMBDA")
        if " " <= character <= "~":
            parts.append(character)
        elif name.startswith("GREEK"):
            word = name.split()[-1]
            parts.append(word.capitalize() if character.isupper() else word.lower())
        elif not unicodedata.combining(character):
            parts.append("_")
    return "".join(parts)


def _convert_headings(headings: list[str]) -> list[str]:
    """Return a valid, distinct name for each heading. A heading that is valid stays as it is."""
    # An apostrophe is doubled in a card, so it would count twice toward the length.
    names = [
        _convert_to_ascii(heading).replace("'", "_")[:_MAX_NAME_LENGTH].strip()
        for heading in headings
    ]
    names = [name or "column" for name in names]
    used_names = {heading.casefold() for heading in set(headings) & set(names)}
    for index, name in enumerate(names):
        if name != headings[index]:
            suffixes = (f"_{number}" if number > 1 else "" for number in count(1))
            candidates = (name[: _MAX_NAME_LENGTH - len(suffix)] + suffix for suffix in suffixes)
            names[index] = next(text for text in candidates if text.casefold() not in used_names)
            used_names.add(names[index].casefold())
    return names


def _convert_column(values: pd.Series) -> Column:
    """Return a column in which a missing value is NaN, ``TNULL`` or an empty string."""
    if isinstance(values.dtype, pd.CategoricalDtype) or values.dtype == object:
        values = values.astype(object).convert_dtypes()
    kind, is_missing = values.dtype.kind, values.isna().to_numpy()
    if kind not in "biuf":
        return Column(np.strings.encode(values.astype(str).fillna("").to_numpy(str), "utf-8"))
    present = values.dropna().to_numpy()
    if kind == "f":
        return Column(values.to_numpy(np.promote_types(present.dtype, "f4"), na_value=np.nan))
    if not is_missing.any():
        return Column(present.astype("i2") if present.dtype == "i1" else present)  # FITS has no i1
    # Astropy reads a logical null as False, and applies TNULL wrongly to unsigned integers.
    dtype = np.dtype("i8") if present.dtype == "u8" else np.promote_types(present.dtype, "i2")
    if present.max(initial=0) > np.iinfo("i8").max:
        return _convert_column(values.astype(object).map(str, na_action="ignore"))
    if np.iinfo(dtype).min in present:
        dtype = np.dtype("i8")
    used_values = set(present[present < 0].tolist())
    null = next(value for value in count(np.iinfo(dtype).min) if value not in used_values)
    filled = np.full(len(values), null, dtype)
    filled[~is_missing] = present
    return MaskedColumn(filled, mask=is_missing, fill_value=null)
