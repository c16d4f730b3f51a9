"""What a search varies, and how its oracles hand trials out. Nothing here trains."""

import keras_tuner
import numpy as np
import pytest

from core.errors import InputError
from flags.ranges import Between, OneOf
from flags.tuning import parse_tune
from models.registry import METHODS
from tests.helpers import ROOT, slow_but
from training.plan import make_plan
from training.tuning.oracles import make_oracle
from training.tuning.results import ranked
from training.tuning.space import Search, SearchSpace
from training.tuning.trial import Trial


def search_of(*words):
    return Search.of(parse_tune(words))


def space_of(*words):
    return SearchSpace.of(search_of(*words))


@pytest.mark.parametrize("method", slow_but(METHODS, "ssdrl", "trades", "ibp"))
def test_each_method_starts_at_its_defaults_and_keeps_one_threat(method):
    space, hp = space_of(f"--method={method}", "--shift=0"), keras_tuner.HyperParameters()
    assert make_plan(space.run_with(space.draw(hp))).identity() == space.plan.identity()
    hp.values = {one.name: one.random_sample(seed) for seed, one in enumerate(hp.space, 1)}
    other = make_plan(space.run_with(space.draw(hp))).settings
    assert other.learning_rate != space.plan.settings.learning_rate
    assert other.eval_epsilon == space.plan.settings.eval_epsilon


def test_a_given_flag_is_fixed_and_ranges_come_from_the_command_line():
    space = space_of("--gamma=2", "--range=softmin_lambda=-inf,-1", "--range=kappa=0.5:2:log")
    assert space.ranges == {
        "softmin_lambda": OneOf(("-inf", "-1")),
        "learning_rate": Between(0.001, 0.016, is_log=True),
        "kappa": Between(0.5, 2, is_log=True),
    }


def test_own_data_searches_the_radius_and_unbalanced_data_the_balanced_error(tmp_path):
    x, y = np.random.default_rng(0).normal(size=(400, 3)), np.arange(400) % 10 == 0
    np.savez(tmp_path / "rare.npz", x_train=x, y_train=y)
    space = space_of("--method=drl", f"--dataset={tmp_path / 'rare.npz'}")
    assert list(space.ranges) == ["target_radius", "learning_rate"]
    assert space.objective == "validation_balanced_certified_error"
    assert space_of("--objective=clean").objective == "validation_clean_error"


def test_an_own_method_declares_its_arguments():
    space = space_of(f"--method={ROOT}/examples/noisy_consistency.py:NoisyConsistency")
    assert (
        space.run_with({"sigma": space.value("sigma", 0.25)}).given["method_args"] == "sigma=0.25"
    )
    assert space.draw(keras_tuner.HyperParameters())["sigma"] == 0.2


def test_rounding_stays_within_the_range():
    assert space_of("--range=weight_average=0.99:0.9999").value("weight_average", 0.9998) == 0.9999


def test_idle_workers_leave_hyperband_the_trials_for_its_promotions(tmp_path):
    search = search_of("--method=vat", "--search=hyperband", "--trials=4")
    oracle = make_oracle(SearchSpace.of(search), search.config, tmp_path / "oracle.json")
    statuses = [oracle.create_trial(worker).status for worker in "abcd"]
    assert statuses == ["RUNNING"] * 3 + ["IDLE"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--range=gama=1:2", "Did you mean gamma"),
        ("--range=gamma=2:1", "low below high"),
        ("--range=gamma=0:1", "above 0"),
        ("--range=1:2", "needs a name"),
        ("--range=epsilon=1:2", "ssdrl has no such setting"),
        ("--range=eval_epsilon=1:2", "cannot be compared"),
        ("--range=gamma=1:2 --gamma=1", "Drop one"),
        ("--method=erm --learning_rate=0.1", "Every setting is held fixed"),
        ("--validation_labels=0", "needs validation rows"),
        ("--distribute=multi_worker", "one machine"),
    ],
)
def test_mistakes(words, message):
    with pytest.raises(InputError, match=message):
        space_of(*words.split())


@pytest.mark.parametrize("kind", ["random", "bayesian", "hyperband", "grid"])
def test_an_oracle_that_is_reloaded_after_every_call_loses_nothing(kind, tmp_path):
    search = search_of("--method=vat", f"--search={kind}", "--trials=9")
    space, file = SearchSpace.of(search), tmp_path / "oracle.json"

    def reloaded():
        oracle = make_oracle(space, search.config, file)
        if file.exists():
            oracle.reload()
        return oracle

    seen = []
    while (ticket := reloaded().create_trial("killed")).status == "RUNNING":
        oracle = reloaded()
        again = oracle.create_trial("restarted")
        assert again.hyperparameters.values == ticket.hyperparameters.values
        seen.append(again.hyperparameters.values)
        oracle.update_trial(again.trial_id, {space.objective: abs(seen[-1]["epsilon"] - 3)})
        again.status = "COMPLETED"
        oracle.end_trial(again)
    assert len(seen) == len({str(values) for values in seen}) == 9


def test_a_failed_or_shorter_trial_never_wins():
    trials = [
        Trial("failed", {"a": 1}, 90, failure="It collapsed to one class."),
        Trial("its parent", {"a": 1}, 30, errors={"e": 0.0}),
        Trial("short", {}, 30, errors={"e": 0.1}),
        Trial("long", {}, 90, errors={"e": 1.0}),
    ]
    assert [trial.name for trial in ranked(trials, "e")] == [
        "long",
        "short",
        "failed",
        "its parent",
    ]
