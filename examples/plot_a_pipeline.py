"""
The paper's model as a Pipeline
===============================

Compose the five estimators, and cross-validate them by subject on simulated faces.
"""

# %%
import matplotlib.pyplot as plt
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline

from skdsf import CFSSelector, DSFTransformer, MaxVoteFusion, RadialCurveExtractor, SDGroupedForest
from skdsf.datasets import make_faces
from skdsf.plotting import plot_fields, plot_scan

faces = make_faces(60, scans_per_subject=2, random_state=0)
views = [
    (mode, make_pipeline(DSFTransformer(mode), CFSSelector(), SDGroupedForest(random_state=0)))
    for mode in ("avg", "sym", "grad", "spat")
]
model = make_pipeline(RadialCurveExtractor(), MaxVoteFusion(views))

# %%
# ``groups`` keeps both scans of a subject on one side of each split. Every scan is sliced only
# once, however many folds there are.
scores = cross_val_score(model, faces.scans, faces.sex, groups=faces.subjects, cv=GroupKFold(5))
print(f"accuracy on simulated faces: {scores.mean():.0%}")

# %%
# The features of one scan: its radial curves and its four fields.
curves = model[0].transform(faces.scans)
plot_scan(faces.scans[0])
fields = {mode: view[0].fit_transform(curves, faces.sex)[0] for mode, view in views}
plot_fields(curves[0], fields)
plt.show()
