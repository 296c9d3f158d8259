"""The split into training, validation and test halos. A forest is never divided."""

from dataclasses import dataclass

import numpy as np

from galviz.core.errors import InputError
from galviz.trees.config import CrossValidationConfig, TrainingConfig
from galviz.trees.data.forest import Forest
from galviz.trees.data.topology import BoolArray, FloatArray, IntArray
from galviz.trees.properties import compute_balancing_weights
from galviz.trees.training.dataset import TrainingData

_TEST_FRACTION = 0.2  # with one fold
_MIN_TRAINING_FORESTS = 4
# Below both thresholds a single split has high variance, so use 5 folds.
_SMALL_FOREST_COUNT, _SMALL_TREE_COUNT = 100, 1000


@dataclass(frozen=True)
class FoldSplit:
    """The halos of one fold."""

    index: int
    is_test: BoolArray
    validation_masks: list[BoolArray]
    """For each ensemble member. With ``validation=0`` it is ``is_test``, for plots only."""
    train_targets: FloatArray
    """(property, halo), with NaN for the test halos."""
    sample_weight: FloatArray


def select_test_forests(forest: Forest, config: CrossValidationConfig) -> list[IntArray]:
    """Return the ids of the test forests of each fold."""
    is_galaxy = config.cuts.select_galaxies(forest)
    all_ids = np.unique(forest["forest_id"][forest.roots])
    labeled_ids = np.unique(forest["forest_id"][is_galaxy])
    tree_count = np.logical_or.reduceat(is_galaxy, forest.roots).sum()
    is_small = len(labeled_ids) < _SMALL_FOREST_COUNT and tree_count < _SMALL_TREE_COUNT
    for fold_count in [config.folds] if config.folds else [5, 1] if is_small else [1]:
        rng = np.random.default_rng(config.training.seed)
        if fold_count == 1:
            strata = map(rng.permutation, (labeled_ids, np.setdiff1d(all_ids, labeled_ids)))
            samples = [ids[: int(np.ceil(_TEST_FRACTION * len(ids)))] for ids in strata]
            folds = [np.concatenate(samples)]
        else:
            ordered_ids = rng.permutation(all_ids) if config.shuffle_folds else all_ids
            folds = [ordered_ids[index::fold_count] for index in range(fold_count)]
        min_training_count = min(len(np.setdiff1d(labeled_ids, test_ids)) for test_ids in folds)
        if min_training_count >= _MIN_TRAINING_FORESTS and len(all_ids) >= fold_count:
            return folds
    raise InputError(
        f"Too few trees: {len(labeled_ids)} of the {len(all_ids)} forests of {forest.name} pass "
        f"the cuts. Each fold needs {_MIN_TRAINING_FORESTS} training forests and 1 test forest. "
        "Widen the cuts, use fewer folds, or open more trees."
    )


def split_fold(
    data: TrainingData, test_ids: IntArray, fold_index: int, config: TrainingConfig
) -> FoldSplit:
    """Hold out the forests ``test_ids``, and choose each ensemble member's validation forests."""
    forest_id = data.forest["forest_id"]
    is_test = np.isin(forest_id, test_ids)
    train_targets = np.where(is_test, np.nan, data.targets)
    if (has_no_targets := np.isnan(train_targets).all(1)).any():
        raise InputError(
            f"'{data.property_names[has_no_targets.argmax()]}' is above zero only in held-out "
            "forests, so it has no training targets. Remove it from `properties`, or open more "
            "trees.",
            parameters=["properties"],
        )
    is_train_galaxy = ~np.isnan(train_targets[0])
    sample_weight = np.ones(len(is_test))
    if config.balanced:
        sample_weight[is_train_galaxy] = compute_balancing_weights(data.targets[0, is_train_galaxy])
    ids, galaxy_counts = np.unique(forest_id[is_train_galaxy], return_counts=True)

    def select_validation_halos(member_index: int) -> BoolArray:
        """Assign forests round-robin by jittered size, so that the parts have similar sizes."""
        part_count = min(round(1 / config.validation), len(ids))
        rng = np.random.default_rng([config.seed, fold_index, member_index // part_count])
        sorted_ids = ids[np.argsort(galaxy_counts * rng.uniform(0.7, 1.3, len(ids)))[::-1]]
        return np.isin(forest_id, sorted_ids[member_index % part_count :: part_count])

    validation_masks = [
        select_validation_halos(member_index) if config.validation else is_test
        for member_index in range(data.network_config.ensemble)
    ]
    return FoldSplit(fold_index, is_test, validation_masks, train_targets, sample_weight)
