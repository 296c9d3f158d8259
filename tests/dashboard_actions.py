"""A user's actions on a lab, without a browser or a worker process."""

import re

import panel as pn

from galviz.core.progress import run_to_completion


def run_task(task):
    """Do what the start button does, in this process. Raise InputError if the job is refused."""
    create_steps, _ = task._prepare_job()
    result = run_to_completion(create_steps(), False).run
    if task._save_result:
        task._save_result(result)
    task._on_result(result)
    return result


def find_field(view, name):
    """Return the widget of the setting ``name``, after expanding every card."""
    for card in view.select(pn.Card):
        card.collapsed = False
    widgets = (widget for widget in view.select(pn.widgets.Widget) if widget.tags == [name])
    return next(widget for widget in widgets if not isinstance(widget, pn.widgets.FloatSlider))


def get_error_text(lab):
    """Return the messages of the lab's invalid entries and of its error."""
    state = lab.state
    return " ".join(map(state.format_error, filter(None, [*state.invalid_entries, state.error])))


def open_link(lab, query=None):
    """Return a new lab that has opened ``query``, or else the link of ``lab``."""
    linked_lab = type(lab)(workspace=lab.state.files.workspace)
    query = dict(query or lab.link.build_query())
    query.pop("lab", None)
    linked_lab.link.apply_query(query)
    return linked_lab


def get_code(lab):
    """Return the exported Python, with 2.0 written as 2: a link does not distinguish them."""
    return re.sub(r"\.0\b", "", "\n".join(lab.generate_code()))


def execute_code(lab):
    """Run the exported Python in the current directory, and return its variables."""
    exec("\n".join(lab.generate_code()), namespace := {})
    return namespace
