"""
Mean faces, a geodesic and mesh export
======================================

Average simulated women and men, exaggerate their difference, and save it as a coloured mesh.
"""

# %%
# The means are of face meshes, whose vertices correspond anatomically across subjects.
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

import skdsf
from skdsf.datasets import make_faces
from skdsf.feature_extraction import face_geodesic, mean_face
from skdsf.io import read_scan, write_mesh
from skdsf.plotting import mesh_colors, plot_class_means, plot_components, plot_geodesic
from skdsf.surface import face_template

faces = make_faces(60, random_state=0)
study = skdsf.Study(faces.scans, pd.DataFrame({"subject": faces.subjects, "sex": faces.sex}))
analysis = skdsf.analyze(study, "sex")
plot_class_means(analysis)
plt.show()

# %%
# The means differ, and the distributions overlap.
plot_components(analysis)
plt.show()

# %%
# Any values can colour a face's vertices. The PLY file opens in MeshLab.
face = analysis.dimorphism.face_at(1.5)
colors = mesh_colors(face, analysis.maps["sex"]["effect_mm"])
with tempfile.TemporaryDirectory() as directory:
    file = Path(directory) / "masculine.ply"
    write_mesh(file, skdsf.Scan(face, face_template().triangles), colors)
    print(len(read_scan(file).vertices), "coloured vertices")

# %%
# The paper's method has its own mean, of radial curves matched elastically, and a geodesic between
# faces. Curves end at a fixed distance from the nose tip, so the colours show how the curves move,
# and not where the anatomy differs.
curves = skdsf.RadialCurveExtractor(n_curves=120, n_points=60).transform(faces.scans)
women, men = (mean_face(curves[faces.sex == sex]) for sex in "FM")
path = face_geodesic(women, men, n_steps=5)
plot_geodesic(path, titles=["mean woman", "1/4", "1/2", "3/4", "mean man"], yaw=25)
plt.show()
