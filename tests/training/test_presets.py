import dataclasses

import pytest

import robustlab
from core.facts import NETWORKS, Facts
from core.presets import PRESETS
from models.base.facts import facts_of_network
from tests.helpers import request_of
from training.plan import make_plan


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    path = tmp_path_factory.mktemp("table") / "table.csv"
    path.write_text("a,b,label\n" + "".join(f"{i % 17},{i % 29 / 3},{i % 2}\n" for i in range(400)))
    return f"--dataset={path}", "--labels=40"


def settings_of(*words):
    return dataclasses.asdict(make_plan(request_of(*words)).settings)


def test_each_preset_has_a_name_of_its_own():
    assert len({preset.name for preset in PRESETS}) == len(PRESETS)


@pytest.mark.parametrize("name", [name for name in NETWORKS if name != "ramps"])
def test_what_a_name_says_of_a_network_is_true_of_its_layers(name):
    said = Facts().with_network(name)
    seen = facts_of_network(robustlab.build_network(name, (32, 32, 3), 3))
    assert (said.is_lipschitz, said.has_relus) == (seen.is_lipschitz, seen.has_relus)
    assert said.has_convolutions == seen.has_convolutions


@pytest.mark.parametrize(
    ("flag", "value"), [("chunk_size", 64), ("kappa", 0.5), ("learning_rate", 0.1), ("leash", 2)]
)
def test_a_flag_changes_only_itself(flag, value):
    plain, changed = settings_of(), settings_of(f"--{flag}={value}")
    assert {name for name in plain if plain[name] != changed[name]} == {flag}


@pytest.mark.parametrize(
    ("flag", "remedy"),
    [
        ("--chunk_size=64", "--noproved_phi"),
        ("--ascent_steps=2", "--noproved_phi"),
        ("--nosteer", "--teacher=none"),
    ],
)
def test_a_flag_that_the_preset_cannot_use_is_refused_with_one_that_makes_it_fit(
    table, flag, remedy
):
    with pytest.raises(robustlab.InputError, match=f"{flag.partition('=')[0]} .*{remedy}"):
        settings_of(*table, flag)
    assert settings_of(*table, flag, remedy) != settings_of(*table, remedy)


def test_a_dry_run_names_the_preset(table, capsys):
    robustlab.train(dataset=table[0].partition("=")[2], dry_run=True)
    assert "Preset:   table_proved" in capsys.readouterr().out
