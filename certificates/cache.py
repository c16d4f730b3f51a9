"""What the verifier has settled, kept so that a larger budget starts from there."""

import dataclasses
import time
import zipfile
from pathlib import Path

import numpy as np

from core.atomic import replacing
from core.errors import InputError

_SECONDS_BETWEEN_SAVES = 30
_STORED_AS = "rung", "is_proved", "seconds", "budget"  # The first fields of a Verdict.


@dataclasses.dataclass(frozen=True)
class Verdict:
    """On one example at one radius. With neither a proof nor a counterexample it is undecided.

    Attributes:
        verifier: the last that was tried.
        budget: the seconds that the search was allowed.
        counterexample: an allowed input that the model itself has been seen to get wrong.
    """

    verifier: str
    is_proved: bool = False
    seconds: float = 0.0
    budget: float = 0.0
    counterexample: np.ndarray | None = None

    @property
    def is_settled(self) -> bool:
        return self.is_proved or self.counterexample is not None


def proved_among(verdicts: dict[int, Verdict], examples: int) -> np.ndarray:
    """A mask over so many examples. One without a verdict has no proof."""
    return np.array([i in verdicts and verdicts[i].is_proved for i in range(examples)])


class ProofCache(dict[str, Verdict]):
    """By a hash of the model, the threat and the example, so that no verdict serves another."""

    def __init__(self, file: Path | None = None) -> None:
        self._file, self._saved_at = file, time.monotonic()
        if file and file.exists():
            self._load(file)

    def enter(self, key: str, verdict: Verdict) -> None:
        self[key] = verdict
        if time.monotonic() > self._saved_at + _SECONDS_BETWEEN_SAVES:
            self.save()

    def save(self) -> None:
        if self._file and self:
            rows = ((v.verifier, v.is_proved, v.seconds, v.budget) for v in self.values())
            columns = dict(zip(_STORED_AS, zip(*rows, strict=True), strict=True))
            points = {k: v.counterexample for k, v in self.items() if v.counterexample is not None}
            with replacing(self._file) as stream:
                np.savez_compressed(stream, keys=list(self), **columns, **points)  # type: ignore[arg-type]
        self._saved_at = time.monotonic()

    def _load(self, file: Path) -> None:
        try:
            with np.load(file) as archive:
                stored = dict(archive)
            columns = (stored[name].tolist() for name in ("keys", *_STORED_AS))
            for key, *values in zip(*columns, strict=True):
                self[key] = Verdict(*values, counterexample=stored.get(key))  # type: ignore[misc]
        except (zipfile.BadZipFile, KeyError, ValueError, EOFError):
            raise InputError(
                f"{file} is damaged, or is not robustlab's. Delete it or pass another --out."
            ) from None
