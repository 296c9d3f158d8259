import numpy as np
import pandas as pd
import pytest

import galviz
from galviz.trees.features.history import LOOK_BACK_TIMES, compute_node_features


@pytest.mark.parametrize("snapshot_count", [11, 201])
def test_look_back_times_do_not_depend_on_the_snapshot_spacing(snapshot_count):
    scale, ids = np.geomspace(1, 0.1, snapshot_count), np.arange(snapshot_count)
    branch = pd.DataFrame({"id": ids, "desc_id": ids - 1, "a": scale, "mass": 1e12 * scale**2})
    config = galviz.StellarMassModel(look_ahead=False).build_config().network
    features = compute_node_features(galviz.open_forest(branch, mass_unit="Msun"), config)
    growth = features.values[0, np.array(features.groups) == "growth"]
    np.testing.assert_allclose(growth, -2 * np.array(LOOK_BACK_TIMES) / np.log(10), atol=1e-5)
