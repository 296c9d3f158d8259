import time


def wait_until(condition, timeout=120):
    """Poll ``condition`` until it is true. ``timeout`` is in seconds."""
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"The condition is still false after {timeout} s."
        time.sleep(0.02)
