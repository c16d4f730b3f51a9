"""eval.py and `robustlab.evaluate`: what they open, what they refuse, and the report."""

import json
import os
import re
import shutil
import subprocess

import keras
import numpy as np
import pytest
from scipy.stats import binomtest

import robustlab
from benchmarks import published
from evaluation.evaluate import evaluate_command
from flags.evaluation import parse_eval
from tests.helpers import dense_network, error_of
from tests.processes import command

HOSTILE = "<script>document.title='hacked'</script>"
NAMES = np.array([HOSTILE, "$\\frac$", "_b", "c", "d", "e", "f", "g", "h", "i"])


def run_eval(*words):
    return evaluate_command(parse_eval(list(map(str, words))))


@pytest.fixture(scope="module")
def named_file(digits, tmp_path_factory):
    path = tmp_path_factory.mktemp("named") / "named.npz"
    x, y, x_test, y_test = digits
    np.savez(
        path,
        x_train=x[:500],
        y_train=NAMES[y[:500]],
        x_test=x_test[:100],
        y_test=NAMES[y_test[:100]],
    )
    return path


@pytest.fixture(scope="module")
def run(named_file):
    return robustlab.train(
        method="erm",
        network="mlp",
        dataset=named_file,
        steps=60,
        input_space="signed",
        eval_epsilon=1.2,
        report=False,
        out=named_file.parent / "run",
    )


@pytest.fixture(scope="module")
def report_folder(run):
    done = command("eval.py", f"--model={run}", "--save_adversarial")
    assert done.returncode == 0, done.stderr
    assert "strong attack, l2, signed space" in done.stdout
    return run / "report"


@pytest.fixture(scope="module")
def model_file(trained, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "plain.keras"
    trained.save(path)
    return path


@pytest.mark.parametrize("space", ["signed", "zca"])
def test_an_attack_on_a_run_gives_pixels_that_are_a_radius_away_in_its_space(
    space, digits, digits_file, tmp_path
):
    flags = {"method": "erm", "network": "linear", "steps": 30, "report": False}
    run = robustlab.train(dataset=digits_file, input_space=space, out=tmp_path / "run", **flags)
    x, y = digits[2][:20], digits[3][:20]
    to_space = keras.saving.load_model(run / "model.keras").get_layer("input_space")
    moves = to_space(robustlab.pgm(run, x, y, 0.3)) - to_space(x)
    assert np.linalg.norm(np.reshape(moves, (20, -1)), axis=1).max() == pytest.approx(0.3, rel=0.01)


def test_report_json(run, report_folder):
    report = json.loads((report_folder / "report.json").read_text())
    assert (
        report["format_version"],
        report["examples"],
        report["norm"],
        report["input_space"],
    ) == (3, 100, "l2", "signed")
    assert report["clean_error"] == json.loads((run / "result.json").read_text())["clean_error"]
    assert [row["epsilon"] for row in report["results"]] == [0.3, 0.6, 1.2, 1.8, 2.4]
    errors = [row["robust_error"] for row in report["results"]]
    assert report["clean_error"] < errors[0]
    assert errors == sorted(errors)
    expected = binomtest(round(100 * errors[2]), 100).proportion_ci()
    assert report["results"][2]["interval"] == pytest.approx(expected)
    assert {check["status"] for check in report["checks"]} == {"pass"}


def test_the_saved_examples_bear_the_report_out(run, report_folder, digits):
    saved = np.load(report_folder / "adversarial.npz")
    network = keras.saving.load_model(run / "model.keras").layers[-1]
    results = json.loads((report_folder / "report.json").read_text())["results"]
    assert saved["x_adversarial"].dtype == np.float32
    for z, row in zip(saved["x_adversarial"], results, strict=True):
        offsets = (z - (digits[2][:100] * 255 / 128 - 1)).reshape(100, -1)
        assert np.linalg.norm(offsets, axis=1).max() <= row["epsilon"] + 1e-5
        assert error_of(network, z, saved["y"]) == row["robust_error"]


def test_the_page_in_a_browser(report_folder, tmp_path):
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if not browser:
        pytest.skip("chromium is not installed")
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--dump-dom",
    ]
    flags += [f"--user-data-dir={tmp_path}", "--host-resolver-rules=MAP * ~NOTFOUND"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)
    page = subprocess.run(
        [browser, *flags, (report_folder / "report.html").as_uri()],
        capture_output=True,
        text=True,
        timeout=120,
    ).stdout
    assert "<title>Robustness of run</title>" in page
    assert "<script" not in page
    assert "<td>&lt;script&gt;document.title='hacked'&lt;/script&gt;</td>" in page
    sources = re.findall(r'(?:src|href)="(.{10})', page)
    assert len(sources) == 3 + 3 * 8
    assert set(sources) == {"data:image"}


