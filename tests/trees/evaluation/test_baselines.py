import numpy as np

from galviz.trees.evaluation.baselines import predict_baselines
from galviz.trees.features.history import LOG_PEAK_MASS_COLUMN


def test_abundance_matching_assigns_targets_by_rank_of_peak_mass_within_a_time_bin():
    # Sorted, the pairs at z = 0 are 10 → 7, 11 → 8, 12 → 10; at z = 2, 10 → 5 and 12 → 6.
    train = [(10, 0, 8), (11, 0, 10), (12, 0, 7), (10, 2, 6), (12, 2, 5)]
    test = [
        (11, 0, 8),  # the second rank, although that training halo has 10
        (11.25, 0, 8.5),  # a quarter of the way from 8 to 10
        (9, 0, 7),  # below the lightest
        (13, 0, 10),  # above the heaviest
        (11, 2, 5.5),
        (12, 1, 6),  # in ln(1 + z), z = 1 is nearer to z = 2 than to z = 0
        (12, 0.5, 10),
    ]
    log_peak_mass, redshift, targets = np.array(train + test).T
    features = np.zeros((len(targets), LOG_PEAK_MASS_COLUMN + 1), np.float32)
    features[:, 0] = 20 - log_peak_mass  # the current mass has the opposite order
    features[:, 1], features[:, LOG_PEAK_MASS_COLUMN] = redshift, log_peak_mass
    is_test = np.arange(len(targets)) >= len(train)
    predictions = predict_baselines(features, np.where(is_test, np.nan, targets), is_test)
    np.testing.assert_allclose(predictions["abundance_matching"], targets[is_test])
