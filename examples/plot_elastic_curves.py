"""
Elastic curves, with geomstats
==============================

Align two curves, compute the geodesic between them, and check the distance with geomstats.
"""

# %%
import matplotlib.pyplot as plt
import numpy as np

from skdsf.geometry import align_curves, geodesic, srvf, warp_curves

t = np.linspace(0, 1, 100)
a = np.c_[t, 0.25 * np.exp(-(((t - 0.35) / 0.1) ** 2)), 0 * t]
b = np.c_[t, 0.18 * np.exp(-(((t - 0.6) / 0.13) ** 2)), 0 * t]
alignment = align_curves(a, b)
matched = warp_curves(b, alignment.warp)

fig, (pairs_ax, warp_ax, geodesic_ax) = plt.subplots(1, 3, figsize=(10, 3.2), layout="constrained")
shifted = matched + np.array([0, 0.4, 0])
pairs_ax.plot(*np.array([a, shifted])[:, ::5, :2].transpose(2, 0, 1), color="0.7", lw=0.7)
pairs_ax.plot(*a.T[:2], label="a")
pairs_ax.plot(*shifted.T[:2], label="b, offset")
pairs_ax.set(title="Matched points", xlabel="x", ylabel="y")
pairs_ax.legend()
warp_ax.plot(t, t, ":", color="0.5")
warp_ax.plot(t, alignment.warp)
warp_ax.set(title="Warp", xlabel="t on a", ylabel="t on b")
for time, curve in zip(t[::11], geodesic(a, b, t[::11]), strict=True):
    geodesic_ax.plot(*curve.T[:2], color=plt.cm.cividis(time))
geodesic_ax.set(title="Geodesic from a (dark) to b", xlabel="x", ylabel="y")
plt.show()

# %%
# Flattened, unit SRVFs are points of geomstats' hypersphere, so its tools apply to them. Once
# skdsf has used geomstats, it also imports on the newest numpy.
from geomstats.geometry.hypersphere import Hypersphere

points = srvf([a, matched @ alignment.rotation.T]).reshape(2, -1)
sphere = Hypersphere(points.shape[1] - 1)
print(f"skdsf: {alignment.distance:.6f} rad, geomstats: {sphere.metric.dist(*points):.6f} rad")
