"""Estimation of the nose tip, pose and unit of the face in a scan."""

from ._locate import locate_face
from ._pose_fitting import FLEXIBLE, RIGID, SIMILAR, Fits, refine_poses
from ._pose_refinement import compute_softmax_mean
from ._protrusions import CELL_MM, sample_surface
