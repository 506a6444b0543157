"""Linear models tuned by leave-one-subject-out cross-validation."""

from ._lda import SubjectLDAClassifier
from ._ridge import DEFAULT_ALPHAS, SubjectRidgeClassifier, SubjectRidgeRegressor

__all__ = ["SubjectLDAClassifier", "SubjectRidgeClassifier", "SubjectRidgeRegressor"]
