"""Background forecasts of the current settings, or of a pointing that is being dragged."""

from functools import partial
from typing import NamedTuple

import param

from galviz.core.errors import InputError
from galviz.dashboards.components.lab_state import LabState
from galviz.dashboards.components.task import run_in_background
from galviz.fibers.scheduling.model import FiberScheduler
from galviz.fibers.scheduling.request import Forecast
from galviz.fibers.targets.pointings import PointingRow

_MAX_PROJECTIONS = 250_000  # above this, a forecast takes several seconds


class _ForecastRequest(NamedTuple):
    model: FiberScheduler
    is_drag: bool


class Forecaster(param.Parameterized):
    """Computes one forecast at a time, and skips all pending requests but the latest."""

    forecast: param.Parameter[Forecast | None] = param.Parameter(
        doc="The forecast of the current settings, or None until it is available."
    )
    message = param.String()
    has_error = param.Boolean(doc="Whether `message` is an error.")

    def __init__(self, state: LabState[FiberScheduler]) -> None:
        super().__init__()
        self.state, self._is_busy = state, False
        self._latest_request: _ForecastRequest | None = None

    def request_forecast(self, dragged_pointings: list[PointingRow] | None = None) -> None:
        """Forecast the current settings, optionally with ``dragged_pointings``."""
        model = self.state.model.copy()
        if dragged_pointings:
            model.pointing = dragged_pointings
        elif self.state.current_run:  # a schedule of these settings supersedes a forecast
            self._latest_request = None
            self.param.update(forecast=None, message="")
            return
        else:
            self.param.update(forecast=None, message="Forecasting…", has_error=False)
        self._latest_request = _ForecastRequest(model, is_drag=bool(dragged_pointings))
        self._start_latest_request()

    def _start_latest_request(self) -> None:
        if (request := self._latest_request) and not self._is_busy:
            self._is_busy = True
            callback = partial(self._handle_result, request)
            run_in_background(partial(request.model.forecast, _MAX_PROJECTIONS), callback, callback)

    def _handle_result(self, request: _ForecastRequest, result: Forecast | InputError) -> None:
        self._is_busy, latest = False, self._latest_request
        # During a drag every result is outdated on arrival, so outdated ones are shown too.
        if request is latest or (latest and request.is_drag and latest.is_drag):
            if isinstance(result, InputError):
                self.param.update(message=self.state.format_error(result), has_error=True)
            else:
                message = f"Forecast: {result.headline(request.model.goal)}"
                self.param.update(message=message, has_error=False)
                if not request.is_drag:  # a redraw would reset the dragged outline
                    self.forecast = result
        if request is not latest:
            self._start_latest_request()
