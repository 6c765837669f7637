"""A quick, seeded part of benchmarks/calibration.py."""

import pytest

from benchmarks.calibration import GAUSSIAN, ROTATING, STICKY, independent_sites, rates, shifted


@pytest.mark.parametrize(
    "row",
    [
        (STICKY, 0.95, 2, "uniform", 1),
        (STICKY, 0.8, 10, "skewed", 5),
        (GAUSSIAN, -0.71, 2, "uniform", 5),
        (GAUSSIAN, 0.95, 50, "skewed", 1),
        (ROTATING, 0.8, 3, "uniform", 1),
    ],
)
def test_correct_draws_are_seldom_rejected(row):
    # A true rate of 3% to 5% falls outside these bounds for under 1% of seeds.
    below_five_percent, *_ = rates(independent_sites(*row), 300)
    assert 0.005 < below_five_percent < 0.085


def test_plain_chi_square_test_fails_on_the_same_draws():
    *_, plain = rates(independent_sites(STICKY, 0.95, 2, "uniform", 1), 40)
    assert plain > 0.4


def test_small_error_is_caught_nine_times_in_ten():
    _, disagrees, *_ = rates(shifted([1 / 3] * 3, 0.02, (4, 5000)), 100)
    assert disagrees >= 0.9
