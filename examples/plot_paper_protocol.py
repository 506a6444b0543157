"""
The paper's protocol
====================

Print the paper's tables and draw its three figures, for simulated faces.
"""

# %%
# Figure 1: the four descriptions of one face.
import matplotlib.pyplot as plt

from skdsf import DSFTransformer, RadialCurveExtractor
from skdsf.datasets import make_faces
from skdsf.evaluation import paper_protocol
from skdsf.plotting import plot_accuracy_by_sd, plot_fields, plot_fusion

sample = make_faces(6, random_state=1)
curves = RadialCurveExtractor().transform(sample.scans)
fields = {
    mode: DSFTransformer(mode).fit(curves[1:], sample.sex[1:]).transform(curves[:1])
    for mode in ("avg", "sym", "grad", "spat")
}
plot_fields(curves[0], fields)
plt.show()

# %%
# The tables, from coarse curves and three folds to keep the example quick. The figures in
# brackets are the paper's, on real scans: simulated faces can neither confirm nor refute them.
faces = make_faces(100, scans_per_subject=2, random_state=0, n_triangles=8000)
curves = RadialCurveExtractor(n_curves=32, n_points=25).transform(faces.scans)
results = paper_protocol(curves, faces.sex, faces.subjects, n_folds=3)
print(results.to_text(published=True))

# %%
# Figures 2 and 3: accuracy increases with the agreement between trees.
fig, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
plot_accuracy_by_sd(results.evaluations["all"]["lopo"], ax=left)
plot_fusion(results.evaluations["all"]["intra"], ax=right)
plt.show()

# %%
# The published order leaks the test labels into feature selection, which inflates accuracy.
optimistic = paper_protocol(curves, faces.sex, faces.subjects, settings=["all"], order="published")
for protocol in results, optimistic:
    print(f"{protocol.order}: {protocol.evaluations['all']['intra'].accuracy:.1%}")
