"""The defaults that the data chooses."""

import numpy as np

from tests.helpers import waves
from training.plan import make_plan
from training.request import RunRequest


def planned(tmp_path, x, y, **flags):
    np.savez(tmp_path / "data.npz", x_train=x, y_train=y)
    return make_plan(RunRequest.of(dataset=tmp_path / "data.npz", **flags))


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
    assert len({tuple(getattr(plan.settings, name) for name in shared) for plan in plans}) == 1


def test_only_methods_that_compare_no_passes_get_standard_batch_norm(tmp_path):
    x, y = np.random.default_rng(0).integers(256, size=(40, 20, 9, 3), dtype=np.uint8), [0, 1] * 20
    modes = [
        planned(tmp_path, x, y, method=m).settings.batch_norm for m in ("ssdrl", "vat", "trades")
    ]
    assert modes == ["standard", "clean", "clean"]


def test_series_are_told_from_images(tmp_path, digits):
    x, y = waves()
    for series in (x, np.clip(x / 4 + 0.5, 0, 1), x[..., :3]):
        config = planned(tmp_path, series, y).settings
        assert (config.series, config.shift, config.input_space) == (True, 0, "standard")
    for images in (digits[0][:300, :, :, 0], digits[0][:300, :, 2:, 0]):
        assert not planned(tmp_path, images, digits[1][:300]).settings.series
    assert not planned(tmp_path, np.clip(x, 0, 1), y, series=False).settings.series
    assert not planned(tmp_path, x[..., None], y, input_space="standard").settings.series
    assert not planned(tmp_path, x, y, input_space="standard", network="small_cnn").settings.series


def test_images_are_mirrored_only_where_that_keeps_their_class(tmp_path, digits):
    x, y = digits[0][:1000], digits[1][:1000]
    is_mirrored = np.random.default_rng(0).random(1000) < 0.5
    either_way = np.where(is_mirrored[:, None, None, None], x[:, :, ::-1], x)
    assert planned(tmp_path, either_way, y).settings.flip
    assert not planned(tmp_path, x, y).settings.flip
    assert not planned(tmp_path, either_way, y * 2 + is_mirrored).settings.flip


def test_defaults_follow_the_input_space():
    pixel, signed = (
        make_plan(RunRequest.of(input_space=name)).settings for name in ("pixel", "signed")
    )
    assert (signed.gamma, signed.eval_epsilon) == (
        pixel.gamma / 4,
        2 * pixel.eval_epsilon,
    )
