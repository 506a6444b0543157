"""Elastic shape analysis of open curves in three dimensions, and Procrustes analysis of meshes."""

from typing import TYPE_CHECKING

import lazy_loader

from ._align import Alignment, align_curves
from ._mean import karcher_mean
from ._procrustes import centroid_size, procrustes_mean, superimpose
from ._sampling import curve_length, invert_warp, space_equally, warp_curves
from ._shapes import geodesic, rebuild_curves, shoot
from ._srvf import inverse_srvf, sphere_exp, sphere_log, srvf
from ._validation import check_curves

if TYPE_CHECKING:
    from ._space import SRVFSpace

# SRVFSpace subclasses a geomstats class, so it loads on first access.
__getattr__, _, _ = lazy_loader.attach(__name__, submod_attrs={"_space": ["SRVFSpace"]})

__all__ = [
    "Alignment",
    "SRVFSpace",
    "align_curves",
    "centroid_size",
    "check_curves",
    "curve_length",
    "geodesic",
    "inverse_srvf",
    "invert_warp",
    "karcher_mean",
    "procrustes_mean",
    "shoot",
    "space_equally",
    "sphere_exp",
    "sphere_log",
    "srvf",
    "superimpose",
    "warp_curves",
]
