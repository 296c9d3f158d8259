import os

import pytest

from galviz import InputError
from galviz.core.threads import get_thread_count


@pytest.mark.parametrize(("text", "expected"), [("", 3), (" 2 ", 2), ("64", 8)])
def test_thread_count_follows_the_allocation_and_the_environment(monkeypatch, text, expected):
    monkeypatch.setattr(os, "cpu_count", lambda: 128)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 3)
    monkeypatch.setenv("GALVIZ_THREADS", text)
    assert get_thread_count() == expected


@pytest.mark.parametrize("text", ["0", "-1", "all"])
def test_invalid_thread_count_is_refused(monkeypatch, text):
    monkeypatch.setenv("GALVIZ_THREADS", text)
    with pytest.raises(InputError, match="GALVIZ_THREADS must be a positive integer"):
        get_thread_count()
