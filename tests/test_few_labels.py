"""Defaults that the data chooses, backbones and teachers, the control, and the warnings."""

import json

import keras
import numpy as np
import pytest
from scipy import signal, stats

import robustlab
from evaluation.intervals import paired_difference
from flags.run_request import RunRequest
from models import backbones
from storage.formats import read_json
from training.control import verdict
from training.diagnosis import diagnose, harm_since_warmup
from training.plan import make_plan


def planned(tmp_path, x, y, **flags):
    np.savez(tmp_path / "data.npz", x_train=x, y_train=y)
    return make_plan(RunRequest.of(dataset=tmp_path / "data.npz", **flags))


def waves(scale=1.0):
    random = np.random.default_rng(0)
    y, x = random.integers(2, size=300), random.normal(0, 0.3, (300, 32, 16))
    x[np.arange(300), :, 7 + y] += np.sin(np.arange(32) / 2)
    x[..., -1] *= scale
    return x, y


def test_labels_are_all_that_a_run_spends_unless_it_needs_validation(digits_file):
    def spent(**flags):
        split = make_plan(RunRequest.of(dataset=digits_file, **flags)).split
        return len(split.labeled), len(split.validation)

    assert spent(labels=100) == (100, 0)
    assert spent(labels=100, keep="best") == (100, 60)
    assert spent(labels=100, validation_labels=7) == (100, 7)
    assert spent() == (540, 60)


def test_methods_get_the_same_defaults(digits_file):
    shared = "network", "steps", "batch_size", "optimizer", "schedule", "shift", "flip", "augment"
    plans = [
        make_plan(RunRequest.of(dataset=digits_file, method=m))
        for m in ("ssdrl", "drl", "vat", "erm")
    ]
    assert len({tuple(getattr(plan.config, name) for name in shared) for plan in plans}) == 1


def test_only_methods_that_compare_no_passes_get_standard_batch_norm(tmp_path):
    x, y = np.random.default_rng(0).integers(256, size=(40, 20, 9, 3), dtype=np.uint8), [0, 1] * 20
    modes = [
        planned(tmp_path, x, y, method=m).config.batch_norm for m in ("ssdrl", "vat", "trades")
    ]
    assert modes == ["standard", "clean", "clean"]


def test_series_are_told_from_images(tmp_path, digits):
    x, y = waves()
    for series in (x, np.clip(x / 4 + 0.5, 0, 1), x[..., :3]):
        config = planned(tmp_path, series, y).config
        assert (config.series, config.shift, config.input_space) == (True, 0, "standard")
    for images in (digits[0][:300, :, :, 0], digits[0][:300, :, 2:, 0]):
        assert not planned(tmp_path, images, digits[1][:300]).config.series
    assert not planned(tmp_path, np.clip(x, 0, 1), y, series=False).config.series
    assert not planned(tmp_path, x[..., None], y, input_space="standard").config.series
    assert not planned(tmp_path, x, y, input_space="standard", network="small_cnn").config.series


def test_images_are_mirrored_only_where_that_keeps_their_class(tmp_path, digits):
    x, y = digits[0][:1000], digits[1][:1000]
    is_mirrored = np.random.default_rng(0).random(1000) < 0.5
    either_way = np.where(is_mirrored[:, None, None, None], x[:, :, ::-1], x)
    assert planned(tmp_path, either_way, y).config.flip
    assert not planned(tmp_path, x, y).config.flip
    assert not planned(tmp_path, either_way, y * 2 + is_mirrored).config.flip


@pytest.mark.usefixtures("one_step_attack")
def test_a_series_is_learnt_beside_its_control_and_evaluated_from_its_file(tmp_path, monkeypatch):
    np.savez(tmp_path / "series.npz", **dict(zip(("x_train", "y_train"), waves(1000), strict=True)))
    flags = {"dataset": tmp_path / "series.npz", "labels": 40, "steps": 60, "report": False}
    monkeypatch.setattr("training.control._ATTACKED_EXAMPLES", 4)
    run = robustlab.train(control=True, out=tmp_path / "run", **flags)
    result, twin = read_json(run / "result.json"), read_json(run / "control/result.json")
    assert result["clean_error"] < 0.05
    assert (result["warnings"], result["additions"][0]) == ([], "steering")
    assert (twin["unlabeled"], twin["split_hash"]) == (0, result["split_hash"])
    assert result["control"]["clean"]["difference"] == pytest.approx(
        result["clean_error"] - twin["clean_error"]
    )
    report = robustlab.evaluate(
        run / "model.keras", dataset=flags["dataset"], attack="fgsm", epsilon=0.1
    )
    assert report.clean_error == result["clean_error"]
    with pytest.raises(robustlab.InputError, match="uses unlabelled rows"):
        robustlab.train(method="drl", control=True, out=tmp_path / "other", **flags)


def test_the_paired_interval_covers_the_truth():
    random, covered = np.random.default_rng(0), []
    for _ in range(2000):
        kind = random.choice(4, 150, p=[0.8, 0.03, 0.07, 0.1])
        _, low, high = paired_difference(kind % 2 == 1, kind >= 2)
        covered.append(low <= -0.04 <= high)
    assert stats.binomtest(sum(covered), 2000).proportion_ci().high > 0.95 > np.mean(covered) - 0.03
    pairs = {
        "clean": {"difference": 0.01, "interval": [-0.01, 0.03]},
        "attacked": {"difference": -0.05, "interval": [-0.07, -0.03]},
    }
    assert verdict(pairs).endswith(
        "difference to the clean error, and cut the attacked error by 5.0 points."
    )


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({}, None),
        ({"clean_error": 0.29}, "commonest class"),
        ({"recall": {"good": 0.99, "cracked": 0.3}}, "cracked (30%)"),
        ({"labeled_error": 0.3}, "30% of the labelled rows"),
    ],
)
def test_a_run_of_little_use_is_named(change, words):
    sound = {"collapsed": False, "clean_error": 0.1, "majority_error": 0.3, "labeled_error": 0.02}
    result = sound | {"recall": {"good": 0.95, "cracked": 0.8}} | change
    found = list(diagnose(result, {"good": 70, "cracked": 30}))
    assert [words in warning and "Try" in warning for warning in found] == [True] * bool(words)


