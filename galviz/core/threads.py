"""Running NumPy, Arrow and compiled code, which release the GIL, on several threads."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

from galviz.core.errors import InputError

_MAX_THREADS = 8


def get_core_count() -> int:
    """Return the number of cores that this process may use, as in a cluster's allocation."""
    return os.process_cpu_count() or 1


def get_thread_count() -> int:
    """Return ``GALVIZ_THREADS`` if it is set, or else the usable core count, but at most 8."""
    text = os.environ.get("GALVIZ_THREADS", "").strip()
    if text and not (text.isdecimal() and int(text) > 0):
        raise InputError(f"GALVIZ_THREADS must be a positive integer, got '{text:.20}'.")
    return min(int(text or get_core_count()), _MAX_THREADS)


def map_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """Yield ``function(item)`` in order. Only a few results are computed ahead."""
    thread_count = get_thread_count()
    with ThreadPoolExecutor(thread_count) as executor:
        yield from executor.map(function, items, buffersize=2 * thread_count)
