"""
Evaluate by subject
===================

Cross-validate the paper's model and a plain baseline on simulated faces, with intervals,
subgroups and a paired comparison.
"""

# %%
# Each subject has two scans, so the folds are grouped by subject. Coarse curves and five folds
# keep the example quick; by default one subject is left out at a time.
import matplotlib.pyplot as plt

from skdsf import make_dsf_classifier
from skdsf.datasets import make_faces
from skdsf.evaluation import compare, evaluate, permutation_test
from skdsf.plotting import plot_calibration, plot_roc, plot_scores

faces = make_faces(80, scans_per_subject=2, random_state=0, n_triangles=8000)
study = faces.scans, faces.sex, faces.subjects
coarse_grid = {"radialcurveextractor__n_curves": 32, "radialcurveextractor__n_points": 25}
paper = make_dsf_classifier("paper", random_state=0).set_params(**coarse_grid)
baseline = make_dsf_classifier("baseline", random_state=0).set_params(**coarse_grid)

result = evaluate(paper, *study, cv=5)
print(result)

# %%
# Accuracy can be grouped by any per-scan value, and by the views of the fusion.
print(result.accuracy_by(faces.expression).round(2))
print(result.accuracy_by_view().round(2))
print(result.error_correlation().round(2))

# %%
# Is one model better than the other, and is the baseline better than chance?
baseline_result = evaluate(baseline, *study, cv=5)
print(compare(result, baseline_result))
print("p =", permutation_test(baseline, *study, n_permutations=19).p_value)

# %%
# The baseline's held-out probabilities.
fig, axes = plt.subplots(1, 3, figsize=(11, 3.8), layout="constrained")
plot_scores(baseline_result.predictions["vote_M"], faces.sex, label="probability of M", ax=axes[0])
plot_roc(baseline_result, ax=axes[1])
plot_calibration(baseline_result, ax=axes[2])
plt.show()