@pytest.mark.usefixtures("unchecked")
def test_a_run_its_file_and_its_saved_model_agree_in_one_report(run, named_file, tmp_path):
    models = [f"--model={run / name}" for name in ("", "model.keras", "saved_model")]
    report = run_eval(
        *models, "--input_space=pixel", "--epsilon=0.6", "--attack=pgd", f"--out={tmp_path}"
    )
    errors = [model["results"][0]["robust_error"] for model in report.models]
    assert errors[0] > report.clean_error
    assert errors == pytest.approx([errors[0]] * 3, abs=0.011)
    assert "saved_model: error" in str(report)
    with pytest.raises(robustlab.InputError, match="run in signed, model in pixel"):
        run_eval(*models, f"--out={tmp_path}")


@pytest.mark.usefixtures("unchecked")
def test_new_data_is_mapped_by_class_name(run, digits, tmp_path):
    x, y = digits[2][:100], digits[3][:100]
    np.savez(tmp_path / "some.npz", x_test=x[y > 4], y_test=np.char.upper(NAMES[y[y > 4]]))
    report = robustlab.evaluate(run, dataset=tmp_path / "some.npz", attack="fgsm", epsilon=0)
    names = np.array(json.loads((run / "result.json").read_text())["class_names"])
    predicted = names[np.argmax(keras.saving.load_model(run / "model.keras")(x[y > 4]), 1)]
    assert report.clean_error == np.mean(predicted != NAMES[y[y > 4]]) < 0.5
    np.savez(tmp_path / "other.npz", x_test=x[:2], y_test=["c", "zebra"])
    with pytest.raises(robustlab.InputError, match="does not know: zebra"):
        robustlab.evaluate(run, dataset=tmp_path / "other.npz")


@pytest.mark.usefixtures("unchecked")
def test_without_a_test_part_a_model_is_never_scored_on_its_training_rows(digits, tmp_path):
    np.savez(tmp_path / "all.npz", x_train=digits[0][:200], y_train=digits[1][:200])
    run = robustlab.train(
        method="erm",
        network="mlp",
        dataset=tmp_path / "all.npz",
        steps=30,
        report=False,
        out=tmp_path / "run",
    )
    report = robustlab.evaluate(
        run / "model.keras", dataset=tmp_path / "all.npz", attack="fgsm", epsilon=0
    )
    assert report.to_dict()["examples"] == 40
    assert report.clean_error == json.loads((run / "result.json").read_text())["clean_error"]
    np.savez(tmp_path / "all.npz", x_train=digits[0][:201], y_train=digits[1][:201])
    with pytest.raises(robustlab.InputError, match="no longer"):
        robustlab.evaluate(run)


@pytest.mark.usefixtures("unchecked")
def test_the_papers_attacks_report_true_values_not_running_means(trained, digits, tmp_path):
    x, y = digits[2:]
    report = robustlab.evaluate(trained, x, y, attack="wasserstein", gamma=[1, 20])
    z = robustlab.wasserstein_attack(trained, x, y, 1.0)
    phi = robustlab.cross_entropy(trained(z), y) - robustlab.transport_cost(z, x)
    assert [row["gamma"] for row in report.results] == [20, 1]
    assert report.results[1]["adversarial_loss"] == pytest.approx(np.mean(phi), rel=1e-4)
    assert report.results[1]["robust_error"] == pytest.approx(error_of(trained, z, y), abs=0.01)
    report.save(tmp_path)
    assert "1/gamma" in (tmp_path / "report.html").read_text()
    pgm = robustlab.evaluate(trained, x, y, attack="pgm", epsilon=[0.1, 10])
    assert pgm.results[1]["robust_error"] == 1


