"""A survey: its galaxy classes, and the fibers, exposures and fields that they share."""

import hashlib
import json
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, ClassVar, Unpack

import numpy as np
import pandas as pd

from galviz.core.errors import InputError, format_count
from galviz.core.keywords import ClassKeywords, SurveyKeywords
from galviz.core.model import Settings
from galviz.core.parameters import ColumnName, Integer, Setting
from galviz.core.signatures import expand_keywords
from galviz.fibers.planning.problem import PlanningProblem
from galviz.io.input_files import identify_files
from galviz.io.tables.readers import read_head, read_table
from galviz.io.tables.writers import write_table

MAX_CLASSES, MAX_FIBERS = 100, 100_000
PFS_CLASSES = {
    "class": [str(number) for number in range(1, 13)],
    "exposures": [2, 2, 2, 12, 6, 6, 12, 6, 3, 6, 12, 8],
    "count": [68200, 69300, 96300, 14400, 22000, 8300, 14000, 22000, 7400, 4500, 2800, 9700],
}
_PFS_CLASSES_WITH_GOALS = PFS_CLASSES | {"goal": [1.0] * 12}
_COLUMN_ALIASES = {
    "class": (
        "class",
        "name",
        "class_name",
        "class_id",
        "label",
        "sample",
        "target_class",
        "tracer",
    ),
    "exposures": (
        "exposures",
        "exposure",
        "visits",
        "n_exposures",
        "nexp",
        "t",
        "n_visits",
        "number_of_exposures",
        "number_of_visits",
    ),
    "count": (
        "count",
        "galaxies",
        "targets",
        "n_galaxies",
        "n_targets",
        "number",
        "size",
        "n",
        "number_of_galaxies",
        "number_of_targets",
    ),
    "goal": ("goal", "goal_fraction"),
    "weight": ("weight",),
}
_ALL_ALIASES = [alias for aliases in _COLUMN_ALIASES.values() for alias in aliases]


class ClassOptions(Settings):
    """The column names of a class table. An empty option selects a column by its aliases."""

    side_tables: ClassVar[tuple[str, ...]] = ()

    # fmt: off
    class_column = ColumnName(
        "", label="Class column", precedence=2, doc="The column of class names.")
    exposures_column = ColumnName(
        "", label="Exposures column", precedence=2.1,
        doc="The column of exposures required per galaxy.")
    count_column = ColumnName(
        "", label="Count column", precedence=2.2, doc="The column of galaxy counts.")
    goal_column = ColumnName(
        "", label="Goal column", precedence=2.3, doc="The column of goal fractions, up to 1.")
    weight_column = ColumnName(
        "", label="Weight column", precedence=2.4,
        doc="The column of relative weights, which replace the goals.")
    # fmt: on


def detect_columns(source: str | os.PathLike[str]) -> tuple[list[str], dict[str, str]]:
    """Return a table's column names, and the default column of each ``ClassOptions`` field."""
    table, guesses = read_head(source, _ALL_ALIASES), {}
    for role, names in _COLUMN_ALIASES.items():
        with suppress(InputError):  # several columns match
            if label := table.find_column(names):
                guesses[f"{role}_column"] = label
    return table.columns, guesses


