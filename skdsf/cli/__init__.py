"""The ``skdsf`` command."""

from skdsf.cli._main import main

__all__ = ["main"]
