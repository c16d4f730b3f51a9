import numpy as np
import pytest
from scipy import optimize

from theory.shift import proved_shift_error, worst_shift_error


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("shift", [0.0, 0.1, 0.6, 5.0])
def test_the_knapsack_is_the_linear_program_and_the_best_gamma(seed, shift):
    random = np.random.default_rng(seed)
    radii = random.exponential(size=40) * (random.random(40) > 0.1)
    program = optimize.linprog(-np.ones(40), [radii**2], [40 * shift**2], bounds=(0, 1))
    gammas = np.append(0, 2 / radii[radii > 0] ** 2)[:, None]
    lines = gammas[:, 0] * shift**2 / 2 + np.maximum(1 - gammas * radii**2 / 2, 0).mean(axis=1)
    assert worst_shift_error(radii, shift) == pytest.approx(-program.fun / 40)
    assert worst_shift_error(radii, shift) == pytest.approx(lines.min())


def test_a_row_that_no_attack_broke_is_never_counted():
    assert worst_shift_error(np.array([0, 1, np.inf, np.inf]), 100) == 0.5


def test_the_confidence_holds_for_the_whole_curve_at_once():
    """For radii that are uniform in [0, 1], breaking a share p costs p^3 / 3."""
    random, shifts = np.random.default_rng(0), np.linspace(0, 0.55, 30)
    truth = (3 * shifts**2) ** (1 / 3)
    curves = np.array([proved_shift_error(random.random(200), shifts, 200) for _ in range(400)])
    assert np.mean(np.any(curves < truth, axis=1)) <= 0.05
    assert np.mean(curves - truth) < 0.1
