import numpy as np
from sklearn.linear_model import LogisticRegression

from data.splits import folds_of
from training import probe


def test_the_regression_is_scikit_learns():
    random = np.random.default_rng(0)
    y = random.integers(3, size=80)
    x, weights = np.float32(random.normal(0, 1, (80, 6)) + np.eye(6)[y]), np.array([1, 2, 0.5])
    theirs = LogisticRegression(C=1 / (probe._RIDGE * np.sqrt(x.size)), tol=1e-8)
    theirs.fit(x, y, weights[y])
    np.testing.assert_allclose(probe._regression(x, y, weights).kernel, theirs.coef_.T, atol=5e-3)


def test_held_out_answers_know_nothing_of_their_labels():
    """A head learns noise by heart, so any leak would show as an error below a half."""
    random = np.random.default_rng(0)
    x, y = np.float32(random.normal(0, 1, (100, 150))), np.arange(100) % 2
    x, y, identities = np.repeat(x, 2, axis=0), np.repeat(y, 2), np.arange(200) // 2
    fit = probe.fit_probe(x, y, folds_of(y, identities), x[:0], np.ones(2))
    assert np.mean(fit.head.logits(x).argmax(axis=1) != y) < 0.05
    assert np.mean(fit.held_out.argmax(axis=1) != y) > 0.38


def test_unlabelled_rows_are_used_only_where_they_help():
    def fit(x, y, labels):
        folds = folds_of(y[:labels], np.arange(labels))
        found = probe.fit_probe(x[:labels], y[:labels], folds, x[labels:], np.ones(2))
        return found.self_trains, np.mean(found.head.logits(x).argmax(axis=1) != y)

    random, y = np.random.default_rng(0), np.arange(1500) % 2
    noise = np.float32(random.normal(0, 1, (1500, 150)))
    self_trains, error = fit(noise + np.float32(0.3 * y[:, None]), y, 20)
    assert self_trains and error < 0.06  # The best possible is 3.3%.
    # Here the clusters are no classes.
    noise[:, 0], noise[:, 1:] = noise[:, 0] + 4 * y, noise[:, 1:] * 0.2
    noise[:, 1] += 30 * np.isin(np.arange(1500) % 10, [0, 1, 2, 4, 6])
    assert fit(noise, y, 100)[1] < 0.06
