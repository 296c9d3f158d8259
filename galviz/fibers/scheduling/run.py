"""``ScheduleRun``: a finished, verified schedule."""

import os
from dataclasses import asdict
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from galviz.core.errors import InputError, format_list
from galviz.fibers.instruments.arrays import IntArray
from galviz.fibers.nights.plan import (
    add_times_to_rows,
    build_night_plan,
    format_utc,
    tabulate_night_plan,
)
from galviz.fibers.proposal.summary import UPLOADER_BENCH_NOTE, ProposalSummary
from galviz.fibers.scheduling import completeness, storage, target_status
from galviz.fibers.scheduling.config import SchedulerConfig
from galviz.fibers.scheduling.headline import format_headline, list_conditions
from galviz.fibers.scheduling.migrations import MIGRATIONS
from galviz.fibers.scheduling.request import Schedule, TargetStatus, get_score_name
from galviz.fibers.targets.catalog import get_target_labels
from galviz.fibers.targets.pointings import ANGLE_COLUMNS, format_uploader_list
from galviz.fibers.targets.roles import SCIENCE
from galviz.io.netcdf import StorageFormat
from galviz.io.run import Run
from galviz.io.tables.writers import write_table


class ScheduleRun(Run):
    """A verified assignment of fibers to targets in each exposure.

    ``FiberScheduler.fit``, ``ProgramPlanner.fit`` and `open_run` return it. Focal-plane lengths are
    in mm and angles in degrees. Pointings, exposures and fibers are numbered from 1.

    Attributes
    ----------
    data : xarray.DataTree
        The parts ``rows``, ``targets``, ``own_columns``, ``classes``, ``pointings``, ``fibers``
        and ``history``, and with dates, ``nights``.
    name : str
        The stem of the file that the run was opened from or saved to.

    Examples
    --------
    >>> import galviz
    >>> import pandas as pd
    >>> table = pd.DataFrame({"id": ["a", "b"], "exposures": [2, 9], "fiber": 1})
    >>> targets = galviz.open_targets(table, reach=table)
    >>> run = galviz.FiberScheduler(targets, exposures=2).fit(progress=False)
    >>> run.table()["id"].tolist()
    ['a', 'a']
    >>> run.why("b")
    'b (class all, 9 exposures) needs more exposures than are left for it. In range: fiber 1.'
    """

    format = StorageFormat("schedule", MIGRATIONS)

    @classmethod
    def from_schedule(cls, schedule: Schedule, config: SchedulerConfig) -> Self:
        """Build the run of a solved schedule.

        Parameters
        ----------
        schedule : Schedule
            The solver's verified result.
        config : SchedulerConfig
            The settings to record.

        Returns
        -------
        ScheduleRun
        """
        request, targets = schedule.request, schedule.request.targets
        pointings, parts = request.pointings, storage.build_parts(schedule, config.observed_until)
        exposures = storage.list_science_exposures(
            parts["rows"], parts["targets"], parts["pointings"]
        )
        metrics = schedule.metrics | {
            "pointings": len(pointings),
            "exposures": int((pointings["exposures"] - pointings["taken"]).sum()),
            "used_exposures": len(exposures),
            "hours": len(exposures) * config.compute_hours_per_exposure(targets.exposure_seconds),
        }
        if request.window:
            night_plan = build_night_plan(request.window, pointings, exposures)
            parts["rows"], parts["nights"] = add_times_to_rows(parts["rows"], night_plan)
            if nights := sorted(set(night_plan["night"].values)):
                metrics |= {
                    "nights": len(nights),
                    "first_night": nights[0],
                    "last_night": nights[-1],
                }
        input_record = {
            "name": targets.name,
            "fingerprint": targets.fingerprint,
            "opened": targets.opened,
            "file_ids": targets.file_ids,
            "synthetic": targets.synthetic,
            "instrument": targets.instrument_name,
        }
        return cls.from_parts(parts, asdict(config), metrics, input_record)

    @property
    def config(self) -> SchedulerConfig:
        """The typed form of `settings`."""
        return SchedulerConfig.from_settings(self.settings)

    @property
    def has_pointings(self) -> bool:
        """Whether the run has pointings on the sky. One with a ``reach`` table has none."""
        return bool(np.isfinite(self.part("pointings")["ra"].values).all())

    @property
    def has_night_plan(self) -> bool:
        """Whether the run was made with ``start_date`` and ``end_date``."""
        return "nights" in self.data.children

    def headline(self) -> str:
        """Summarize the galaxies completed, the score, its bound, assumptions and shortfall.

        Returns
        -------
        str
        """
        return format_headline(self.data, self.metrics, self.config, self.has_pointings)

    def scores(self) -> pd.DataFrame:
        """Tabulate the objective after each stage of the search.

        Returns
        -------
        DataFrame
            One row per stage, with the score and its percentage of the bound as text.
        """
        metrics, config = self.metrics, self.config
        stages = {
            f"{config.start.capitalize()} start": metrics["start_score"],
            "After local search": metrics["tuned_score"],
            "Placed without collisions": metrics["reachable_score"],
            "Upper bound": metrics["bound"],
        }
        label = get_score_name(config.goal).capitalize() + (
            "" if config.whole_list else " in reach"
        )
        return self._tabulate_against_bound(stages, metrics["bound"], label)

    def get_comparison_curve(self) -> xr.DataArray:
        """Return the score at each step of the search.

        Returns
        -------
        xarray.DataArray
        """
        return self.part("history")["score"].copy().assign_attrs(label="Score")

    def table(self) -> pd.DataFrame:
        """Return the schedule, including any logged rows.

        Returns
        -------
        DataFrame
            One row per assigned fiber and exposure, with ``exposure``, ``fiber``, ``id``,
            ``class``, ``exptime`` in seconds, any positions, and the list's extra columns. With a
            log, ``observed`` is True for logged rows and missing for planned ones. With dates,
            ``start_utc`` is the start of the exposure.
        """
        rows, targets, pointings = map(self.part, ("rows", "targets", "pointings"))
        target_indices = rows["target_index"].values

        def copy_columns(*names: str) -> dict[str, NDArray[Any]]:
            """Copy, so that editing the table cannot modify the run."""
            return {name: rows[name].values.copy() for name in names if name in rows}

        catalog = {"id": targets["id"].values, "class": self.get_target_labels()}
        catalog |= {
            name: targets[name].values for name in ("ra", "dec", "resolution") if name in targets
        }
        columns = copy_columns("pointing", "exposure", "fiber", "fiberId")
        columns |= {
            name: pd.Series(values).array[target_indices] for name, values in catalog.items()
        }
        if self.has_pointings:
            columns |= {f"{axis}_mm": values for axis, values in copy_columns("x", "y").items()}
            columns |= {
                f"pointing_{name}": pointings[name].values[columns["pointing"] - 1]
                for name in ANGLE_COLUMNS
            } | copy_columns("year")
        columns |= copy_columns("exptime", "cumulative_exposure")
        if "start_time" in rows:
            columns["start_utc"] = format_utc(rows["start_time"].values).array
        if not (is_planned := rows["planned"].values).all():
            columns["observed"] = pd.arrays.BooleanArray(~is_planned, mask=is_planned, copy=True)
        if pointings.sizes["pointing"] == 1:
            del columns["pointing"]
        table = pd.DataFrame(columns, copy=False)
        extra = storage.decode_extra_columns(self.part("own_columns"))
        return (
            storage.append_extra_columns(table, extra.iloc[target_indices]) if extra.size else table
        )

    def pointings(self) -> pd.DataFrame:
        """Return the pointings in the format of the PFS target uploader.

        Returns
        -------
        DataFrame
            One row per planned exposure that observes a galaxy. Angles are in degrees.

        Raises
        ------
        InputError
            If the run used a ``reach`` table.
        """
        if not self.has_pointings:
            raise InputError("A run with a table of fiber-target pairs has no pointings.")
        rows, targets, pointings = map(self.part, ("rows", "targets", "pointings"))
        exposures = storage.list_science_exposures(rows, targets, pointings)
        table = pointings[ANGLE_COLUMNS].to_dataframe().iloc[exposures["pointing"] - 1]
        return format_uploader_list(table.assign(resolution=exposures["resolution"].to_numpy()))

    def write_pointings(self, path: str | os.PathLike[str]) -> None:
        """Write `pointings` to a file.

        Parameters
        ----------
        path : str or path-like
            The suffix selects CSV, ECSV, FITS or Parquet. An input file is never overwritten.
        """
        write_table(self.pointings(), path, self.file_ids)

    def get_target_labels(self) -> NDArray[np.object_]:
        """Return each galaxy's class name, and "sky" or "fluxstd" for each calibrator.

        Returns
        -------
        ndarray, shape (target,)
        """
        targets, class_names = self.part("targets"), self.part("classes")["class"].values
        return get_target_labels(class_names, targets["class_index"].values, targets["role"].values)

    def compute_exposure_indices(self) -> IntArray:
        """Return each row's zero-based index among the exposures of all pointings, concatenated.

        Returns
        -------
        ndarray, shape (row,)
        """
        rows, lengths = self.part("rows"), self.part("pointings")["exposures"].values
        offsets = lengths.cumsum() - lengths
        return offsets[rows["pointing"].values - 1] + rows["exposure"].values - 1

    def why(self, target_id: object) -> str:
        """Explain the status of one target.

        Parameters
        ----------
        target_id : object
            The target's id, compared as text.

        Returns
        -------
        str
            The fibers that observe the target, or the reason that none does.
        """
        return target_status.explain_target(target_id, *self._get_status_arguments())

    def get_target_status(self) -> pd.DataFrame:
        """Return the status of every target, and the reason for it.

        Returns
        -------
        DataFrame
            One row per target, in the order of the list, with ``id``, ``class``, any position and
            resolution, ``required_exposures``, ``observed_exposures`` (in the log),
            ``planned_exposures``, ``status`` (such as "completed") and ``reason`` (a sentence).
        """
        return target_status.tabulate_target_status(*self._get_status_arguments())

    def _get_status_arguments(self) -> tuple[xr.Dataset, xr.Dataset, NDArray[np.object_], str]:
        dates = self.config.describe_dates() if self.has_night_plan else ""
        return self.part("targets"), self.part("rows"), self.get_target_labels(), dates

    def get_night_plan(self) -> pd.DataFrame:
        """Return the time of each planned exposure.

        Returns
        -------
        DataFrame
            One row per exposure, in order of time. ``night`` is the local date of the evening.
            ``start_utc`` and ``end_utc`` are ISO 8601 text, and ``exptime`` is in seconds.
            ``ra``, ``dec`` and ``pa`` give the pointing. ``elevation``, ``rotator_angle``,
            ``moon_separation`` and ``moon_elevation`` are in degrees, at mid-exposure.

        Raises
        ------
        InputError
            If the run was made without ``start_date`` and ``end_date``.
        """
        if not self.has_night_plan:
            raise InputError(
                "This run has no night plan. Set `start_date` and `end_date`, and run it again.",
                parameters=["start_date", "end_date"],
            )
        return tabulate_night_plan(self.part("nights"), self.part("pointings"))

    def get_proposal_summary(self) -> ProposalSummary:
        """Return the requested time, the completion by priority and the observatory's caps.

        Returns
        -------
        ProposalSummary
        """
        seconds, config = float(self.part("pointings").attrs["exposure_seconds"]), self.config
        targets, rows = self.part("targets"), self.part("rows")
        planned_targets = rows["target_index"].values[rows["planned"].values]
        galaxies = pd.DataFrame(
            {
                "is_completed": targets["fate"].values == TargetStatus.COMPLETED,
                "planned_exposures": np.bincount(planned_targets, minlength=len(targets["id"])),
            },
            storage.get_priority_index(self.data, self.input_record.opened),
        )
        conditions = list_conditions(self.metrics, config, self.has_pointings)
        if self.input.get("instrument") == "pfs":
            conditions.append(UPLOADER_BENCH_NOTE)
        return ProposalSummary.from_tables(
            storage.list_science_exposures(rows, targets, self.part("pointings")),
            galaxies[targets["role"].values == SCIENCE],
            seconds,
            config.compute_hours_per_exposure(seconds),
            tuple(conditions),
        )

    def progress(self) -> xr.DataArray:
        """Return each class's completion after each exposure.

        Returns
        -------
        xarray.DataArray, dimensions (moment, class)
            ``moment`` numbers the exposures of all pointings from 1. The coordinate ``hours`` is
            the cumulative time of the exposures that observe a galaxy, logged ones included.
            ``galaxies`` is the size of each class.
        """
        targets, pointings = self.part("targets"), self.part("pointings")
        class_indices, class_names = targets["class_index"].values, self.part("classes")["class"]
        is_science = targets["role"].values == SCIENCE
        is_completed = is_science & (targets["fate"].values == TargetStatus.COMPLETED)
        row_targets, row_exposures = (
            self.part("rows")["target_index"].values,
            self.compute_exposure_indices(),
        )
        last_exposures = np.zeros(len(class_indices), np.int64)
        np.maximum.at(last_exposures, row_targets, row_exposures)
        counts = np.zeros((int(pointings["exposures"].sum()), len(class_names)))
        np.add.at(counts, (last_exposures[is_completed], class_indices[is_completed]), 1)
        class_sizes = np.bincount(class_indices[is_science], minlength=len(class_names))
        is_used = np.bincount(row_exposures[is_science[row_targets]], minlength=len(counts)) > 0
        hours = self.config.compute_hours_per_exposure(pointings.attrs["exposure_seconds"])
        return xr.DataArray(
            counts.cumsum(0) / np.maximum(class_sizes, 1),
            coords={
                "moment": np.arange(1, len(counts) + 1),
                "class": class_names,
                "galaxies": ("class", class_sizes),
                "hours": ("moment", is_used.cumsum() * hours),
            },
            dims=("moment", "class"),
        )

    def columns(self) -> list[str]:
        """Return the names that `completeness` accepts.

        Returns
        -------
        list of str
            Identifier columns come last.
        """
        targets = self.data["targets"]
        measures = completeness.ENVIRONMENT_MEASURES if "ra" in targets else ()
        extra_names = (
            values.attrs.get("long_name") for values in self.part("own_columns").values()
        )
        standard_names = (name for name in ("exposures", "ra", "dec") if name in targets)
        names = dict.fromkeys([*measures, *filter(None, extra_names), *standard_names])
        return sorted(names, key=lambda name: name.lower().endswith("id"))

    def completeness(self, against: str = "density") -> pd.DataFrame:
        """Bin the completed fraction of the galaxies in reach.

        Parameters
        ----------
        against : str, default "density"
            One of `columns`. "density" is in galaxies per square arcminute, and "separation" is
            the distance to the nearest neighbor in arcseconds.

        Returns
        -------
        DataFrame
            One row per bin, with its median ``value``, ``galaxies``, ``completeness`` and binomial
            ``error``. For "separation", ``pairs`` is `compute_pair_completeness` in the same bins.
        """
        if against not in self.columns():
            raise InputError(
                f"No column is named '{against:.40}'. Try {format_list(self.columns(), 20)}."
            )
        targets = self.part("targets")
        extra = storage.decode_extra_columns(self.part("own_columns"))
        if against in extra or against in targets:
            values = extra[against] if against in extra else pd.Series(targets[against].values)
            return completeness.bin_by_column(values, targets)
        return completeness.bin_by_environment(against, targets)

    def compute_pair_completeness(
        self, edges: ArrayLike | None = None, sample_size: int | None = None
    ) -> pd.DataFrame:
        """Count all pairs of galaxies in reach by angle, and those with both galaxies completed.

        Parameters
        ----------
        edges : array-like, optional
            Increasing bin edges in arcseconds. A bin includes its upper edge. The default is 0,
            then 5 to 320 in steps of a factor of √2.
        sample_size : int, optional
            If more galaxies than this are in reach, estimate the counts from the pairs of a random
            sample of this size. By default the counts are exact.

        Returns
        -------
        DataFrame
            One row per bin, with ``min_separation`` and ``max_separation`` in arcseconds,
            ``pairs``, ``completed_pairs`` and their ratio ``completeness``, which is NaN without
            pairs. ``expected`` is the completeness if as many galaxies were completed at random.
        """
        if "ra" not in self.data["targets"]:
            raise InputError("Pair completeness requires a target list with RA and Dec.")
        return completeness.count_pairs(self.part("targets"), edges, sample_size)
