"""Model files that contain data and no executable code."""

from ._file import load_model, save_model

__all__ = ["load_model", "save_model"]
