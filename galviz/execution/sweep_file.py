"""A sweep as a Dataset along ``trial``: the varied settings, the scores, ``error`` and ``done``."""

import json
import os
import re
from typing import Any

import xarray as xr

from galviz.core.errors import InputError
from galviz.io.input_files import resolve_input_file, wrap_read_errors
from galviz.io.netcdf import StorageFormat, verify_checksum


def _migrate_from_format_1(sweep: xr.Dataset) -> xr.Dataset:
    """Add each trial's settings. Format 1 has them only as cells, drawn with ``random``."""
    base = json.loads(sweep.attrs["settings"])
    trials = sweep[sweep.attrs["varied"].split(",")].to_dataframe().to_dict("records")
    for trial in trials:
        for name in (name for name in trial if isinstance(base.get(name), list)):
            items = filter(None, trial[name].split("+"))
            trial[name] = [json.loads(i) if re.fullmatch(r"-?[\d.]+", i) else i for i in items]
    # Format 1 replaced validation=0 by 0.25, and did not record the values that a preset set.
    implied = [{"validation": 0.25} if (base | t).get("validation") == 0 else {} for t in trials]
    changes = [
        None if "preset" in t else t | extra for t, extra in zip(trials, implied, strict=True)
    ]
    return sweep.assign_attrs(
        trials=json.dumps(trials), changes=json.dumps(changes), sampler="random"
    )


SWEEP_FORMAT = StorageFormat("sweep", [_migrate_from_format_1])


def open_sweep(source: str | os.PathLike[str]) -> xr.Dataset:
    """Open a saved sweep, finished or not.

    Parameters
    ----------
    source : str or path-like
        The ``path`` of a `Sweep`.

    Returns
    -------
    xarray.Dataset
        As `Sweep.fit` returns it.

    Examples
    --------
    >>> import galviz
    >>> planner = galviz.FiberPlanner(galviz.Survey(fields=2000), method="exact")
    >>> _ = galviz.Sweep(planner, {"fibers": [10]}, path="sweep.nc").fit()
    >>> sweep = galviz.open_sweep("sweep.nc")
    >>> galviz.trial_settings(sweep, sweep.attrs["best_trial"])["fibers"]
    10
    """
    path = resolve_input_file(source)
    verify_checksum(path)
    with (
        wrap_read_errors(path),
        xr.open_dataset(path, engine="h5netcdf", phony_dims="sort") as sweep,
    ):
        if sweep.attrs.get("galviz_kind") != SWEEP_FORMAT.kind:
            raise InputError(f"{path.name} is not a galviz sweep.")
        data = SWEEP_FORMAT.migrate_data(sweep.load(), path)
        return data.assign_attrs(best_trial=int(data.attrs["best_trial"]))


def trial_settings(sweep: xr.Dataset, trial: int) -> dict[str, Any]:
    """Return the settings that repeat one finished trial.

    Parameters
    ----------
    sweep : xarray.Dataset
        From `Sweep.fit` or `open_sweep`, whose example also uses this function.
    trial : int
        The index along ``trial``, from 0.

    Returns
    -------
    dict
        Every setting of the model, and of its survey if it has one.
    """
    changes = json.loads(sweep.attrs["changes"])
    if not 0 <= trial < len(changes) or changes[trial] is None:
        raise InputError(
            f"The sweep has no settings for trial {trial}, which is unfinished or out of range."
        )
    return dict(json.loads(sweep.attrs["settings"]) | changes[trial])
