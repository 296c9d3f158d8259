"""The base classes of all settings and models."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, Self

import param

from galviz.core.errors import InputError, format_list
from galviz.core.parameters import DaskScheduler, Integer, Setting
from galviz.core.progress import Steps, run_to_completion

type Variations = Sequence[Mapping[str, Any]]


class Settings(param.Parameterized):
    """A group of validated parameters.

    Each ``Setting`` with a precedence of 0 or more is a setting: it has a widget and a flag, and a
    run records it. A page always shows those with a precedence below 1, and collapses the others.
    """

    def __init__(self, **values: Any) -> None:
        super().__init__()
        self.configure(**values)

    @classmethod
    def get_declared_settings(cls) -> dict[str, Setting[Any]]:
        """Return each setting's ``Setting`` object by name."""
        return {
            name: declaration
            for name, declaration in cls.param.objects(instance=False).items()
            if isinstance(declaration, Setting) and (declaration.precedence or 0) >= 0
        }

    @classmethod
    def get_setting_names(cls) -> list[str]:
        """Return the names of the settings, in their order of declaration."""
        return list(cls.get_declared_settings())

    @classmethod
    def get_setting(cls, name: str) -> Setting[Any]:
        """Return the ``Setting`` called ``name``, or raise InputError."""
        if name not in (declaration := cls.get_declared_settings()):
            raise InputError(
                f"No setting is named '{name!s:.40}'. Expected {format_list(declaration, 40)}."
            )
        return declaration[name]

    @classmethod
    def get_label(cls, name: str) -> str:
        """Return the label of a parameter's widget, or ``name`` if this class declares none."""
        return str(cls.param[name].label) if name in cls.param else name

    def settings(self) -> dict[str, Any]:
        """Return the value of every setting.

        Returns
        -------
        dict
            JSON-serializable values by name, which `configure` accepts.
        """
        return {name: getattr(self, name) for name in self.get_declared_settings()}

    def get_changed_settings(self) -> dict[str, Any]:
        """Return the settings that differ from their defaults."""
        return {n: v for n, v in self.settings().items() if v != self.get_default(n)}

    @classmethod
    def format_settings(cls, values: Mapping[str, Any]) -> dict[str, str]:
        """Format settings as text, for a link or a table."""
        return {name: cls.get_setting(name).format_value(value) for name, value in values.items()}

    def get_default(self, name: str) -> object:
        """Return the default of the setting ``name``."""
        return self.get_setting(name).default

    def configure(self, **values: Any) -> None:
        """Set several parameters atomically.

        Parameters
        ----------
        **values
            New values by name.

        Raises
        ------
        InputError
            If a name is unknown or a value is invalid. No parameter is then changed.
        """
        self.param.update(
            {name: self.validate_parameter(name, value) for name, value in values.items()}
        )

    def validate_parameter(self, name: str, value: object) -> object:
        """Return the value that the parameter ``name`` would store, or raise InputError."""
        is_parameter = name in self.param and name != "name"
        declaration = self.param[name] if is_parameter else self.get_setting(name)
        return declaration.validate_value(value) if isinstance(declaration, Setting) else value

    def __repr__(self) -> str:
        return f"{type(self).__name__}({format_keywords(self.get_changed_settings())})"


class Model[RunType](Settings):
    """Settings and input data, from which `fit` computes a run."""

    input_name: ClassVar[str]
    """The name of the parameter that holds the input data."""
    objective: ClassVar[tuple[str, int]]
    """The metric that a sweep ranks trials by, and 1 if higher is better, else -1."""
    legacy_settings: ClassVar[Mapping[str, Any]] = {}
    """The values that match results from before these settings existed."""
    execution_names: ClassVar[tuple[str, ...]] = ("workers", "scheduler")
    """Parameters that choose where the job runs, if the model has them. They change no result."""

    run: param.Parameter[RunType | None] = param.Parameter(
        None, precedence=-1, doc="The latest finished run, from fit or from a lab."
    )
    seed = Integer(
        0, bounds=(0, 2**31 - 1), label="Seed", precedence=2,
        doc="Seeds all random numbers, so equal seeds give equal results.",
    )  # fmt: skip

    def steps(self) -> Steps:
        """Compute the run incrementally.

        Returns
        -------
        generator of State
            One state for each epoch or search step, with ``progress`` from 0 to 1. The last one
            holds the result as ``run``.
        """
        raise NotImplementedError

    def fit(self, progress: bool | None = None) -> RunType:
        """Compute the run, and store it as ``run``.

        Parameters
        ----------
        progress : bool, optional
            Whether to show a progress bar. By default it shows in a terminal or a notebook.

        Returns
        -------
        Run
        """
        run: RunType = run_to_completion(self.steps(), progress).run
        self.run = run
        return run

    def copy(self, variations: Variations = ()) -> Self:
        """Return a copy that shares the input data, but no watchers and no later changes.

        Parameters
        ----------
        variations : sequence of dict, optional
            Settings that will be applied to the copy, such as a sweep's trials. The copy also
            carries any lazily read data that they need.

        Returns
        -------
        Model
        """
        return type(self)(**self.get_arguments())

    def get_arguments(self) -> dict[str, Any]:
        """Return the constructor's arguments, from which every copy and pickle is built."""
        names = [self.input_name, *(name for name in self.execution_names if name in self.param)]
        return {name: getattr(self, name) for name in names} | self.settings()

    def get_setting_owner(self, name: str) -> Settings:
        """Return the object that declares a setting: this model, or its input."""
        source = getattr(self, self.input_name)
        return (
            source if isinstance(source, Settings) and name in source.get_setting_names() else self
        )

    def apply_settings(self, values: Mapping[str, Any]) -> None:
        """Set each value on this model or on its input, whichever declares it."""
        for owner in {self.get_setting_owner(name) for name in values}:
            owner.configure(
                **{n: v for n, v in values.items() if self.get_setting_owner(n) is owner}
            )

    def configure_trial(self, values: Mapping[str, Any]) -> None:
        """Turn this model into the trial of a sweep that has the settings ``values``."""
        # A trial occupies a worker. One that waited for tasks on the same cluster could deadlock.
        names = [name for name in self.execution_names if name in self.param]
        self.apply_settings({name: self.param[name].default for name in names} | dict(values))

    def compute_fingerprint(self) -> str:
        """Return a digest of the input."""
        source = getattr(self, self.input_name)
        return "" if source is None else str(source.fingerprint)

    @property
    def file_ids(self) -> list[str]:
        """The input files, which no output overwrites. Empty for data in memory."""
        return list(getattr(getattr(self, self.input_name), "file_ids", ()))

    def __reduce__(self) -> tuple[Callable[[], Self], tuple[()]]:
        values = self.get_arguments()
        for name, parameter in self.param.objects(instance=False).items():
            if isinstance(parameter, DaskScheduler):  # a Client cannot be pickled; its address can
                values[name] = parameter.format_value(values[name])
        return partial(type(self), **values), ()


def format_keywords(values: Mapping[str, Any]) -> str:
    """Format values as the source of keyword arguments. Strings are quoted."""
    literals = {n: 'float("inf")' if v == float("inf") else repr(v) for n, v in values.items()}
    return ", ".join(f"{name}={value}" for name, value in literals.items())
