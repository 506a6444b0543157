"""Scanner effects on the results, and their detection by the audit, on simulated faces.

python -m benchmarks.scanners curves      # change in the curves and fields under each style
python -m benchmarks.scanners meshes      # change in the face mesh, also when moved or scaled
python -m benchmarks.scanners confounded  # one class in another style, and random labels
python -m benchmarks.scanners honest      # true labels, and two randomly assigned scanners
python -m benchmarks.scanners remedies    # random labels, after harmonizing the scans
python -m benchmarks.scanners transfer    # "best", trained on clean scans and given other styles
python -m benchmarks.scanners withheld    # predictions withheld for out-of-distribution faces
"""

import argparse
import warnings
from functools import partial

import numpy as np
import pandas as pd
from scipy.spatial.transform import Rotation

from benchmarks import styles
from skdsf import (
    DSFTransformer,
    FaceMeshExtractor,
    RadialCurveExtractor,
    Scan,
    Study,
    evaluate,
    make_dsf_classifier,
    predict_table,
    train,
)
from skdsf.datasets import make_faces
from skdsf.geometry import superimpose
from skdsf.study._audit import find_confounds

SEED = 7
N_STUDIES = 200
STYLES = {
    "noise of 0.05 mm": partial(styles.add_noise, mm=0.05),
    "noise of 0.3 mm": partial(styles.add_noise, mm=0.3),
    "smoothed once": partial(styles.smooth_mesh, passes=1),
    "smoothed 3 times": partial(styles.smooth_mesh, passes=3),
    "decimated to 2 mm": partial(styles.decimate_mesh, mm=2),
    "decimated to 4 mm": partial(styles.decimate_mesh, mm=4),
    "cloud": styles.to_point_cloud,
}
# Applied to a trained model and to the face mesh. They expect a scan in the face frame.
OTHER_SCANNERS = {
    **{name: STYLES[name] for name in ("decimated to 4 mm", "cloud", "smoothed 3 times")},
    "noise of 0.5 mm": partial(styles.add_noise, mm=0.5),
    "one view, from 20 degrees aside": partial(styles.simulate_single_view, yaw=20, pixel=1.5),
    "depth camera": styles.simulate_depth_camera,
}


def make_aligned_faces(n_subjects: int, seed: int = SEED) -> tuple[list[Scan], pd.DataFrame]:
    faces = make_faces(n_subjects, random_state=seed)
    scans = list(map(styles.to_face_frame, faces.scans, faces.frames, strict=True))
    return scans, pd.DataFrame({"subject": faces.subjects, "sex": faces.sex})


def measure_curve_change() -> pd.DataFrame:
    faces, rows = make_faces(20, random_state=SEED), {}
    for setting, extractor in {
        "default": RadialCurveExtractor(50),
        "1.5 mm, open nostrils": RadialCurveExtractor(50, smoothing=1.5, fill_nostrils=False),
    }.items():
        clean = extractor.transform(faces.scans)
        for name, style in STYLES.items():
            styled = extractor.transform([style(scan) for scan in faces.scans])
            row = {"rms mm": np.sqrt(((styled - clean) ** 2).sum(axis=-1).mean())}
            for mode in ("sym", "grad"):
                field = DSFTransformer(mode).fit(clean).transform
                row[f"{mode}, % more"] = 100 * (field(styled).mean() / field(clean).mean() - 1)
            rows[setting, name] = row
    return pd.DataFrame(rows).T


def measure_mesh_change() -> pd.DataFrame:
    scans, _ = make_aligned_faces(20)
    rotation = Rotation.from_rotvec([1, 2, 3]).as_matrix()
    cases = {
        "moved": lambda scan: Scan(scan.vertices @ rotation + 500, scan.triangles),
        "scaled by 0.7": partial(styles.scale_mesh, factors=(0.7, 0.7, 0.7)),
        "scaled by 1.2": partial(styles.scale_mesh, factors=(1.2, 1.2, 1.2)),
        **OTHER_SCANNERS,
    }
    extractor, rows = FaceMeshExtractor(mm_per_unit=1), {}
    clean = extractor.transform(scans)
    for name, style in cases.items():
        styled = extractor.transform(list(map(style, scans)))
        residuals = np.array(list(map(superimpose, styled, clean, strict=True))) - clean
        rms = np.sqrt((residuals**2).sum(axis=-1).mean(axis=-1))
        rows[name] = {"rms mm, mean": rms.mean(), "worst face": rms.max()}
    return pd.DataFrame(rows).T


