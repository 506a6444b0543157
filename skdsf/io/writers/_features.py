"""Curves, fields, meshes and landmarks of many scans, in one file for other programs."""

import math
import os
import re
import zipfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from skdsf.io.writers._csv import check_spreadsheet_size, write_stack_csv
from skdsf.io.writers._mat import MAX_VARIABLE_BYTES, write_mat
from skdsf.io.writers._paths import write_atomically
from skdsf.io.writers._rds import MAX_VECTOR_LENGTH, write_rds
from skdsf.io.writers._stack import Stack, get_printf_format

# Percent-encoded in IDs: control characters, and the "=" and keywords that geomorph searches for.
_TPS_KEYWORDS = "CURVES|IMAGE|LM|POINTS|SCALE|(?i:chain|radii|variables)"
_TPS_RESERVED = re.compile(rf"[%=\x00-\x1f]|(?={_TPS_KEYWORDS}).")


def write_features(
    path: str | os.PathLike[str],
    values: ArrayLike,
    scans: Iterable[str | os.PathLike[str]],
    *,
    names: Iterable[str] | None = None,
    triangles: ArrayLike | None = None,
    measured: ArrayLike | None = None,
) -> None:
    """Write an array for each scan to one file, for Python, MATLAB, R, a spreadsheet or MorphoJ.

    Parameters
    ----------
    path : str or path-like
        Ends in ``.npz``, ``.mat``, ``.rds``, ``.csv`` or, for points, ``.tps``. The file is
        replaced atomically.
    values : array-like
        Fields or other features of shape (n_scans, n_features), meshes or landmarks of shape
        (n_scans, n_points, 3), or curves of shape (n_scans, n_curves, n_points, 3).
    scans : iterable of str or path-like
        The name of each scan.
    names : iterable of str, optional
        The name of each position along the second axis, such as the landmarks' names. By
        default ``feature0``, ``vertex0`` or ``curve0``, and so on.
    triangles : array-like of shape (n_triangles, 3), optional
        The triangles that the meshes share, zero-based. CSV and TPS do not store them.
    measured : array-like of shape (n_scans, n_points), optional
        False where a point is estimated. CSV and TPS do not store it.

    Raises
    ------
    ValueError
        If the format cannot store the values; `check_export` tests this in advance.

    Notes
    -----
    Every format stores single-precision values exactly. Feature names are zero-based, such as
    ``curve12_point34_x``, ``avg_curve12_point34`` and ``vertex12_x``.

    - ``.npz`` and ``.mat`` have ``features`` of shape (n_scans, n_features), the original
      ``shape``, ``scans``, ``feature_names`` and, if given, ``triangles`` and ``measured``. A
      missing value is NaN.
    - In ``.mat``, ``triangles`` is one-based. ``permute(reshape(f.features.', fliplr(f.shape)),
      numel(f.shape):-1:1)`` restores the shape. Over 2,000 feature names are stored as a matrix of
      UTF-8 bytes, which ``cellstr(char(f.feature_names))`` decodes. R.matlab corrupts non-ASCII
      scan names, so they are also in ``scans_escaped``: use ``URLdecode(unlist(f$scans.escaped))``.
    - ``.rds`` is a list of ``features``, ``scans`` and, if given, one-based ``triangles`` and
      ``measured`` of shape (n_points, n_scans). ``features`` has named axes: (n_scans, n_features),
      (n_points, 3, n_scans) or (n_curves, n_points, 3, n_scans). A missing value is NA.
    - ``.csv`` has a ``scan`` column and a column for each feature. With over 16,383 features, it
      has a ``feature`` column and a column for each scan. A missing value is an empty cell.
    - ``.tps`` has a record for each scan: ``LM3=``, the points, ``ID=`` and ``SCALE=1``. A missing
      value is NA, so leave geomorph's ``negNA`` false. In an ID, ``%``, ``=``, control characters
      and the first letter of geomorph's keywords are percent-encoded; R's ``URLdecode`` restores
      them.

    Examples
    --------
    >>> import tempfile
    >>> landmarks = [[[0, 42.5, -18], [0, 0, 0]]]
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = Path(directory, "f.csv")
    ...     write_features(path, landmarks, ["a.ply"], names=["nasion", "pronasale"])
    ...     print(path.read_text("utf-8-sig"), end="")
    scan,nasion_x,nasion_y,nasion_z,pronasale_x,pronasale_y,pronasale_z
    a.ply,0.0,42.5,-18.0,0.0,0.0,0.0
    """
    array = np.asarray(values)
    array = array if array.dtype == np.float32 else array.astype(np.float64, copy=False)
    check_export(path, array.shape, array.dtype)
    stack = Stack(
        array,
        _check_names(scans, len(array), "scans"),
        _build_axis_names(array.shape, names),
        None if triangles is None else _check_triangles(triangles, array.shape),
        None if measured is None else _check_mask(measured, array.shape),
    )
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        _WRITERS[Path(path).suffix.lower()](file, stack)


