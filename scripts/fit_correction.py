"""Fit skdsf/surface/registration/correction.npz to simulated scans of known correspondence.

    python -m scripts.fit_correction MODELS COMPOSITES [--without NAME] [--cache DIR] [--out FILE]

MODELS holds the face models that face_models.py reads, and COMPOSITES the PLY meshes of facefuns.
Saved models depend on the correction, so a new fit needs a new release.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
from joblib import Memory
from scipy import linalg, sparse
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

import skdsf.surface.registration
from scripts import face_models
from skdsf.surface import FaceFrame, ScanError, face_template
from skdsf.surface._interpolation import Anchors
from skdsf.surface.registration._correction_features import (
    N_CHANNELS,
    Sites,
    Surface,
    compute_tangents,
    describe_surface,
)
from skdsf.surface.registration._deformation import _select_sites
from skdsf.surface.registration._fitting import fit_face
from skdsf.surface.registration._prior import compute_feature_weights
from skdsf.surface.registration._superimposition import superimpose_on_template

CREDITS = """Fitted by scripts/fit_correction.py to faces drawn from ICT FaceKit (USC Institute for
Creative Technologies, MIT licence), GNM Head (Google, Apache-2.0), MakeHuman (CC0, with Mika
Suominen's face units) and the composites of facefuns (Iris Holzleitner, MIT licence)."""
# The number of heads from each model, and their weight. GNM's faces vary least, so weigh most.
POPULATIONS = {"ict": (480, 2), "makehuman": (480, 1.2), "gnm": (220, 9), "composites": (160, 1.5)}
N_STAGES = 4
PROBE_SPACING, CONTROL_SPACING = (3.5, 7.5), (5.0, 11.0)  # mm: on the features, and elsewhere
CHANNEL_RADIUS_MM, POSITION_RADIUS_MM = 20.0, 40.0  # of the features that a control's ridge reads
N_COMPONENTS, COMPONENT_SCALE = 200, 3.0  # the whole face's principal components, which all read
PENALTY = 0.05
MAX_ERROR = 4.0  # in lattice units; limits the influence of a failed fit
# Each head is scanned twice, and the difference between the scans is a training row too. A second
# scanner must not move the mesh, and a warp must move it in full.
SCANNER_WEIGHTS, WARP_WEIGHT = (2.0, 9.0), 1.0  # the former on the features, and elsewhere
# A regression shrinks towards the mean face, most at the outer eye corners, which scanners blur.
FEATURE_GAIN, OUTER_EYE_GAIN = 1.2, 1.45
TEMPLATE = face_template()


class Example(NamedTuple):
    """A fitted scan, in the template's pose and size."""

    surface: Surface
    truth: np.ndarray  # (n_vertices, 3): where the vertices should lie
    weight: float


def fit_scan_pair(model: face_models.FaceModel, seed: tuple[int, int]) -> list[tuple] | None:
    """Return (mesh, measured, head) for two scans of a head, or None if either is refused.

    The second scan is from another scanner if the head's number is even, and otherwise warped.
    """
    rng, is_warped, fits = np.random.default_rng(seed), seed[1] % 2 == 1, []
    first = face_models.draw_head(model, rng)
    if not is_warped and rng.random() < 0.5:
        first += face_models.draw_warp(model.mean, rng)
    second = first + is_warped * face_models.draw_warp(model.mean, rng)
    for head, is_degraded in (first, False), (second, not is_warped):
        scan = face_models.simulate_scan(head, model.triangles, rng, is_degraded)
        nose = head[np.linalg.norm(model.mean, axis=1) < 12]
        frame = FaceFrame(nose[nose[:, 2].argmax()], [0, 0, 1], [0, 1, 0], 1.0)
        try:
            samples, fit, measured = fit_face(scan, TEMPLATE, frame, None, refine=False)
        except ScanError:
            return None
        mesh = samples.frame.to_scan(fit.vertices)
        linear, shift, _ = superimpose_on_template(mesh, TEMPLATE)
        fits.append(
            (np.float32(mesh @ linear + shift), measured, np.float32(head @ linear + shift))
        )
    return fits


def build_examples(fits: list[tuple], weight: float) -> list[Example]:
    """Return one model's examples. A vertex belongs on the anatomy where it lands on average."""
    meshes, masks, heads = map(np.array, zip(*fits, strict=True))
    mean_mesh, mean_head = meshes.mean(axis=0), heads.mean(axis=0)
    distances, indices = KDTree(mean_head).query(mean_mesh, 6)
    weights = np.float32(1 / (distances + 0.3) ** 2)
    anchors = Anchors(indices, weights / weights.sum(axis=1, keepdims=True))
    examples, rng = [], np.random.default_rng(len(fits))
    for index, (mesh, mask, head) in enumerate(zip(meshes, masks, heads, strict=True)):
        if index % 2 == 0:  # both scans of a pair get the same detail
            detail = face_models.draw_detail(TEMPLATE.vertices, rng)
        truth = mean_mesh + anchors.interpolate(head - mean_head)
        examples.append(Example(describe_surface(mesh + detail, mask), truth + detail, weight))
    return examples


def fit_cascade(examples: list[Example], is_warp_pair: np.ndarray) -> dict[str, np.ndarray]:
    """Return the arrays of correction.npz. Consecutive `examples` are pairs."""
    sites = Sites(*(_select_sites(TEMPLATE, *mm) for mm in (PROBE_SPACING, CONTROL_SPACING)))
    to_lattice = np.linalg.pinv(compute_tangents()[sites.controls])
    on_features = np.minimum(1.6 * compute_feature_weights(TEMPLATE.vertices[sites.controls]), 1)
    row_weights = np.repeat([example.weight for example in examples], 2)
    offsets, stages = np.zeros((len(examples), len(sites.controls), 2), np.float32), []
    for _ in range(N_STAGES):
        features, targets = [], []
        for (surface, truth, _), offset in zip(examples, offsets, strict=True):
            errors = truth[sites.controls] - sites.sample_controls(surface, offset)
            features.append(sites.compute_features(surface, offset))
            targets.append(sites.split_sides(np.vecmat(errors, to_lattice)))
        X, Y = np.concatenate(features), np.float32(np.concatenate(targets))
        print(f"rms error in lattice units: {np.sqrt(np.square(Y).mean()):.3f}", flush=True)
        Y = Y.clip(-MAX_ERROR, MAX_ERROR)
        weights = fit_stage(X, Y, row_weights, is_warp_pair, sites, on_features).astype(np.float16)
        predictions = X @ weights.astype(np.float32)
        stages.append((weights, (Y - predictions).mean(axis=0)))
        predictions = (predictions + stages[-1][1]).reshape(len(examples), -1)
        offsets += np.array([sites.merge_sides(sides) for sides in predictions])
    weights, intercepts = map(np.array, zip(*stages, strict=True))
    is_used = weights.any(axis=0).T  # the stages are stored as CSR matrices with one pattern
    pattern = sparse.csr_array(is_used)
    arrays = {"weights": weights.mT[:, is_used], "intercepts": intercepts}
    arrays |= {"columns": pattern.indices.astype(np.int16), "row_starts": pattern.indptr}
    x, y, _ = TEMPLATE.vertices[sites.controls].T
    gains = np.interp(np.abs(x) * (y > 18), [22, 38], [FEATURE_GAIN, OUTER_EYE_GAIN])
    gains = 1 + ((gains - 1) * on_features)[:, None]
    return arrays | {"gains": gains, "probes": sites.probes, "controls": sites.controls}


def fit_stage(
    X: np.ndarray,
    Y: np.ndarray,
    row_weights: np.ndarray,
    is_warp_pair: np.ndarray,
    sites: Sites,
    on_features: np.ndarray,
) -> np.ndarray:
    """Return the weights of one ridge for each control, on the features around it."""
    positions = np.s_[N_CHANNELS * len(sites.probes) : X.shape[1]]
    components = linalg.eigh(np.cov(X[:, positions].T))[1][:, -N_COMPONENTS:] * COMPONENT_SCALE
    table = np.c_[X, X[:, positions] @ components.astype(np.float32), Y]
    table -= table.mean(axis=0)
    table *= np.sqrt(row_weights / row_weights.mean())[:, None]
    centres = TEMPLATE.vertices[sites.controls[sites.left]]
    is_read = np.c_[
        (cdist(centres, TEMPLATE.vertices[sites.probes]) < CHANNEL_RADIUS_MM).repeat(N_CHANNELS, 1),
        (cdist(centres, TEMPLATE.vertices[sites.controls]) < POSITION_RADIUS_MM).repeat(3, 1),
        np.ones((len(centres), N_COMPONENTS), bool),
    ]
    used = np.flatnonzero(is_read.any(axis=0))  # omits most of the right side
    table = table.take(np.r_[used, -Y.shape[1] : 0], axis=1)
    differences = np.diff(table.reshape(-1, 2, 2, table.shape[1]), axis=1)
    moments, by_scanner, by_warp = (
        rows.T @ rows / len(rows)
        for block in (table, differences[~is_warp_pair], differences[is_warp_pair])
        for rows in [block.reshape(-1, table.shape[1])]
    )
    moments += WARP_WEIGHT * by_warp
    weights = np.zeros((is_read.shape[1], Y.shape[1]))
    for index, control in enumerate(sites.left):
        inputs, outputs = np.flatnonzero(is_read[index, used]), 2 * index + np.arange(2)
        cells = np.ix_(inputs, np.r_[inputs, len(used) + outputs])
        scanner_weight = np.interp(on_features[control], [0, 1], SCANNER_WEIGHTS[::-1])
        system = moments[cells] + scanner_weight * by_scanner[cells]
        weights[np.ix_(used[inputs], outputs)] = linalg.solve(
            system[:, :-2] + PENALTY * np.eye(len(inputs)), system[:, -2:], assume_a="pos"
        )
    weights[positions] += components @ weights[-N_COMPONENTS:]
    return weights[:-N_COMPONENTS]


def main() -> None:
    """Draw and register the heads, fit the cascade, and write it."""
    default_path = Path(skdsf.surface.registration.__file__).with_name("correction.npz")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path)
    parser.add_argument("composites", type=Path)
    parser.add_argument("--without", choices=POPULATIONS, help="a population to leave out")
    parser.add_argument("--cache", help="a directory for the registered scans")
    parser.add_argument("--out", type=Path, default=default_path)
    options = parser.parse_args()
    fit_pairs = Memory(options.cache, verbose=0).cache(fit_population)
    examples, is_warp_pair = [], []
    for number, (name, (n_heads, weight)) in enumerate(POPULATIONS.items()):
        if name != options.without:
            directory = options.composites if name == "composites" else options.models
            pairs = fit_pairs(name, directory, number, n_heads)
            examples += build_examples([fit for pair in pairs.values() for fit in pair], weight)
            is_warp_pair += [index % 2 == 1 for index in pairs]
    arrays = fit_cascade(examples, np.array(is_warp_pair))
    np.savez_compressed(options.out, credits=CREDITS, **arrays)


def fit_population(name: str, directory: Path, seed: int, n_heads: int) -> dict[int, list[tuple]]:
    """Return `fit_scan_pair` by the head's number, for the heads that are not refused."""
    model = getattr(face_models, f"load_{name}")(directory)
    return {
        index: pair for index in range(n_heads) if (pair := fit_scan_pair(model, (seed, index)))
    }


if __name__ == "__main__":
    main()
