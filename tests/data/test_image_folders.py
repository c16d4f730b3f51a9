import io

import numpy as np
import pytest
from PIL import Image, ImageOps

from core.errors import InputError
from data.dataset import TEST, TRAIN, VALIDATION, fingerprints_of
from data.decoding import decode_image
from data.sources import load_dataset
from flags.data import DataConfig

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)


def encoded(image, format="png", **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


@pytest.fixture
def read(tmp_path):
    def read(files, **flags):
        for name, contents in (files if isinstance(files, dict) else dict.fromkeys(files)).items():
            (tmp_path / "images" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "images" / name).write_bytes(contents or encoded(Image.fromarray(PIXELS)))
        return load_dataset(
            DataConfig(dataset=str(tmp_path / "images"), data_dir=str(tmp_path / "cache"), **flags)
        )

    return read


@pytest.mark.parametrize("endian", "<>")
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_is_that_of_pillow(orientation, endian):
    exif = Image.Exif()
    exif.endian, exif[0x0112] = endian, orientation
    contents = encoded(Image.fromarray(PIXELS), "jpeg", exif=exif, quality=100, subsampling=0)
    expected = np.array(ImageOps.exif_transpose(Image.open(io.BytesIO(contents))), int)
    assert np.abs(decode_image(contents, expected.shape).numpy() - expected).max() <= 6


@pytest.mark.parametrize(
    ("mode", "format"),
    [
        ("L", "png"),
        ("LA", "png"),
        ("P", "png"),
        ("RGBA", "png"),
        ("1", "png"),
        ("RGB", "bmp"),
        ("P", "gif"),
        ("RGB", "webp"),
        ("CMYK", "jpeg"),
        ("L", "jpeg"),
    ],
)
def test_modes_and_formats_read_as_in_pillow(mode, format):
    image = (
        Image.fromarray(np.dstack([PIXELS, PIXELS[..., 0]]))
        .convert("RGBA" if "A" in mode else "RGB")
        .convert(mode)
    )
    contents = encoded(image, format, lossless=True, quality=100, subsampling=0)
    opened = Image.open(io.BytesIO(contents)).convert("RGBA")
    expected = Image.alpha_composite(Image.new("RGBA", opened.size, "white"), opened)
    for channels, name in ((3, "RGB"), (1, "L")):
        found = decode_image(contents, (6, 8, channels)).numpy().squeeze()
        assert np.abs(found - np.array(expected.convert(name), int)).max() <= 6


def test_class_folders_with_mixed_sizes_and_stray_files(read):
    big = encoded(Image.fromarray(PIXELS[..., 0]).resize((80, 50)), "jpeg")
    files = {"cat/a.PNG": None, "cat/deep/b.JPG": big, "dog/c.png": None, "Unlabeled/d.png": None}
    strays = dict.fromkeys(
        [".DS_Store", "cat/._a.png", "cat/Thumbs.db", "__MACOSX/cat/a.png", "notes/read.txt"],
        b"junk",
    )
    dataset = read(files | strays, image_size=10)
    assert (dataset.class_names, sorted(dataset.y), dataset.x.shape) == (
        ("cat", "dog"),
        [-1, 0, 0, 1],
        (4, 10, 10, 3),
    )
    assert isinstance(dataset.x.arrays[0], np.memmap)


def test_parts_are_taken_from_their_folders(read):
    dataset = read(
        [
            "train/cat/a.png",
            "train/dog/a.png",
            "train/unlabeled/a.png",
            "val/dog/a.png",
            "test/Cat/a.png",
            "train/cat/b.png",
        ]
    )
    assert sorted(zip(dataset.parts, dataset.y, strict=True)) == [
        (TRAIN, -1),
        (TRAIN, 0),
        (TRAIN, 0),
        (TRAIN, 1),
        (VALIDATION, 1),
        (TEST, 0),
    ]
    np.testing.assert_array_equal(dataset.x[np.arange(1)][0], PIXELS)


def test_a_class_may_be_called_train(read):
    assert read(["train/a.png", "car/a.png"]).class_names == ("car", "train")


def test_the_cache_is_shared_until_a_file_changes(read, tmp_path, monkeypatch):
    first = read(["a/1.png", "b/1.png"])
    with monkeypatch.context() as patch:
        patch.setattr("data.image_cache._decoded", None)
        cached = read([])
    assert cached.digest == first.digest
    np.testing.assert_array_equal(cached.fingerprints, fingerprints_of(cached.x[np.arange(2)]))
    assert read({"b/1.png": encoded(Image.fromarray(255 - PIXELS))}).digest != first.digest


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (
            {
                "a/1.png": None,
                "b/cut.jpg": encoded(Image.fromarray(PIXELS).resize((99, 99)), "jpeg")[:900],
            },
            "cut.jpg is damaged",
        ),
        ({"a/1.png": None, "b/empty.png": b" "}, "empty.png is damaged"),
        (
            {"a/1.png": None, "b/scan.tif": encoded(Image.fromarray(PIXELS), "tiff")},
            "scan.tif.*Convert",
        ),
        (
            {"a/1.png": None, "b/huge.png": encoded(Image.new("1", (9000, 9000)))},
            "over 80,000,000 pixels",
        ),
        ({"1.png": None}, "no sub-folders of images"),
        ({"train/a/1.png": None, "extra/1.png": None}, "beside train/"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(read, files, cause):
    with pytest.raises(InputError, match=cause):
        read(files)


@pytest.mark.parametrize("names", [("training_set", "test_set"), ("seg_train", "TestData")])
def test_parts_under_other_names_and_with_a_stray_image_are_no_classes(read, names):
    files = [f"{part}/{kind}/1.png" for part in names for kind in ("cat", "dog")]
    dataset = read([*files, f"{names[0]}/cover.png", f"{names[1]}/cover.png"])
    assert dataset.class_names == ("cat", "dog")
    assert sorted(dataset.parts) == [TRAIN, TRAIN, TEST, TEST]
