"""
Several classes: expression
===========================

The same transformers apply to any label. Here the label varies within each simulated subject.
"""

# %%
import matplotlib.pyplot as plt
from sklearn.metrics import ConfusionMatrixDisplay
from sklearn.pipeline import make_pipeline

from skdsf import DSFTransformer, RadialCurveExtractor, SubjectForestClassifier
from skdsf.datasets import make_faces
from skdsf.evaluation import evaluate

faces = make_faces(40, scans_per_subject=5, random_state=0)
model = make_pipeline(
    RadialCurveExtractor(n_curves=40, n_points=50),
    DSFTransformer(output="vector"),
    SubjectForestClassifier(random_state=0),
)
result = evaluate(model, faces.scans, faces.expression, faces.subjects, cv=5)
print(result.scores.round(2))

# %%
predicted = result.predictions["predicted"]
ConfusionMatrixDisplay.from_predictions(faces.expression, predicted, cmap="Blues", colorbar=False)
plt.title("Simulated scans of held-out subjects")
plt.tight_layout()
plt.show()
