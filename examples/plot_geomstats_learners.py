"""
geomstats' learners on face profiles
====================================

Run ``FrechetMean``, ``TangentPCA`` and ``RiemannianKMeans`` on the nose profiles of simulated
faces. ``SRVFSpace`` must be imported before geomstats.
"""

# %%
import random

import matplotlib.pyplot as plt
import numpy as np

from skdsf import RadialCurveExtractor
from skdsf.datasets import make_faces
from skdsf.geometry import SRVFSpace, curve_length, karcher_mean

# isort: split
from geomstats.learning.frechet_mean import FrechetMean
from geomstats.learning.kmeans import RiemannianKMeans
from geomstats.learning.pca import TangentPCA

faces = make_faces(60, random_state=0)
profiles = RadialCurveExtractor().transform(faces.scans)[:, 0]  # from the nose tip upwards
space = SRVFSpace(100)
points = space.from_curves(profiles, template=karcher_mean(profiles))

random.seed(0)  # for the initial cluster centres
mean = FrechetMean(space).fit(points).estimate_
pca = TangentPCA(space, n_components=2).fit(points)
kmeans = RiemannianKMeans(space, n_clusters=2, tol=1e-9).fit(points)

# %%
# The points have no size, so every curve is drawn at the profiles' mean length.
length = curve_length(profiles).mean()
fig, (mean_ax, mode_ax, scores_ax) = plt.subplots(
    1, 3, figsize=(10, 4), width_ratios=[1, 1, 2], layout="constrained"
)


def plot_profiles(ax, points, **style):
    curves = space.to_curves(points, length)
    ax.plot(curves[..., 2].T, curves[..., 1].T, **style)
    ax.set(aspect="equal", xlabel="z (mm)", ylabel="y (mm)")


plot_profiles(mean_ax, points, color="0.8", lw=0.6)
plot_profiles(mean_ax, mean, color="k")
mean_ax.set_title("Profiles and Fréchet mean")
for z_score, color in [(-3, "C2"), (0, "k"), (3, "C4")]:
    point = pca.inverse_transform(np.array([[z_score * pca.explained_variance_[0] ** 0.5, 0]]))
    plot_profiles(mode_ax, point, color=color, label=f"{z_score} SD")
mode_ax.set_title("First component")
mode_ax.legend(loc="upper left", bbox_to_anchor=(1, 1))
for label in range(2):
    scores_ax.scatter(*pca.transform(points[kmeans.labels_ == label]).T, label=f"Cluster {label}")
scores_ax.set(title="k-means clusters", xlabel="Component 1 (rad)", ylabel="Component 2 (rad)")
scores_ax.legend()
plt.show()
