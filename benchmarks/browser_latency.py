"""The latency from a user's action in Chromium to the repaint, measured in the page."""

import time
from collections.abc import Callable
from typing import Any

import psutil

from tests.browser.driver import FIND_PLOT_SCRIPT, BrowserSession

_CUT_EXPRESSION = "plot.renderers[0].data_source.data.right[0]"
_TIMER_SCRIPT = """(title) => {
    let actionTime = null
    for (const kind of ["keydown", "pointerdown", "input"])
        addEventListener(kind, (event) => actionTime ??= event.timeStamp,
            {capture: true, once: true})
    const afterPaint = (done) => requestAnimationFrame(() => setTimeout(done))
    const poll = (done) => actionTime && (FIND_PLOT_SCRIPT)(title, (plot) => CONDITION)
        ? afterPaint(() => done(performance.now() - actionTime)) : setTimeout(poll, 5, done)
    window.latency = new Promise((done, fail) => (poll(done), setTimeout(fail, 20_000)))
}"""


def measure_latency(
    user: BrowserSession, action: Callable[[], Any], title: str, condition: str = "true"
) -> float:
    """Return the seconds until the plot ``title`` is visible and the JS ``condition`` is true."""
    user.page.evaluate(
        _TIMER_SCRIPT.replace("FIND_PLOT_SCRIPT", FIND_PLOT_SCRIPT).replace("CONDITION", condition),
        title,
    )
    action()
    return float(user.page.evaluate("window.latency")) / 1000


def measure_button_latency(
    user: BrowserSession, name: str, title: str, condition: str = "true"
) -> float:
    box = user.page.get_by_role("button", name=name, exact=True).bounding_box()
    return measure_latency(
        user, lambda: user.page.mouse.click(box["x"] + 9, box["y"] + 9), title, condition
    )


def measure_cut_latency(user: BrowserSession, key: str = "ArrowRight") -> float:
    previous_cut = user.wait_for_plot("Stellar mass (", _CUT_EXPRESSION)
    user.page.locator(".min_halo_mass .noUi-handle").focus()
    return measure_latency(
        user,
        lambda: user.page.keyboard.press(key),
        "Stellar mass (",
        f"{_CUT_EXPRESSION} != {previous_cut}",
    )


def measure_selection_latency(user: BrowserSession, row: int) -> float:
    user.page.wait_for_timeout(500)
    cell = user.page.locator(".tabulator-row").nth(row).locator("[tabulator-field=Tree]")
    number, box = cell.inner_text().replace(",", ""), cell.bounding_box()
    return measure_latency(
        user, lambda: user.page.mouse.click(box["x"] + 9, box["y"] + 9), f"Tree {number}:"
    )


def wait_until_idle(server: Any) -> None:
    """Wait until the server's worker processes are idle."""
    time.sleep(2)
    list_workers = psutil.Process(server.process.pid).children
    while max(worker.cpu_percent(0.5) for worker in list_workers()) > 5:
        pass