@pytest.mark.parametrize("activation", [None, "sigmoid"])
@pytest.mark.usefixtures("unchecked")
def test_a_single_output_is_two_classes(activation):
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, activation)])
    model.set_weights([np.float32([[100]]), np.float32([-50])])
    report = robustlab.evaluate(model, [[0.1], [0.45], [0.55], [0.9]], [0, 0, 1, 1], epsilon=0.1)
    assert (report.clean_error, report.results[0]["robust_error"]) == (0, 0.5)


@pytest.mark.usefixtures("unchecked")
def test_examples_grouped_by_class_are_sampled_across_classes(trained, digits):
    order = np.argsort(digits[3])
    report = robustlab.evaluate(
        trained, digits[2][order], digits[3][order], attack="fgsm", epsilon=0, examples=40
    )
    assert len(report.models[0]["classes"]) == 10


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (
            "--dataset=mnist_sample",
            r"takes inputs of shape \(14, 14, 1\), but the data's have the shape \(28, 28, 1\)",
        ),
        ("--epsilon=8", "For 8 grey levels, pass --epsilon=8/255"),
        ("--bounds=0,0.5", r"outside the bounds \[0, 0.5\].*normalise inside the model"),
        ("--attack=linear", "not a linear"),
    ],
)
def test_bad_input_is_refused_before_any_output(model_file, digits_file, tmp_path, words, cause):
    with pytest.raises(robustlab.InputError, match=cause):
        run_eval(f"--model={model_file}", f"--dataset={digits_file}", words, f"--out={tmp_path}")
    assert not list(tmp_path.iterdir())


def test_a_class_count_that_does_not_fit(digits_file):
    for classes in (3, 12):
        model = dense_network([np.ones((196, classes)), np.ones(classes)], (14, 14, 1))
        with pytest.raises(robustlab.InputError, match=f"{classes} outputs, but the data has 10"):
            robustlab.evaluate(model, dataset=digits_file)


def test_damaged_and_unsafe_files(model_file, run, digits, tmp_path):
    (tmp_path / "cut.keras").write_bytes(model_file.read_bytes()[:2000])
    keras.Sequential([keras.Input((2,)), keras.layers.Lambda(lambda x: x)]).save(
        tmp_path / "code.keras"
    )
    shutil.copytree(run / "saved_model", tmp_path / "broken")
    (tmp_path / "broken/saved_model.pb").write_bytes(b"no")
    causes = {
        "cut.keras": "damaged",
        "code.keras": "safe mode",
        "broken": "damaged",
        "gone.keras": "does not exist",
        ".": "not a run folder",
    }
    for name, cause in causes.items():
        with pytest.raises(robustlab.InputError, match=cause):
            robustlab.evaluate(tmp_path / name, *digits[2:])


def test_someone_elses_report_is_not_overwritten(model_file, tmp_path):
    (tmp_path / "report.json").write_text("{}")
    with pytest.raises(robustlab.InputError, match="not written by robustlab"):
        run_eval(f"--model={model_file}", f"--out={tmp_path}")


@pytest.mark.slow
def test_the_default_attack_beats_published_pgd_and_respects_the_truth(real_data):
    name = "salman_LPD_MLP_B_0.1"
    report = robustlab.evaluate(published.network(name), *published.mnist(), epsilon=0.1)
    assert report.clean_error == 0.0409
    assert 0.1339 < report.results[0]["robust_error"] <= published.NETWORKS[name].most


@pytest.mark.usefixtures("unchecked")
def test_a_model_for_grey_levels_is_attacked_in_pixels(trained, digits):
    scaled = keras.Sequential([keras.Input((14, 14, 1)), keras.layers.Rescaling(1 / 255), trained])
    plain, other = (
        robustlab.evaluate(model, *digits[2:], attack="fgsm", epsilon=0.05, pixel_scale=scale)
        for model, scale in ((trained, "unit"), (scaled, "bytes"))
    )
    assert other.results[0]["robust_error"] == plain.results[0]["robust_error"] > plain.clean_error


@pytest.mark.usefixtures("unchecked")
def test_a_single_logit_between_0_and_1_is_not_taken_for_a_probability():
    network = dense_network([[[0.2], [0.2]], [0.05]])
    x = np.random.default_rng(0).random((20, 2))
    assert robustlab.evaluate(network, x, np.ones(20), attack="fgsm", epsilon=0).clean_error == 0
