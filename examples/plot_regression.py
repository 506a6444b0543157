"""
Predicting age
==============

A continuous target, on simulated faces: the error with its interval, whether it comes from size or
shape, and which regions the model uses.
"""

# %%
import matplotlib.pyplot as plt
import pandas as pd

from skdsf import Study, evaluate, make_dsf_regressor
from skdsf.datasets import make_faces
from skdsf.evaluation import score_map, size_and_shape
from skdsf.plotting import plot_face_views, plot_predictions

faces = make_faces(100, random_state=0, n_triangles=8000)
table = pd.DataFrame({"subject": faces.subjects, "age": faces.age, "sex": faces.sex})
study = Study(faces.scans, table, target="age")

result = evaluate(make_dsf_regressor(), study, cv=5)
print(result)
plot_predictions(result, label="age (years, simulated)")

# %%
# These adults do not grow, so size alone does no better than predicting the median.
for name, component_result in size_and_shape(study, cv=5).items():
    print(f"{name}: {component_result.scores.loc['mae', 'estimate']:.1f} years")

# %%
# Each vertex's contribution to the model's output. Red is positive, and blue is a correction.
contributions = score_map(result, study)
plot_face_views(
    study.meshes.mean(axis=0),
    contributions * len(contributions),
    label="contribution (1 is uniform)",
)
plt.show()
