"""Resumable sweeps over a model's settings."""

from __future__ import annotations  # so that inspecting a signature needs no import of Client

import hashlib
import json
import os
import warnings
from collections.abc import Callable, Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from galviz.core.errors import InputError, format_list
from galviz.core.model import Model, Settings
from galviz.core.progress import Stage, State, Steps, run_to_completion
from galviz.core.threads import get_core_count
from galviz.execution.search_space import list_trials, match_stored_trial, validate_space
from galviz.execution.sweep_file import SWEEP_FORMAT, open_sweep
from galviz.io.atomic_write import check_output
from galviz.io.file_kinds import FileKind
from galviz.io.netcdf import save_netcdf

if TYPE_CHECKING:
    from distributed import Client

type Values = dict[str, Any]


class Sweep:
    """A grid or random search over a model's settings, on Dask.

    Parameters
    ----------
    model : StellarMassModel, FiberPlanner, FiberScheduler or ProgramPlanner
        Supplies the input, and the settings that are not varied.
    space : dict
        Maps each varied setting to a list of values, or to a ``(low, high)`` tuple for a range.
    trials : int, default 0
        The number of random trials. 0 runs the full grid, which allows no range.
    scheduler : str or distributed.Client, optional
        A Dask scheduler. Without one, local workers are started.
    workers : int, default 0
        The number of local workers. 0 starts one for each core.
    path : str or path-like, optional
        A NetCDF file that is rewritten after each trial. The same sweep resumes from it, and runs
        only the missing and failed trials.

    See Also
    --------
    open_sweep : Open the saved result.
    trial_settings : The settings that repeat one trial.

    Examples
    --------
    >>> import galviz
    >>> galviz.Sweep(galviz.StellarMassModel(), {"width": [8, 16], "seed": [0, 1]})
    <Sweep of 4 trials over width, seed>
    """

    def __init__(
        self,
        model: Model[Any],
        space: Mapping[str, Any],
        trials: int = 0,
        *,
        scheduler: str | Client | None = None,
        workers: int = 0,
        path: str | os.PathLike[str] | None = None,
    ) -> None:
        if workers < 0:
            raise InputError(
                f"`workers` cannot be {workers}: expected a count, or 0 for one per core.",
                parameters=["workers"],
            )
        self.space, self.draw_count = validate_space(model, space), trials
        self.trials = self._list_trials(model.seed)
        self.model = model.copy(self.trials)
        self._file_ids = model.file_ids
        self.scheduler, self.workers = scheduler, workers
        self.path = Path(path).expanduser() if path else None
        self._base_settings, self._sampler = self.model.settings(), "scikit-learn"
        self.identity = _compute_identity(
            self.model.compute_fingerprint(), self._base_settings, self.trials
        )

    def __repr__(self) -> str:
        return f"<Sweep of {len(self.trials)} trials over {', '.join(self.space)}>"

    def fit(self, progress: bool | None = None) -> xr.Dataset:
        """Run every trial.

        Parameters
        ----------
        progress : bool, optional
            Whether to show a progress bar. By default it shows in a terminal or a notebook.

        Returns
        -------
        xarray.Dataset
            Along ``trial``: the varied settings, each numeric metric, ``error`` and ``done``.
            ``attrs["best_trial"]`` is chosen without the test forests, and is -1 if all failed.
        """
        return run_to_completion(self.steps(), progress).run

    def steps(self) -> Steps:
        """Run the trials incrementally.

        Yields
        ------
        State
            ``live["sweep"]`` holds the results so far. The last state holds them as ``run``.
        """
        from galviz.execution.dask_cluster import map_trials

        results, trial_count = self._load_saved_trials(), len(self.trials)
        data = self._build_dataset(results)
        yield State(
            Stage.PREPARING,
            len(results) / trial_count,
            {"sweep": data},
            detail="Starting the workers",
        )
        if pending := {n: trial for n, trial in enumerate(self.trials) if n not in results}:
            workers = min(self.workers or get_core_count(), len(pending))
            run_trial = partial(_run_trial, summarize_run=self._summarize_run)
            with closing(
                map_trials(run_trial, self.model, pending, self.scheduler, workers)
            ) as polls:
                for outcomes in polls:
                    if outcomes:
                        results |= {
                            n: self._build_trial_row(outcome) for n, outcome in outcomes.items()
                        }
                        data = self._build_dataset(results)
                        if self.path:
                            save_netcdf(data, self.path)
                    stage = Stage.WAITING if outcomes is None else Stage.RUNNING
                    detail = "" if outcomes is None else f"{len(results)} of {trial_count} trials"
                    yield State(stage, len(results) / trial_count, {"sweep": data}, detail=detail)
        yield State(Stage.FINISHED, 1.0, {"sweep": data}, data)

    def _list_trials(self, seed: int) -> list[Values]:
        return list_trials(self.space, self.draw_count, seed)

    @staticmethod
    def _summarize_run(run: Any) -> Values:
        """Return what a worker sends back of a trial's run: here, its numeric metrics."""
        return {n: float(v) for n, v in run.metrics.items() if isinstance(v, int | float)}

    def _build_trial_row(self, outcome: tuple[Values, Values] | Exception) -> Values:
        if isinstance(outcome, Exception):
            return {"error": str(outcome) or type(outcome).__name__}
        scores, settings = outcome
        changes = {
            n: v
            for n, v in settings.items()
            if n not in self._base_settings or self._base_settings[n] != v
        }
        return scores | {"changes": changes}

    def _load_saved_trials(self) -> dict[int, Values]:
        """Return the successful trials of the file at ``path``, which must hold this sweep."""
        if not (self.path and check_output(self.path, FileKind.SWEEP, self._file_ids).exists()):
            return {}
        saved, settings = open_sweep(self.path), self.model.settings()
        base, trials, changes = (
            json.loads(saved.attrs[n]) for n in ("settings", "trials", "changes")
        )
        if saved.attrs["sampler"] == "random" and len(trials) == self.draw_count:
            trials = [
                match_stored_trial(self.space, trial) for trial in trials
            ]  # format 1's sampler
        else:
            trials = self.trials
        differing = [f"{n}={v}" for n, v in base.items() if settings.get(n, v) != v]
        identity, earlier_identity = _list_identities(self.model, base, trials)
        if differing or saved.attrs["identity"] not in (identity, earlier_identity):
            hint = f" It has {format_list(differing)}." if differing else ""
            raise InputError(f"{self.path.name} holds a different sweep.{hint} Name another file.")
        self.trials, self._base_settings, self._sampler = trials, base, saved.attrs["sampler"]
        self.identity = identity
        rows = saved.drop_vars(self.space).to_dataframe().assign(changes=changes)
        successful = rows[rows.pop("done") & (rows["error"] == "")]
        if (added := settings.keys() - base.keys()) and 0 < len(successful) < len(rows):
            legacy = self.model.legacy_settings
            if names := [n for n in legacy if n in added and settings[n] != legacy[n]]:
                values = format_list(f"`{name}` to {legacy[name]}" for name in names)
                raise InputError(
                    f"The trials in {self.path.name} predate some settings, so new trials would "
                    f"not compare with them. Set {values}, or name another file.",
                    parameters=names,
                )
            warnings.warn(
                f"The trials in {self.path.name} were run before galviz had "
                f"{format_list(sorted(added))}, so they may not compare with the new ones.",
                stacklevel=2,
            )
        return dict(successful.to_dict("index"))

    def _build_dataset(self, results: dict[int, Values]) -> xr.Dataset:
        varied = pd.DataFrame(self.trials).map(
            lambda v: "+".join(map(str, v)) if isinstance(v, list) else v
        )
        metric, sign = self.model.objective
        scores = pd.DataFrame.from_dict(results, orient="index").reindex(varied.index)
        scores = scores.reindex(columns=sorted({metric, "error", *scores} - {*varied, "changes"}))
        table = varied.join(scores).assign(done=varied.index.isin(list(results)))
        table["error"] = table["error"].astype(object).fillna("").astype(str)
        columns = {name: ("trial", np.array(column.tolist())) for name, column in table.items()}
        objective_values = sign * table[metric].astype(float)
        return SWEEP_FORMAT.add_format_attrs(
            xr.Dataset(columns, {"trial": np.arange(len(table))})
        ).assign_attrs(
            identity=self.identity,
            settings=json.dumps(self._base_settings),
            input_settings=json.dumps(_get_input_settings(self.model)),
            trials=json.dumps(self.trials),
            changes=json.dumps([results.get(n, {}).get("changes") for n in table.index]),
            sampler=self._sampler,
            varied=",".join(varied),
            objective=metric,
            best_trial=int(objective_values.idxmax()) if objective_values.notna().any() else -1,
        )


