"""
Where groups differ
===================

Map how simulated faces change with sex and age, with a test that is corrected over the whole face.
"""

# %%
# A formula names the terms. Each is adjusted for the others.
import matplotlib.pyplot as plt
import pandas as pd

import skdsf
from skdsf.datasets import make_faces
from skdsf.evaluation import effect_map
from skdsf.plotting import plot_allometry, plot_effect_map, plot_term

faces = make_faces(120, random_state=0)
table = pd.DataFrame({"subject": faces.subjects, "sex": faces.sex, "age": faces.age})
study = skdsf.Study(faces.scans, table)
analysis = skdsf.analyze(study, "sex + age")
print(analysis)

# %%
# All faces are scaled to one size. Red marks where the male surface lies outside the female one.
plot_term(analysis, "sex")
plt.show()

# %%
# A number's map is its slope: here, in mm per year.
plot_term(analysis, "age")
plt.show()

# %%
# Men's faces are larger, and larger faces may have another shape. The allometric part is what size
# alone would predict.
plot_allometry(analysis)
plt.show()

# %%
# `effect_map` tests two classes on any table, such as a field that was made without the labels.
curves = skdsf.RadialCurveExtractor(n_curves=100, n_points=50).transform(faces.scans)
spatial = skdsf.DSFTransformer("spat").fit_transform(curves)
plot_effect_map(curves.mean(axis=0), effect_map(spatial, faces.sex, faces.subjects))
plt.show()
