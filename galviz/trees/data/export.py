"""Conversion of a forest to pandas, networkx and PyTorch Geometric."""

import copy
import re
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from galviz.trees.data.columns import (
    ID_COLUMNS,
    METADATA_ATTRS,
    STRUCTURE_COLUMNS,
    compute_descendant_uids,
)
from galviz.trees.data.topology import (
    NumericArray,
    flag_main_progenitors,
)

if TYPE_CHECKING:
    import networkx as nx
    from torch_geometric.data import Data

_RESERVED_GRAPH_KEYS = (*METADATA_ATTRS, "edge_index", "num_nodes", "units", "batch", "ptr")


def collect_columns(halos: xr.Dataset) -> dict[str, NumericArray]:
    """Return the columns to export. A flag preserves main progenitors that are not most massive."""
    columns = {
        str(name): column.values for name, column in halos.drop_vars(STRUCTURE_COLUMNS).items()
    }
    is_main = flag_main_progenitors(halos["descendant"].values)
    return columns | {"is_main_progenitor": is_main.astype(np.int8)}


def get_metadata(halos: xr.Dataset) -> dict[str, Any]:
    """Return ``METADATA_ATTRS`` as Python scalars."""
    return {
        name: np.asarray(halos.attrs.get(name, default)).item()
        for name, default in METADATA_ATTRS.items()
    }


def get_unit(halos: xr.Dataset, name: str) -> str:
    """Return a column's unit, or an empty string if it has none or is absent."""
    return str(halos[name].attrs.get("units", "")) if name in halos else ""


def to_dataframe(halos: xr.Dataset) -> pd.DataFrame:
    """Return one row per halo, with ``uid`` and ``desc_uid`` first."""
    links = {"uid": halos["uid"].values, "desc_uid": compute_descendant_uids(halos)}
    frame = pd.DataFrame(links | collect_columns(halos))
    frame.attrs["mass_definition"] = halos.attrs.get("mass_definition", "")
    frame.attrs["units"] = {name: get_unit(halos, name) for name in frame.columns}
    return frame.rename_axis("halo")


def to_networkx(halos: xr.Dataset) -> nx.DiGraph:
    """Return a graph of ids, with edges from progenitor to descendant."""
    import networkx as nx

    graph = nx.DiGraph(name=halos.attrs["name"], **get_metadata(halos))
    nodes = pd.DataFrame(collect_columns(halos)).drop(columns="is_main_progenitor").set_index("uid")
    graph.add_nodes_from(nodes.to_dict("index").items())
    edges = np.column_stack([halos["uid"], compute_descendant_uids(halos)])
    graph.add_edges_from(edges[halos["descendant"].values >= 0].tolist())
    return graph


def to_pyg(halos: xr.Dataset) -> list[Data]:
    """Return one graph per tree. A column with a reserved name gets the suffix ``_column``."""
    import torch
    from torch_geometric.data import Data

    from galviz.trees.data.graph import TreeData

    halos = halos.rename({key: f"{key}_column" for key in _RESERVED_GRAPH_KEYS if key in halos})
    columns = {name: torch.tensor(values) for name, values in collect_columns(halos).items()}
    units = {name: get_unit(halos, name) for name in columns if name not in ID_COLUMNS}
    descendant = halos["descendant"].values
    roots = np.flatnonzero(descendant < 0)
    tree_sizes = halos["subtree_size"].values[roots]
    edges = np.stack([np.arange(len(descendant)), descendant]) - np.repeat(roots, tree_sizes)
    attributes = {
        "edge_index": torch.tensor(edges[:, descendant >= 0]).split((tree_sizes - 1).tolist(), 1),
        "num_nodes": tree_sizes.tolist(),
        **{name: values.split(tree_sizes.tolist()) for name, values in columns.items()},
    }
    # A pickle of plain Data loads without galviz, so the subclass is used only where needed.
    has_offset_name = any(re.search("index|batch|^face$", name) for name in columns)
    template = (TreeData if has_offset_name else Data)(units=units, **get_metadata(halos))
    # Copying a graph and setting its items is several times faster than the constructor.
    graphs = [copy.copy(template) for _ in roots]
    for graph, *values in zip(graphs, *attributes.values(), strict=True):
        store = graph.stores[0]
        for name, value in zip(attributes, values, strict=True):
            store[name] = value
    return graphs
