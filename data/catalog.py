"""Image classification sets of tensorflow-datasets, read once and then kept as arrays."""

import difflib
from pathlib import Path
from typing import Any

import numpy as np
import requests
import tensorflow as tf

from core.atomic import replacing
from core.errors import InputError
from data.dataset import PART_NAMES, Dataset, Stacked, check_size, digest_of

_CACHE_VERSION = 1
_SECONDS_TO_CONNECT = 5


def read_catalog(name: str, data_dir: Path, image_size: int | None) -> Dataset:
    stem = "".join(c if c.isalnum() else "_" for c in name)
    cache = data_dir / "robustlab" / f"{stem}-{digest_of(name, image_size, _CACHE_VERSION)}.npz"
    if not cache.exists():
        arrays = _read_arrays(_prepared(name, data_dir), image_size)
        cache.parent.mkdir(parents=True, exist_ok=True)
        with replacing(cache) as file:
            np.savez(file, **arrays)
    with np.load(cache) as stored:
        x, y, parts, names = (stored[key] for key in ("x", "y", "parts", "class_names"))
    class_names = tuple(names.tolist())
    return Dataset(Stacked([x]), y, parts, class_names, digest_of(x, y, parts, class_names))


def _prepared(name: str, data_dir: Path) -> Any:
    import tensorflow_datasets as tfds  # It takes seconds, and a cached set does without it.

    base = name.replace(":", "/").partition("/")[0]
    known = tfds.list_builders(with_community_datasets=False)
    if base not in known and not (data_dir / base).is_dir():
        close = difflib.get_close_matches(base, [*known, "mnist_sample"], n=1)
        raise InputError(
            f"--dataset={name} is not a file, a folder or a tensorflow-datasets name."
            + (f" Did you mean {close[0]}?" if close else "")
        )
    try:
        builder = tfds.builder(name, data_dir=data_dir)
    except (ValueError, AssertionError, tfds.core.DatasetNotFoundError) as error:
        raise InputError(f"Cannot open --dataset={name}: {error}") from None
    features = [builder.info.features[key] for key in _keys(builder)]
    if [type(feature) for feature in features] != [tfds.features.Image, tfds.features.ClassLabel]:
        raise InputError(f"--dataset={name} is not a set of images with one class each.")
    if not builder.is_prepared():
        _check_download(builder, data_dir / "downloads" / "manual")
        config = tfds.download.DownloadConfig(try_download_gcs=False)
        try:
            builder.download_and_prepare(download_config=config)
        except Exception as error:  # A wrong checksum, for one, has no public class.
            cause = str(error).strip().partition("\n")[0]
            raise InputError(f"Cannot download --dataset={name}: {cause}") from None
    return builder


def _keys(builder: Any) -> list[str]:
    keys = builder.info.supervised_keys or ("image", "label")
    return [key for key in keys if isinstance(key, str) and key in builder.info.features]


def _check_download(builder: Any, manual: Path) -> None:
    """Without a network, tensorflow-datasets would retry for minutes."""
    files = {
        url: manual / (info.filename or url) for url, info in (builder.url_infos or {}).items()
    }
    if not files or any(file.exists() for file in files.values()):
        return
    try:
        requests.head(next(iter(files)), timeout=_SECONDS_TO_CONNECT)
    except requests.RequestException:
        raise InputError(
            f"--dataset={builder.name} has to be downloaded, and the network cannot be reached. "
            "Use --dataset=mnist_sample, which needs no download, or put the set's files "
            f"in {manual}."
        ) from None


def _read_arrays(builder: Any, image_size: int | None) -> dict[str, Any]:
    image_key, label_key = _keys(builder)
    *sides, channels = builder.info.features[image_key].shape
    if image_size is None and None in sides:
        raise InputError(f"The images of {builder.name} differ in size. Pass --image_size.")
    sides = [image_size] * 2 if image_size else sides
    counts = {
        name: builder.info.splits[name].num_examples
        for name in PART_NAMES
        if name in builder.info.splits
    }
    if not counts:
        raise InputError(f"{builder.name} has no split named train, validation or test.")
    shape = sum(counts.values()), *sides, channels or 3
    check_size(f"--dataset={builder.name}", int(np.prod(shape)))

    def pair(example: dict[str, tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
        image = example[image_key]
        if image_size:
            image = tf.saturate_cast(
                tf.round(tf.image.resize(image, sides, antialias=True)), tf.uint8
            )
        return tf.broadcast_to(image, shape[1:]), example[label_key]

    x, y, done = np.empty(shape, np.uint8), np.empty(shape[0], np.int32), 0
    for name in counts:
        for images, labels in builder.as_dataset(name).map(pair).batch(1024).as_numpy_iterator():
            x[done : done + len(images)], y[done : done + len(images)] = images, labels
            done += len(images)
    parts = np.repeat([PART_NAMES[name] for name in counts], list(counts.values())).astype(np.int8)
    return {"x": x, "y": y, "parts": parts, "class_names": builder.info.features[label_key].names}
