import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from skdsf import SubjectLDAClassifier


@pytest.mark.parametrize("n_classes", [2, 3])
def test_lda_discriminant_matches_sklearn(n_classes):
    y = np.arange(70) % n_classes
    X = np.random.default_rng(0).normal(size=(70, 5)) + 2 * y[:, None]
    coef = SubjectLDAClassifier(0.1).fit(X, y, range(70)).coef_
    expected = LinearDiscriminantAnalysis("lsqr", shrinkage=0.1).fit(X, y).coef_
    expected = expected if n_classes == 2 else np.diff(expected, axis=0)
    ratios = np.diff(coef, axis=0) / expected
    assert ratios.min() > 0
    assert_allclose(ratios, ratios.mean())


@pytest.mark.parametrize("has_groups", [True, False])
def test_lda_is_not_confident_on_noise(make_cohort, has_groups):
    confidences = []
    for seed in range(8):
        X, y, subjects = make_cohort(30, 3, effect=0, noise=0.05, seed=seed)
        model = SubjectLDAClassifier().fit(X, y, subjects if has_groups else None)
        X_new = make_cohort(100, 1, effect=0, seed=99)[0]
        confidences.append(model.predict_proba(X_new).max(axis=1).mean())
    assert np.mean(confidences) < 0.68  # uncalibrated LDA gives over 0.85


def test_lda_accepts_class_with_one_subject():
    X, y = [[0], [1], [2], [5], [10], [11], [12]], list("aaabccc")
    assert SubjectLDAClassifier().fit(X, y, range(7)).predict([[0], [12]]).tolist() == ["a", "c"]
