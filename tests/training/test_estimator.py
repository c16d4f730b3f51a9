import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import robustlab


@pytest.fixture
def rows(tmp_path, monkeypatch):
    """Whatever a fit writes would land in `tmp_path`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    random = np.random.default_rng(0)
    y = random.integers(2, size=400)
    frame = pd.DataFrame({"debt": random.normal(30 * y, 8), "town": random.choice(["a", "b"], 400)})
    return frame.set_axis(range(900, 500, -1)), np.array(["good", "bad"], object)[y]


def test_it_learns_from_few_labels_pickles_proves_and_leaves_nothing_behind(rows, tmp_path):
    (frame, y), threat = rows, pd.DataFrame({"column": ["debt"], "change": [4]})
    classifier = robustlab.RobustClassifier(threat=threat, target="good", steps=100)
    assert clone(classifier).get_params()["steps"] == 100
    frame, few = frame.assign(row=range(400, 0, -1)), np.where(np.arange(400) < 40, y, None)
    classifier.fit(frame, few)
    assert classifier.score(frame, few) == classifier.score(frame[:40], y[:40]) > 0.9
    assert not [path for path in tmp_path.iterdir() if path.suffix != ".py"]
    classifier = pickle.loads(pickle.dumps(classifier))
    assert classifier.classes_.tolist() == ["bad", "good"] and classifier.score(frame, y) > 0.9
    answers = classifier.predict_proofs(frame)
    assert answers.index.equals(frame.index)
    np.testing.assert_allclose(
        answers.probability_bad, classifier.predict_proba(frame)[:, 0], atol=1e-5
    )
    proved = frame[answers.proved & (answers.prediction == "bad")]
    assert len(proved) > 150
    assert np.all(classifier.predict(proved.assign(debt=proved.debt - 4)) == "bad")
    assert (
        len(classifier.predict(pd.DataFrame({"debt": [np.nan], "town": [None], "row": [1]}))) == 1
    )


def test_a_grid_search_over_a_pipeline_tells_settings_apart(rows):
    x, y = rows[0][["debt"]].to_numpy(), np.where(rows[1] == "bad", 11, 2)
    classifier = robustlab.RobustClassifier(method="erm", network="linear", steps=60)
    grid = {"robustclassifier__learning_rate": [0.05]}
    search = GridSearchCV(make_pipeline(StandardScaler(), classifier), grid, cv=2).fit(x, y)
    assert search.best_score_ > 0.9 and search.predict([[40], [-5]]).tolist() == [11, 2]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"stepz": 1}, "Did you mean steps"),
        ({"target": "x"}, "none of the classes"),
        ({"out": "x"}, "does nothing"),
    ],
)
def test_mistakes_are_named(rows, flags, message):
    with pytest.raises(robustlab.InputError, match=message):
        robustlab.RobustClassifier(**flags).fit(*rows)
