from dataclasses import replace

import numpy as np
import pytest

from skdsf.datasets import make_faces
from skdsf.surface import FaceFrame, Scan, face_template, slice_face


@pytest.fixture(scope="session")
def face():
    """A noiseless face in canonical pose, with its frame set."""
    faces = make_faces(1, random_state=0, n_triangles=8000, noise=0)
    vertices = faces.frames[0].to_face(faces.scans[0].vertices)
    frame = FaceFrame(np.zeros(3), [0, 0, 1], [0, 1, 0])
    return Scan(vertices, faces.scans[0].triangles, name="face", frame=frame)


@pytest.fixture(scope="session")
def located(face):
    """The slices of `face` with an estimated frame."""
    return slice_face(Scan(face.vertices, face.triangles), n_curves=24, n_points=40)


@pytest.fixture(scope="session")
def crop_face(face):
    """Return a function that keeps the face's triangles where a predicate of x, y and z holds."""

    def crop(predicate, **keywords):
        mask = predicate(*face.vertices.T)[face.triangles].all(axis=1)
        used, triangles = np.unique(face.triangles[mask], return_inverse=True)
        return Scan(face.vertices[used], triangles.reshape(-1, 3), **keywords)

    return crop


@pytest.fixture(scope="session")
def select_vertices():
    """Return a function that restricts the default template to a symmetric set of `indices`."""

    def select(indices):
        template, new_indices = face_template(), np.arange(len(indices), dtype=np.int32)
        lookup = np.full(len(template.vertices), -1, np.int32)
        lookup[indices] = new_indices
        triangles, neighbours = lookup[template.triangles], lookup[template.neighbours[indices]]
        return replace(
            template,
            vertices=template.vertices[indices],
            triangles=triangles[(triangles >= 0).all(axis=1)],
            mirror=lookup[template.mirror[indices]],
            areas=template.areas[indices] / template.areas[indices].sum(),
            neighbours=np.where(neighbours >= 0, neighbours, new_indices[:, None]),
            rings=template.rings[indices],
            lattice_coordinates=template.lattice_coordinates[indices],
        )

    return select
