"""Rendering of an HTML template to a self-contained file."""

import base64
import os
import platform
from importlib.metadata import version
from typing import Any

import jinja2
import pandas as pd

from skdsf import __version__
from skdsf.io import write_atomically
from skdsf.plotting import find_stand_ins, subset_bundled_font

ALPHA = 0.05  # the significance level of every test in a report
_PACKAGES = ["scikit-learn", "numpy", "scipy", "numba", "geomstats", "pandas"]


def write_page(path: str | os.PathLike[str], template: str, **context: Any) -> None:
    """Write a template that extends ``base.html``, with every value escaped.

    The base needs `title`, `findings`, `excluded`, `warnings` and `settings` in the context.
    """
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["percent"] = "{:.1%}".format
    environment.filters["find_stand_ins"] = find_stand_ins
    environment.filters["encode_font"] = _encode_font
    environment.tests["missing"] = pd.isna
    versions = {"skdsf": __version__, "Python": platform.python_version()}
    versions |= {name: version(name) for name in _PACKAGES}
    page = environment.get_template(template).render(versions=versions, **context)
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(page, "utf-8", "backslashreplace")


def _encode_font(text: str) -> str:
    """Return, in Base64, a font of the Chinese, Japanese and Korean characters in `text`."""
    return base64.b64encode(subset_bundled_font(text)).decode()


def to_data_url(png: bytes) -> str:
    """Return a PNG image as a data URL, so that the page needs no other file."""
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"
