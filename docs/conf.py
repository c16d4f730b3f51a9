"""Sphinx's settings. `make docs` builds the site from the repository's root."""

from typing import Any

from docutils import nodes
from docutils.utils.math.latex2mathml import tex2mathml

project = html_title = "robustlab"
root_doc = "docs/index"
include_patterns = ["README.md", "CHANGELOG.md", "docs/**", "data/mnist_sample/LICENSE.md"]
exclude_patterns = [".*", "runs", "reports", "site", "tests"]

extensions = ["myst_parser"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
smartquotes = False

html_theme = "furo"
html_math_renderer = "mathml"
html_show_copyright = False


def _write_mathml(translator: Any, node: nodes.Element) -> None:
    translator.body.append(tex2mathml(node.astext(), isinstance(node, nodes.math_block)))
    raise nodes.SkipNode


def setup(app: Any) -> None:
    """Browsers draw MathML themselves, so the site loads no script from another host."""
    app.add_html_math_renderer("mathml", (_write_mathml, None), (_write_mathml, None))
