"""The Predict tab's plots of a catalog: its statistics, their options, and observations."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import holoviews as hv
import panel as pn
import param
import xarray as xr
from panel.viewable import Viewable

from galviz.core.errors import InputError
from galviz.core.model import Settings, format_keywords
from galviz.core.parameters import Choice, Text
from galviz.dashboards.components import forms, styles
from galviz.dashboards.components.figure import create_static_plot
from galviz.dashboards.components.file_input.files import WorkspaceFiles
from galviz.dashboards.components.share_panel import create_download_button
from galviz.io.tables.writers import format_csv
from galviz.plots.statistics import PLOT_NAMES, get_statistics_plots, plot_statistic
from galviz.plots.theme import PlotFactories
from galviz.trees.statistics.compute import compute_statistics
from galviz.trees.statistics.estimators import Statistic
from galviz.trees.statistics.options import OptionalNumber, StatisticsOptions
from galviz.trees.statistics.result import CatalogStatistics

GALAXY_PLOT = "galaxies"
_OBSERVATIONS_HELP = "A table to overlay. Upload it in the sidebar, where it needs no role."
_ADVANCED_NAMES = ("hubble", "bin_width", "quenched_ssfr", "draws", "seed", "published_fits")


class StatisticsSettings(StatisticsOptions):
    """The options of the statistics, the displayed plot, and each one's file of observations."""

    plot = Choice(objects=[*map(str, Statistic), GALAXY_PLOT], label="Plot")
    hubble = OptionalNumber(
        None,
        bounds=(0.3, 1.5),
        label="h of the observations",
        doc="The h that the observations assume. By default they are not converted.",
    )
    mass_function = Text()
    stellar_to_halo = Text()
    quenched_fraction = Text()
    main_sequence = Text()


class StatisticsView(param.Parameterized):
    """The statistics of the displayed catalog, which follow ``settings``."""

    statistics: param.Parameter[CatalogStatistics | None] = param.Parameter(None)
    error: param.Parameter[InputError | None] = param.Parameter(
        None, doc="Why there are no statistics, or why observations are missing from them."
    )

    def __init__(self, files: WorkspaceFiles, report_error: forms.ErrorReporter) -> None:
        super().__init__()
        self.settings, self._files, self._report_error = StatisticsSettings(), files, report_error
        self._catalogs: Sequence[xr.Dataset] = ()
        names = [name for name in self.settings.get_setting_names() if name != "plot"]
        self.settings.param.watch(self._update_statistics, names)

    def set_catalogs(self, catalogs: Sequence[xr.Dataset]) -> None:
        """Replace the draws that the statistics are computed from."""
        self._catalogs = catalogs
        self._update_statistics()

    def get_plots(self) -> PlotFactories:
        """Return the function that plots each statistic, by a name that no plot of a run has."""
        plots = get_statistics_plots(self.statistics) if self.statistics else {}
        return {f"{name} of the catalog": create_plot for name, create_plot in plots.items()}

    def generate_code(self, catalog_expression: str) -> list[str]:
        """Return the Python statements that compute ``statistics``."""
        if self.statistics is None:
            return []
        arguments = ", ".join(filter(None, [catalog_expression, format_keywords(self._options)]))
        hubble = f", hubble={self.settings.hubble}" if self.settings.hubble else ""
        observed_names = {points.statistic for points in self.statistics.observations}
        return [f"statistics = galviz.compute_statistics({arguments})"] + [
            f"statistics = statistics.with_observations({file!r}, {name.value!r}{hubble})"
            for name, file in self._observation_files.items()
            if name in observed_names
        ]

    @property
    def _options(self) -> dict[str, Any]:
        changed, names = self.settings.get_changed_settings(), StatisticsOptions.get_setting_names()
        return {name: value for name, value in changed.items() if name in names}

    @property
    def _observation_files(self) -> dict[Statistic, str]:
        return {name: file for name in Statistic if (file := getattr(self.settings, name))}

    def _update_statistics(self, *_: object) -> None:
        statistics, error = None, None
        try:
            if self._catalogs:
                statistics = compute_statistics(list(self._catalogs), **self._options)
        except InputError as caught:
            error = caught
        for name, file in self._observation_files.items():
            try:
                if statistics:
                    with self._files.workspace.open_sandboxed(file) as path:
                        hubble = self.settings.hubble
                        statistics = statistics.with_observations(path, name, hubble=hubble)
            except InputError as caught:
                error = caught
        self.param.update(statistics=statistics, error=error)

    def _create_plot(
        self, plot_galaxies: Callable[[], hv.Overlay], name: str, *_: object
    ) -> list[Viewable]:
        if name == GALAXY_PLOT:
            return [create_static_plot(plot_galaxies())]
        if self.statistics is None:
            return []
        try:
            return [create_static_plot(plot_statistic(self.statistics, Statistic(name)))]
        except InputError as error:
            return [styles.create_placeholder(str(error))]

    def _create_observations_select(self, name: str) -> list[Viewable]:
        if name == GALAXY_PLOT:
            return []
        self._files.include_names([getattr(self.settings, name)])
        select = self._files.create_select("Observations", "None", description=_OBSERVATIONS_HELP)
        return [forms.link_widget(select, self.settings, name, self._report_error)]

    def create_view(
        self, plot_galaxies: Callable[[], hv.Overlay], downloads: Sequence[Viewable]
    ) -> pn.Row:
        """Return the selected plot beside its options and the catalog's ``downloads``."""
        settings: Settings = self.settings
        plot, create_fields = settings.param.plot, partial(forms.create_fields, settings)
        labels = {label: name.value for name, label in PLOT_NAMES.items()}
        select = pn.widgets.Select(
            label="Plot",
            options=labels | {"Galaxies against halo mass": GALAXY_PLOT},
            margin=(3, 10),
            **styles.STRETCH_WIDTH,
        )
        notes = pn.bind(
            lambda result: styles.format_paragraph(
                " ".join(result.notes if result else ()), "hint"
            ),
            self.param.statistics,
        )
        options = pn.Column(
            forms.link_widget(select, settings, "plot", self._report_error),
            *create_fields(["redshift", "volume", "population"], self._report_error),
            styles.create_reactive_column(
                self._create_observations_select, plot, **styles.STRETCH_WIDTH
            ),
            forms.create_lazy_card(
                "More options", partial(create_fields, _ADVANCED_NAMES, self._report_error)
            ),
            *downloads,
            create_download_button(
                "Statistics (CSV)",
                "statistics.csv",
                lambda: format_csv(self.statistics.to_dataframe()) if self.statistics else "",
                disabled=self.param.statistics.rx().rx.is_(None),
                margin=(4, 10),
            ),
            width=250,
            sizing_mode="stretch_height",
            styles={"overflow": "hidden auto"},
        )
        plot_column = pn.Column(
            styles.create_alert(self.param.error, lambda e: styles.format_error(e, settings)),
            styles.create_reactive_column(
                partial(self._create_plot, plot_galaxies),
                plot,
                self.param.statistics,
                **styles.STRETCH_BOTH,
            ),
            styles.create_html_pane(notes),
            **styles.STRETCH_BOTH,
        )
        return pn.Row(plot_column, options, **styles.STRETCH_BOTH)
