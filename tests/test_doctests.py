"""Every exported name is documented, and its examples run."""

import doctest

import pytest

import galviz

# The example of open_sweep also shows trial_settings.
NAMES_WITHOUT_EXAMPLE = {"trial_settings"}


@pytest.mark.parametrize("name", galviz.__all__)
def test_exported_name_has_a_docstring_whose_examples_pass(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner()
    for test in doctest.DocTestFinder().find(getattr(galviz, name), name):
        runner.run(test)
    assert getattr(galviz, name).__doc__
    assert runner.failures == 0
    assert runner.tries > 0 or name in NAMES_WITHOUT_EXAMPLE
