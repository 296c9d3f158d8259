"""The published model in stock PyTorch Geometric: the reference for training speed."""

import time

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import SAGEConv

from galviz.trees.features.graph import HaloRanges
from galviz.trees.model import StellarMassModel
from galviz.trees.training.splits import select_test_forests


class StockNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList(SAGEConv(channels, 8) for channels in (2, 8, 8, 8, 8))
        self.norms = nn.ModuleList(nn.BatchNorm1d(8) for _ in range(5))
        self.output = nn.Linear(8, 1)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        for layer, norm in zip(self.layers, self.norms, strict=True):
            x = norm(layer(x, edge_index).relu())
        return self.output(x).squeeze(1)


def time_training(model: StellarMassModel) -> float:
    """Time the training loop alone, on the forests that ``model`` trains on in its first fold."""
    test_ids = select_test_forests(model.forest, model.build_config())[0]
    forest = model.forest.select(model.cuts.select_galaxies(model.forest))
    x = np.column_stack([np.log10(forest["mass"]), forest["redshift"]])
    x = torch.tensor((x - x.mean(0)) / x.std(0), dtype=torch.float32)
    y = torch.tensor(np.log10(forest["stellar_mass"]), dtype=torch.float32)
    ranges, graphs = HaloRanges.from_forest_ids(forest), []
    for start, length in zip(ranges.start, ranges.length, strict=True):
        if forest["forest_id"][start] not in test_ids:
            halos = slice(start, start + length)
            descendant = torch.tensor(forest["descendant"][halos])
            edge_index = torch.stack([torch.arange(length), descendant - start])[:, descendant >= 0]
            graphs.append(Data(x=x[halos], edge_index=edge_index, y=y[halos]))
    network = StockNetwork()
    optimizer = torch.optim.Adam(network.parameters(), lr=0.05, weight_decay=1e-4)
    loader = DataLoader(graphs, batch_size=8, shuffle=True)
    start_time = time.perf_counter()
    for _ in range(100):
        for batch in loader:
            optimizer.zero_grad()
            nn.functional.mse_loss(network(batch.x, batch.edge_index), batch.y).backward()
            optimizer.step()
    return time.perf_counter() - start_time
