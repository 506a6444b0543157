"""A morph of a large scan in memory, and how much of an amount a new registration recovers.

python -m benchmarks morphs                    # times
python -m benchmarks.morphs ANALYSIS SCAN...   # recovery of each term of an analysis directory
"""

import itertools
import sys
from collections.abc import Iterator

import pandas as pd

import skdsf
from benchmarks.harness import Row, measure_time
from skdsf.datasets import make_faces
from skdsf.geometry import superimpose
from skdsf.io import encode_mesh
from skdsf.morphometrics import fit_morph, read_shape_model, select_effect
from skdsf.plotting import render_scan
from skdsf.surface import register_face

N_VERTICES = 300_000
AMOUNTS = [-1, -0.5, 0.5, 1]


def run_benchmarks() -> Iterator[Row]:
    faces = make_faces(12, random_state=0, n_triangles=5000)
    table = pd.DataFrame({"subject": faces.subjects, "sex": faces.sex})
    scan = make_faces(1, random_state=100, n_triangles=2 * N_VERTICES, color=True).scans[0]
    shifts = itertools.count(1)  # a new scan each time, so that no registration is cached
    for template in "full", "face":
        study = skdsf.Study(faces.scans, table, template=template)
        analysis = skdsf.analyze(study, "sex", n_permutations=1)

        def morph_new_scan(analysis=analysis):
            skdsf.morph_scan(scan.with_vertices(scan.vertices + next(shifts)), analysis, "sex")

        case = f'A morph of {len(scan.vertices):,} vertices, template "{template}"'
        yield Row(case, measure_time(morph_new_scan, 3), note="registration included")
    morph = fit_morph(scan, select_effect(analysis, "sex", False, None, None), None)
    yield Row("A further amount", measure_time(lambda: morph.apply_amount(0.5)))
    yield Row("A render", measure_time(lambda: render_scan(scan, frame=morph.frame), 1))
    yield Row("Encoding as OBJ", measure_time(lambda: encode_mesh(scan, "obj"), 1))


def print_recovery(directory: str, paths: list[str]) -> None:
    """Print the measured change along each effect, as a fraction of the amount."""
    model = read_shape_model(directory)
    areas = model.template.areas
    print("scan", "term", *AMOUNTS, sep="\t")
    for path, (term, effect) in itertools.product(paths, model.effects.items()):
        scans = skdsf.morph_scan(path, model, term, [0, *AMOUNTS])
        meshes = [register_face(scan, template=model.template).vertices for scan in scans]
        original, *morphs = superimpose(meshes, model.face, areas)
        weighted = areas[:, None] * effect.displacement
        changes = ((morphs - original) * weighted).sum(axis=(1, 2))
        fractions = changes / (weighted * effect.displacement).sum() / AMOUNTS
        print(path, term, *fractions.round(2), sep="\t")


if __name__ == "__main__":
    print_recovery(sys.argv[1], sys.argv[2:])
