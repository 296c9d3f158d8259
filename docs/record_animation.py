"""Record the README's animation from the app. Run it from the repository's root, with -m."""

import io
import tempfile
from pathlib import Path

from PIL import Image

from tests.browser.driver import BrowserSession, launch_chromium, serve_app

WINDOW_SIZE, FRAME_SIZE = (1280, 780), (760, 571)
CROP_BOX = (300, 44, *WINDOW_SIZE)
FRAME_MILLISECONDS = 250
HOLD_FRAMES = 8  # the duration of the last frame of each scene
MAX_TRAINING_FRAMES = 10
ALPHA_STRIDE = 4  # slider steps
OUTPUT_PATH = Path(__file__).parent / "images" / "galviz.gif"

type Scene = list[Image.Image]


def capture_frame(user: BrowserSession) -> Image.Image:
    """Return a screenshot of the page without its header and sidebar."""
    screenshot = Image.open(io.BytesIO(user.page.screenshot())).convert("RGB")
    return screenshot.crop(CROP_BOX).resize(FRAME_SIZE, Image.LANCZOS)


def record_training(user: BrowserSession) -> Scene:
    """Train the tree network, and return evenly spaced frames that end with its scores."""
    user.click_button("Train")
    user.wait_for_plot("Loss on", "plot.renderers[0].data_source.data.x.length")
    frames = []
    while not user.find_text("95% intervals").is_visible():
        frames.append(capture_frame(user))
    user.wait_for_plot("Held-out halos")
    return [*frames[:: len(frames) // MAX_TRAINING_FRAMES + 1], capture_frame(user)]


def record_alpha_sweep(user: BrowserSession) -> Scene:
    """Step the α slider, since playback would skip frames on a busy machine."""
    user.click_button("Fibers")
    user.wait_for_plot("Lagrangian loss")
    handle = user.page.locator(".noUi-handle").filter(visible=True).first
    handle.press("Home")
    frames = []
    while True:
        user.page.locator(".caption:not([aria-busy])").wait_for()
        frames.append(capture_frame(user))
        if handle.get_attribute("aria-valuenow") == handle.get_attribute("aria-valuemax"):
            return frames
        for _ in range(ALPHA_STRIDE):
            handle.press("ArrowRight")


def save_animation(scenes: list[Scene]) -> None:
    """Write the GIF. A scene has one palette, so its frames store only the changed pixels."""
    frames = []
    for scene in scenes:
        palette = scene[-1].quantize(255, Image.FASTOCTREE)
        frames += [
            frame.quantize(palette=palette, dither=Image.NONE)
            for frame in scene + scene[-1:] * HOLD_FRAMES
        ]
    frames[0].save(
        OUTPUT_PATH, save_all=True, append_images=frames[1:], duration=FRAME_MILLISECONDS, loop=0
    )


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as directory,
        serve_app(directory) as server,
        launch_chromium() as browser,
    ):
        user = BrowserSession(browser, server.url, WINDOW_SIZE)
        user.wait_for_plot("Stellar mass (")
        user.page.wait_for_timeout(1000)
        scenes = [[capture_frame(user)], record_training(user), record_alpha_sweep(user)]
    save_animation(scenes)


if __name__ == "__main__":
    main()
