import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from provtrack._storage.series.energy import count_once, from_counter, from_power


def floats(*values):
    return np.array(values, float)


@pytest.mark.parametrize(
    ("counter", "range_joules", "joules", "covered_s"),
    [
        ((900, 990, 30, 50), 1000, 150, 3),
        ((900, 990, 30, 50), None, 110, 2),
        ((900, 990, 30, 50), 262_143, 110, 2),
        ((9, 8, 7, 6), None, 0, 0),
    ],
)
def test_a_drop_is_a_wrap_only_if_it_can_be_one(counter, range_joules, joules, covered_s):
    total = count_once(from_counter(floats(0, 1, 2, 3), floats(*counter), range_joules, None))
    assert (total.joules, total.covered_s) == (joules, covered_s)


@given(
    st.lists(st.integers(0, 20), min_size=20, max_size=20),
    st.lists(st.sets(st.integers(0, 20), min_size=1), min_size=1, max_size=5),
    st.integers(0, 999),
)
def test_ranks_that_sample_at_any_moments_count_each_joule_once(steps, moments, first):
    counter = (first + np.cumsum([0.0, *steps])) % 1000
    ranks = [np.array(sorted(own)) for own in moments]
    stretches = [s for own in ranks for s in from_counter(own * 1.0, counter[own], 1000, None)]
    watched = {second for own in ranks for second in range(own[0], own[-1])}
    total = count_once(stretches)
    assert (total.joules, total.covered_s) == (sum(steps[n] for n in watched), len(watched))


def test_power_is_integrated_once_and_not_over_a_suspension():
    first = from_power(floats(0, 5, 10, 1010, 1015), floats(100, 300, 100, 100, 100), None)
    second = from_power(floats(8, 12), floats(100, 100), None)
    total = count_once([*first, *second])
    assert (total.joules, total.covered_s) == (2000 + 200 + 500, 17)
