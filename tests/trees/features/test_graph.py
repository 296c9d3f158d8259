import numpy as np
import torch
from torch_geometric.data import Batch, Data

from galviz.trees.features.graph import HaloRanges, TreeGraph


def test_a_selection_of_trees_equals_their_pytorch_geometric_batch(forest):
    x = torch.arange(len(forest), dtype=torch.float32)[:, None]
    tree_indices, trees = np.array([7, 0, 12, 7]), []
    for root in forest.roots[tree_indices]:
        descendant = torch.tensor(forest["descendant"][forest.get_subtree_slice(root)][1:] - root)
        edge_index = torch.stack([torch.arange(1, len(descendant) + 1), descendant])
        trees.append(Data(x[forest.get_subtree_slice(root)], edge_index))
    expected = Batch.from_data_list(trees)

    halos = HaloRanges.from_trees(forest)[tree_indices].halo_indices
    actual = TreeGraph.from_forest(forest, x, weight_by_mass=False).select_halos(halos)
    assert expected.num_edges > 0
    assert torch.equal(actual.x, expected.x)
    assert torch.equal(actual.edge_index, expected.edge_index)
