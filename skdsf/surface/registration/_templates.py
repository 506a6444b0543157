"""The `template` argument of public functions, and the conversion of a user's mesh to a template.

"full" is fitted to the user's mesh once, which gives each vertex a position on the mean face.
"""

import os
from contextlib import suppress
from threading import Lock

import numpy as np
import xxhash
from cachetools import LRUCache, cached
from scipy.spatial import KDTree

from skdsf.runtime import limit_library_threads
from skdsf.surface._custom_template import build_template
from skdsf.surface._default_template import N_FULL_RINGS, TEMPLATE_NAMES, face_template
from skdsf.surface._face_model import smoothstep
from skdsf.surface._interpolation import find_anchors
from skdsf.surface._scan import FaceFrame, Scan, ScanError
from skdsf.surface._template import (
    MAX_CACHED_TEMPLATES,
    MIRROR_SIGNS,
    FaceTemplate,
    assemble_template,
    compute_vertex_normals,
)
from skdsf.surface.location import locate_face
from skdsf.surface.registration._scan_fit import fit_scan
from skdsf.surface.registration._superimposition import superimpose_on_template

type TemplateLike = str | os.PathLike[str] | Scan | FaceTemplate | None

# A vertex nearer to the fit than the first distance is moved onto it. One beyond the second keeps
# its whole offset: it lies inside a nostril or on an ear, for example.
_SKIN_MM = 2.0, 4.0
_MAX_OFF_SKIN_FRACTION = 1 / 3  # of the area of the user's mesh
_RMS_RADIUS_MM = 62.0  # of an adult face about its centroid; sets the scale of an arbitrary unit
_SYMMETRY_TOLERANCE_MM = 0.05


def resolve_template(template: TemplateLike) -> FaceTemplate:
    """Return the template that a `template` argument selects.

    Parameters
    ----------
    template : {"face", "full"}, path, Scan, FaceTemplate or None
        A built-in name, or the user's own triangle mesh of a face, in any pose and unit. None is
        "face".

    Returns
    -------
    FaceTemplate
        A user's mesh keeps its vertex order and triangles, and takes the shape of the mean face.

    Raises
    ------
    ValueError
        If `template` is neither a built-in name nor an existing file.
    ScanError
        If the mesh is not a face, or over a third of its area lies off the template "full".

    Notes
    -----
    Clockwise triangles of a user's mesh are reversed. A vertex within 2 mm of the fit of "full" is
    projected onto the skin, which flattens the inner rims of eyelids and lips. A more distant one
    keeps its offset, and is never ``measured``.

    Examples
    --------
    >>> resolve_template("full")
    <FaceTemplate: 9577 vertices, 18816 triangles>
    """
    match template:
        case None:
            return face_template()
        case FaceTemplate():
            return template
        case Scan():
            return convert_mesh(template)
        case str() if template in TEMPLATE_NAMES:
            return face_template(template)
        case str() | os.PathLike():
            from skdsf.io import read_scan  # that package imports this one

            if not os.path.isfile(template):  # noqa: PTH113
                raise ValueError(
                    "template (--template) must be 'face', 'full' or the path of a mesh file, "
                    f"not {os.fspath(template)!r}."
                )
            return convert_mesh(read_scan(template))
    raise TypeError(
        "template must be 'face', 'full', a path, a Scan or a FaceTemplate, "
        f"not {type(template).__name__}."
    )


def _hash_mesh(mesh: Scan, max_off_skin: float = _MAX_OFF_SKIN_FRACTION) -> int:
    frame = () if mesh.frame is None else vars(mesh.frame).values()
    fields = mesh.vertices, mesh.triangles, mesh.nose_tip, max_off_skin, *frame
    return xxhash.xxh3_128_intdigest(
        b"".join(np.asarray(field).tobytes() for field in fields if field is not None)
    )


@cached(LRUCache(MAX_CACHED_TEMPLATES), key=_hash_mesh, lock=Lock())
@limit_library_threads()
def convert_mesh(mesh: Scan, max_off_skin: float = _MAX_OFF_SKIN_FRACTION) -> FaceTemplate:
    """Return `mesh` on the mean face. `max_off_skin` limits the area fraction off that face."""
    if mesh.triangles is None:
        raise ScanError(mesh.name, "a template needs triangles, but this is a point cloud.")
    full = face_template("full")
    try:
        fit = fit_scan(mesh, full, full, _locate_mesh(mesh), radius=None, refine=True)
    except ScanError as error:
        raise ScanError(mesh.name, f"it cannot be a template: {error.reason}") from None
    linear, shift, _ = superimpose_on_template(fit.vertices, full)
    fitted = fit.vertices @ linear + shift
    points = fit.sample_frame.to_face(mesh.vertices) @ linear + shift
    anchors = find_anchors(points, assemble_template(fitted, full.triangles))
    offsets = points - anchors.interpolate(fitted)
    offset_weights = smoothstep(np.linalg.norm(offsets, axis=1), *_SKIN_MM)
    # Vertices beyond the outline would otherwise collapse onto it.
    offset_weights[anchors.interpolate_mask(full.rings == N_FULL_RINGS)] = 1

    original = assemble_template(points, mesh.triangles)
    if (fraction := original.areas @ offset_weights) > max_off_skin:
        raise ScanError(
            mesh.name,
            f"it cannot be a template: {fraction:.0%} of its area lies off the face, and the "
            f"maximum is {max_off_skin:.0%}. Crop it to the skin between the ears, the "
            "hairline and the neck.",
        )
    vertices = anchors.interpolate(full.vertices) + offset_weights[:, None] * offsets
    mirror = _find_exact_mirror(points, vertices)
    if mirror is not None:
        vertices = (vertices + vertices[mirror] * MIRROR_SIGNS) / 2
    outward = anchors.interpolate(compute_vertex_normals(full.vertices, full))
    is_clockwise = np.vdot(compute_vertex_normals(points, original), outward) < 0
    return build_template(vertices, mesh.triangles[:, ::-1] if is_clockwise else mesh.triangles)


def _locate_mesh(mesh: Scan) -> FaceFrame:
    """Return the frame of a user's mesh. Its size has no meaning, so its unit may be arbitrary."""
    radius = float(np.sqrt(mesh.vertices.var(axis=0).sum())) or 1.0
    for mm_per_unit in None, _RMS_RADIUS_MM / radius:
        with suppress(ScanError):
            return locate_face(mesh, mm_per_unit=mm_per_unit)
    raise ScanError(mesh.name, "no face was found. Give one with a nose, eyes and a forehead.")


def _find_exact_mirror(points: np.ndarray, estimates: np.ndarray) -> np.ndarray | None:
    """Return each point's mirror index, or None if `points` have no plane of symmetry.

    `estimates` are the same points on the mean face, where that plane is approximately x = 0.
    """
    mirror = KDTree(estimates).query(estimates * MIRROR_SIGNS)[1]
    centred = points - points.mean(axis=0)
    tree = KDTree(centred)
    for _ in range(10):  # iterative closest points, over the planes through the centroid
        normal = np.linalg.svd(centred - centred[mirror], full_matrices=False)[2][0]
        distances, mirror = tree.query(centred - 2 * np.outer(centred @ normal, normal))
    is_involution = np.array_equal(mirror[mirror], np.arange(len(points)))
    return mirror if is_involution and distances.max() < _SYMMETRY_TOLERANCE_MM else None
