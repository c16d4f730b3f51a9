"""The networks that the docs ship."""

import re

import keras
import pytest

from benchmarks import published
from tests.helpers import ROOT, slow_but


@pytest.mark.parametrize(
    "method",
    slow_but(
        ["drl", "pseudo_label", "vat", "fast_ssdrl", "ssdrl", "gamma_0.5/ssdrl"], "fast_ssdrl"
    ),
)
def test_a_shipped_network_has_the_error_that_the_docs_give(method, real_data):
    path = f"paper_mnist/{method}.keras"
    claimed = re.search(
        rf"\({path}\) \| ([\d.]+) \|", (ROOT / "docs/results/papers.md").read_text()
    )
    x, y = published.mnist()
    logits = keras.saving.load_model(ROOT / "docs/results" / path).predict(x, 500, verbose=0)
    # Another CPU's rounding may move an image that lies on the boundary.
    assert 100 * (logits.argmax(1) != y).mean() == pytest.approx(float(claimed[1]), abs=0.015)
