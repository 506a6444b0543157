"""Correlation-based feature selection."""

from ._cfs import CFSSelector
from ._columns import rank_columns

__all__ = ["CFSSelector"]
