import contextlib
import io
import os
import struct

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageOps

from core.errors import InputError
from data.copies import fingerprints_of
from data.dataset import TEST, TRAIN, VALIDATION
from data.images.decoding import checked_for_serving, decode_image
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
    assert np.abs(decode_image(contents, expected.shape)[0].numpy() - expected).max() <= 6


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
        found = decode_image(contents, (6, 8, channels))[0].numpy().squeeze()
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


PETS = ["cat/1.png", "dog/2.png"]


@pytest.mark.parametrize(
    ("files", "labels", "parts"),
    [
        (
            [f"x/seg_{part}/seg_{part}/{f}" for part in ("test", "train") for f in PETS],
            [0, 1, 0, 1],
            [TEST, TEST, TRAIN, TRAIN],
        ),
        (["test/images/3.png", *(f"train/{f}" for f in PETS)], [-1, 0, 1], [TRAIN] * 3),
        (
            dict.fromkeys(["test/3.png", "test/4.png", "train/1.png", "train/2.png"])
            | {"labels.csv": b"id,label\n1,cat\n2,dog\n3,dog\n"},
            [1, -1, 0, 1],
            [TEST, TRAIN, TRAIN, TRAIN],
        ),
        (
            dict.fromkeys(["train/cat/images/1.png", "train/dog/images/2.png", "val/images/3.png"])
            | {"val/val_annotations.txt": b"3.png\tdog\t0\t0\t5\t5\n"},
            [0, 1, 1],
            [TRAIN, TRAIN, VALIDATION],
        ),
    ],
)
def test_the_layouts_of_kaggle_and_tiny_imagenet(read, files, labels, parts):
    found = read(files)
    assert (found.class_names, list(found.y), list(found.parts)) == (("cat", "dog"), labels, parts)


def test_flat_parts_are_no_classes(read):
    with pytest.raises(InputError, match=r"no classes.*labels\.csv"):
        read(["train/cat.0.png", "train/dog.0.png", "test1/5.png"])


ODD_FILES = [
    *((mode, "bmp", {}) for mode in ("1", "L", "P", "RGB", "RGBA")),
    *((mode, "gif", options) for mode in "LP" for options in ({}, {"transparency": 3})),
    *((mode, "png", {"transparency": 3}) for mode in "LP"),
    ("RGB", "png", {"transparency": tuple(PIXELS[0, 0].tolist())}),
    ("P", "png", {"bits": 4}),
    ("1", "png", {"transparency": 0}),
]


def test_files_read_as_pillow_shows_them_and_are_served_alike_or_refused(read):
    image = Image.fromarray(PIXELS)
    sources = {"P": image.quantize(16), "L": Image.fromarray(PIXELS[..., 0] % 8)}
    files = {
        f"{i:02}/a.{kind}": encoded(sources.get(mode) or image.convert(mode), kind, **options)
        for i, (mode, kind, options) in enumerate(ODD_FILES)
    }
    found, served = read(files).x[np.arange(len(files))], 0
    for pixels, (name, contents) in zip(found, files.items(), strict=True):
        shown = Image.open(io.BytesIO(contents)).convert("RGBA")
        on_white = Image.alpha_composite(Image.new("RGBA", shown.size, "white"), shown)
        np.testing.assert_array_equal(pixels, on_white.convert("RGB"), name)
        with contextlib.suppress(tf.errors.InvalidArgumentError):
            np.testing.assert_array_equal(
                decode_image(checked_for_serving(contents), pixels.shape)[0], pixels
            )
            served += 1
    assert served == 3


def test_16_bits_must_be_used(read):
    def deep(factor):
        return encoded(Image.fromarray(PIXELS[..., 0].astype(np.uint16) * factor))

    np.testing.assert_array_equal(read({"a/1.png": deep(257)}).x.arrays[0][0], PIXELS[..., :1])
    with pytest.raises(InputError, match="depth may be 12 bits"):
        read({"a/1.png": deep(16)})
    with pytest.raises(tf.errors.InvalidArgumentError, match="faint 16-bit"):
        checked_for_serving(deep(16))


