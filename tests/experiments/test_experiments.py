"""reproduce.py: every experiment at smoke scale, the grid, the verdicts, the batched models."""

import json
import re

import keras
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import robustlab
from data.streams import Sampler
from experiments.catalog import CATALOG, listing, reproduce
from experiments.grid import key_of
from experiments.request import Request
from experiments.verdicts import Estimate, judge
from experiments.yin.linear_models import LinearModels, train_together
from experiments.yin.linear_protocol import zoomed
from flags.reproduction import parse_reproduce
from tests.helpers import ROOT, change_preset, least_linear_margins
from tests.processes import command


def request_of(words):
    return Request.of(parse_reproduce(words))


@pytest.fixture(scope="module")
def run(digits, tmp_path_factory):
    home = tmp_path_factory.mktemp("reproduce")
    x, y, x_test, y_test = digits
    small = {"x_train": x[:1100, 1:13, 1:13], "x_test": x_test[:, 1:13, 1:13]}
    np.savez(home / "digits.npz", y_train=y[:1100], y_test=y_test, **small)

    def run(name, *flags, out=None):
        common = f"--scale=smoke --dataset={home}/digits.npz --grid_dir={home}/grid"
        folder = home / (out or name)
        words = [f"--experiment={name}", f"--out={folder}", *common.split(), *flags]
        return folder, reproduce(request_of(words))

    return run


SLOW = (
    "najafi_a1",
    "najafi_a2",
    "najafi_a3",
    "najafi_a4",
    "najafi_a6",
    "najafi_a7",
    "few_labels",
    "ablation",
    "certified",
    "lipschitz",
    "photos",
    "tables",
)


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=[pytest.mark.slow] * (n in SLOW)) for n in CATALOG if n != "compare"],
)
@pytest.mark.usefixtures("one_step_attack", "without_theory")
def test_each_experiment_leaves_its_numbers_its_figure_and_its_verdicts(run, name):
    folder, said = run(name)
    rows = pd.read_csv(folder / "results.csv")
    if name == "photos":  # A head is not attacked.
        assert rows.clean_error.notna().sum() == 4
        rows = rows[rows.method == "student"].dropna(axis=1)
    measures = rows.filter(regex="error|adversarial|auc")
    assert measures.size and np.isfinite(measures).all(axis=None)
    report = json.loads((folder / "report.json").read_text())
    # What follows a paper says that it departs from it, and how.
    if name.startswith(("najafi", "yin_figure")):
        assert re.match(
            r"This is not the paper's protocol\. It has .*steps \d+ in place of", report["protocol"]
        )
    if "objective" in rows:
        assert all(objective in report["protocol"] for objective in rows.objective)
    assert report["protocol"] in (folder / "tables.tex").read_text()
    # One seed proves nothing, but each claim must have found its rows.
    assert report["claims"][-1]["verdict"] == "unclear"
    assert all(re.search(r"\d \(one seed\)|\d+ of \d+", c["evidence"]) for c in report["claims"])
    assert (folder / "figure.pdf").read_bytes().startswith(b"%PDF")
    assert "data:image/png" in (folder / "report.html").read_text()
    assert "report.html" in said


@pytest.mark.slow
def test_experiments_share_their_runs():
    def keys(name):
        jobs = CATALOG[name].jobs(request_of([f"--experiment={name}", "--scale=smoke"]))
        return set(map(key_of, jobs))

    assert keys("najafi_a2") == keys("najafi_a6") != keys("najafi_a3")
    assert keys("yin_figure_1") < keys("yin_figure_2")


@pytest.mark.parametrize("name", ["ablation", "certified", "few_labels", "lipschitz"])
@pytest.mark.slow
def test_runs_that_differ_never_share_a_result(name):
    words = f"--experiment={name}", "--dataset=mnist_sample", "--seeds=1"
    jobs = CATALOG[name].jobs(request_of(words))
    assert len(set(map(key_of, jobs))) == len(jobs)


def test_the_papers_scale_is_the_papers_protocol():
    def at_paper_scale(name, *flags):
        request = request_of([f"--experiment={name}", "--scale=paper", *flags])
        return CATALOG[name].jobs(request), CATALOG[name].protocol(request)

    jobs, protocol = at_paper_scale("najafi_table", "--dataset=cifar10")
    assert {(job.run.given["steps"], job.run.given["network"]) for job in jobs} == {
        (48_000, "cifar_cnn")
    }
    assert len(jobs) == 3 * 4
    assert "follow the paper's protocol" in protocol
    assert "steps 9 in place of 50000" in at_paper_scale("najafi_a4", "--steps=9")[1]
    assert sum(6 * len(job.options["l1s"]) for job in at_paper_scale("yin_figure_2")[0]) == 300


