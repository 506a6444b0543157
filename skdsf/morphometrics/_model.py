"""The fitted linear model of shape: its predictions, its effects, and its file."""

import json
import os
import zipfile
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from skdsf.io import write_atomically
from skdsf.morphometrics._encoding import Encoding
from skdsf.morphometrics._variables import SIZE
from skdsf.study import find_column
from skdsf.surface import FaceTemplate

MODEL_FILE = "faces/model.npz"  # within the output directory of an analysis
_FORMAT = 1
_ARRAY_FIELDS = ("face", "measured", "coefficients", "scale_coefficients", "inestimable", "weights")
_ESTIMABILITY_TOLERANCE = 1e-6  # relative to each column's maximum


class Effect(NamedTuple):
    """A term's effect for an amount of 1: a class difference, or one unit of a number.

    Attributes
    ----------
    term : str
        As in ``Analysis.terms``.
    meaning : str
        What an amount of 1 is, such as "per unit of age".
    displacement : ndarray of shape (n_vertices, 3)
        The change in shape, in mm on the mean face, adjusted as the term's map is.
    nonallometric : ndarray of shape (n_vertices, 3) or None
        The same at equal size. None for size itself, and for scans without a true scale.
    size_ratio : float
        The change in size, which `displacement` does not contain.

    Examples
    --------
    >>> Effect("age", "per unit of age", np.zeros((5941, 3)), None, 1.02).size_ratio
    1.02
    """

    term: str
    meaning: str
    displacement: np.ndarray
    nonallometric: np.ndarray | None
    size_ratio: float


