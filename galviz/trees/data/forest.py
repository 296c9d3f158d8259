"""The Forest: every halo of a set of merger trees, in depth-first order."""

from __future__ import annotations  # help() would fail to resolve the TYPE_CHECKING imports

import hashlib
import html
import json
import os
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, overload

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from galviz.core.errors import InputError, format_list
from galviz.io.atomic_write import check_output
from galviz.io.file_kinds import FileKind
from galviz.io.netcdf import StorageFormat, save_netcdf
from galviz.io.tables.units import parse_bracketed_unit, strip_unit
from galviz.trees.data import export, mass_definitions, units
from galviz.trees.data.arbor_writer import write_arbor
from galviz.trees.data.columns import (
    CORE_COLUMNS,
    ID_COLUMNS,
    POSITION_COLUMNS,
    STRUCTURE_COLUMNS,
    VELOCITY_COLUMNS,
    Column,
    compute_descendant_uids,
    find_velocity_label,
)
from galviz.trees.data.topology import (
    BoolArray,
    FloatArray,
    IntArray,
    compute_sibling_ranks,
    find_kept_descendants,
    reorder_descendants,
    sort_depth_first,
)
from galviz.trees.data.tree_summary import summarize_trees

if TYPE_CHECKING:
    import networkx as nx
    from torch_geometric.data import Data

STARS_IN_MASS_MESSAGE = (
    "The halo masses include the stars. To train or predict, set `mass_column` to "
    "dark_matter_only_mass."
)
_DIGEST_ATTRS = ("box_size", "hubble", "omega_matter", "mass_includes_stars", "invented_ids")


def _migrate_format_1(data: xr.Dataset) -> xr.Dataset:
    """Migrate format 1, which stored ``mass_includes_stars`` only as a note."""
    notes = json.loads(data.attrs.get("notes", "[]"))
    has_note = any(note.startswith("The halo masses include") for note in notes)
    return data.assign_attrs(mass_includes_stars=int(has_note and (data["stellar_mass"] > 0).any()))


FOREST_FORMAT: StorageFormat[xr.Dataset] = StorageFormat("forest", [_migrate_format_1])


