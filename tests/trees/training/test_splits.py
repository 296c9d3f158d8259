import numpy as np

from galviz import StellarMassModel
from galviz.trees.training.dataset import prepare_training_data
from galviz.trees.training.splits import select_test_forests, split_fold


def test_folds_take_every_nth_forest_for_any_seed(forest):
    ids = np.unique(forest["forest_id"])
    folds = select_test_forests(forest, StellarMassModel(folds=3, seed=9).build_config())
    assert [test_ids.tolist() for test_ids in folds] == [ids[i::3].tolist() for i in range(3)]


def test_the_default_is_five_folds_for_few_forests_and_one_for_many(forest):
    config = StellarMassModel().build_config()
    assert len(select_test_forests(forest.select(forest["forest_id"] < 30), config)) == 5
    assert len(select_test_forests(forest, config)) == 1


def test_each_training_galaxy_validates_one_member_and_test_halos_validate_none(forest):
    config = StellarMassModel(ensemble=4, validation=0.25, environment=False).build_config()
    test_ids = np.unique(forest["forest_id"])[::5]
    split = split_fold(prepare_training_data(forest, config, None), test_ids, 0, config.training)
    is_test = np.isin(forest["forest_id"], test_ids)
    member_counts = np.sum(split.validation_masks, axis=0)
    assert set(member_counts[(forest["stellar_mass"] > 0) & ~is_test]) == {1}
    assert set(member_counts[is_test]) == {0}
    assert np.isnan(split.train_targets[:, is_test]).all()
