"""Every name in the API reference exists, and its docstring has an example."""

import pkgutil
import re
from pathlib import Path

import pytest

import skdsf

REFERENCE = (Path(__file__).parents[1] / "docs/api.rst").read_text("utf-8")
PUBLIC_NAMES = re.findall(r"(?m)^   ([\w.]+)$", REFERENCE)


@pytest.mark.parametrize("name", PUBLIC_NAMES)
def test_public_name_has_example(name):
    value = pkgutil.resolve_name(f"skdsf.{name}")
    assert name.rpartition(".")[2].isupper() or ">>>" in value.__doc__


def test_top_level_names_are_in_reference():
    documented = {name.rpartition(".")[2] for name in PUBLIC_NAMES}
    packages = {module.name for module in pkgutil.iter_modules(skdsf.__path__)}
    assert set(skdsf.__all__) - packages - documented == set()
