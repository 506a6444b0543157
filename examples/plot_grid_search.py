"""
Choosing a description with GridSearchCV
========================================

Search over the description and the crop's radius, with folds grouped by subject.
"""

# %%
import matplotlib.pyplot as plt
import pandas as pd
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from skdsf import DSFTransformer, RadialCurveExtractor, SubjectForestClassifier
from skdsf.datasets import make_faces
from skdsf.model_selection import SubjectKFold, fit_with_groups

faces = make_faces(60, scans_per_subject=2, random_state=0)
model = make_pipeline(
    RadialCurveExtractor(n_curves=40, n_points=40),
    DSFTransformer(),
    SubjectForestClassifier(random_state=0),
)
grid = {
    "radialcurveextractor__radius": [50, 90],
    "dsftransformer__mode": ["avg", "sym", "grad", "spat"],
}
search = GridSearchCV(model, grid, cv=SubjectKFold(5))

# %%
# ``fit_with_groups`` passes the subjects to the splitter and to the forest's bootstrap.
fit_with_groups(search, faces.scans, faces.sex, faces.subjects)
print(search.best_params_)

# %%
# The best of these scores is optimistic, because of selection. For an unbiased score, pass
# ``search`` to ``skdsf.evaluation.evaluate``.
table = pd.DataFrame(search.cv_results_["params"]).set_axis(["description", "radius (mm)"], axis=1)
table["accuracy"] = 100 * search.cv_results_["mean_test_score"]
table = table.pivot(index="description", columns="radius (mm)", values="accuracy")
table.plot.bar(rot=0, ylim=(0, 100), ylabel="accuracy on simulated faces (%)")
plt.show()
