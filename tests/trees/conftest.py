import pytest

import galviz


@pytest.fixture(scope="session")
def other_forest():
    return galviz.synthetic_forest(20_000, seed=5)


@pytest.fixture(scope="session")
def joint_run(forest):
    settings = {"properties": ["sfr", "gas_mass"], "epochs": 20, "ensemble": 2, "validation": 0.5}
    return galviz.StellarMassModel(forest=forest, width=24, **settings).fit()