def test_harm_from_the_unlabelled_term_is_named(digits_file, tmp_path, monkeypatch):
    assert not list(harm_since_warmup(np.arange(200) < 22, np.arange(200) < 20))
    # Every unlabelled row is pulled toward class 0.
    monkeypatch.setattr(
        "models.vat.kl_divergence", lambda _, f: -5 * keras.ops.log_softmax(f)[:, 0]
    )
    flags = {"dataset": digits_file, "network": "linear", "labels": 200, "report": False}
    run = robustlab.train(method="vat", warmup_steps=100, steps=200, out=tmp_path, **flags)
    warnings = read_json(run / "result.json")["warnings"]
    assert any("after the unlabelled term began" in warning for warning in warnings), warnings


@pytest.fixture
def tiny_resnet(monkeypatch):
    """Random weights under timm's names, in place of a download."""
    random, weights = np.random.default_rng(0), {}
    for name, norm, shape in (
        ("conv1", "bn1", (8, 3, 7, 7)),
        ("layer2.0.conv1", "layer2.0.bn1", (48, 8, 3, 3)),
        ("layer2.0.conv2", "layer2.0.bn2", (48, 48, 3, 3)),
        ("layer2.0.downsample.0", "layer2.0.downsample.1", (48, 8, 1, 1)),
    ):
        weights[f"{name}.weight"] = random.normal(0, 0.2, shape)
        for part in ("weight", "bias", "running_mean", "running_var"):
            weights[f"{norm}.{part}"] = random.uniform(0.5, 1, shape[0])
    pretrained = backbones.Pretrained(weights, [0.4, 0.5, 0.6], [0.2, 0.3, 0.25])
    monkeypatch.setattr(backbones, "download", lambda name: pretrained)
    monkeypatch.setattr(backbones, "_LEAST_SIDE", 20)
    return pretrained


def test_a_resnet_is_computed_by_pytorchs_rules(tiny_resnet):
    def unit(x, name, norm, stride):
        kernel = tiny_resnet.weights[f"{name}.weight"]

        def of(part):
            return tiny_resnet.weights[f"{norm}.{part}"][:, None, None]

        x = np.pad(x, [(0, 0), *[(kernel.shape[2] // 2,) * 2] * 2])
        x = np.concatenate([signal.correlate(x, one, "valid") for one in kernel])
        x = (x[:, ::stride, ::stride] - of("running_mean")) / np.sqrt(of("running_var") + 1e-5)
        return x * of("weight") + of("bias")

    image = np.random.default_rng(1).random((16, 16, 3))
    x = np.maximum(
        unit(
            ((image - tiny_resnet.mean) / tiny_resnet.deviation).transpose(2, 0, 1),
            "conv1",
            "bn1",
            2,
        ),
        0,
    )
    padded = np.pad(x, [(0, 0), (1, 1), (1, 1)], constant_values=-np.inf)
    x = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))[:, ::2, ::2].max(
        axis=(3, 4)
    )
    y = unit(
        np.maximum(unit(x, "layer2.0.conv1", "layer2.0.bn1", 2), 0),
        "layer2.0.conv2",
        "layer2.0.bn2",
        1,
    )
    expected = np.maximum(y + unit(x, "layer2.0.downsample.0", "layer2.0.downsample.1", 2), 0).mean(
        axis=(1, 2)
    )
    np.testing.assert_allclose(
        backbones.resnet(tiny_resnet, image.shape)(image[None])[0], expected, rtol=1e-3, atol=1e-3
    )


def test_a_frozen_backbone_stands_alone_and_teaches_a_student(
    tiny_resnet, digits, digits_file, tmp_path
):
    flags = {"dataset": digits_file, "labels": 200, "report": False}
    run = robustlab.train(network="hf://timm/tiny", steps=2, out=tmp_path / "big", **flags)
    model, result = keras.saving.load_model(run / "model.keras"), read_json(run / "result.json")
    assert result["clean_error"] == np.mean(np.argmax(model(digits[2]), axis=1) != digits[3]) < 0.6
    kernel = model.get_layer("backbone").get_weights()[0]
    np.testing.assert_allclose(
        kernel, tiny_resnet.weights["conv1.weight"].transpose(2, 3, 1, 0), rtol=1e-6
    )

    student = robustlab.train(
        teacher=run, network="linear", steps=30, out=tmp_path / "small", **flags
    )
    plan = make_plan(RunRequest.of(teacher=run, **flags))
    answers = np.argmax(model(plan.inputs(plan.split.unlabeled)), axis=1)
    np.testing.assert_array_equal(np.load(student / "teacher_labels.npy"), answers)
    assert read_json(student / "result.json")["teacher_labels"] == 200


def test_a_backbone_that_cannot_be_read_is_named(tmp_path, monkeypatch):
    (tmp_path / "config.json").write_text(json.dumps({"architecture": "vit_base_patch16_224"}))
    monkeypatch.setattr(backbones, "_fetch", lambda name, file: tmp_path / file)
    with pytest.raises(robustlab.InputError, match="is vit_base_patch16_224"):
        backbones.download("hf://timm/vit")
    with pytest.raises(robustlab.InputError, match="must look like"):
        RunRequest.of(network="hf://resnet18")
