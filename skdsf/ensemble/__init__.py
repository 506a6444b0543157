"""Forests and meta-estimators that keep each subject's scans together."""

from ._forest import SubjectForestClassifier
from ._fusion import MaxVoteFusion, fuse_votes, predict_pooled_votes
from ._grouped import SDGroupedForest, choose_votes, fit_group, is_high_sd
from ._score import DimorphismScore, intraclass_correlation

__all__ = [
    "DimorphismScore",
    "MaxVoteFusion",
    "SDGroupedForest",
    "SubjectForestClassifier",
    "fuse_votes",
    "intraclass_correlation",
]
