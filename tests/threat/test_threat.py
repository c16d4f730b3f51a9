import numpy as np
import pytest
from scipy.optimize import minimize

from core.errors import InputError
from threat.box import Box
from threat.norms import L2, LINF, Ball
from threat.threat import Threat


def test_grey_levels_are_caught():
    with pytest.raises(InputError) as refusal:
        Threat(LINF, 8, Box.of((0, 1))).check_radius("--epsilon", (28, 28, 1))
    assert str(refusal.value) == (
        "--epsilon=8 is larger than the input range [0, 1]. For 8 grey levels, pass "
        "--epsilon=8/255."
    )
    Threat(L2, 8, Box.of((0, 1))).check_radius("--epsilon", (28, 28, 1))


@pytest.mark.parametrize("seed", range(4))
def test_the_l2_ball_cut_by_the_box_against_a_solver(seed):
    random = np.random.default_rng(seed)
    x, gradient = np.clip(random.normal(0.5, 0.6, 12), 0, 1), random.normal(size=12)
    ball, near = Ball(np.float32([x]), 0.9, L2, Box.of((0, 1))), x + 0.35 * gradient
    inside = {"type": "ineq", "fun": lambda z: 0.81 - np.sum((z - x) ** 2)}

    def solved(objective):
        return minimize(objective, x, bounds=[(0, 1)] * 12, constraints=inside, tol=1e-12).x

    np.testing.assert_allclose(
        ball.farthest(np.float32([gradient]))[0], solved(lambda z: -gradient @ z), atol=1e-4
    )
    np.testing.assert_allclose(
        ball.project(np.float32([near]))[0], solved(lambda z: np.sum((z - near) ** 2)), atol=1e-4
    )
