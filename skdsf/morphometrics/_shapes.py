"""A study's meshes as sizes and Procrustes shapes, with their principal components."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

from skdsf.morphometrics._design import Design
from skdsf.morphometrics._maps import compute_coverage, pool_rows
from skdsf.morphometrics._precision import subtract_mean
from skdsf.surface import FaceTemplate

# Up to this many subjects, the components are a lossless rotation. Beyond it, truncation makes the
# time linear in the number of subjects, and loses little variance because meshes are smooth.
MAX_COMPONENTS = 500
_RANK_TOLERANCE = 1e-12  # relative to the first component's variance


class Shapes(NamedTuple):
    """Shape data with one row per scan, per subject or per within-subject contrast."""

    coordinates: np.ndarray  # (n, 3 * n_vertices), in mm from the subjects' mean
    components: np.ndarray  # (n, n_components), of the region's coordinates
    sizes: np.ndarray
    coverage: np.ndarray  # (n, n_vertices): the fraction of scans in which a vertex was measured
    region: np.ndarray  # (n_vertices,): the mask of the vertices that are analysed

    @property
    def displacements(self) -> np.ndarray:
        """The coordinates, as (n, n_vertices, 3)."""
        return self.coordinates.reshape(len(self.coordinates), -1, 3)

    def select_rows(self, mask: np.ndarray) -> Shapes:
        """Return the rows in `mask`, without copying if it selects all."""
        if mask.all():
            return self
        coordinates, components, sizes, coverage = (field[mask] for field in self[:-1])
        return Shapes(coordinates, components, sizes, coverage, self.region)

    def compute_rms(self, coordinates: np.ndarray) -> np.ndarray:
        """Return the root mean square displacement in the region, for each row of `coordinates`."""
        return np.sqrt(3 * np.square(select_region(coordinates, self.region)).mean(axis=-1))


class Sample(NamedTuple):
    """A study's superimposed meshes."""

    face: np.ndarray  # the Procrustes mean of one scan per subject, (n_vertices, 3)
    mean: np.ndarray  # the mean of the subjects' means, from which coordinates are measured
    scans: Shapes
    subject_means: Shapes
    changes: Shapes | None  # the design's within-subject contrasts, if it has terms for them
    axes: np.ndarray  # (n_components, 3 * n_region_vertices): those of the subjects' components
    subjects: np.ndarray  # each scan's subject index
    template: FaceTemplate


def build_sample(
    aligned: np.ndarray,
    face: np.ndarray,
    sizes: np.ndarray,
    measured: np.ndarray,
    region: np.ndarray,
    design: Design,
    template: FaceTemplate,
) -> Sample:
    """Centre the `aligned` meshes in place, pool them, and compute their principal components."""
    per_scan, measured = aligned.reshape(len(aligned), -1), measured & region
    mean = subtract_mean(per_scan, design.pooling.mean(axis=0))
    is_identity = np.array_equal(design.subjects, np.arange(len(per_scan)))
    per_subject = per_scan if is_identity else pool_rows(design.pooling, per_scan)

    def build_shapes(table: np.ndarray, pooling: sparse.csr_array) -> tuple[Shapes, np.ndarray]:
        components, axes = compute_principal_components(select_region(table, region))
        coverage = compute_coverage(pooling, measured)
        return Shapes(table, components, pooling @ sizes, coverage, region), axes

    subject_means, axes = build_shapes(per_subject, design.pooling)
    scans = Shapes(per_scan, select_region(per_scan, region) @ axes.T, sizes, measured, region)
    changes = None
    if design.within_terms:
        changes, _ = build_shapes(pool_rows(design.changes, per_scan), design.changes)
    return Sample(
        face, mean.reshape(-1, 3), scans, subject_means, changes, axes, design.subjects, template
    )


def select_region(coordinates: np.ndarray, region: np.ndarray) -> np.ndarray:
    """Return the columns of the vertices in `region`, without copying if it has all."""
    return coordinates if region.all() else coordinates[..., region.repeat(3)]


def compute_principal_components(centred: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a centred table's scores, (n_rows, n_components), and their unit axes as rows."""
    if len(centred) <= MAX_COMPONENTS:
        # With far fewer subjects than coordinates, this is much faster than an SVD.
        centred = centred.astype(float)
        eigenvalues, vectors = np.linalg.eigh(centred @ centred.T)
        order = np.flatnonzero(eigenvalues > _RANK_TOLERANCE * eigenvalues[-1])[::-1]
        vectors, norms = vectors[:, order], np.sqrt(eigenvalues[order])
        axes = (vectors / norms).T @ centred
    else:
        single = centred.astype(np.float32, copy=False)
        vectors, norms, axes = randomized_svd(
            single, MAX_COMPONENTS, n_iter=1, transpose=True, random_state=0
        )
    # A component's sign is arbitrary. This choice is the same on every processor.
    signs = np.sign(vectors[np.abs(vectors).argmax(axis=0), np.arange(len(norms))])
    return vectors.astype(float) * norms * signs, (axes * signs[:, None]).astype(np.float32)
