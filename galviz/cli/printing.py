"""Printing results, as text or as JSON."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from galviz.io.run import Run


def print_fields(fields: Mapping[str, Any], as_json: bool) -> None:
    """Print one line for each field, or one JSON object."""
    if as_json:
        print(json.dumps(fields))
        return
    texts = {name: _format_field(name, value) for name, value in fields.items()}
    width = max(map(len, texts), default=0)
    for name, text in texts.items():
        if text:
            print(f"{name.replace('_', ' '):{width}}  {text}")


def _format_field(name: str, value: object) -> str:
    """Format the value of the field ``name``. None and empty collections give ``""``."""
    if isinstance(value, Mapping):
        value = [f"{key} {_format_field(key, item)}" for key, item in value.items()]
    if isinstance(value, list):
        return (" " if name == "notes" else ", ").join(map(str, value))
    return "" if value is None else format(value, {float: ".5g", int: ","}.get(type(value), ""))


def write_and_print_run(
    run: Run, out: Path | None, save: Path | None, as_json: bool, **extra_fields: object
) -> None:
    """Write a run's files, then print its scores. Only JSON includes ``extra_fields``."""
    if save:
        run.save(save)
    if out:
        run.write(out)
    if as_json:
        print_fields({"input": run.input["name"], **run.metrics, **extra_fields}, as_json)
    else:
        print(f"On {run.input['name']}:\n\n{run.scores().to_string()}\n\n{run.headline()}")
