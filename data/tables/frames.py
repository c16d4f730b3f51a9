"""DataFrames in place of a table's files."""

import io
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from core.atomic import replacing
from core.errors import InputError
from data.dataset import digest_of
from data.labels import UNLABELED
from data.tables.table import USUAL_LABEL

_TABLE_FLAGS = "dataset", "unlabeled_dataset", "validation_dataset", "test_dataset", "threat"


def frames_as_files(flags: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The flags with a file in `folder`, named by its content, for each DataFrame."""
    frames = {n: flags[n] for n in _TABLE_FLAGS if isinstance(flags.get(n), pd.DataFrame)}
    return flags | {name: _saved(frame, folder) for name, frame in frames.items()}


def with_labels(frame: pd.DataFrame, y: Any, column: str | None) -> pd.DataFrame:
    """`y` goes by position, and as in arrays -1 is no label."""
    labels = np.asarray(y, object)
    if labels.shape != (len(frame),):
        raise InputError(f"Labels of shape {labels.shape} do not fit {len(frame)} rows.")
    cells = pd.Series(labels, frame.index)
    return frame.assign(**{column or USUAL_LABEL: cells.mask(cells.isin([UNLABELED]))})


def _saved(frame: pd.DataFrame, folder: Path) -> Path:
    frame, contents = frame.rename(columns=str), io.BytesIO()
    if frame.columns.has_duplicates:
        twice = frame.columns[frame.columns.duplicated()][0]
        raise InputError(f"The DataFrame has two columns named {twice!r}. Rename one.")
    for name in frame.columns[frame.dtypes == np.dtype(object)]:  # Parquet takes one kind in each.
        frame[name] = frame[name].map(str, na_action="ignore")
    frame.to_parquet(contents, index=False)
    file = folder / f"table-{digest_of(np.frombuffer(contents.getvalue(), np.uint8))}.parquet"
    if not file.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with replacing(file) as stream:
            stream.write(contents.getvalue())
    return file