@expand_keywords(ClassOptions)
def open_classes(source: object, **options: Unpack[ClassKeywords]) -> pd.DataFrame:
    """Read and validate a table of galaxy classes.

    Parameters
    ----------
    source : str, path-like, DataFrame or dict
        A file, or the columns. Each row is a class, with its name, the exposures that one galaxy
        requires, its galaxy count, and optionally either a goal or a weight.
    **settings

    Returns
    -------
    pandas.DataFrame
        The columns ``class``, ``exposures``, ``count`` and ``goal`` (a fraction, 1 by default).
        Weights are divided by their maximum to give goals. For a file, ``attrs`` holds its
        ``source`` and its ``file_ids``, so that no output overwrites it.

    Raises
    ------
    InputError
        If a column is missing or a value is invalid. The message names the row.

    See Also
    --------
    Survey : A class table with the fibers, exposures and fields.

    Examples
    --------
    >>> import galviz
    >>> columns = {"name": ["LRG", "QSO"], "reps": [2, 4], "count": [40, 20], "weight": [1, 2]}
    >>> galviz.open_classes(columns, exposures_column="reps")
      class  exposures  count  goal
    0   LRG          2     40   0.5
    1   QSO          4     20   1.0
    """
    try:
        source = pd.DataFrame(source) if isinstance(source, dict) else source
    except ValueError as error:
        raise InputError("The class table's columns must be lists of equal length.") from error
    selected = ClassOptions(**options).get_changed_settings()
    overrides = {option.removesuffix("_column"): [column] for option, column in selected.items()}
    aliases = _COLUMN_ALIASES | overrides
    table = read_table(source, [*_ALL_ALIASES, *selected.values()])
    if isinstance(source, pd.DataFrame):
        table.name = "The class table"
    source_attrs = getattr(source, "attrs", {})
    if isinstance(source, str | os.PathLike):
        source_attrs = {"source": os.fspath(source), "file_ids": identify_files([source])}
    if not 0 < len(table) <= MAX_CLASSES:
        raise InputError(
            f"{table.name} has {len(table):,} rows. Expected 1 to {MAX_CLASSES} classes."
        )

    def require_column(role: str) -> str:
        return table.require_column(aliases[role], parameters=[f"{role}_column"])

    label = require_column("class")
    classes = pd.DataFrame({"class": table.read_labels(label)})
    is_total = classes["class"].str.casefold().isin(["total", "sum"])
    table.reject_rows(is_total, label, "which looks like a row of totals; remove or rename it")
    table.reject_rows(classes["class"] == "", label, "but every class needs a name")
    table.reject_rows(
        classes["class"].duplicated(), label, "as in an earlier row; give each class its own name"
    )
    for name in ("exposures", "count"):
        label = require_column(name)
        classes[name] = table.read_integers(label)
        table.reject_rows(~classes[name].between(1, 10**9), label, "but it must be from 1 to 10⁹")
    classes["goal"] = 1.0
    if {"goal", "weight"} & set(overrides):
        goal, weight = (require_column(r) if r in overrides else None for r in ("goal", "weight"))
    else:
        goal, weight = table.find_column(aliases["goal"]), table.find_column(aliases["weight"])
    if goal and weight:
        raise InputError(f"{table.name} has both goals and weights. Remove one of the two columns.")
    if goal_column := goal or weight:
        values = np.nan_to_num(
            table.read_floats(goal_column, required=bool(weight)), nan=1, posinf=-1
        )
        table.reject_rows(values <= 0, goal_column, "but it must be above 0")
        classes["goal"] = values if goal else values / values.max()
        table.reject_rows(classes["goal"] > 1, goal_column, "but a goal is a fraction, at most 1")
    classes.attrs = source_attrs
    return classes


class ClassTable(Setting[pd.DataFrame]):
    """A result of ``open_classes``. Its text form is the columns as JSON, never a path."""

    valid_values = "the columns class, exposures and count"

    def convert_value(self, value: object) -> pd.DataFrame:
        """Validate a class table. None selects the PFS classes."""
        return open_classes(PFS_CLASSES if value is None else value)

    def parse_text(self, text: str) -> object:
        """Parse a JSON object of columns."""
        try:
            return dict(json.loads(text))
        except (TypeError, RecursionError) as error:
            raise ValueError(text) from error

    def format_value(self, value: pd.DataFrame) -> str:
        """Format the columns as compact JSON."""
        return json.dumps(value.to_dict("list"), separators=(",", ":"))