def evaluate_confounded_labels() -> pd.DataFrame:
    faces, rows = make_faces(200, random_state=SEED), {}
    table = pd.DataFrame({"subject": faces.subjects, "y": np.arange(200) // 2 % 2})
    for name, style in STYLES.items():
        scans = [style(scan) if y else scan for scan, y in zip(faces.scans, table.y, strict=True)]
        study = Study(scans, table, target="y", skip_bad=True, allow_confounds=True)
        rows[name] = {"stopped": bool(study.check().findings)}
        for preset in () if rows[name]["stopped"] else ("best", "paper"):
            model = make_dsf_classifier(preset, random_state=0)
            rows[name][preset] = evaluate(model, study, cv=4).accuracy
    return pd.DataFrame(rows).T


def measure_audit_false_positives() -> pd.DataFrame:
    faces, rng = make_faces(1000, random_state=SEED, n_triangles=12_000), np.random.default_rng(0)
    table = pd.DataFrame({"subject": faces.subjects, "sex": faces.sex, "age": faces.age})

    def measure_quality(scans: list[Scan]) -> pd.DataFrame:
        study = Study(scans, table, skip_bad=True).check(FaceMeshExtractor())
        return study.quality.join(study.table)

    fine = measure_quality(faces.scans)
    coarse = measure_quality([styles.decimate_mesh(scan, 4) for scan in faces.scans])
    rows = []
    for scanners, pool in {
        "fine": fine,
        "coarse": coarse,
        "both": pd.concat([fine, coarse]),
    }.items():
        for n_subjects in (40, 200, 1000):
            for _ in range(N_STUDIES):
                shuffled = pool.sample(frac=1, random_state=rng)
                scans = shuffled.drop_duplicates("subject")[:n_subjects]
                row = {"scanners": scanners, "subjects": n_subjects}
                for name, kind in {"sex": "classes", "age": "number", "size": "number"}.items():
                    confounds = find_confounds(scans, scans[name], kind, np.arange(len(scans)))
                    row[f"% stopped for {name}"] = 100 * bool(confounds)
                rows.append(row)
    return pd.DataFrame(rows).groupby(["scanners", "subjects"]).mean()


def evaluate_harmonization() -> pd.DataFrame:
    scans, table = make_aligned_faces(160)
    table["y"] = np.arange(len(scans)) // 2 % 2
    coarse, identity = partial(styles.decimate_mesh, mm=6), lambda scan: scan
    cases = {
        "cropped at 86 mm; no remedy": (partial(styles.crop_mesh, mm=86), identity, None),
        "cropped at 86 mm; radius of 80": (partial(styles.crop_mesh, mm=86), identity, 80),
        "decimated to 4 mm; all to 6": (STYLES["decimated to 4 mm"], coarse, None),
        "smoothed 3 times; all to 6": (STYLES["smoothed 3 times"], coarse, None),
        "noise of 0.3 mm; all to 6": (STYLES["noise of 0.3 mm"], coarse, None),
    }
    rows = {}
    for name, (style, harmonize, radius) in cases.items():
        harmonized = [
            harmonize(style(scan) if y else scan) for scan, y in zip(scans, table.y, strict=True)
        ]
        study = Study(harmonized, table, target="y", skip_bad=True, allow_confounds=True)
        rows[name] = {}
        for preset in "best", "paper":
            model = make_dsf_classifier(preset, random_state=0)
            if radius:
                model[0].set_params(radius=radius)
            rows[name][preset] = 100 * evaluate(model, study, cv=4).accuracy
        rows[name] |= {"scans": len(study.scans), "stopped": bool(study.findings)}
    return pd.DataFrame(rows).T


def evaluate_transfer(n_train: int = 466, n_test: int = 300) -> pd.DataFrame:
    scans, table = make_aligned_faces(n_train + n_test, seed=101)
    study = Study(scans[:n_train], table[:n_train], target="sex")
    model = train(make_dsf_classifier("best"), study)
    is_male = (table["sex"][n_train:] == "M").to_numpy()
    cases = {"clean": lambda scan: scan, **OTHER_SCANNERS}
    scores = pd.DataFrame(
        {
            name: predict_table(model, list(map(style, scans[n_train:])), skip_bad=True)["score"]
            for name, style in cases.items()
        }
    )
    clean = scores["clean"]
    changes = scores.sub(clean, axis=0) / (clean[is_male].mean() - clean[~is_male].mean())
    is_correct = (scores > 0).eq(is_male, axis=0)
    return pd.DataFrame(
        {
            "labelled": scores.count(),
            "accuracy": 100 * is_correct.where(scores.notna()).mean(),
            "shift": changes.mean(),
            "scatter": changes.std(),
        }
    )


def count_withheld_predictions(n_train: int = 100, n_test: int = 100) -> pd.DataFrame:
    scans, table = make_aligned_faces(n_train + n_test)
    cases = {
        "unchanged": lambda scan: scan,
        "scaled by 0.75": partial(styles.scale_mesh, factors=(0.75, 0.75, 0.75)),
        "narrowed by a quarter": partial(styles.scale_mesh, factors=(0.75, 1, 1)),
        "covered by a hand": styles.add_occlusion,
    }
    warnings.filterwarnings("ignore", "As a whole, these")
    counts = {}
    for preset in "best", "paper":
        study = Study(scans[:n_train], table[:n_train], target="sex")
        model = train(make_dsf_classifier(preset, random_state=0), study)
        for name, style in cases.items():
            predictions = predict_table(model, list(map(style, scans[n_train:])), skip_bad=True)
            counts[name, preset] = predictions["predicted"].isna().sum()
    return pd.Series(counts).unstack()


def main() -> None:
    cases = {
        "curves": measure_curve_change,
        "meshes": measure_mesh_change,
        "confounded": evaluate_confounded_labels,
        "honest": measure_audit_false_positives,
        "remedies": evaluate_harmonization,
        "transfer": evaluate_transfer,
        "withheld": count_withheld_predictions,
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("case", choices=cases)
    print(cases[parser.parse_args().case]().round(2).to_string())


if __name__ == "__main__":
    main()
