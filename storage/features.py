"""A frozen backbone's features. Each image's are computed once, and kept for later commands."""

import contextlib
import functools
import sqlite3
from collections.abc import Callable, Iterator
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from core.errors import InputError
from core.progress import progress_bar
from data.dataset import Dataset, digest_of
from data.spaces import check_pixels
from models.networks.backbones import hub
from models.networks.backbones.network import backbone_layers, check_shape

_VERSION, _BATCH, _ROWS_AT_ONCE = 1, 16, 4096
_SECONDS_TO_WAIT = 600  # For another process that is writing.


class Features:
    """They are filed under a hash of the pixels, so a moved, renamed or grown folder keeps them."""

    def __init__(self, name: str, dataset: Dataset, cache: Path) -> None:
        check_shape(name, dataset.input_shape)
        check_pixels(dataset, name, "use no backbone")
        self.name, self._dataset = name, dataset
        self._keys = dataset.fingerprints.view(np.int64)
        model = hub.at_revision(name, hub.download(name).revision)
        self._file = cache / f"features-{digest_of(_VERSION, model, dataset.input_shape)}.sqlite"

    def of(self, rows: np.ndarray) -> np.ndarray:
        return np.concatenate(list(self.blocks(rows)))

    def blocks(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """Those of these rows, in pieces of bounded size."""
        with self._opened() as table:
            self._fill(table, rows)
            for start in range(0, len(rows), _ROWS_AT_ONCE):
                keys = self._keys[rows[start : start + _ROWS_AT_ONCE]].tolist()
                query = "SELECT vector FROM features WHERE image = ?"
                found = (table.execute(query, [key]).fetchone()[0] for key in keys)
                yield np.stack([np.frombuffer(vector, "<f4") for vector in found])

    def _fill(self, table: sqlite3.Connection, rows: np.ndarray) -> None:
        rows = np.sort(rows[np.unique(self._keys[rows], return_index=True)[1]])
        query = "SELECT 1 FROM features WHERE image = ?"
        missing = [r for r in rows if not table.execute(query, [int(self._keys[r])]).fetchone()]
        if not missing:
            return
        with progress_bar(
            "Computing features", len(rows), "image", len(rows) - len(missing)
        ) as bar:
            for start in range(0, len(missing), _BATCH):
                batch = missing[start : start + _BATCH]
                vectors = self._backbone(self._dataset.inputs(np.resize(batch, _BATCH)))
                pairs = zip(self._keys[batch].tolist(), map(bytes, vectors), strict=False)
                with table:  # Each batch is committed, so an interrupted pass goes on.
                    table.executemany("INSERT OR IGNORE INTO features VALUES (?, ?)", pairs)
                self._dataset.x.release()
                bar.update(len(batch))

    @functools.cached_property
    def _backbone(self) -> Callable[[np.ndarray], np.ndarray]:
        *resizing, body = backbone_layers(self.name, self._dataset.input_shape)
        resize = keras.Sequential(resizing) if resizing else tf.identity
        # On a CPU, XLA makes a transformer quicker and convolutions much slower.
        run = tf.function(body, jit_compile=hub.download(self.name).is_dinov2, autograph=False)
        return lambda x: np.asarray(run(resize(x)), "<f4")

    @contextlib.contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        self._file.parent.mkdir(parents=True, exist_ok=True)
        try:
            with contextlib.closing(sqlite3.connect(self._file, _SECONDS_TO_WAIT)) as table:
                table.execute(
                    "CREATE TABLE IF NOT EXISTS features (image INTEGER PRIMARY KEY, vector)"
                )
                yield table
        except sqlite3.DatabaseError as error:
            raise InputError(
                f"Cannot use the cache of features {self._file}: {error}. Free some disk, delete "
                "that file if it is damaged, or pass another --data_dir."
            ) from None