class StoredSweep(Sweep):
    """The trials and the settings of the dataset ``saved``, on the input of ``model``."""

    def __init__(self, model: Model[Any], saved: xr.Dataset, **options: Any) -> None:
        self._saved_trials: list[Values] = json.loads(saved.attrs["trials"])
        base, trials = json.loads(saved.attrs["settings"]), self._saved_trials
        input_settings = json.loads(saved.attrs.get("input_settings", "{}"))
        if not input_settings:  # an earlier file has them only among each trial's changes
            changes = next(filter(None, json.loads(saved.attrs["changes"])), {}) | trials[0]
            input_settings = {n: v for n, v in changes.items() if n in _get_input_settings(model)}
        model = model.copy([base, *trials])
        model.configure_trial({**model.legacy_settings, **base, **input_settings})
        space = {name: [trial[name] for trial in trials] for name in trials[0]}
        super().__init__(model, space, **options)
        self.has_same_input = saved.attrs["identity"] in _list_identities(self.model, base, trials)

    def _list_trials(self, seed: int) -> list[Values]:
        return self._saved_trials


def _get_input_settings(model: Model[Any]) -> Values:
    source = getattr(model, model.input_name)
    return source.settings() if isinstance(source, Settings) else {}


def _list_identities(model: Model[Any], settings: Values, trials: list[Values]) -> list[str]:
    """Return the identity of a sweep on the input of ``model``, then that in earlier files."""
    fingerprint = model.compute_fingerprint()
    # Earlier files omit the fingerprint's last field, a digest of box, cosmology and units.
    return [
        _compute_identity(text, settings, trials)
        for text in (fingerprint, fingerprint.rsplit("|", 1)[0])
    ]


def _compute_identity(fingerprint: str, settings: Values, trials: list[Values]) -> str:
    return hashlib.sha256(json.dumps([fingerprint, settings, trials]).encode()).hexdigest()[:16]


def _run_trial(
    model: Model[Any], values: Values, summarize_run: Callable[[Any], Values] = Sweep._summarize_run
) -> tuple[Values, Values]:
    """Return a trial's scores, and all the settings with which it ran."""
    trial = model.copy([values])
    trial.configure_trial(values)
    settings = trial.settings() | _get_input_settings(trial)
    return summarize_run(trial.fit(progress=False)), settings
