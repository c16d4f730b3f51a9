"""Decodes image files once, in parallel, into a memory-mapped uint8 array that runs share."""

import contextlib
import contextvars
import io
import itertools
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import filelock
import numpy as np
import tensorflow as tf
from PIL import Image

from core.atomic import PARTIAL, replacing
from core.errors import InputError
from core.progress import progress_bar
from data.copies import fingerprints_of
from data.dataset import check_size, digest_of
from data.images.decoding import LEAST_16_BIT_PEAK, decode_image

_VERSION = 3
_MOST_CACHE_BYTES = 512 * 2**30
_MOST_PIXELS = 80_000_000  # In one file.
_LARGEST_SIZE_KEPT, _DEFAULT_SIZE, _SIZE_STEP = 48, 32, 32
_GREY_MODES = {"1", "L", "LA", "I", "I;16"}

_scratch = contextvars.ContextVar("scratch", default="")


class ImageFormat(NamedTuple):
    """What is None is chosen from the files: a small size, or their own up to `largest_side`."""

    size: tuple[int, int] | None = None
    channels: int | None = None
    largest_side: int | None = None


class Images(NamedTuple):
    """`file_shapes` has each file's own height, width and colours."""

    pixels: np.ndarray
    fingerprints: np.ndarray
    file_shapes: np.ndarray


def cached_images(files: list[Path], wanted: ImageFormat, folder: Path) -> Images:
    stamps = [(str(file), (status := file.stat()).st_size, status.st_mtime_ns) for file in files]
    shape = _shape(files, wanted)
    array = folder / f"images-{digest_of(_VERSION, shape, stamps)}.npy"

    def is_whole() -> bool:
        is_there = _receipt(array).exists() and array.exists()
        return is_there and bool(array.stat().st_size > len(files) * np.prod(shape))

    if not is_whole():
        array = Path(_scratch.get() or folder, array.name)
        array.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(array.with_suffix(".lock")):
            if not is_whole():
                for leftover in array.parent.glob(f"{array.stem}*{PARTIAL}"):
                    leftover.unlink()
                fingerprints, file_shapes = _write(array, files, shape)
                with replacing(_receipt(array)) as out:
                    np.savez(out, fingerprints=fingerprints, file_shapes=file_shapes)
    with np.load(_receipt(array)) as receipt:
        return Images(np.load(array, mmap_mode="r"), **receipt)


@contextlib.contextmanager
def without_new_caches() -> Iterator[None]:
    """Images that no cache holds yet are decoded into a temporary folder."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        token = _scratch.set(folder)
        try:
            yield
        finally:
            _scratch.reset(token)


def _receipt(array: Path) -> Path:
    """It is written last."""
    return array.with_suffix(".receipt.npz")


def _shape(files: list[Path], wanted: ImageFormat) -> tuple[int, ...]:
    size, channels, largest_side = wanted
    if size and channels:
        return *size, channels
    sizes, modes = zip(*map(_header, files), strict=True)
    is_grey = {mode.rstrip("+") for mode in modes} <= _GREY_MODES
    return *(size or _size_for(sizes, largest_side)), channels or (1 if is_grey else 3)


def _size_for(sizes: Sequence[tuple[int, int]], largest_side: int | None) -> tuple[int, int]:
    if len(set(sizes)) == 1 and max(sizes[0]) <= (largest_side or _LARGEST_SIZE_KEPT):
        return sizes[0]
    # In steps, so that a few more files leave it as it is.
    usual = _SIZE_STEP * max(round(np.median(np.prod(sizes, axis=1)) ** 0.5 / _SIZE_STEP), 1)
    side = min(usual, largest_side) if largest_side else _DEFAULT_SIZE
    return side, side


def _header(file: Path) -> tuple[tuple[int, int], str]:
    """The size, and Pillow's mode with a + for 16 bits."""
    try:
        with Image.open(file) as image:
            if image.height * image.width > _MOST_PIXELS:
                raise Image.DecompressionBombError
            is_deep = image.format == "PNG" and ";16" in str(image.tile[0][3])
            return (image.height, image.width), image.mode + "+" * is_deep
    except Image.DecompressionBombError:
        raise InputError(f"{file} has over {_MOST_PIXELS:,} pixels. Scale it down.") from None
    except (OSError, ValueError):
        raise _unreadable(file) from None


def _write(array: Path, files: list[Path], shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the fingerprints, and the files' own shapes."""
    size = len(files) * int(np.prod(shape))
    check_size(f"{len(files):,} images at {shape[0]}x{shape[1]}", size, _MOST_CACHE_BYTES)
    if size > shutil.disk_usage(array.parent).free:
        raise InputError(
            f"The image cache needs {size / 2**30:.1f} GiB in {array.parent}. Free some, or "
            "pass --data_dir."
        )
    _check_depth([file for file in files if _header(file)[1].endswith("+")])
    with replacing(array) as out, progress_bar("Decoding images", len(files), "image") as bar:
        header = {"descr": "|u1", "fortran_order": False, "shape": (len(files), *shape)}
        np.lib.format.write_array_header_1_0(out, header)

        file_shapes = []

        def written(pixels: np.ndarray, file_shape: np.ndarray) -> np.ndarray:
            out.write(pixels.tobytes())
            file_shapes.append(file_shape)
            bar.update()
            return pixels

        fingerprints = fingerprints_of(itertools.starmap(written, _decoded(files, shape)))
        return fingerprints, np.array(file_shapes)


def _check_depth(deep: list[Path]) -> None:
    peak = 0
    for file in deep:
        try:
            peak = max(peak, np.max(tf.io.decode_png(file.read_bytes(), 3, tf.uint16)))
        except tf.errors.OpError:
            raise _unreadable(file) from None
        if peak >= LEAST_16_BIT_PEAK:
            return
    if peak:
        raise InputError(
            f"The 16-bit images such as {deep[0]} reach only {peak:,} of 65,535, so their depth "
            f"may be {int(peak).bit_length()} bits. Scale them to the full 16 bits, or to 8."
        )


def _contents(file: Path) -> bytes:
    """TensorFlow ignores a BMP's palette, and a colour that stands for transparency."""
    contents, converted = file.read_bytes(), io.BytesIO()
    head = contents.partition(b"IDAT")[0] if contents[1:4] == b"PNG" else b""
    has_colour_key = b"tRNS" in head and head[24] != 16 and head[25] != 3
    if not has_colour_key and not contents.startswith((b"BM", b"GIF")):
        return contents
    try:
        with Image.open(io.BytesIO(contents)) as image:
            is_grey = image.mode in ("1", "L") and not image.has_transparency_data
            image.convert("L" if is_grey else "RGBA").save(converted, "PNG", compress_level=0)
    except (OSError, ValueError):
        return b""  # The decoder refuses that in its turn.
    return converted.getvalue()


def _decoded(files: list[Path], shape: tuple[int, ...]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    decode = tf.autograph.experimental.do_not_convert(lambda file: decode_image(file, shape))
    contents = tf.data.Dataset.from_generator(
        lambda: map(_contents, files), output_signature=tf.TensorSpec([], tf.string)
    )
    images = contents.map(decode, tf.data.AUTOTUNE, deterministic=True).as_numpy_iterator()
    for file in files:
        try:
            yield next(images)
        except tf.errors.OpError:
            raise _unreadable(file) from None


def _unreadable(file: Path) -> InputError:
    return InputError(
        f"{file} is damaged, or is not a JPEG, PNG, BMP, GIF or WebP image. Convert or remove it."
    )