@pytest.mark.parametrize(("data", "space"), [("svhn_cropped", "signed"), ("cifar10", "zca")])
def test_on_a_cpu_the_colour_protocols_keep_their_space_and_the_ratio_of_their_batch(data, space):
    jobs = CATALOG["najafi_table"].jobs(
        request_of(["--experiment=najafi_table", f"--dataset={data}"])
    )
    runs = {job.tags["method"]: job.run.given for job in jobs}
    assert runs.keys() == {"drl", "pseudo_label", "vat", "fast_ssdrl", "ssdrl"}
    for run in (runs["fast_ssdrl"], runs["ssdrl"]):
        assert (run["input_space"], run["steer"], run["augment"]) == (space, False, 0)
        assert run["unlabeled_batch_size"] / run["batch_size"] == 128 / 32
        assert run["network"].startswith(f"narrow_{data[:4]}")


def test_on_a_cpu_a_colour_figure_attacks_the_runs_of_the_table():
    table, *figures = (
        [
            job.run
            for job in CATALOG[name].jobs(request_of([f"--experiment={name}", "--dataset=cifar10"]))
        ]
        for name in ("najafi_table", "najafi_a2", "najafi_a3")
    )
    assert figures == [table, table]


def test_a_given_kappa_reaches_the_attack_too():
    request = request_of(["--experiment=najafi_a2", "--kappa=0.25"])
    assert {job.options["kappa"] for job in CATALOG["najafi_a2"].jobs(request)} == {0.25}


@pytest.mark.usefixtures("unchecked")
@pytest.mark.slow
def test_a_comparison_in_two_shards_with_an_own_method(run):
    own = f"{ROOT}/examples/noisy_consistency.py:NoisyConsistency"
    flags = "compare", f"--methods=erm,{own}", "--labels=100"
    folder, said = run(*flags, "--shard=2/2")
    assert "1 jobs of other shards" in said
    assert not folder.exists()
    assert "No row was unlabelled" not in run(*flags, "--shard=1/2")[1]
    rows = pd.read_csv(folder / "results.csv")
    assert list(rows.method) == ["erm", "noisy_consistency.py:NoisyConsistency"]
    assert (
        len(rows[["labels", "validation_labels", "split_hash", "l2_epsilon"]].drop_duplicates())
        == 1
    )
    assert r"noisy\_consistency" in (folder / "tables.tex").read_text()
    with pytest.raises(robustlab.InputError, match="holds another experiment"):
        run("yin_figure_1", out="compare")


@pytest.mark.usefixtures("one_step_attack")
@pytest.mark.slow
def test_a_comparison_without_unlabelled_rows_names_what_was_minimised(run):
    folder, said = run("compare", "--methods=fast_ssdrl", out="all_labels")
    assert "No row was unlabelled" in said
    assert "Warning: fast_ssdrl" in said  # Ten steps learn little.
    assert r"fast\_ssdrl (see the warnings) & DRL &" in (folder / "tables.tex").read_text()


@pytest.mark.usefixtures("one_step_attack")
@pytest.mark.slow
def test_variants_of_one_method_are_compared_and_the_latex_explains_itself(run):
    methods = "--methods=fast_ssdrl,fast_ssdrl --nosteer"
    flags = methods, "--labels=100", "--seeds=2", "--eval_epsilon=0.25"
    folder, _ = run("compare", *flags, out="variants")
    rows = pd.read_csv(folder / "results.csv")
    assert list(rows.objective) == ["steered F-SSDRL", "F-SSDRL"] * 2
    assert list(rows.groupby("seed").split_hash.nunique()) == [1, 1]
    lines = (folder / "tables.tex").read_text().splitlines()
    typeset = "\n".join(line for line in lines if not line.startswith("%"))
    assert f"& l2 0.25 & l-inf {rows.linf_epsilon[0]:g} &" in typeset
    assert "in the pixel" in typeset
    assert r"$\pm$ is one standard deviation over seeds" in typeset


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ("ssdrl,ssdrl", "no two alike"),
        ("ssdrl,ssdrl --labels=20", "--labels must be the same for all"),
        ("ssdrl,erm --gamma=1", "--gamma does nothing for --method=erm"),
        ("ssdrl,ssdrl --gama=1", "Did you mean --gamma"),
    ],
)
def test_mistakes_in_variants(run, methods, message):
    with pytest.raises(robustlab.InputError, match=message):
        run("compare", f"--methods={methods}", out="mistaken")


def test_a_grids_key_follows_the_resolved_settings(monkeypatch):
    def key(*flags):
        request = request_of(["--experiment=few_labels", "--scale=smoke", *flags])
        return key_of(CATALOG["few_labels"].jobs(request)[0])

    plain = key()
    assert key("--optimizer=muon", "--seeds=1", "--steer") == plain != key("--optimizer=adam")
    change_preset(monkeypatch, batch_size=40)
    assert key() == key("--batch_size=40") != plain == key("--batch_size=48")


