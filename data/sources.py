"""Picks the reader for --dataset."""

import os
from pathlib import Path

from data.catalog import read_catalog
from data.dataset import Dataset
from data.npz import read_npz
from flags.data import SAMPLE, DataConfig, is_path
from flags.errors import InputError

_SAMPLE_FILE = Path(__file__).parent / SAMPLE / f"{SAMPLE}.npz"


def load_dataset(config: DataConfig) -> Dataset:
    data_dir = Path(config.data_dir or os.environ.get("TFDS_DATA_DIR", "~/tensorflow_datasets"))
    if config.dataset == SAMPLE:
        return read_npz(_SAMPLE_FILE)
    if not is_path(config.dataset):
        return read_catalog(config.dataset, data_dir.expanduser(), config.image_size)
    path = Path(config.dataset)
    if not path.exists():
        raise InputError(f"The data {path} does not exist. Name it with --dataset.")
    if path.suffix.lower() == ".npz":
        return read_npz(path)
    raise InputError(f"--dataset={path} is not an .npz file.")
