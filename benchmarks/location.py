"""Accuracy of face location, and invariance of the curves to pose, unit and meshing.

    python -m benchmarks.location cohort FOLDER    # labels.csv: file, nose_tip, forward, up
    python -m benchmarks.location scans FOLDER     # index.csv: the same, and mm_per_unit
    python -m benchmarks.location variants FILE [FILE ...]

Vectors are three numbers separated by spaces.
"""

import argparse
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import trimesh
from scipy.spatial.transform import Rotation

from skdsf.io import read_scan
from skdsf.surface import FaceFrame, Scan, ScanError, locate_face, slice_face

N_MOTIONS = 20


def read_ground_truth(table: Path) -> Iterator[tuple[str, Scan, FaceFrame]]:
    for row in pd.read_csv(table).fillna({"mm_per_unit": 1}).to_dict("records"):
        vectors = [np.array(row[key].split(), float) for key in ("nose_tip", "forward", "up")]
        frame = FaceFrame(*vectors, row.get("mm_per_unit", 1))
        yield row["file"], read_scan(table.parent / row["file"]), frame


def compute_angular_error(estimated: FaceFrame, true_frame: FaceFrame) -> float:
    """Return the larger of the errors in forward and in up."""
    cosine = min(estimated.forward @ true_frame.forward, estimated.up @ true_frame.up, 1)
    return float(np.degrees(np.arccos(cosine)))


def apply_random_pose(scan: Scan, true_frame: FaceFrame, seed: int) -> tuple[Scan, FaceFrame]:
    rng = np.random.default_rng(seed)
    _, up, forward = Rotation.from_quat(rng.normal(size=4)).as_matrix()
    frame = FaceFrame(
        rng.normal(0, 500, 3) / true_frame.mm_per_unit, forward, up, true_frame.mm_per_unit
    )
    return Scan(frame.to_scan(true_frame.to_face(scan.vertices)), scan.triangles), frame


def compute_rms(difference: np.ndarray) -> float:
    return float(np.sqrt((difference**2).sum(axis=-1).mean()))


def score_cohort(directory: Path) -> pd.DataFrame:
    errors, angles, n_rejected = [], [], 0
    for _, scan, true_frame in read_ground_truth(directory / "labels.csv"):
        try:
            estimated = slice_face(scan).frame
        except ScanError:
            n_rejected += 1
        else:
            errors.append(true_frame.to_face(estimated.nose_tip))
            angles.append(compute_angular_error(estimated, true_frame))
    distances, offset = np.linalg.norm(errors, axis=1), np.median(errors, axis=0)
    metrics = {
        "within 5 mm": (distances <= 5).sum(),
        "further": (distances > 5).sum(),
        "refused": n_rejected,
        "worst mm": distances.max(),
        "offset mm": np.linalg.norm(offset),
        "median mm, less offset": np.median(np.linalg.norm(errors - offset, axis=1)),
        "median degrees": np.median(angles),
    }
    return pd.DataFrame([metrics], index=[directory.name])


def score_scans(directory: Path) -> pd.DataFrame:
    rows = []
    for name, stored, true_frame in read_ground_truth(directory / "index.csv"):
        for scan, frame in [
            (stored, true_frame),
            *(apply_random_pose(stored, true_frame, i) for i in range(N_MOTIONS)),
        ]:
            row = {"file": name, "located": False, "extracted": False}
            with suppress(ScanError):
                estimated = locate_face(scan)
                error = np.linalg.norm(frame.to_face(estimated.nose_tip))
                row |= {
                    "located": True,
                    "mm": error,
                    "degrees": compute_angular_error(estimated, frame),
                }
                slice_face(Scan(scan.vertices, scan.triangles, frame=estimated))
                row["extracted"] = True
            rows.append(row)
    summary = {"located": "sum", "extracted": "sum", "mm": "max", "degrees": "max"}
    return pd.DataFrame(rows).groupby("file", sort=False).agg(summary)


def score_variants(path: Path) -> pd.DataFrame:
    """Return the rms change in one mesh's curves, in mm, for each alternative representation."""
    scan = read_scan(path)
    curves, frame, *_ = slice_face(scan)
    mesh = trimesh.Trimesh(frame.to_face(scan.vertices), scan.triangles, process=False)
    subdivided, triangles = trimesh.remesh.subdivide_to_size(mesh.vertices, mesh.faces, 1.5)
    _, cell = np.unique(np.floor(subdivided / 2), axis=0, return_inverse=True)
    merged = pd.DataFrame(subdivided).groupby(cell).mean().to_numpy()
    variant_scans = {
        "moved": apply_random_pose(scan, frame, 0)[0],
        "inches": Scan((mesh.vertices / 25.4).astype(np.float32), mesh.faces),
        "unwelded": Scan(mesh.triangles.reshape(-1, 3), np.arange(mesh.faces.size).reshape(-1, 3)),
        "remeshed at 2 mm": Scan(merged, cell[triangles]),
        "cloud at 1 mm": Scan(trimesh.sample.sample_surface(mesh, int(mesh.area), seed=0)[0]),
    }
    changes = {
        name: compute_rms(slice_face(variant).curves - curves)
        for name, variant in variant_scans.items()
    }
    return pd.DataFrame([changes], index=[path.name])


def main() -> None:
    cases = {"cohort": score_cohort, "scans": score_scans, "variants": score_variants}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("case", choices=cases)
    parser.add_argument("paths", nargs="+", type=Path)
    options = parser.parse_args()
    print(pd.concat(map(cases[options.case], options.paths)).round(2).to_string())


if __name__ == "__main__":
    main()
