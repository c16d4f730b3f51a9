import sqlite3

import keras
import numpy as np
import pytest

import robustlab
from data.dataset import Dataset, Stacked
from models.networks.backbones.network import backbone_layers
from storage.features import Features
from tests import hub

IMAGES = np.random.default_rng(0).integers(256, size=(40, 20, 20, 3), dtype=np.uint8)


def features_of(images, cache, name=hub.DINOV2):
    zeros = np.zeros(len(images), int)
    return Features(name, Dataset(Stacked([images]), zeros, zeros, (), ""), cache)


def test_an_interrupted_pass_goes_on_and_other_data_shares_it(tmp_path):
    network = keras.Sequential(backbone_layers(hub.DINOV2, IMAGES.shape[1:]))
    expected, first = np.asarray(network(IMAGES / 255)), features_of(IMAGES, tmp_path)
    backbone, batches = first._backbone, []

    def counted(x):
        if len(batches) == 1 and not hasattr(counted, "has_stopped"):
            counted.has_stopped = True
            raise KeyboardInterrupt
        batches.append(x)
        return backbone(x)

    first._backbone = counted
    with pytest.raises(KeyboardInterrupt):
        first.of(np.arange(40))
    backwards = features_of(np.concatenate([IMAGES, IMAGES])[::-1], tmp_path)
    backwards._backbone = counted
    np.testing.assert_allclose(backwards.of(np.arange(80))[:39:-1], expected, atol=1e-4)
    assert len(batches) == 3  # 40 images, 16 at a time.
    np.testing.assert_allclose(first.of(np.array([7, 3, 7])), expected[[7, 3, 7]], atol=1e-4)
    assert len(batches) == 3


def test_another_revision_has_features_of_its_own(tmp_path, hub_cache):
    for seed, revision in enumerate("de"):
        hub.publish(hub_cache, "hf://moving/dinov2", revision * 40, *hub.tiny_dinov2(seed))
    old, new = (
        features_of(IMAGES, tmp_path, name).of(np.arange(2))
        for name in (f"hf://moving/dinov2@{'d' * 40}", "hf://moving/dinov2")
    )
    assert np.abs(old - new).max() > 0.1


def test_a_damaged_cache_is_named(tmp_path):
    features = features_of(IMAGES, tmp_path)
    sqlite3.connect(features._file).close()
    features._file.write_bytes(b"damaged " * 100)
    with pytest.raises(robustlab.InputError, match="delete that file"):
        features.of(np.arange(2))
