"""Sphinx configuration, for `sphinx-build docs docs/_build`."""

from docutils import nodes
from latex2mathml.converter import convert

import skdsf

project = "skdsf"
release = skdsf.__version__
copyright = "2027, the skdsf developers"

extensions = [
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "myst_parser",
    "numpydoc",
    "sphinx_gallery.gen_gallery",
    "sphinxcontrib.bibtex",
]
bibtex_bibfiles = ["refs.bib"]
templates_path = ["_templates"]
exclude_patterns = ["_build", "_templates"]
default_role = "py:obj"
html_theme = "furo"
html_title = f"skdsf {release}"

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
autodoc_default_options = {
    "members": True,
    "exclude-members": "set_fit_request, set_score_request, set_split_request",
}
autodoc_typehints = "none"  # the docstrings give types with their shapes
numpydoc_show_class_members = False
sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "gallery",
    "ignore_pattern": "reproduce_frgc",  # needs the user's own copy of the data set
    "abort_on_example_error": True,
    "download_all_examples": False,
    "write_computation_times": False,
    "within_subsection_order": "FileNameSortKey",
}


# Browsers draw MathML themselves, so formulas need no script from the network.
html_math_renderer = "mathml"
html_static_path = ["_static"]
html_css_files = ["math.css"]


def write_mathml(translator, node):
    """Write a formula as MathML."""
    display = "block" if isinstance(node, nodes.math_block) else "inline"
    mathml = convert(node.astext(), display=display)
    translator.body.append(mathml.replace(r"\_", "_"))  # it leaves this escape in \text{}
    raise nodes.SkipNode


def setup(app):
    """Register the renderer of formulas."""
    app.add_html_math_renderer("mathml", (write_mathml, None), (write_mathml, None))
