"""The settings of the program planner, which ``pipeline`` runs."""

from numbers import Real
from typing import Any, Unpack

from galviz.core.keywords import ProgramKeywords
from galviz.core.number_text import parse_number
from galviz.core.parameters import Boolean, Fraction, Integer, Setting, format_number
from galviz.core.progress import Steps
from galviz.core.signatures import expand_keywords
from galviz.fibers.scheduling.model import FiberScheduler, ObservingModel
from galviz.fibers.targets.catalog import Targets
from galviz.fibers.targets.pointings import MAX_EXPOSURES, MAX_TOTAL_EXPOSURES, Pointings
from galviz.fibers.targets.synthetic import synthetic_targets

FREE_ANGLE = "free"


class PositionAngle(Setting[float | str]):
    """An angle in degrees, or ``"free"`` to let the search choose."""

    valid_values = f"an angle from −360 to 360 degrees, or {FREE_ANGLE}"
    parses_strings = True

    def convert_value(self, value: Any) -> float | str:
        """Return a valid angle as a float, and None as ``"free"``."""
        if isinstance(value, Real) and not isinstance(value, bool) and abs(float(value)) <= 360:
            return float(value)
        if value not in (FREE_ANGLE, None):
            raise ValueError(value)
        return FREE_ANGLE

    def parse_text(self, text: str) -> float | str:
        """Parse a number. Empty text means ``"free"``."""
        return FREE_ANGLE if text.strip().casefold() in ("", FREE_ANGLE) else parse_number(text)

    def format_value(self, value: float | str) -> str:
        """Format the angle for a link or a widget."""
        return value if isinstance(value, str) else format_number(value)


@expand_keywords()
class ProgramPlanner(ObservingModel):
    """Choose pointings for a target list, and schedule them.

    Its run is that of a ``FiberScheduler`` with those pointings, and holds that model's settings.

    Parameters
    ----------
    targets : Targets, optional
        The target list. The default is the synthetic field.
    **settings

    Examples
    --------
    >>> import galviz
    >>> planner = galviz.ProgramPlanner(galviz.synthetic_targets(100), completion=0.9)
    >>> planner.position_angle
    'free'
    >>> run = planner.fit()  # doctest: +SKIP
    """

    # fmt: off
    completion = Fraction(
        1.0, bounds=(0.01, 1), label="Completion goal", precedence=0.1,
        doc="The fraction of every class of the whole list to complete, in the fewest exposures.")
    exposures = Integer(
        0, bounds=(0, MAX_TOTAL_EXPOSURES), zero_label="No limit", label="Exposure budget",
        precedence=0.11,
        doc="The maximum number of exposures, excluding those of a log. 0 sets no limit.")
    position_angle = PositionAngle(
        FREE_ANGLE, label="Position angle (°)", precedence=0.12,
        doc="The position angle of every new pointing, in degrees. free lets the search choose.")
    exposures_each = Integer(
        0, bounds=(0, MAX_EXPOSURES), zero_label="Auto", label="Exposures per pointing",
        precedence=0.13,
        doc="The number of exposures of every new pointing. Auto (0) lets the search choose.")
    fiber_loss = Fraction(
        0.02, bounds=(0, 0.2), label="Fiber loss", precedence=0.135,
        doc="The fraction of the fibers that may break before the observation. The result reports "
        "what the program then completes. 0 skips that estimate.")
    plan_for_fiber_loss = Boolean(
        False, label="Plan for fiber loss", precedence=0.136,
        doc="Whether to add exposures so that the expected completion holds despite that loss.")
    pointing = Pointings(
        [], label="Pointings to keep", precedence=0.14,
        doc="Pointings that the program must include: RA, Dec and position angle in degrees, and "
        "optionally exposures and resolution.")
    # fmt: on

    def __init__(self, targets: Targets | None = None, **values: Unpack[ProgramKeywords]) -> None:
        values.setdefault("year", 0)  # assignment resolves 0 to the current year
        super().__init__(targets=targets, **values)

    def steps(self) -> Steps:
        """Plan the program step by step.

        Returns
        -------
        generator of State
            The progress of the job. The last state holds the ``ScheduleRun``.
        """
        from galviz.fibers.pointing.pipeline import plan_program
        from galviz.fibers.pointing.set_cover import ProgramConstraints

        angle = None if isinstance(self.position_angle, str) else self.position_angle
        constraints = ProgramConstraints(
            self.completion,
            self.exposures,
            self.exposures_each,
            angle,
            self.fiber_loss,
            self.plan_for_fiber_loss,
        )
        shared = {name: getattr(self, name) for name in ObservingModel.get_declared_settings()}
        config = FiberScheduler(**shared, pointing=self.pointing, whole_list=True).build_config()
        targets = self.targets or synthetic_targets()
        return plan_program(targets, constraints, config, self.workers, self.scheduler)
