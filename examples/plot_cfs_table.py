"""
Selecting features in any table
===============================

`~skdsf.CFSSelector` applies to any table. Here it selects among the 30 measurements of
scikit-learn's breast cancer table, many of which are redundant.
"""

# %%
import matplotlib.pyplot as plt
import pandas as pd
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

from skdsf import CFSSelector

X, y = load_breast_cancer(return_X_y=True, as_frame=True)
selector = CFSSelector().fit(X, y)
print(f"{selector.support_.sum()} of {X.shape[1]} features, merit {selector.merit_:.3f}")

# %%
# CFS does not select by rank: it drops a strong feature that is redundant with the selected ones,
# and selects a weak feature that adds information.
features = pd.DataFrame({"score": selector.scores_, "selected": selector.support_}, index=X.columns)
features = features.sort_values("score")
_, ax = plt.subplots(figsize=(6.5, 6.5), layout="constrained")
ax.barh(features.index, features["score"] * features["selected"], color="C0", label="selected")
ax.barh(features.index, features["score"] * ~features["selected"], color="0.8", label="dropped")
ax.set(xlabel="symmetrical uncertainty with the diagnosis", ymargin=0.01)
ax.legend(loc="lower right")
plt.show()

# %%
# Selection learns from the labels, so it belongs inside the pipeline, where each fold repeats it.
models = {"all features": GaussianNB(), "CFS": make_pipeline(CFSSelector(), GaussianNB())}
for name, model in models.items():
    print(f"{name}: {cross_val_score(model, X, y, cv=10).mean():.1%}")
