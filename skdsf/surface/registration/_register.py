"""Registration of a scan: fitting a template, so that vertices correspond across faces."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from skdsf.runtime import limit_library_threads
from skdsf.surface._crop import check_crop
from skdsf.surface._scan import FaceFrame, Scan
from skdsf.surface.location import locate_face
from skdsf.surface.registration._guides import check_guides, fit_guided_scan
from skdsf.surface.registration._scan_fit import fit_scan, select_lattice
from skdsf.surface.registration._templates import TemplateLike, resolve_template


class FaceMesh(NamedTuple):
    """The template, fitted to one scan.

    Attributes
    ----------
    vertices : ndarray of shape (n_vertices, 3)
        In the scan's own coordinates. ``frame.to_face(vertices)`` gives mm in the face's frame.
    triangles : ndarray of shape (n_triangles, 3)
        Those of the template.
    measured : ndarray of shape (n_vertices,), bool
        False where a vertex is estimated from the rest: over a hole, hair, a hand or the edge.
    landmarks : dict of str to ndarray of shape (3,)
        The template's landmarks (by default `LANDMARKS`), in the scan's own coordinates.
    frame : FaceFrame
        Where the face lies in its scan, as :func:`locate_face` gives it.
    residual : float
        The robust root mean square distance from the scan to the smooth fit, in mm: mostly noise.
    unexplained : float
        The fraction of the face's area that is occluded, from 0 to 1. Holes and the scan's
        edge do not count. Above `OCCLUDED_SHARE`, suspect a hand or hair.

    Examples
    --------
    >>> from skdsf.datasets import make_faces
    >>> mesh = register_face(make_faces(1, random_state=0).scans[0])
    >>> tip = mesh.frame.to_face(mesh.landmarks["pronasale"])
    >>> bool(np.linalg.norm(tip) < 3), bool(mesh.measured.mean() > 0.95)
    (True, True)
    """

    vertices: np.ndarray
    triangles: np.ndarray
    measured: np.ndarray
    landmarks: dict[str, np.ndarray]
    frame: FaceFrame
    residual: float
    unexplained: float


@limit_library_threads()
def register_face(
    scan: Scan,
    *,
    template: TemplateLike = None,
    guides: Mapping[str, ArrayLike] | None = None,
    refine: bool = True,
    radius: float | None = None,
    mm_per_unit: float | None = None,
) -> FaceMesh:
    """Locate the face in a scan, and fit the template to it.

    Each vertex then lies on the same anatomy in every face, whatever its size. The template is
    deformed smoothly, and mostly symmetrically, onto the scan's outermost surface. Occluders and
    outliers are excluded.

    Parameters
    ----------
    scan : Scan
        A mesh or point cloud in any pose. Its `frame`, if given, may be approximate: within 5 mm
        and 15 degrees.
    template : {"face", "full"}, path, Scan or FaceTemplate, default="face"
        The mesh to fit, which defines the vertices, triangles and landmarks of the result: a name
        of :func:`face_template`, or the user's own mesh of a face, in any pose and unit.
    guides : dict of str to array-like of shape (3,), optional
        Landmarks placed on the scan, in its own coordinates. The mesh slides over the skin until
        its landmarks meet them. Three that are not collinear also locate a face that is otherwise
        refused or misplaced. The names of "full" serve every template. The default is
        ``scan.guides``.
    refine : bool, default=True
        Whether to apply the learned correction of the eyes and mouth.
    radius : float, optional
        Use only what lies within this many mm of the nose tip, from 70 to 150. The rest of the
        mesh is then estimated.
    mm_per_unit : float, optional
        Millimetres in one unit of the scan. See :func:`locate_face`.

    Returns
    -------
    FaceMesh
        The `vertices`, which of them were `measured`, the `landmarks`, and the fit's quality.

    Raises
    ------
    ScanError
        If no face is found, or the template cannot be fitted to it without distortion; or if a
        guide is off the scan, on the wrong side, or folds the mesh.

    Notes
    -----
    The surface is sampled every 1.25 mm, and each sample gives a residual along the normal of its
    nearest vertex. Gaussian process regression then runs six times with about 270 control points,
    and twice with about 700; four times if the face is occluded or `refine` is false. The prior has
    smooth fields 5 to 60 mm wide, normal displacements, pose, size, relief, 25 traits, 11 modes of
    composite faces and 9 expression modes with heavy tails.

    With `refine`, four ridge regressions in turn read the normals and relief within 20 mm of 303
    sites, and predict each site's tangential offset. Finally, the vertices are projected onto the
    scan, and flipped triangles are smoothed.

    Except on the nose, a surface with a steep edge that lies over 6 mm in front of the mesh is an
    occluder; at the lips and chin, over 20 mm. If more than `OCCLUDED_SHARE` is occluded, the fit
    is repeated without that region. A fit is rejected if under half of it is measured, if it cannot
    be unfolded, or if the normals around the nose and eyes differ from the template's by over 24
    degrees on average (22 if occluded).

    `guides` displace only the vertices within 18 mm, plus three times the largest offset. Each must
    lie within 5 mm of the scan.

    Examples
    --------
    >>> from skdsf.datasets import make_faces
    >>> from skdsf.surface import OCCLUDED_SHARE
    >>> mesh = register_face(make_faces(1, random_state=0).scans[0])
    >>> mesh.vertices.shape, len(mesh.landmarks), mesh.unexplained < OCCLUDED_SHARE
    ((5941, 3), 20, True)
    """
    template = resolve_template(template)
    points = check_guides(guides, scan, template)
    radius = None if radius is None else check_crop(radius)
    lattice = select_lattice(template, points)
    fit_frame = partial(fit_scan, scan, template, lattice, radius=radius, refine=refine)
    if points:
        fit = fit_guided_scan(scan, template, points, mm_per_unit, fit_frame)
    else:
        fit = fit_frame(locate_face(scan, mm_per_unit=mm_per_unit))
    mesh = fit.compute_vertices(), template.triangles, fit.compute_measured_mask()
    return FaceMesh(*mesh, fit.place_landmarks(), fit.frame, fit.residual, fit.unexplained)
