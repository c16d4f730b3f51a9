"""Where eval.py and predict.py may write: over what they wrote before, and nothing else."""

import contextlib
import zipfile
from collections.abc import Collection, Iterator
from pathlib import Path

from core.atomic import write_text
from core.errors import InputError
from core.formats import read_json
from core.progress import short_path
from data.dataset import file_hash
from storage.ownership import held


def check_report_folder(folder: Path, writing: Collection[str]) -> None:
    """`writing` names the files beside report.json and report.html."""
    record, page = folder / "report.json", folder / "report.html"
    foreign = [path for name in writing if (path := folder / name).exists() and not _is_ours(path)]
    if record.exists() and "models" not in read_json(record):
        foreign.append(record)
    if page.exists() and not record.exists():
        foreign.append(page)
    if foreign:
        raise InputError(f"{foreign[0]} is not robustlab's. Pass another --out.")


def remove_attacked_inputs(folder: Path) -> None:
    """An earlier report's. Its proofs may stay, since each is filed under what it proves."""
    for path in folder.glob("adversarial*.npz") if (folder / "report.json").exists() else ():
        if path.stem.removeprefix("adversarial").lstrip("-0123456789") == "" and _is_ours(path):
            path.unlink()


@contextlib.contextmanager
def predictions_file(out: Path) -> Iterator[None]:
    """A hidden file beside it holds the hash of what was written, so that an edit is kept too."""
    if out.suffix.lower() != ".csv" or out.is_dir():
        raise InputError(f"--out={short_path(out)} must name a .csv file.")
    receipt = out.with_name(f".{out.name}.sha256")
    with held(out.parent, f".{out.name}.lock"):
        if (
            out.exists()
            and out.stat().st_size
            and not (receipt.exists() and receipt.read_text() == file_hash(out))
        ):
            raise InputError(
                f"{short_path(out)} holds something other than predictions as predict.py left "
                "them. Pass another --out, or delete it."
            )
        yield
        write_text(receipt, file_hash(out))


def _is_ours(arrays: Path) -> bool:
    if not zipfile.is_zipfile(arrays):
        return False
    with zipfile.ZipFile(arrays) as archive:
        return {"format_version.npy", "x_adversarial.npy", "is_error.npy"} <= {*archive.namelist()}
