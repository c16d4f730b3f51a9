"""Decodes image files once, in parallel, into a memory-mapped uint8 array that runs share."""

import contextlib
import contextvars
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import filelock
import numpy as np
import tensorflow as tf
from PIL import Image

from core.atomic import PARTIAL, replacing
from core.errors import InputError
from core.progress import progress_bar
from data.dataset import check_size, digest_of, fingerprints_of
from data.decoding import decode_image

_VERSION = 1
_MOST_CACHE_BYTES = 512 * 2**30
_MOST_PIXELS = 80_000_000  # In one file.
_LARGEST_SIZE_KEPT, _DEFAULT_SIZE = 48, 32
_GREY_MODES = {"1", "L", "LA", "I", "I;16"}

_scratch = contextvars.ContextVar("scratch", default="")


def cached_images(
    files: list[Path], size: tuple[int, ...] | None, channels: int | None, folder: Path
) -> tuple[np.ndarray, np.ndarray]:
    """The images and their fingerprints. What is not given is chosen from the files."""
    stamps = [(str(file), (status := file.stat()).st_size, status.st_mtime_ns) for file in files]
    shape = _shape(files, size, channels)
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
                _write(array, files, shape)
                with replacing(_receipt(array)) as out:
                    np.save(out, fingerprints_of(np.asarray(np.load(array, mmap_mode="r"))))
    return np.load(array, mmap_mode="r"), np.load(_receipt(array))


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
    return array.with_suffix(".fingerprints.npy")


def _shape(
    files: list[Path], size: tuple[int, ...] | None, channels: int | None
) -> tuple[int, ...]:
    if size and channels:
        return *size, channels
    sizes, modes = zip(*map(_header, files), strict=True)
    if not size:
        is_small = len(set(sizes)) == 1 and max(sizes[0]) <= _LARGEST_SIZE_KEPT
        size = sizes[0] if is_small else (_DEFAULT_SIZE, _DEFAULT_SIZE)
    return *size, channels or (1 if set(modes) <= _GREY_MODES else 3)


def _header(file: Path) -> tuple[tuple[int, int], str]:
    try:
        with Image.open(file) as image:
            if image.height * image.width > _MOST_PIXELS:
                raise Image.DecompressionBombError
            return (image.height, image.width), image.mode
    except Image.DecompressionBombError:
        raise InputError(f"{file} has over {_MOST_PIXELS:,} pixels. Scale it down.") from None
    except (OSError, ValueError):
        raise _unreadable(file) from None


def _write(array: Path, files: list[Path], shape: tuple[int, ...]) -> None:
    size = len(files) * int(np.prod(shape))
    check_size(f"{len(files):,} images at {shape[0]}x{shape[1]}", size, _MOST_CACHE_BYTES)
    if size > shutil.disk_usage(array.parent).free:
        raise InputError(
            f"The image cache needs {size / 2**30:.1f} GiB in {array.parent}. Free some, or "
            "pass --data_dir."
        )
    for file in files:
        _header(file)
    with replacing(array) as out, progress_bar("Decoding images", len(files), "image") as bar:
        header = {"descr": "|u1", "fortran_order": False, "shape": (len(files), *shape)}
        np.lib.format.write_array_header_1_0(out, header)
        for pixels in _decoded(files, shape):
            out.write(pixels.tobytes())
            bar.update()


def _decoded(files: list[Path], shape: tuple[int, ...]) -> Iterator[np.ndarray]:
    decode = tf.autograph.experimental.do_not_convert(
        lambda path: decode_image(tf.io.read_file(path), shape)
    )
    paths = tf.data.Dataset.from_tensor_slices(list(map(bytes, files)))
    images = paths.map(decode, tf.data.AUTOTUNE, deterministic=True).as_numpy_iterator()
    for file in files:
        try:
            yield next(images)
        except tf.errors.OpError:
            raise _unreadable(file) from None


def _unreadable(file: Path) -> InputError:
    return InputError(
        f"{file} is damaged, or is not a JPEG, PNG, BMP, GIF or WebP image. Convert or remove it."
    )
