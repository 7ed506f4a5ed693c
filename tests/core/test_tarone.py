"""Holm's procedure with Tarone's step, against its textbook form and by exact enumeration."""

from itertools import count, product
from math import comb, prod

import pytest
from hypothesis import given
from hypothesis import strategies as st

from safety_asserts.core.stats import sign_test_p, tarone_holm

FLIPS = st.lists(st.tuples(st.integers(0, 12), st.integers(0, 3)), max_size=12)


def adjusted(flips):
    return tarone_holm([sign_test_p(*pair) for pair in flips], [0.5 ** sum(pair) for pair in flips])


def rejected_by_textbook(flips, alpha):
    """Apply Tarone's test to what is left, until it rejects no more."""
    left = dict(enumerate(flips))
    while True:
        share = next(k for k in count(1) if sum(0.5 ** sum(pair) <= alpha / k for pair in left.values()) <= k)
        if not (found := [index for index, pair in left.items() if sign_test_p(*pair) <= alpha / share]):
            return set(range(len(flips))) - set(left)
        left = {index: pair for index, pair in left.items() if index not in found}


def test_it_is_holm_when_every_test_could_give_any_p():
    assert tarone_holm([0.04, 0.01, 0.03, 0.6, 0.01], [0.0] * 5) == pytest.approx([0.09, 0.05, 0.09, 0.6, 0.05])


def test_slices_with_too_few_flips_cost_nothing():
    assert adjusted([(6, 0), *[(0, 0)] * 20, *[(1, 1)] * 5])[0] == pytest.approx(1 / 64)
    assert adjusted([(6, 0), (3, 3), (3, 2)])[0] == pytest.approx(2 / 64)


@given(FLIPS, st.sampled_from([0.01, 0.05, 0.1]))
def test_it_rejects_whatever_tarones_test_rejects(flips, alpha):
    assert rejected_by_textbook(flips, alpha) <= {index for index, p in enumerate(adjusted(flips)) if p <= alpha}


@pytest.mark.parametrize("sizes", [(5, 5, 1), (6, 6, 6, 6), (3, 5, 7, 9), (4, 4, 8)])
@pytest.mark.parametrize("alpha", [0.01, 0.05, 0.07, 0.2])
def test_false_alarms_stay_within_any_alpha(sizes, alpha):
    risk = sum(
        prod(comb(size, count) / 2**size for size, count in zip(sizes, worse, strict=True))
        for worse in product(*(range(size + 1) for size in sizes))
        if min(adjusted([(count, size - count) for size, count in zip(sizes, worse, strict=True)])) <= alpha
    )
    assert risk <= alpha