class Forest:
    """Merger trees as one Dataset along ``halo``, in depth-first order.

    Every tree and subtree is a slice, which starts with its main branch. ``forest[name]`` returns
    a column as an array. Create a forest with ``open_forest`` or ``synthetic_forest``.

    Parameters
    ----------
    data : xarray.Dataset
        The loaded columns. ``mass`` and ``stellar_mass`` are in M☉. ``uid`` is a halo's id, and
        ``descendant`` the index of its descendant, or -1 for a root. ``forest["desc_uid"]`` gives
        the descendant's id instead. If the source names hosts, ``host_id`` is the ``uid`` of the
        top-level host, or -1 where ``is_central``.
    deferred : mapping of str to Column, optional
        Columns that are loaded into ``data`` on first access.

    Examples
    --------
    >>> import galviz
    >>> table = {"id": [7, 8, 9], "desc_id": [9, 9, -1], "mass": [1e9, 2e9, 4e9], "z": [1, 1, 0]}
    >>> forest = galviz.open_forest(table, mass_unit="Msun")
    >>> forest["uid"].tolist(), forest["desc_uid"].tolist(), forest["descendant"].tolist()
    ([9, 8, 7], [-1, 9, 9], [-1, 0, 0])
    >>> forest.trees["mergers"].tolist()
    [1]
    """

    def __init__(self, data: xr.Dataset, deferred: Mapping[str, Column] | None = None) -> None:
        self.data = data
        self._deferred = dict(deferred or {})
        self.check_source: Callable[[], None] = lambda: None
        """Raises InputError if the source file of the deferred columns has changed."""

    def __len__(self) -> int:
        return self.data.sizes["halo"]

    def __contains__(self, name: str) -> bool:
        name = self.resolve_name(name)
        return name in self.data or name in self._deferred or name == "desc_uid"

    def __getitem__(self, name: str) -> NDArray[Any]:
        if name == "desc_uid":
            return compute_descendant_uids(self.data)
        name = self.resolve_name(name)
        self._load_column(name)
        return self.data.variables[name].values

    def resolve_name(self, name: str) -> str:
        """Return the column name for a heading that may include a unit.

        Parameters
        ----------
        name : str
            A column name, or a heading such as ``sfr [Msun/yr]``.

        Returns
        -------
        str
            ``sfr`` if that column has this unit, the source's label for ``velocity_x``,
            ``velocity_y`` or ``velocity_z``, and otherwise ``name``.
        """
        if name in self.data or name in self._deferred:
            return name
        if name in VELOCITY_COLUMNS:
            return find_velocity_label(name, self.fields) or name
        if (base_name := strip_unit(name)) == name:
            return name
        unit = parse_bracketed_unit(name).replace("/", "_")  # NetCDF names cannot hold a slash
        return (
            base_name
            if base_name in self and self.get_unit(base_name).replace("/", "_") == unit
            else name
        )

    def _load_column(self, name: str) -> None:
        if name not in self:
            raise InputError(
                f"{self.name} has no column '{name}'. It has {format_list(self.fields, 20)}."
            )
        if name in self._deferred and name not in self.data:
            column = self._deferred[name]
            self.check_source()
            self.data[name] = ("halo", column.load(), {"units": column.unit or ""})

    def __reduce__(self) -> tuple[Any, ...]:
        return Forest, (self.data,)  # deferred columns are not pickled

    @property
    def name(self) -> str:
        """The name of the source, as shown in messages."""
        return str(self.data.attrs["name"])

    @property
    def synthetic(self) -> bool:
        """Whether the trees come from ``synthetic_forest``."""
        return bool(self.data.attrs.get("synthetic", 0))

    @property
    def mass_includes_stars(self) -> bool:
        """Whether the halo masses include the stellar masses, which leaks the training target."""
        return bool(self.data.attrs.get("mass_includes_stars", 0))

    @property
    def mass_definition(self) -> str:
        """The definition of the halo masses, such as "virial" or "bound"; empty if unknown."""
        return str(self.data.attrs.get("mass_definition", ""))

    def convert_masses(self, mass_definition: str) -> Forest:
        """Return a forest whose halo masses have another definition, by the mean relation.

        Parameters
        ----------
        mass_definition : {"virial", "bound", "bound_total", "virial_dark", ""}
            The definition of the result.

        Returns
        -------
        Forest
            This forest if the definitions are equal, or if either is unknown.
        """
        if mass_definition not in ("", *mass_definitions.MASS_DEFINITIONS):
            raise InputError(
                f"`mass_definition` must be one of {format_list(mass_definitions.MASS_DEFINITIONS)}"
                f", got {mass_definition!r:.40}.",
                parameters=["mass_definition"],
            )
        if not self.mass_definition or mass_definition in ("", self.mass_definition):
            return self
        mass = mass_definitions.convert_masses(self["mass"], self.mass_definition, mass_definition)
        data = self.data.assign(mass=self.data["mass"].copy(data=mass))
        forest = Forest(data.assign_attrs(mass_definition=mass_definition), self._deferred)
        forest.check_source = self.check_source
        return forest

    @property
    def box_size(self) -> float | None:
        """The side of the periodic box in the unit of the positions, or None if unknown."""
        return float(self.data.attrs.get("box_size", 0)) or None

    @property
    def kpc_per_position_unit(self) -> float | None:
        """The unit of the positions in comoving kpc; None if it, or the h in it, is unknown."""
        unit = units.parse_length_unit(
            self.get_unit(POSITION_COLUMNS[0]) if POSITION_COLUMNS[0] in self else ""
        )
        if unit is None or not unit.per_hubble:
            return unit.kpc if unit else None
        hubble = float(self.data.attrs.get("hubble", 0))
        return unit.kpc / hubble if hubble else None

    @property
    def has_positions(self) -> bool:
        """Whether all three axes have values that are not constant across halos."""
        if not all(axis in self for axis in POSITION_COLUMNS):
            return False
        ranges = np.array([self.compute_range(axis) for axis in POSITION_COLUMNS])
        return not np.isnan(ranges).any() and (bool(ranges.any()) or len(self) == 1)

    def compute_range(self, name: str) -> float:
        """Compute a column's maximum minus its minimum, ignoring NaN.

        Parameters
        ----------
        name : str
            The column name.

        Returns
        -------
        float
            In the column's unit. NaN if all values are NaN.
        """
        return float(np.fmax.reduce(self[name]) - np.fmin.reduce(self[name]))

    @property
    def file_ids(self) -> list[str]:
        """The ids of the source files, which outputs must not overwrite."""
        return str(self.data.attrs.get("file_ids", "")).split()

    @property
    def opened(self) -> dict[str, Any]:
        """The arguments of ``open_forest`` or ``synthetic_forest``; empty for in-memory input."""
        return dict(json.loads(self.data.attrs.get("opened", "{}")))

    @opened.setter
    def opened(self, arguments: dict[str, Any]) -> None:
        self.data.attrs["opened"] = json.dumps(arguments)

    @property
    def notes(self) -> list[str]:
        """Warnings about the source, recorded when it was opened."""
        return list(json.loads(self.data.attrs.get("notes", "[]")))

    @property
    def fields(self) -> list[str]:
        """The names of all columns except ids and links."""
        names = dict.fromkeys([*map(str, self.data), *self._deferred])
        return [name for name in names if name not in (*STRUCTURE_COLUMNS, *ID_COLUMNS)]

    @property
    def extra_fields(self) -> list[str]:
        """The names in ``fields`` other than the masses, redshift and snapshot."""
        return [name for name in self.fields if name not in CORE_COLUMNS]

    def get_unit(self, name: str) -> str:
        """Return the unit of a column.

        Parameters
        ----------
        name : str
            The column name.

        Returns
        -------
        str
            Empty if the source states no unit.
        """
        name = self.resolve_name(name)
        if name in self._deferred:
            return self._deferred[name].unit or ""
        self._load_column(name)
        return export.get_unit(self.data, name)

    @cached_property
    def roots(self) -> IntArray:
        """The index of each tree's root, where its slice starts."""
        return np.flatnonzero(self["descendant"] < 0)

    @overload
    def get_tree_index(self, halo: int) -> np.int64: ...
    @overload
    def get_tree_index(self, halo: IntArray) -> IntArray: ...
    def get_tree_index(self, halo: int | IntArray) -> np.int64 | IntArray:
        """Return the index of the tree that contains a halo.

        Parameters
        ----------
        halo : int or ndarray of int
            Halo indices.

        Returns
        -------
        int or ndarray of int
            Indices into ``roots`` and ``trees``.
        """
        return np.searchsorted(self.roots, halo, side="right") - 1

    def get_subtree_slice(self, halo: int) -> slice:
        """Return the slice of a halo and all its progenitors, recursively.

        Parameters
        ----------
        halo : int
            A halo index.

        Returns
        -------
        slice
        """
        return slice(int(halo), int(halo + self["subtree_size"][halo]))

    @property
    def cosmology(self) -> tuple[float, float]:
        """The pair (h, Ωm), from the options or the file, and otherwise from Planck 2015."""
        return (
            float(self.data.attrs.get("hubble") or units.PLANCK_HUBBLE),
            float(self.data.attrs.get("omega_matter") or units.PLANCK_OMEGA_MATTER),
        )

    def compute_cosmic_time(self, halos: slice | IntArray = slice(None)) -> FloatArray:
        """Compute the age of the universe at each halo's redshift.

        Parameters
        ----------
        halos : slice or ndarray of int, optional
            Halo indices. Defaults to all halos.

        Returns
        -------
        ndarray of float
            In Gyr, for a flat ΛCDM universe with ``cosmology``.
        """
        return units.compute_cosmic_time(self["redshift"][halos], *self.cosmology)

    def with_columns(self, names: Iterable[str] = ()) -> Forest:
        """Return a forest with only the core columns and ``names``, all loaded.

        Parameters
        ----------
        names : iterable of str, optional
            Additional columns. Missing ones are ignored.

        Returns
        -------
        Forest
        """
        resolved = {
            name: self.resolve_name(name) for name in (*CORE_COLUMNS, *names) if name in self
        }
        resolved.pop("desc_uid", None)  # derived on access
        for name in resolved.values():
            self._load_column(name)
        variables = {name: self.data.variables[source] for name, source in resolved.items()}
        return Forest(xr.Dataset(variables, attrs=self.data.attrs))

    def select_trees(self, halos: slice | IntArray) -> Forest:
        """Return a forest of complete trees or subtrees.

        Parameters
        ----------
        halos : slice or ndarray of int
            Ascending halo indices, which must include all progenitors of each halo.

        Returns
        -------
        Forest
        """
        descendant = self["descendant"][halos]
        if isinstance(halos, slice):
            start = halos.indices(len(self))[0]
            return self._take_rows(halos, descendant=np.maximum(descendant - start, -1))
        indices = np.asarray(halos)
        new_descendant = np.searchsorted(indices, descendant)
        is_selected = (descendant >= 0) & (
            indices[np.minimum(new_descendant, len(indices) - 1)] == descendant
        )
        return self._take_rows(halos, descendant=np.where(is_selected, new_descendant, -1))

    def select(self, keep: BoolArray, bridge: bool = False) -> Forest:
        """Return a forest of the selected halos, in depth-first order.

        Parameters
        ----------
        keep : ndarray of bool, shape (halo,)
            The halos to keep.
        bridge : bool, default False
            If true, link each halo to its nearest kept descendant. Otherwise a halo whose
            descendant is removed becomes a root.

        Returns
        -------
        Forest
        """
        descendant = self["descendant"]
        descendant = (
            find_kept_descendants(descendant, keep)
            if bridge
            else np.where(keep[descendant], descendant, -1)
        )
        descendant = np.where(descendant < 0, -1, np.cumsum(keep)[descendant] - 1)[keep]
        # A halo whose descendant is removed loses its main-progenitor rank.
        rank = compute_sibling_ranks(self["descendant"], self["mass"])
        rank = np.where(keep[self["descendant"]], rank, self["mass"])
        order, subtree_size = sort_depth_first(
            descendant, rank[keep], self["uid"][keep], self["forest_id"][keep]
        )
        halos = np.flatnonzero(keep)[order]
        return self._take_rows(
            halos, descendant=reorder_descendants(descendant, order), subtree_size=subtree_size
        )

    def _take_rows(self, halos: slice | IntArray, **structure: IntArray) -> Forest:
        """Return the rows ``halos`` with new ``structure`` columns. Deferred columns stay lazy."""
        variables = {name: ("halo", values) for name, values in structure.items()}
        deferred = {
            name: Column(partial(self.__getitem__, name), column.unit).select_rows(halos)
            for name, column in self._deferred.items()
        }
        return Forest(self.data.isel(halo=halos).assign(variables), deferred)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the ids, links, masses and redshifts. Stored runs record it."""
        return self._hash_columns(("uid", "descendant", "mass", "redshift", "stellar_mass"))

    def compute_digest(self, columns: Iterable[str]) -> str:
        """Extend ``fingerprint`` with more columns and with the metadata.

        Parameters
        ----------
        columns : iterable of str
            The columns to hash. Missing ones are ignored.

        Returns
        -------
        str
            The hashes of the values, then ``|``, then that of the box, cosmology and units. Sweeps
            of formats 1 and 2 record only the part before ``|``, which must not change.
        """
        names = [name for name in columns if name in self]
        metadata = [float(self.data.attrs.get(name, 0)) for name in _DIGEST_ATTRS]
        text = json.dumps([metadata, {name: self.get_unit(name) for name in names}])
        suffix = hashlib.sha256(text.encode()).hexdigest()[:16]
        return f"{self.fingerprint}{self._hash_columns(names)}|{suffix}"

    def _hash_columns(self, columns: Iterable[str]) -> str:
        """Hash columns with progenitors of equal mass in order of id, as stored runs did."""
        digest, descendant = hashlib.sha256(), self["descendant"]
        order: IntArray | slice = slice(None)
        if self.data.attrs.get("ties_reordered"):
            rank = compute_sibling_ranks(descendant, self["mass"], keep_ties=False)
            order = sort_depth_first(descendant, rank, self["uid"], self["forest_id"])[0]
            descendant = reorder_descendants(descendant, order)
        for name in filter(self.__contains__, columns):
            values = descendant if name == "descendant" else self[name][order]
            digest.update(np.ascontiguousarray(values).data)
        return digest.hexdigest()[:16]

    @cached_property
    def trees(self) -> pd.DataFrame:
        """One row per tree: root masses in M☉, halo and merger counts, and formation times."""
        return summarize_trees(self.data)

    def info(self) -> dict[str, Any]:
        """Summarize the forest.

        Returns
        -------
        dict
            Counts, ``max_halo_mass`` in M☉, the redshift range, ``box_size``, columns and notes.
            All values are JSON-serializable.
        """
        has_redshifts, has_stars = "redshift" in self, "stellar_mass" in self
        return {
            "name": self.name,
            "synthetic": self.synthetic,
            "halos": len(self),
            "trees": len(self.roots),
            "forests": len(np.unique(self["forest_id"][self.roots])),
            "halos_with_stars": int((self["stellar_mass"] > 0).sum()) if has_stars else None,
            "max_halo_mass": float(self["mass"].max()),
            "min_redshift": float(self["redshift"].min()) if has_redshifts else None,
            "max_redshift": float(self["redshift"].max()) if has_redshifts else None,
            "box_size": self.box_size,
            "mass_definition": self.mass_definition or None,
            "mass_includes_stars": self.mass_includes_stars,
            "columns": self.fields,
            "notes": self.notes,
        }

    def _load_all_columns(self) -> xr.Dataset:
        return self.with_columns(self.fields).data

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write all columns to a NetCDF file, the fastest format for ``open_forest``.

        Parameters
        ----------
        path : str or path-like
            The output file. An existing file is replaced only if it is a saved forest.
        """
        check_output(path, FileKind.FOREST, self.file_ids)
        save_netcdf(FOREST_FORMAT.add_format_attrs(self._load_all_columns()), path)

    def save_arbor(self, path: str | os.PathLike[str]) -> None:
        """Write all columns as an arbor for ``ytree.load``.

        Parameters
        ----------
        path : str or path-like
            The header file, with suffix ``.h5``. The data goes to ``<stem>_0000.h5``.
        """
        write_arbor(self._load_all_columns(), self.cosmology, path, self.file_ids)

    def to_dataframe(self) -> pd.DataFrame:
        """Return the halos as a table, loading every column.

        Returns
        -------
        pandas.DataFrame
            One row per halo in depth-first order, linked by ``uid`` and ``desc_uid`` (-1 for a
            root). ``attrs["units"]`` maps each column to its unit.
        """
        return export.to_dataframe(self._load_all_columns())

    def to_networkx(self) -> nx.DiGraph:
        """Convert the forest to a networkx graph.

        Returns
        -------
        networkx.DiGraph
            Nodes are ``uid`` values with the columns as attributes. Edges point from progenitor
            to descendant.
        """
        return export.to_networkx(self._load_all_columns())

    def to_pyg(self) -> list[Data]:
        """Convert the forest to PyTorch Geometric graphs, which ``open_forest`` accepts.

        Returns
        -------
        list of torch_geometric.data.Data
            One graph per tree, with a node attribute per column and their ``units``. Edges point
            from progenitor to descendant.
        """
        return export.to_pyg(self._load_all_columns())

    def __repr__(self) -> str:
        return f"<Forest {self.name}: {len(self):,} halos in {len(self.roots):,} trees>"

    def _repr_html_(self) -> str:
        lines = [repr(self)[1:-1], f"Columns: {format_list(self.fields, 20)}", *self.notes]
        return "<p>" + "<br>".join(map(html.escape, lines)) + "</p>"
