"""``FiberScheduler``, and the settings that it shares with ``ProgramPlanner``."""

import math
from datetime import date
from typing import Any, Unpack

from galviz.core.errors import InputError
from galviz.core.keywords import SchedulerKeywords
from galviz.core.model import Model
from galviz.core.parameters import Boolean, Choice, DaskScheduler, Input, Integer, Integers, Number
from galviz.core.progress import Steps
from galviz.core.signatures import expand_keywords
from galviz.fibers.instruments.sky import ConeIndex
from galviz.fibers.nights.settings import NightSettings
from galviz.fibers.scheduling.config import SchedulerConfig
from galviz.fibers.scheduling.migrations import FORMAT_3_SETTINGS
from galviz.fibers.scheduling.request import Forecast, build_request
from galviz.fibers.scheduling.run import ScheduleRun
from galviz.fibers.targets.catalog import Targets
from galviz.fibers.targets.pointings import MAX_EXPOSURES, MAX_TOTAL_EXPOSURES, Pointings
from galviz.fibers.targets.synthetic import synthetic_targets


class Year(Number):
    """A year. 0 is resolved on assignment, so links, code and runs record the actual year."""

    valid_values = "a year from 1900 to 2200, or 0 for the current one"

    def convert_value(self, value: Any) -> float:
        """Validate the range, and replace 0 by the current year."""
        if 0 < (year := super().convert_value(value)) < 1900:
            raise ValueError(value)
        return year or date.today().year


class ObservingModel(NightSettings, Model[ScheduleRun]):
    """The settings common to schedules and programs."""

    # fmt: off
    input_name = "targets"
    objective = ("score", 1)
    legacy_settings = FORMAT_3_SETTINGS
    targets = Input(Targets, "galviz.open_targets", "The target list.")
    workers = Integer(
        0, bounds=(0, 256), precedence=-1, doc="Local processes. 0 starts one per core.")
    scheduler = DaskScheduler(
        "", precedence=-1, doc="A Dask scheduler's address, or a Client, to use instead.")

    goal = Choice(
        objects=["completion", "priority"], label="Objective", precedence=0.25,
        doc="completion maximizes the minimum class completion, and priority the summed weight "
        "of the completed galaxies.")
    sky_fibers = Integer(
        0, bounds=(0, 2000), label="Sky fibers", precedence=0.3,
        doc="Fibers on blank sky in every exposure, spread over the field.")
    standard_fibers = Integer(
        0, bounds=(0, 2000), label="Standard fibers", precedence=0.31,
        doc="Fibers on flux standards in every exposure, spread over the field.")
    reserved_fibers = Integer(
        600, bounds=(0, 2393), label="Reserved fibers", precedence=0.32,
        doc="Fibers kept free of galaxies in every exposure, for sky and flux standards. Those of "
        "sky_fibers and standard_fibers count toward it. It does not apply to a reach table.")
    broken_fibers = Integers(
        [], label="Broken fibers", precedence=0.4,
        doc="Fiber (cobra) numbers to exclude, such as 7, 101-150.")
    observed_until = Integer(
        0, bounds=(0, MAX_TOTAL_EXPOSURES), zero_label="Auto", label="Observed until exposure",
        precedence=1,
        doc="The last elapsed exposure, counted across pointings, when an earlier schedule is the "
        "observing log. Auto (0) uses every observed row.")
    year = Year(
        0, bounds=(0, 2200), label="Year", precedence=1.02,
        doc="The year of observation, for precession and proper motion. 0 is the current year. "
        "If dates are set, their middle is used instead.")
    dot_margin = Number(
        1.65, bounds=(0, 3), label="Black-dot scale", precedence=1.04,
        doc="The factor applied to the radius of black dots. 0 ignores them.")
    reach_margin = Number(
        0.1, bounds=(0, 1), label="Reach margin (mm)", precedence=1.045,
        doc="The distance that a fiber keeps from the limits of its patrol region, in mm.")
    keep_out_margin = Number(
        1.0, bounds=(0, 1.4), label="Keep-out margin", precedence=1.05,
        doc="The radius kept clear around each broken fiber's cobra, in patrol radii.")
    overhead_seconds = Number(
        300, bounds=(0, 86_400), label="Overhead (s)", precedence=1.06,
        doc="Fiber positioning and readout time per exposure, included in the hours.")
    calibration_hours = Number(
        1.2, bounds=(0, 9), label="Calibration per night (h)", precedence=1.07,
        doc="Calibration time in a 10-hour night. The observatory's 1.2 multiplies the hours by "
        "10 / 8.8.")
    start = Choice(
        objects=["greedy", "network"], label="Initial solution", precedence=1.1,
        doc="The method that builds the initial solution for local search.")
    effort = Number(
        1.0, bounds=(0, 20), label="Search effort", precedence=1.2,
        doc="Scales the number of local-search moves.")
    # fmt: on