def check_export(
    path: str | os.PathLike[str], shape: Sequence[int], dtype: DTypeLike = np.float32
) -> None:
    """Check that `write_features` can write an array, before it is computed.

    Parameters
    ----------
    path : str or path-like
        Its suffix gives the format. It is not opened.
    shape : sequence of int
        The shape of the array.
    dtype : dtype, default=numpy.float32
        The dtype of the array.

    Raises
    ------
    ValueError
        If the format cannot store the array. The message gives the limit and an alternative.

    Examples
    --------
    >>> check_export("curves.mat", (500, 200, 100, 3))
    >>> check_export("curves.mat", (10_000, 200, 100, 3))
    Traceback (most recent call last):
    ValueError: curves.mat: the .mat limit is 2 GB, and this is 2.4 GB. Write .npz or .rds, or fewer features.
    """  # noqa: E501
    suffix, size = Path(path).suffix.lower(), math.prod(shape)
    n_bytes = size * np.dtype(dtype).itemsize
    try:
        if suffix not in _WRITERS:
            raise ValueError(f"path must end in one of {', '.join(_WRITERS)}.")
        if size == 0 or not (len(shape) == 2 or (len(shape) in (3, 4) and shape[-1] == 3)):
            raise ValueError(
                "the values must have shape (n_scans, n_features), (n_scans, n_points, 3) or "
                f"(n_scans, n_curves, n_points, 3), not {tuple(shape)}."
            )
        if suffix == ".tps" and len(shape) == 2:
            raise ValueError("a .tps file stores only points. Write .npz, .mat, .rds or .csv.")
        if suffix == ".mat" and n_bytes > MAX_VARIABLE_BYTES:
            raise ValueError(
                f"the .mat limit is 2 GB, and this is {n_bytes / 1e9:.1f} GB. "
                "Write .npz or .rds, or fewer features."
            )
        if suffix == ".rds" and size > MAX_VECTOR_LENGTH:
            raise ValueError(f"the .rds limit is {MAX_VECTOR_LENGTH:,} values. Write .npz.")
        if suffix == ".csv":
            check_spreadsheet_size(shape[0], size // shape[0])
    except ValueError as error:
        raise ValueError(f"{os.fspath(path)}: {error}") from None


def _check_names(names: Iterable[object], count: int, parameter: str) -> list[str]:
    # A file name that is not valid in the system's encoding contains lone surrogates.
    texts = [str(name).encode(errors="backslashreplace").decode() for name in names]
    if len(texts) != count:
        raise ValueError(f"{parameter} must have {count:,} names, not {len(texts):,}.")
    return texts


def _build_axis_names(shape: tuple[int, ...], names: Iterable[str] | None) -> list[Sequence[str]]:
    prefixes = {2: ["feature"], 3: ["vertex"], 4: ["curve", "point"]}[len(shape)]
    lengths = zip(prefixes, shape[1:], strict=False)
    axes: list[Sequence[str]] = [[f"{prefix}{i}" for i in range(n)] for prefix, n in lengths]
    if names is not None:
        axes[0] = _check_names(names, shape[1], "names")
    return axes if len(shape) == 2 else [*axes, ["x", "y", "z"]]


def _check_triangles(triangles: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    corners = np.asarray(triangles)
    is_table = len(shape) == 3 and corners.shape[1:] == (3,) and corners.dtype.kind in "iu"
    if not (is_table and ((corners >= 0) & (corners < shape[1])).all()):
        raise ValueError("triangles must be rows of three indices into each mesh's vertices.")
    return corners.astype(np.int32)


def _check_mask(measured: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    mask = np.asarray(measured, bool)
    if mask.shape != shape[:2] or len(shape) != 3:
        raise ValueError(f"measured must have a value for each point, not shape {mask.shape}.")
    return mask


def _write_npz(file: BinaryIO, stack: Stack) -> None:
    metadata = {"shape": np.array(stack.values.shape), "scans": np.array(stack.scans)}
    optional = {"triangles": stack.triangles, "measured": stack.measured}
    with zipfile.ZipFile(file, "w") as archive:
        rows = (row.tobytes() for row in stack.values)
        _add_array(archive, "features", stack.values.dtype.str, stack.table.shape, rows)
        for name, array in (metadata | optional).items():
            if array is not None:
                _add_array(archive, name, array.dtype.str, array.shape, [array.tobytes()])

        # numpy stores four bytes per character, so only the names are compressed.
        archive.compression = zipfile.ZIP_DEFLATED
        dtype = f"<U{max(map(len, stack.iter_feature_names())) or 1}"
        names = (np.array(name, dtype).tobytes() for name in stack.iter_feature_names())
        _add_array(archive, "feature_names", dtype, stack.table.shape[1:], names)


def _add_array(
    archive: zipfile.ZipFile, name: str, dtype: str, shape: tuple[int, ...], chunks: Iterable[bytes]
) -> None:
    """Add an array to a .npz file in chunks, to avoid copying it in memory."""
    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
        header = {"descr": dtype, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(member, header)
        member.writelines(chunks)


def _write_tps(file: BinaryIO, stack: Stack) -> None:
    n_points = stack.table.shape[1] // 3
    lines = (" ".join([get_printf_format(stack.values)] * 3) + "\n") * n_points
    for scan, row in zip(stack.scans, stack.table, strict=True):
        coordinates = (lines % tuple(row.tolist())).replace("nan", "NA")
        name = _TPS_RESERVED.sub(lambda match: f"%{ord(match[0]):02X}", scan)
        file.write(f"LM3={n_points}\n{coordinates}ID={name}\nSCALE=1\n".encode())


_WRITERS: dict[str, Callable[[BinaryIO, Stack], None]] = {
    ".npz": _write_npz,
    ".mat": write_mat,
    ".rds": write_rds,
    ".csv": write_stack_csv,
    ".tps": _write_tps,
}
