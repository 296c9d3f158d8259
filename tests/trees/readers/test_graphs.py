"""PyTorch Geometric batches, datasets, graph attributes and edge directions."""

import numpy as np
import pytest
import torch
from torch_geometric.data import Batch, Data, InMemoryDataset

import galviz
from galviz import InputError

OPTIONS = {"x_columns": ["mass", "redshift"], "mass_unit": "log Msun"}


def build_branch(node_count, **attributes):
    redshift = torch.arange(node_count, dtype=torch.float)
    edge_index = torch.stack([torch.arange(1, node_count), torch.arange(node_count - 1)])
    return Data(torch.stack([12 - redshift / 10, redshift], 1), edge_index, **attributes)


def build_dataset(graphs):
    dataset = InMemoryDataset()
    dataset.data, dataset.slices = dataset.collate(graphs)
    return dataset


def build_batches(graphs):
    return [Batch.from_data_list(graphs[:1]), Batch.from_data_list(graphs[1:])]


CONTAINERS = pytest.mark.parametrize(
    "collect", [list, Batch.from_data_list, build_dataset, build_batches]
)


@CONTAINERS
def test_each_graph_of_a_container_is_one_forest(collect):
    forest = galviz.open_forest(collect([build_branch(n) for n in (1, 3, 2)]), **OPTIONS)
    assert forest["descendant"].tolist() == [-1, -1, 1, 2, -1, 4]
    assert (forest["forest_id"].tolist(), forest.notes) == ([0, 1, 1, 1, 2, 2], [])


@CONTAINERS
@pytest.mark.parametrize("name", ["sersic", "sersic_index", "batch_number", "face", "batch"])
def test_an_export_reopens_unchanged_from_any_container(collect, name):
    table = {"id": [1, 2, 3], "desc_id": [-1, -1, 2], "mass": [3e9, 2e9, 1e9], "z": [0, 0, 1.0]}
    forest = galviz.open_forest(
        table | {name: [4.0, 5, 6]}, mass_unit="Msun", hubble=0.5, omega_matter=0.25
    )
    reopened = galviz.open_forest(collect(forest.to_pyg()))
    assert reopened.fingerprint == forest.fingerprint
    assert reopened["batch_column" if name == "batch" else name].tolist() == [4, 5, 6]
    assert (reopened.cosmology, reopened.notes) == ((0.5, 0.25), [])


def test_batching_offsets_edges_and_no_exported_column():
    table = {"id": [1, 2, 3], "desc_id": [-1, -1, 2], "mass": [3e9, 2e9, 1e9], "z": [0, 0, 1.0]}
    forest = galviz.open_forest(table | {"sersic_index": [4.0] * 3}, mass_unit="Msun")
    batch = Batch.from_data_list(forest.to_pyg())
    assert (batch.sersic_index.tolist(), batch.edge_index.tolist()) == ([4, 4, 4], [[2], [1]])


@CONTAINERS
@pytest.mark.parametrize(("width", "column"), [(1, "y"), (3, "y_0")])
def test_a_graph_target_is_the_roots_and_is_read_only_when_named(collect, width, column):
    graphs = collect([build_branch(n, y=torch.full((width,), 7.0 + n)) for n in (1, 3)])
    assert "were not read: y" in galviz.open_forest(graphs, **OPTIONS).notes[0]
    forest = galviz.open_forest(graphs, stellar_mass_column=column, **OPTIONS)
    np.testing.assert_allclose(forest["stellar_mass"], [1e8, 1e10, np.nan, np.nan], rtol=1e-5)


def test_node_vectors_and_targets_are_columns_and_edge_attributes_are_not():
    graphs = [
        build_branch(n, y=torch.ones(n), vel=torch.ones(n, 2), edge_attr=torch.ones(n - 1))
        for n in (2, 3)
    ]
    forest = galviz.open_forest(graphs, **OPTIONS)
    assert sorted(forest.extra_fields) == ["vel_0", "vel_1", "y_target"]
    graphs[1].y = torch.ones(4)
    with pytest.raises(InputError, match=r"'y' has shape \(4,\) in graph 1"):
        galviz.open_forest(graphs, **OPTIONS)


@pytest.mark.parametrize("direction", ["forward", "reversed", "undirected"])
@pytest.mark.parametrize(
    ("label", "times"),
    [
        ("z", [0, 1, 3]),
        ("scale_factor", [1, 0.5, 0.25]),
        ("a", [1, 0.5, 0.25]),
        ("snap", [9, 8, 7]),
    ],
)
def test_edges_are_oriented_by_any_time_column(direction, label, times):
    graph = build_branch(3)
    graph.x[:, 1], edges = torch.tensor(times), graph.edge_index
    undirected = torch.cat([edges, edges.flip(0), torch.arange(3).repeat(2, 1)], 1)
    graph.edge_index = {"forward": edges, "reversed": edges.flip(0)}.get(direction, undirected)
    forest = galviz.open_forest(graph, x_columns=["mass", label], mass_unit="log Msun")
    assert (forest["uid"].tolist(), forest["descendant"].tolist()) == ([0, 1, 2], [-1, 0, 1])