@expand_keywords()
class FiberScheduler(ObservingModel):
    """Assign fibers to galaxies in each exposure of given pointings, without collisions.

    `fit` returns a `ScheduleRun`. A galaxy is scheduled only if it gets all its exposures.

    Parameters
    ----------
    targets : Targets, optional
        The target list. Defaults to ``synthetic_targets()``.
    **settings

    See Also
    --------
    ProgramPlanner : Choose the pointings too.

    Examples
    --------
    >>> import galviz
    >>> targets = galviz.synthetic_targets(300, width=0.1, height=0.1)
    >>> scheduler = galviz.FiberScheduler(targets, pointing=(150, 2, 0), exposures=12)
    >>> scheduler.pointing
    [[150.0, 2.0, 0.0]]
    """

    # fmt: off
    pointing = Pointings(
        [], label="Pointings (RA, Dec, position angle)", precedence=0.1,
        doc="Degrees or sexagesimal (10:00:30), optionally followed by exposures and resolution. "
        "Semicolons separate pointings. Empty uses the center of the galaxies.")
    exposures = Integer(
        42, bounds=(1, MAX_EXPOSURES), label="Exposures", precedence=0.2,
        doc="The exposure count of each pointing that states none.")
    whole_list = Boolean(
        False, label="Balance classes over the whole list", precedence=1.01,
        doc="Whether class totals in the objective include galaxies that are out of reach.")
    # fmt: on

    def __init__(self, targets: Targets | None = None, **values: Unpack[SchedulerKeywords]) -> None:
        values.setdefault("year", 0)  # assignment resolves 0 to the current year
        super().__init__(targets=targets, **values)

    def build_config(self) -> SchedulerConfig:
        """Return the current settings as a frozen config.

        Returns
        -------
        SchedulerConfig
        """
        return SchedulerConfig.from_settings(self.settings())

    def steps(self) -> Steps:
        """Run the search as a generator.

        Returns
        -------
        generator of State
            The last state holds the `ScheduleRun`. Sending ``FinishEarly()`` ends the search.
        """
        from galviz.fibers.scheduling.pipeline import run_scheduling_job

        targets = self.targets or synthetic_targets()
        return run_scheduling_job(targets, self.build_config(), self.workers, self.scheduler)

    def forecast(self, max_targets: float = math.inf) -> Forecast:
        """Estimate the scores with a very short search, without bound or verification.

        Parameters
        ----------
        max_targets : float, default inf
            Raise InputError if the targets inside the pointings, summed over pointings, exceed it.

        Returns
        -------
        Forecast
            Has ``score``, ``reachable_score``, ``min_completion``, ``galaxies`` and ``completed``.
        """
        from galviz.fibers.scheduling.pipeline import compute_forecast

        request = build_request(self.targets or synthetic_targets(), self.build_config())
        if request.targets.has_pointings and max_targets < math.inf:
            cone_index, radius = ConeIndex(request.targets.vectors), request.instrument.radius
            centers = request.pointings[["ra", "dec"]].to_numpy()
            if (
                sum(len(cone_index.query_cone(ra, dec, radius)) for ra, dec in centers)
                > max_targets
            ):
                raise InputError("These pointings contain too many targets for a quick forecast.")
        return compute_forecast(request, self.seed)
