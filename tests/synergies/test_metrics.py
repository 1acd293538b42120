import numpy as np

from kineme.synergies.metrics import match_modules, select_distinct_sets

MODULES = np.random.default_rng(0).random((40, 60)) ** 4


def test_match_modules_is_invariant_to_order_and_scale():
    order = np.random.default_rng(1).permutation(40)
    _, matches, cosines = match_modules(MODULES[order], 7 * MODULES)
    np.testing.assert_array_equal(matches, order)
    np.testing.assert_allclose(cosines, 1)


def test_set_with_one_different_module_is_distinct():
    sets = MODULES[[[0, 1, 2], [2, 0, 1], [0, 1, 3], [3, 1, 0]]]
    assert select_distinct_sets(sets, [1, 0, 3, 2], 4) == [1, 3]
    assert select_distinct_sets(sets, [1, 0, 3, 2], 1) == [1]