@dataclass(frozen=True, eq=False, repr=False)
class ShapeModel:
    """The linear model of an `Analysis`, which `read_shape_model` reads from its directory.

    Attributes
    ----------
    template : FaceTemplate
        The study's template.
    face : ndarray of shape (n_vertices, 3)
        The mean face in mm, with its nose tip at the origin.
    measured : ndarray of bool of shape (n_vertices,)
        The vertices that were analysed, and measured in most subjects.
    effects : dict of str to Effect
        By the term's name if it has one coefficient. Other terms have one for each contrast, such
        as ``"spline(age, 4)[age 5 to 10]"``.
    coefficients : ndarray of shape (n_columns, n_vertices, 3)
        The displacement from `face` for each column of the design matrix.
    coefficient_names : list of str
        Those columns, such as ``"intercept"`` and ``"sex[M]:age"``.

    Examples
    --------
    >>> import skdsf
    >>> faces = skdsf.datasets.make_faces(6, random_state=0, n_triangles=5000)
    >>> study = skdsf.Study(faces.scans, pd.DataFrame({"subject": range(6), "sex": faces.sex}))
    >>> model = skdsf.analyze(study, "sex", n_permutations=1).model
    >>> model.coefficient_names, model.predict_face(sex="F").shape
    (['intercept', 'sex[M]'], (5941, 3))
    """

    template: FaceTemplate
    face: np.ndarray
    measured: np.ndarray
    effects: dict[str, Effect]
    encoding: Encoding
    coefficients: np.ndarray
    scale_coefficients: np.ndarray  # (n_columns,): of the log of a face's scale over its shape's
    inestimable: np.ndarray  # (n_columns, n_columns): maps an estimable design row to zero
    values: pd.DataFrame  # the modelled visits' variables, which predictions average over
    weights: np.ndarray  # of those visits: each subject has the same sum
    mean_size: float

    @property
    def coefficient_names(self) -> list[str]:
        """The names of the design matrix's columns."""
        return self.encoding.column_names

    def predict_face(self, /, **values: Any) -> np.ndarray:
        """Return the expected mesh, in mm and at the expected size.

        Parameters
        ----------
        **values
            Columns of the formula, such as ``sex="F", age=12``. The others are averaged over the
            subjects, except ``size``, which gets its expected value.

        Returns
        -------
        ndarray of shape (n_vertices, 3)

        Raises
        ------
        ValueError
            If a number is outside the data's range, or no subject has that combination of classes.
        """
        encoding, formula = self.encoding, self.encoding.formula
        rows, cells = self.values.copy(), {}
        for name, cell in values.items():
            try:
                column = find_column(formula.columns, name)
            except ValueError as error:
                raise ValueError(f"The model is shape ~ {formula}. {error}") from None
            for key in formula.get_keys(column):
                if np.ndim(cell):
                    raise ValueError(f"{name} must be one value, not {cell!r}.")
                if problem := encoding.describe_problem(key, cell):
                    raise ValueError(f"Cannot predict a face: {problem}.")
                rows[key] = cells[column] = encoding.read_cell(key, cell)
        log_scales = encoding.build_matrix(rows) @ self.scale_coefficients
        if SIZE in cells:
            log_scales[:] = np.log(cells[SIZE] / self.mean_size)
        for key in formula.get_keys(SIZE):
            rows[key] = self.mean_size * np.exp(log_scales)
        row = self.weights @ encoding.build_matrix(rows)
        if not is_estimable(row, self.inestimable):
            raise ValueError(
                f"Cannot predict a face for {values}: some combinations of the categories of "
                f"{formula} have too few subjects. Give a value for each, or merge categories."
            )
        shape = self.face + np.tensordot(row, self.coefficients, 1)
        return shape * np.exp(self.weights @ log_scales)

    def get_effect(self, name: str) -> Effect:
        """Return ``effects[name]``, or raise a `ValueError` that lists the names."""
        if name not in self.effects:
            raise ValueError(f"There is no effect {name!r}. The model has {list(self.effects)}.")
        return self.effects[name]

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write the model as a NumPy archive of arrays and JSON text, with no pickle."""
        arrays = {name: getattr(self, name) for name in _ARRAY_FIELDS}
        header = {
            "format": _FORMAT,
            "encoding": self.encoding.to_dict(),
            "values": self.values.to_dict("list"),
            "mean_size": self.mean_size,
            "effects": {k: [e.term, e.meaning, e.size_ratio] for k, e in self.effects.items()},
            "template": {},
        }
        for field in fields(self.template):
            if isinstance(value := getattr(self.template, field.name), np.ndarray):
                arrays[f"template_{field.name}"] = value
            else:
                header["template"][field.name] = value
        for index, effect in enumerate(self.effects.values()):
            arrays[f"displacement_{index}"] = effect.displacement
            if effect.nonallometric is not None:
                arrays[f"nonallometric_{index}"] = effect.nonallometric
        with write_atomically(path) as temporary_path:
            np.savez(temporary_path, allow_pickle=False, header=json.dumps(header), **arrays)

    def __repr__(self) -> str:
        return f"<ShapeModel: shape ~ {self.encoding.formula}>"


def is_estimable(row: np.ndarray, inestimable: np.ndarray) -> bool:
    """Return whether the data determine the combination `row` of the coefficients."""
    return bool(np.abs(row @ inestimable).max() < _ESTIMABILITY_TOLERANCE)


def read_shape_model(directory: str | os.PathLike[str]) -> ShapeModel:
    """Read the model that `skdsf.report.write_analysis` wrote. No code from the file runs.

    Parameters
    ----------
    directory : str or path-like
        The output directory of the analysis.

    Returns
    -------
    ShapeModel

    Examples
    --------
    >>> read_shape_model("shape").predict_face(sex="F", age=12)  # doctest: +SKIP
    """
    if not (path := Path(directory, MODEL_FILE)).is_file():
        raise FileNotFoundError(
            f"{path} does not exist. Give the output directory of skdsf analyze, or run it again."
        )
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            return _build_model(dict(archive))
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(
            f"{path} is not a valid model ({error}). Run the analysis again."
        ) from None


def _build_model(arrays: dict[str, np.ndarray]) -> ShapeModel:
    header = json.loads(str(arrays["header"]))
    if header["format"] != _FORMAT:
        raise ValueError(f"its format is {header['format']}, and this version reads {_FORMAT}")
    template: dict = {
        k: tuple(v) if isinstance(v, list) else v for k, v in header["template"].items()
    }
    template |= {k.removeprefix("template_"): arrays[k] for k in arrays if "template_" in k}
    effects = {
        name: Effect(
            term, text, arrays[f"displacement_{k}"], arrays.get(f"nonallometric_{k}"), ratio
        )
        for k, (name, (term, text, ratio)) in enumerate(header["effects"].items())
    }
    return ShapeModel(
        template=FaceTemplate(**template),
        effects=effects,
        encoding=Encoding.from_dict(header["encoding"]),
        values=pd.DataFrame(header["values"]),
        mean_size=header["mean_size"],
        **{name: arrays[name] for name in _ARRAY_FIELDS},
    )
