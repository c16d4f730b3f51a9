"""The strong attack over several radii spares work, and finds no less for it."""

import pytest

import robustlab
from attacks.attacker import Attacker
from attacks.worst_case import Found

RADII = [0.01, 0.02, 0.04, 0.06]


def errors(model, digits, radii):
    report = robustlab.evaluate(model, *digits[2:], epsilon=radii)
    return [row["robust_error"] for row in report.results]


@pytest.fixture(scope="module")
def proved(trained, digits):
    """The verifier decides this small network, so these errors are the true ones."""
    return [1 - robustlab.certify(trained, *digits[2:], r, seconds=5).mean() for r in RADII]


def test_every_radius_has_its_true_error_with_one_screening_for_most(
    trained, digits, proved, monkeypatch
):
    short_runs, scouted = [], Attacker.scouted_pgd

    def counted(self, rows, radius, steps):
        short_runs.append(len(rows) * (steps == 3))
        return scouted(self, rows, radius, steps)

    monkeypatch.setattr(Attacker, "scouted_pgd", counted)
    found, count = errors(trained, digits, RADII), len(digits[3])
    assert found == pytest.approx(proved, abs=1.5 / count)
    each_radius_in_full = 9 * count * sum(1 - error for error in found)
    assert sum(short_runs) < 0.7 * each_radius_in_full


def test_an_attack_that_fails_at_a_large_radius_spares_nothing(
    trained, digits, proved, monkeypatch
):
    """Here the opening fails too, and all attacks that could make up for it."""
    scouted = Attacker.scouted_pgd

    def stalled(self, rows, *args, **kwargs):
        return Found(rows.x, self.fgsm(rows.toward(rows.targets * 0 - 1), 0.0).score)

    def only_when_small(self, rows, radius, steps):
        is_opening = len(calls.setdefault(radius, [])) == 0
        calls[radius].append(steps)
        fails = is_opening or radius > RADII[-1]
        return (stalled if fails else scouted)(self, rows, radius, steps)

    calls = {}
    monkeypatch.setattr(Attacker, "scouted_pgd", only_when_small)
    for name in ("pgd", "apgd", "square"):
        monkeypatch.setattr(Attacker, name, stalled)
    found, _ = errors(trained, digits, [RADII[-1], 0.2])
    assert found == pytest.approx(proved[-1], abs=1.5 / len(digits[3]))
