"""Save small models, and their outputs, in a directory named after this version and format.

Run it once before a release. Do not change the directories of released versions: every later
version must load their models and give the same outputs. All the faces are simulated.
"""

from pathlib import Path

import numpy as np
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import skdsf
from skdsf.datasets import make_faces
from skdsf.model_selection import fit_with_groups
from skdsf.persistence._file import FORMAT_VERSION
from skdsf.presets import PRESETS

GRID = {"n_curves": 12, "n_points": 16}


def make_models() -> dict:
    """Return each preset, and every other estimator in a pipeline such as the docs show."""
    models = {name: skdsf.make_dsf_classifier(name, random_state=0) for name in PRESETS}
    forest = skdsf.SubjectForestClassifier(10, random_state=0)
    points = skdsf.CurveCoordinates((6, 4))
    members = [("svm", skdsf.DimorphismScore(SVC())), ("logistic", LogisticRegression())]
    views = [
        (mode, make_pipeline(skdsf.DSFTransformer(mode), skdsf.CFSSelector(), forest))
        for mode in ("avg", "grad")
    ]
    steps = {
        "views": [skdsf.MaxVoteFusion(views, "mean")],
        "score": [skdsf.DimorphismScore(make_pipeline(points, skdsf.SubjectRidgeClassifier()))],
        "forest": [skdsf.DSFTransformer("grad"), skdsf.CFSSelector(), forest],
        "grouped": [points, skdsf.SDGroupedForest(forest, strategy="low", quantile=0.5)],
        "fusion": [points, StandardScaler(), skdsf.MaxVoteFusion(members, "mean")],
        "regression": [skdsf.DSFTransformer(output=("vector", "size")), PCA(3), RidgeCV()],
    }
    for name, later_steps in steps.items():
        models[name] = clone(make_pipeline(skdsf.RadialCurveExtractor(), *later_steps))
    for model in models.values():
        if uses_curves(model):
            model[0].set_params(**GRID)
    return models


def uses_curves(model) -> bool:
    return isinstance(model[0], skdsf.RadialCurveExtractor)


def fit_model(name: str, model, faces):
    y = (faces.sex == "M") + faces.subjects / 1000 if name == "regression" else faces.sex
    return fit_with_groups(model, faces.scans, y, faces.subjects)


def compute_outputs(model, X) -> np.ndarray:
    return model.predict_proba(X) if hasattr(model, "predict_proba") else model.predict(X)


def main() -> None:
    output_directory = Path(__file__).parent / f"{skdsf.__version__}-format-{FORMAT_VERSION}"
    output_directory.mkdir(exist_ok=True)
    faces = make_faces(30, random_state=0)
    curves = skdsf.RadialCurveExtractor(**GRID).transform(make_faces(6, random_state=1).scans)
    scans = make_faces(4, random_state=2, n_triangles=3000).scans
    expected = {"curves": curves, "triangles": scans[0].triangles.astype(np.uint16)}
    expected["vertices"] = np.array([scan.vertices for scan in scans], np.float32)
    scans = [skdsf.Scan(vertices, expected["triangles"]) for vertices in expected["vertices"]]
    for name, model in make_models().items():
        skdsf.save_model(fit_model(name, model, faces), output_directory / f"{name}.skdsf")
        if uses_curves(model):
            expected[name] = compute_outputs(model[1:], curves)
        expected[f"{name} of scans"] = compute_outputs(model, scans)
    np.savez_compressed(output_directory / "expected.npz", **expected)


if __name__ == "__main__":
    main()
