"""Resized and recompressed copies are one example, and look-alikes are not."""

import io

import numpy as np
import pytest
from PIL import Image

from data.copies import independent_count
from data.dataset import Dataset
from data.seen_rows import SeenRows
from data.sources import load_dataset
from data.splits import split_rows
from flags.data import DataConfig


def photos(count, seed=0):
    noise = np.random.default_rng(seed).integers(0, 256, (count, 8, 8, 3), np.uint8)
    return [Image.fromarray(pixels).resize((64, 64)) for pixels in noise]


def recompressed(image, side, quality):
    file = io.BytesIO()
    image.resize((side, side)).save(file, "jpeg", quality=quality)
    return Image.open(file)


def dataset_of(images):
    return Dataset.of_arrays(np.array(images), np.zeros(len(images), int))


def test_copies_in_a_folder_stay_on_one_side_and_count_once(tmp_path):
    for number, image in enumerate(photos(150)):
        (folder := tmp_path / "photos" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        image.save(folder / f"{number}.png")
        image.resize((128, 128)).save(folder / f"{number}.large.jpg", quality=90)
        image.resize((40, 40)).save(folder / f"{number}.small.jpg", quality=70)
    dataset = load_dataset(DataConfig(dataset=str(tmp_path / "photos"), data_dir=str(tmp_path)))
    split = split_rows(dataset, "all", 30, 0, True)
    source = np.array([file.name.partition(".")[0] for file in dataset.files])
    assert not set(source[split.test]) & set(source[split.training])
    assert not set(source[split.validation]) & set(source[split.training])
    assert independent_count(dataset.identities[split.test]) == len(split.test) / 3 == 30


def test_a_model_knows_copies_of_its_images_at_another_size():
    trained, others = photos(300), photos(40, seed=1)
    seen = SeenRows.of(dataset_of(trained), np.arange(300))
    asked = [recompressed(image, 32, 80) for image in trained[:40] + others]
    assert seen.among(dataset_of(asked), np.arange(80)).tolist() == [True] * 40 + [False] * 40


def test_handwritten_digits_stay_apart(sample):
    x = np.concatenate([sample["x_train"], sample["x_test"]]).reshape(-1, 28, 28, 1)
    assert len(np.unique(dataset_of(x).identities)) == len(x)


def test_one_shape_in_other_colours_and_one_scene_with_other_flaws_stay_apart():
    random = np.random.default_rng(0)
    shape = np.array(photos(1)[0].convert("L"))[..., None] / 2
    tints = [[0, 0, 0], [60, -30, -2], [-30, 4, 58]]  # All of one brightness.
    coloured = [np.uint8(40 + shape + tint) for tint in tints]
    assert len(set(dataset_of(coloured + photos(20, seed=1)).identities)) == 23
    scenes = np.array(photos(1) * 60)
    for scene, (top, left) in zip(scenes, np.ndindex(6, 10), strict=True):
        scene[6 * top :, 6 * left :][:4, :4] = random.integers(256)
    assert len(set(dataset_of(scenes).identities)) > 50


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_pixels_are_known_in_any_dtype_both_ways(dtype):
    pixels, rows = np.random.default_rng(0).integers(0, 256, (20, 30), np.uint8), np.arange(20)
    floats = (pixels * (1 / 255)).astype(dtype).astype(np.float32)
    for trained, asked in ((pixels, floats), (floats, pixels)):
        seen = SeenRows.of(dataset_of(trained), rows[:10])
        np.testing.assert_array_equal(seen.among(dataset_of(asked), rows), rows < 10)