@pytest.mark.slow
def test_the_listing_has_a_cost_for_each_experiment():
    lines = listing(request_of([])).splitlines()[1 : 1 + len(CATALOG)]
    assert [line.split()[0] for line in lines] == list(CATALOG)
    assert {line.split()[-1] for line in lines} <= {"s", "min", "h", "days"}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--experiment=figure_9", "one of najafi_table"),
        ("--experiment=compare --seed=1", "Did you mean --seeds"),
        ("--experiment=najafi_a1 --methods=erm", "for --experiment=compare"),
        ("--experiment=compare --shard=3/2", "like 2/3"),
    ],
)
def test_mistakes(flags, message):
    done = command("reproduce.py", *flags.split())
    assert done.returncode == 2
    assert message in done.stderr


def test_verdicts_follow_students_interval():
    values = np.array([-3.0, -2.0, -2.5, -4.0])
    np.testing.assert_allclose(
        Estimate.of(values)[1:], stats.ttest_1samp(values, 0).confidence_interval()
    )
    verdicts = [judge("", "", values, below=limit).verdict for limit in (0, -3, -5)]
    assert verdicts == ["holds", "unclear", "does not hold"]


def test_a_collapsed_network_is_no_evidence_that_the_gap_falls():
    gaps = {0.0: 0.10, 1e-4: 0.10, 1e-3: 0.12, 1e-2: 0.0}
    rows = pd.DataFrame(
        {"l1": l1, "seed": seed, "robust_gap": gap * (1 + seed / 100), "collapsed": not gap}
        for l1, gap in gaps.items()
        for seed in range(3)
    ).assign(robust_train_error=0.0, robust_test_error=0.1, l1_norm=1.0)
    findings = CATALOG["yin_figure_3"].conclude(request_of([]), rows)
    assert findings.claims[0].verdict == "does not hold"
    assert "collapsed to one class: 3" in findings.notes[-1]


def test_a_comparisons_figure_and_tables_mark_a_collapsed_method():
    rows = pd.DataFrame(
        {"method": method, "seed": seed, "clean_error": 0.3 + seed / 100, "warnings": warnings}
        for method, warnings in {"ssdrl": "Training collapsed.", "vat": ""}.items()
        for seed in range(3)
    ).assign(
        l2_error=0.5,
        linf_error=0.7,
        seconds=1.0,
        unlabeled=10,
        objective="",
        l2_epsilon=1,
        linf_epsilon=0.1,
        input_space="pixel",
    )
    request = request_of(["--experiment=compare", "--methods=ssdrl,vat"])
    findings = CATALOG["compare"].conclude(request, rows)
    errors, _ = findings.tables.values()
    ticks = [tick.get_text() for tick in findings.figure.axes[0].get_yticklabels()]
    assert ticks == list(errors.method) == ["ssdrl (see the warnings)", "vat"]
    assert "ssdrl (see the warnings)" in list(findings.tables)[1]


def test_linear_models_trained_together_are_those_of_l1_adversarial():
    random = np.random.default_rng(0)
    x, y = random.random((60, 7), np.float32), random.integers(4, size=60, dtype=np.int32)
    sampler, settings = Sampler(np.arange(60), y[:0], 20, 0, seed=0), [(0.1, 0.0), (0.03, 0.002)]
    batches = np.int32([sampler.draw(step)[0] for step in range(25)])
    together = train_together(LinearModels.zeros(settings, 4, 7), x, y, batches, 0.5)
    for i, (epsilon, l1) in enumerate(settings):
        network = robustlab.build_network("linear", (7,), 4)
        alone = robustlab.L1Adversarial(network, epsilon, l1, bounds=None)
        alone.compile(keras.optimizers.SGD(0.5))
        for rows in batches:
            alone.train_on_batch(x[rows], y[rows])
        kernel, bias = network.get_weights()
        np.testing.assert_allclose(together.kernels[i], kernel.T, atol=1e-5)
        np.testing.assert_allclose(together.biases[i], bias, atol=1e-5)
        inside = 0.25 + x / 2  # So that the reference's box does not bind.
        margins = least_linear_margins(kernel, bias, inside, y, epsilon, "linf")
        assert together.robust_errors(inside, y)[i] == np.mean(margins < 0)


@pytest.mark.parametrize(("zoom", "dimension"), [(0.5, 49), (2, 784)])
def test_zooming_keeps_the_l2_norm(digits, zoom, dimension):
    images = digits[0][:5]
    flat = zoomed(images, zoom)
    assert flat.shape == (5, dimension)
    np.testing.assert_allclose(
        np.sum(flat**2, axis=1), np.sum(images**2, axis=(1, 2, 3)), rtol=1e-5
    )