@expand_keywords()
class Survey(Settings):
    """The galaxy classes to observe, and the fiber time that is available to them.

    The default is the PFS survey. `fibers` × `exposures` is the fiber time of one field, and each
    of the `fields` contains an equal fraction of every class.

    Parameters
    ----------
    classes : str, path-like, DataFrame or dict, optional
        The class table, as `open_classes` accepts it. The default is the 12 PFS classes.
    **settings

    See Also
    --------
    FiberPlanner : Allocates the fiber time among the classes.
    needed_for : The minimum resources for a given completion.

    Examples
    --------
    >>> import galviz
    >>> classes = {"class": ["LRG", "QSO"], "exposures": [2, 4], "count": [40, 20]}
    >>> survey = galviz.Survey(classes, fibers=10, exposures=8)
    >>> survey
    <Survey of 2 classes: 10 fibers, 8 exposures, 1 field>
    >>> survey.build_problem().time_bound
    0.5
    """

    # fmt: off
    classes = ClassTable(
        None, precedence=-1,
        doc="A table of class, exposures and count, with an optional goal or weight: a path, a "
        "DataFrame or a dict of columns. It is stored as a DataFrame.")
    fibers = Integer(
        2394, bounds=(1, MAX_FIBERS), label="Fibers, K", precedence=0.1,
        doc="Fibers on the focal plane.")
    exposures = Integer(
        42, bounds=(1, 500), label="Exposures, L", precedence=0.2, doc="Exposures of each field.")
    fields = Integer(
        1, bounds=(1, 100_000), label="Fields, F", precedence=0.3,
        doc="Fields, among which each class is divided evenly.")
    # fmt: on

    def __init__(self, classes: object = None, **values: Unpack[SurveyKeywords]) -> None:
        super().__init__(classes=classes, **values)
        self._validated_classes = self.classes.copy()

    def _get_validated_classes(self) -> pd.DataFrame:
        """Return the class table, revalidating it after an in-place edit."""
        if not self.classes.equals(self._validated_classes):
            self._validated_classes = open_classes(self.classes)
        return self._validated_classes

    def build_problem(self) -> PlanningProblem:
        """Return the survey as NumPy arrays.

        Returns
        -------
        PlanningProblem

        Raises
        ------
        InputError
            If a class requires more exposures than `exposures`.
        """
        classes = self._get_validated_classes()
        if (too_long := classes["exposures"] > self.exposures).any():
            row = too_long.argmax()
            raise InputError(
                f"The class table, row {row + 1}: class '{classes['class'][row]}' needs "
                f"{classes['exposures'][row]} exposures, but `exposures` is {self.exposures}. "
                "Increase it, or remove the class.",
                parameters=["exposures"],
            )
        return PlanningProblem(
            class_names=tuple(classes["class"]),
            class_exposures=classes["exposures"].to_numpy(copy=True),
            class_sizes=classes["count"].to_numpy(copy=True),
            goals=classes["goal"].to_numpy(copy=True),
            fibers=self.fibers,
            exposures=self.exposures,
            fields=self.fields,
        )

    @property
    def is_pfs(self) -> bool:
        """Whether the classes are those of PFS."""
        return bool(self.classes.to_dict("list") == _PFS_CLASSES_WITH_GOALS)

    def build_record(self) -> dict[str, Any]:
        """Return the JSON-serializable input record that a run stores.

        Returns
        -------
        dict
            ``name``, ``fingerprint``, the constructor arguments (``survey``), and the arguments
            that opened the class table (``opened``).
        """
        survey = {"classes": self._get_validated_classes().to_dict("list"), **self.settings()}
        title = f"Survey of {format_count(len(self.classes), 'class')}"
        # A score depends on K, L and F, so the name includes them.
        dimensions = f"K = {self.fibers:,}, L = {self.exposures}, F = {self.fields:,}"
        name = f"{'PFS survey' if self.is_pfs else title} ({dimensions})"
        digest = hashlib.sha256(json.dumps(survey).encode()).hexdigest()[:16]
        opened = {key: value for key, value in self.classes.attrs.items() if key != "file_ids"}
        return {"name": name, "fingerprint": digest, "survey": survey, "opened": opened}

    @property
    def file_ids(self) -> list[str]:
        """The identifier of the class file, if any, which no output overwrites."""
        return list(self.classes.attrs.get("file_ids", ()))

    @property
    def fingerprint(self) -> str:
        """A digest of the classes, fibers, exposures and fields."""
        return str(self.build_record()["fingerprint"])

    def save_classes(self, path: str | os.PathLike[str]) -> None:
        """Write the class table in a form that `open_classes` reads.

        Parameters
        ----------
        path : str or path-like
            The output file: ECSV, FITS or Parquet by its suffix, and otherwise CSV.
        """
        write_table(self._get_validated_classes(), path, self.file_ids)

    def __reduce__(self) -> tuple[Callable[[], Survey], tuple[()]]:
        return partial(Survey, self.classes, **self.settings()), ()

    def __repr__(self) -> str:
        return (
            f"<Survey of {format_count(len(self.classes), 'class')}: "
            f"{format_count(self.fibers, 'fiber')}, {format_count(self.exposures, 'exposure')}, "
            f"{format_count(self.fields, 'field')}>"
        )
