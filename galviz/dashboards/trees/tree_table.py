"""The Browse tab's table of trees, which marks and filters the held-out ones."""

from typing import cast

import numpy as np
import pandas as pd
import panel as pn
import param
from bokeh.models.widgets.tables import NumberFormatter

from galviz.dashboards.components import styles
from galviz.dashboards.trees.explorer import Explorer
from galviz.trees.properties import compute_log10

_HELD_OUT, _HALO_MASS, _STELLAR_MASS = "Held out", "log M (M☉)", "log M* (M☉)"
_WIDTHS = {"Tree": 44, _HELD_OUT: 42, _HALO_MASS: 50, _STELLAR_MASS: 54, "Halos": 52, "Mergers": 64}


def build_tree_rows(explorer: Explorer) -> pd.DataFrame:
    """Return one row for each listed tree, the largest first."""
    forest, is_held_out = explorer.forest, explorer.held_out_trees
    trees, time_label = forest.trees, "z" if "redshift" in forest else "snap"
    rows = pd.DataFrame(
        {
            "Tree": trees.index,
            _HALO_MASS: compute_log10(trees["mass"].to_numpy()),
            _STELLAR_MASS: compute_log10(trees["stellar_mass"].to_numpy()),
            "Halos": trees["halos"],
            "Mergers": trees["mergers"],
            f"{time_label} at half mass": trees.iloc[:, -2],
            f"{time_label} of major merger": trees.iloc[:, -1],
        }
    )
    if is_held_out is not None:
        rows.insert(1, _HELD_OUT, np.where(is_held_out, "Yes", "No"))
        rows = rows[is_held_out] if explorer.held_out_only else rows
    return rows.sort_values("Halos", ascending=False, kind="stable", ignore_index=True)


def create_tree_table(explorer: Explorer) -> pn.Column:
    """Create the table, whose selected row is the selected tree."""

    def find_selected_rows(rows: pd.DataFrame) -> list[int]:
        return list(rows.index[rows["Tree"] == explorer.tree_index].tolist())

    def on_row_selection(event: param.parameterized.Event) -> None:
        if event.new:
            explorer.select_tree(event.obj.value["Tree"].iloc[event.new[-1]])

    def create_table() -> pn.widgets.Tabulator:
        rows = build_tree_rows(explorer)
        widget = styles.create_data_table(
            rows,
            disabled=True,
            selectable=1,
            selection=find_selected_rows(rows),
            pagination="remote",
            page_size=6,
            layout="fit_columns",
            width=440,
            margin=(4, 0, 4, 10),
            text_align="right",
            widths={name: width for name, width in _WIDTHS.items() if name in rows},
            header_filters={
                name: {"type": "number", "func": ">=", "placeholder": "≥"}
                for name in rows.select_dtypes("number")
            },
            formatters={
                name: NumberFormatter(format="0.00", nan_format="–")
                for name in rows.select_dtypes(float)
            },
        )
        widget.param.watch(on_row_selection, "selection")
        return widget

    def replace_table(*_: object) -> None:
        """Create a new widget, since Tabulator fails if its columns change while it builds."""
        container.objects = [create_table()]

    def update_selection(_: object) -> None:
        table = cast(pn.widgets.Tabulator, container[0])
        table.selection = find_selected_rows(table.value)

    container = pn.Column(create_table(), width=450)
    explorer.param.watch(replace_table, ["forest", "predictions", "held_out_only"])
    explorer.param.watch(update_selection, "halo", precedence=1)
    return container


def create_held_out_filter(explorer: Explorer) -> pn.widgets.CheckBoxGroup:
    """Create the checkbox that lists only the held-out trees. It is hidden if all trees are."""
    label = str(explorer.param.held_out_only.label)
    widget = pn.widgets.CheckBoxGroup(options=[label], align="end", margin=(2, 6, 10, 6))

    def update_widget(is_checked: bool, _: object) -> None:
        is_held_out = explorer.held_out_trees
        widget.param.update(
            value=[label] * is_checked, visible=is_held_out is not None and not is_held_out.all()
        )

    styles.watch_parameters(update_widget, explorer.param.held_out_only, explorer.param.predictions)
    pn.bind(lambda value: explorer.filter_held_out(bool(value)), widget, watch=True)
    return widget
