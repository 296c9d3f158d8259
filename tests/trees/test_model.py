from dataclasses import replace

import pytest
import torch

from galviz import InputError, StellarMassModel
from galviz.trees.config import NetworkConfig
from galviz.trees.inference import select_device
from tests.trees.forests import create_small_model


def test_explicit_settings_override_the_preset_and_the_preset_can_be_reverted():
    model = StellarMassModel(preset="paper", epochs=7, min_halo_mass=0)
    assert (
        model.layers,
        model.width,
        model.batch_forests,
        model.learning_rate,
        model.weight_decay,
    ) == (5, 8, 8, 0.05, 1e-4)
    assert model.get_changed_settings() == {"preset": "paper", "min_halo_mass": 0, "epochs": 7}
    model.preset = "default"
    assert model.get_changed_settings() == {}


def test_the_paper_preset_keeps_custom_cuts_and_reverting_restores_other_settings():
    model = StellarMassModel(max_stellar_mass=1e12, width=20)
    model.preset = "paper"
    assert (model.min_halo_mass, model.max_stellar_mass, model.width) == (1e5, 1e12, 8)
    model.preset = "default"
    assert model.get_changed_settings() == {"max_stellar_mass": 1e12, "width": 20}


def test_reverting_undoes_a_preset_that_was_set_together_with_its_values():
    model = StellarMassModel(width=20)
    model.configure(**StellarMassModel(preset="paper").settings())  # as a restored run does
    model.preset = "default"
    assert model.get_changed_settings() == {"width": 20}


def test_the_settings_of_a_trial_reproduce_it_under_the_paper_preset(forest):
    model = StellarMassModel(forest=forest, preset="paper", epochs=2)
    trial = model.copy()
    trial.configure_trial({"width": 4})
    model.configure(**trial.settings())
    assert model.fit().metrics["scatter"] == trial.fit().metrics["scatter"]


def test_auto_selects_a_gpu_only_for_large_steps(monkeypatch):
    small = StellarMassModel().build_config().network
    large = replace(small, width=256, layers=4)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert [select_device("auto", config).type for config in (small, large)] == ["cpu", "cuda"]
    assert select_device("auto", small, batch_size=50_000).type == "cuda"
    assert [select_device("cpu", large).type, select_device("cuda", small).type] == ["cpu", "cuda"]
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert select_device("auto", large).type == "cpu"
    with pytest.raises(InputError, match="no GPU"):
        select_device("cuda", large)


def test_the_network_config_reads_and_writes_the_stored_keys():
    stored = (
        '{"architecture": "history", "features": ["vmax"], "feature_exponents": [3], '
        '"look_ahead": false, "operator": "gcn", "layers": 2, "width": 16, "ensemble": 5, '
        '"environment": true, "inherits": false, "yardstick": -1.5}'
    )
    config = NetworkConfig.from_json(stored)
    assert (config.layers, config.width, config.ensemble) == (2, 16, 5)
    assert (config.environment, config.uses_subtree_sum, config.reference_log_distance) == (
        True,
        False,
        -1.5,
    )
    assert config.to_json() == stored


def test_different_cuts_give_a_different_sample_digest(forest, tree_run):
    assert (
        create_small_model(forest, epochs=1, min_halo_mass=5e6).fit().compute_sample_digest()
        != tree_run.compute_sample_digest()
    )
