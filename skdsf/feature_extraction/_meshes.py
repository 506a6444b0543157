"""Face meshes from scans."""

import functools
from typing import Any

import numpy as np
from sklearn.utils import Bunch

from skdsf.extraction import CacheLocation, Measure
from skdsf.feature_extraction._extractor import ScanExtractor
from skdsf.feature_extraction._mesh_features import MeshFeatures
from skdsf.feature_extraction._procrustes import Procrustes
from skdsf.feature_extraction._templates import get_core_weights
from skdsf.feature_extraction._training_range import learn_range
from skdsf.model_selection import iter_estimators
from skdsf.surface import (
    FaceTemplate,
    Scan,
    TemplateLike,
    check_crop,
    face_template,
    register_face,
    resolve_template,
)


class FaceMeshExtractor(ScanExtractor):
    """Fit one template to the face in each scan, so that a vertex is the same anatomy on all.

    The result has shape (n_scans, n_vertices, 3), in mm, in the frame of the radial curves.
    `skdsf.surface.face_template` gives its triangles. Nothing is learnt, so the meshes of two
    studies can be compared. A scan is located once for its curves and its mesh together.

    Parameters
    ----------
    template : {"face", "full"}, path, Scan or FaceTemplate, optional
        The mesh to fit, as for `skdsf.surface.register_face`. By default, that of the `Study`, or
        else "face". `save_model` stores the mesh itself, so its file is not needed again.
    refine : bool, default=True
        End with the stage that follows the eyelids and lips. Models that were saved before that
        stage existed have False, so that their scores do not change.
    radius : float, optional
        First cut each scan to this many mm from its nose tip, from 70 to 150; the rest of the mesh
        is then estimated. It is the remedy when some scans were cropped closer than others.
    mm_per_unit : float, optional
        The scans' unit. By default the fit decides between mm, cm, inches and metres.
    memory : path, optional
        A directory that caches meshes between runs, shared by workers. They are biometric data.
    n_jobs : int, optional
        Threads, or the workers of an active joblib backend; -1 means all.

    See Also
    --------
    skdsf.surface.register_face : One scan's mesh, with its landmarks and what was estimated.

    Examples
    --------
    >>> from skdsf.datasets import make_faces
    >>> meshes = FaceMeshExtractor().transform(make_faces(2, random_state=0).scans)
    >>> meshes.shape
    (2, 5941, 3)
    """

    def __init__(
        self,
        *,
        template: TemplateLike = None,
        refine: bool = True,
        radius: float | None = None,
        mm_per_unit: float | None = None,
        memory: CacheLocation = None,
        n_jobs: int | None = None,
    ) -> None:
        self.template = template
        self.refine = refine
        self.radius = radius
        self.mm_per_unit = mm_per_unit
        self.memory = memory
        self.n_jobs = n_jobs

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the vertices."""
        n_vertices = len(resolve_template(self.template).vertices)
        return np.array([f"vertex{k}" for k in range(n_vertices)], dtype=object)

    def build_measure(self) -> Measure:
        """Validate the parameters, and return the function from a located scan to its mesh."""
        if not isinstance(self.refine, bool | np.bool_):
            raise ValueError(f"refine must be True or False, not {self.refine!r}.")
        radius = None if self.radius is None else check_crop(self.radius)
        template = resolve_template(self.template)
        return functools.partial(measure_mesh, template=template, radius=radius, refine=self.refine)

    def _learn_range(self, faces: np.ndarray) -> Bunch | None:
        return learn_range(faces, get_core_weights(resolve_template(self.template)) > 0)


def set_default_template(model: Any, template: FaceTemplate) -> None:
    """Give `template` to each step of an unfitted `model` that takes one and has none."""
    if template == face_template():
        return
    for step in iter_estimators(model, fitted=False):
        takes_template = isinstance(step, FaceMeshExtractor | MeshFeatures | Procrustes)
        if takes_template and step.template is None:
            step.template = template


def check_model_template(model: Any, template: TemplateLike) -> None:
    """Raise if `template` is given, and `model` registers scans with another."""
    for step in iter_estimators(model) if template is not None else ():
        if isinstance(step, FaceMeshExtractor):
            expected, given = resolve_template(step.template), resolve_template(template)
            if expected != given:
                raise ValueError(
                    f"The model has another template ({len(expected.vertices):,} vertices) than "
                    f"this one ({len(given.vertices):,}). It keeps its own: omit template "
                    "(--template)."
                )


def measure_mesh(scan: Scan, **options: Any) -> dict[str, Any]:
    """Call `register_face`, and return the mesh in the frame of the face."""
    mesh = register_face(scan, guides=scan.guides, **options)
    return {
        "points": mesh.frame.to_face(mesh.vertices).astype(np.float32),
        "measured": mesh.measured,
        "residual": mesh.residual,
        "unexplained": mesh.unexplained,
    }
