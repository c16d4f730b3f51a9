"""`RobustClassifier`: the pipeline as a scikit-learn classifier."""

import dataclasses
import tempfile
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from core.errors import InputError
from data.labels import UNLABELED
from evaluation import prediction
from flags.parsing import parse_keywords
from flags.training import RUN_FLAGS
from storage.opening import Opened, open_model
from training.command import begin
from training.in_memory import as_files
from training.pipeline import train_with

_LABEL, _ROW = "robustlab label", "robustlab row"
_OF_A_FOLDER = {"out", "report", "control", "dataset", "test_dataset", "label_column", "label_file"}


class RobustClassifier(ClassifierMixin, BaseEstimator):
    """A scikit-learn classifier that trains as train.py does, and leaves no folder behind.

    Args:
        **flags: those of train.py, such as `eval_epsilon`, `threat` and `target`. An array's
            columns are called x0, x1 and so on.

    Attributes:
        classes_: the labels, in the order of `predict_proba`.
        model_: the trained Keras model, which takes the encoded columns.

    Example:
        rows = np.random.default_rng(0).normal(size=(200, 4))
        classifier = robustlab.RobustClassifier(steps=20).fit(rows, rows[:, 0] > 0)
        print(classifier.predict_proofs(rows))
    """

    def __init__(self, **flags: Any) -> None:
        self.set_params(**flags)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The flags that were given."""
        return {n: v for n, v in vars(self).items() if not n.startswith("_") and n[-1] != "_"}

    def set_params(self, **flags: Any) -> Self:
        for name, value in flags.items():
            setattr(self, name, value)
        return self

    def fit(self, X: Any, y: ArrayLike) -> Self:
        """`X` is a DataFrame or an array. A label that is -1 or missing marks an unlabelled row."""
        flags = self.get_params()
        for name in sorted(flags.keys() & _OF_A_FOLDER):
            raise InputError(f"{name} does nothing for a RobustClassifier. Use robustlab.train.")
        if y is None:
            raise InputError("RobustClassifier requires y to be passed, but the target y is None.")
        x, numbers = self._checked(X, is_first=True), self._numbered(y)
        if len(x) != len(numbers):
            raise InputError(f"X has {len(x)} rows, and y has {len(numbers)}.")
        if isinstance(x, pd.DataFrame):
            labels = pd.Series(numbers, x.index).where(numbers != UNLABELED)
            flags |= {"dataset": x.assign(**{_LABEL: labels}), "label_column": _LABEL}
        else:
            flags["dataset"] = x, numbers
        if flags.get("target") is not None:
            flags["target"] = self._number_of(flags["target"])
        if not flags.get("false_positive_rate") and flags.get("keep") != "best":
            flags.setdefault("validation_labels", 0)
        with tempfile.TemporaryDirectory() as scratch:
            with as_files({"data_dir": scratch} | flags | {"out": Path(scratch, "run")}) as given:
                request = begin(parse_keywords(given, RUN_FLAGS))
                folder = train_with(dataclasses.replace(request.but(report=False), is_tested=False))
                self._opened = open_model(folder.model_file)
            self._model_file = folder.model_file.read_bytes()
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        found = prediction.probabilities(self._model(), self._inputs(X))
        return found[:, np.argsort(self._outputs())]

    def predict(self, X: Any) -> np.ndarray:
        answers = self.predict_proba(X).argmax(axis=1)
        return self.classes_[answers]

    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The accuracy on the labelled rows."""
        answers, labels = self.predict(X), _as_series(y)
        is_known = labels.isin(self.classes_) | _is_a_label(labels)
        weights = None if sample_weight is None else np.asarray(sample_weight)[is_known]
        truth = labels[is_known].tolist()
        return float(accuracy_score(truth, answers[is_known], sample_weight=weights))

    def predict_proofs(self, X: Any, **flags: Any) -> pd.DataFrame:
        """Each answer with its `certified_radius`, and under a threat file with `proved`.

        Args:
            **flags: those of predict.py, such as `epsilon=0.5, certify=True`.
        """
        if flags.get("target") is not None:
            flags["target"] = self._number_of(flags["target"])
        table = prediction.predict(self._model(), self._inputs(X), **flags)
        names = {f"probability_{i}": f"probability_{name}" for i, name in enumerate(self.classes_)}
        answers = self.classes_[table.prediction.astype(int)]
        return table.assign(prediction=answers).rename(columns=names)

    @property
    def model_(self) -> Any:
        return self._model().model

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model_file")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.three_d_array = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """The model travels as the bytes of its file."""
        return {name: value for name, value in super().__getstate__().items() if name != "_opened"}

    def _model(self) -> Opened:
        check_is_fitted(self)
        if not hasattr(self, "_opened"):
            with tempfile.TemporaryDirectory() as scratch:
                Path(scratch, "model.keras").write_bytes(self._model_file)
                self._opened = open_model(Path(scratch, "model.keras"))
        return self._opened

    def _outputs(self) -> list[int]:
        card = self._model().card
        assert card
        return list(map(int, card.class_names))

    def _checked(self, X: Any, is_first: bool) -> pd.DataFrame | np.ndarray:
        """Rows of numbers are a table. Images and series stay arrays."""
        if isinstance(X, pd.DataFrame):
            validate_data(self, X, reset=is_first, skip_check_array=True)
            x = X
        else:
            options = {"allow_nd": True, "ensure_all_finite": "allow-nan"}
            x = validate_data(self, X, reset=is_first, **options)
        if x.ndim != 2:
            return x
        usual = [f"x{i}" for i in range(x.shape[1])]
        return pd.DataFrame(x).set_axis(getattr(self, "feature_names_in_", usual), axis=1)

    def _inputs(self, X: Any) -> pd.DataFrame | np.ndarray:
        check_is_fitted(self)
        x = self._checked(X, is_first=False)
        # A row that holds nothing would be passed over.
        return x.assign(**{_ROW: "x"}) if isinstance(x, pd.DataFrame) else x

    def _numbered(self, y: ArrayLike) -> np.ndarray:
        """Labels that are only -1 and 1 are two classes."""
        labels = _as_series(y)
        is_known = labels.notna()
        if set(labels[is_known]) != {-1, 1}:
            is_known = _is_a_label(labels)
        known = np.array(labels[is_known].tolist())
        check_classification_targets(known)
        numbers = np.full(len(labels), UNLABELED)
        self.classes_, numbers[is_known] = np.unique(known, return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError("Training needs labels of two classes or more, and y has one class.")
        return numbers

    def _number_of(self, target: Any) -> str:
        for number, label in enumerate(self.classes_):
            if label == target or str(label) == str(target):
                return str(number)
        raise InputError(f"target={target!r} is none of the classes {self.classes_.tolist()}.")


def _as_series(y: ArrayLike) -> pd.Series:
    return pd.Series(column_or_1d(y if hasattr(y, "dtype") else np.array(y, object), warn=True))


def _is_a_label(labels: pd.Series) -> pd.Series:
    return labels.notna() & ~labels.isin([UNLABELED, str(UNLABELED)])