def test_a_class_may_be_called_train(read):
    assert read(["train/a.png", "car/a.png"]).class_names == ("car", "train")


def test_the_cache_is_shared_until_a_file_changes(read, tmp_path, monkeypatch):
    first = read(["a/1.png", "b/1.png"])
    with monkeypatch.context() as patch:
        patch.setattr("data.images.cache._decoded", None)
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
        ({"1.png": None}, "has no labels.*robustlab suggest"),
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


def test_only_the_images_own_orientation_counts_and_not_its_thumbnails():
    def directory(entries, following):
        packed = b"".join(struct.pack("<HHIHH", tag, 3, 1, value, 0) for tag, value in entries)
        return struct.pack("<H", len(entries)) + packed + struct.pack("<I", following)

    exif = b"Exif\0\0II*\0\x08\0\0\0" + directory([(0x128, 2)], 26) + directory([(0x112, 6)], 0)
    plain, tagged = (encoded(Image.fromarray(PIXELS), "jpeg", exif=tags) for tags in (b"", exif))
    np.testing.assert_array_equal(*(decode_image(one, (6, 8, 3))[0] for one in (plain, tagged)))


@pytest.mark.parametrize("format", ["png", "webp"])
def test_other_formats_are_turned_too(format):
    (exif := Image.Exif())[0x0112] = 6
    contents = encoded(Image.fromarray(PIXELS), format, exif=exif, lossless=True)
    np.testing.assert_array_equal(decode_image(contents, (8, 6, 3))[0], np.rot90(PIXELS, -1))


@pytest.mark.parametrize(
    "spelling",
    [
        "/home/ann/images/{}.png",
        "C:\\images\\{}.png",
        "/data/upload/3/0a1b2c3d-{}.png",
        "/data/local-files/?d=images%2F{}.png",
        "https://example.org/images/{}.png?signature=a",
    ],
)
def test_an_exported_list_is_read_by_its_paths_and_not_by_its_ids(read, spelling):
    lines = [f"{i},{spelling.format(n)},class {n % 2}" for i, n in enumerate([2, 1, 4, 3], 1)]
    listing = "\n".join(["id,image,label", *lines]).encode()
    dataset = read({f"{n}.png": None for n in range(1, 5)} | {"labels.csv": listing})
    assert dataset.y.tolist() == [1, 0, 1, 0]
    with pytest.raises(InputError, match=r"no images in the folder are named .*9\.png"):
        read({"labels.csv": listing.replace(b"4.png", b"9.png")})


def test_folders_of_tools_and_servers_are_no_classes(read):
    names = ["cat/1.png", "dog/1.png", "No Label/1.png", "#recycle/cat/1.png", "cat/@eaDir/1.png"]
    dataset = read(names)
    assert (dataset.class_names, dataset.y.tolist()) == (("cat", "dog"), [-1, 0, 1])
    assert len(read([], keep_labels=("No Label",)).class_names) == 3


def test_links_are_followed_without_a_loop_and_a_dead_one_is_named(read, tmp_path):
    read(["cat/1.png", "dog/1.png", "../disk/2.png"])
    (tmp_path / "images/cat/more").symlink_to(tmp_path / "disk")
    (tmp_path / "disk/back").symlink_to(tmp_path / "images")
    assert read([]).y.tolist() == [0, 0, 1]
    (tmp_path / "disk").rename(tmp_path / "unmounted")
    with pytest.raises(InputError, match=r"more leads to .*disk, which is not there"):
        read([])


def test_a_class_named_in_a_code_page_is_refused_at_the_start(read):
    assert len(read([os.fsdecode(b"cat/\x8e.png"), "dog/1.png"]).y) == 2
    with pytest.raises(InputError, match=r"\\x8epfel is not UTF-8"):
        read([os.fsdecode(b"\x8epfel/1.png")])
