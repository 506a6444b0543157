from dataclasses import replace

import pytest
from sklearn.utils import Bunch

from skdsf import RadialCurveExtractor
from skdsf.datasets import make_faces


@pytest.fixture(scope="session")
def repeat_faces():
    dataset = make_faces(12, 2, random_state=0, n_triangles=5000)
    dataset.scans = [
        replace(s, frame=f) for s, f in zip(dataset.scans, dataset.frames, strict=True)
    ]
    return Bunch(**dataset, curves=RadialCurveExtractor(12, 12).transform(dataset.scans))
