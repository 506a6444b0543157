"""Loaders for local copies of the licensed data sets FRGCv2, Bosphorus and BU-3DFE."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

from skdsf.datasets._loading import make_study
from skdsf.labels import (
    Layout,
    Table,
    list_directory,
    parse_bosphorus_names,
    parse_bu3dfe_names,
    parse_frgc_names,
    read_labels,
)
from skdsf.study import Study


def load_frgc(
    folder: str | os.PathLike[str],
    labels: Table,
    *,
    earliest: bool = False,
    skip_bad: bool = False,
    **options: Any,
) -> Study:
    """List the range images of a copy of FRGCv2, with each subject's sex.

    Scans under ``Spring2003range``, the training partition, are not part of FRGCv2 and are
    excluded, unless `folder` is that partition itself.

    Parameters
    ----------
    folder : str or path-like
        A directory with files named like ``02463d452.abs.gz``, at any depth.
    labels : str, path-like or DataFrame
        A table of subject and sex, which file names do not encode. A subject may be written
        ``02463``, ``2463`` or ``nd1S02463``.
    earliest : bool, default=False
        Keep only each subject's first recording, as the paper does for its 466 scans.
    skip_bad : bool, default=False
        Exclude subjects whose sex is missing or inconsistent, instead of raising.
    **options
        Passed to `skdsf.Study`, such as `twins`, `target_kind` and `mm_per_unit`.

    Returns
    -------
    Study
        As from `load_scans`, by subject and recording. Its `table` also has ``recording``, and
        ``earliest``, the mask of first recordings.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import pandas as pd
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     for name in "02463d98.abs", "02463d100.abs":
    ...         pathlib.Path(directory, name).touch()
    ...     study = load_frgc(directory, pd.DataFrame({"subject": [2463], "sex": ["M"]}))
    >>> study.names[study.earliest].tolist()
    ['02463d98.abs']
    """
    parse = partial(parse_frgc_names, earliest=earliest)
    return _load_dataset(folder, parse, labels, "02463d452.abs.gz", skip_bad=skip_bad, **options)


def load_bosphorus(
    folder: str | os.PathLike[str], labels: Table, *, skip_bad: bool = False, **options: Any
) -> Study:
    """List the range images of a copy of the Bosphorus database, with each subject's sex.

    Parameters
    ----------
    folder : str or path-like
        A directory with files named like ``bs000_E_HAPPY_0.bnt``, at any depth.
    labels : str, path-like or DataFrame
        A table of subject and sex, which file names do not encode. A subject may be written
        ``bs007`` or ``7``.
    skip_bad : bool, default=False
        Exclude subjects whose sex is missing or inconsistent, instead of raising.
    **options
        Passed to `skdsf.Study`, such as `twins`, `target_kind` and `mm_per_unit`.

    Returns
    -------
    Study
        As from `load_scans`. Its `table` also has each name's ``kind`` (N for neutral, E for an
        emotion, YR for yaw, O for an occlusion and so on), ``code`` and ``repeat``.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import pandas as pd
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     for name in "bs007_N_N_0.bnt", "bs007_E_HAPPY_0.bnt":
    ...         pathlib.Path(directory, name).touch()
    ...     study = load_bosphorus(directory, pd.DataFrame({"subject": [7], "sex": ["F"]}))
    >>> study.code.tolist()
    ['HAPPY', 'N']
    """
    options["skip_bad"] = skip_bad
    return _load_dataset(folder, parse_bosphorus_names, labels, "bs000_N_N_0.bnt", **options)


def load_bu3dfe(folder: str | os.PathLike[str], *, raw: bool = False, **options: Any) -> Study:
    """List the meshes of a copy of BU-3DFE, whose file names encode every label.

    Parameters
    ----------
    folder : str or path-like
        A directory with files named like ``F0001_NE00WH_F3D.wrl``, at any depth.
    raw : bool, default=False
        List the uncropped ``RAW`` meshes instead of the ``F3D`` faces cropped from them.
    **options
        Passed to `skdsf.Study`, such as `twins`, `target_kind` and `mm_per_unit`.

    Returns
    -------
    Study
        As from `load_scans`. Its `table` also has ``expression``, its ``level`` from 0 to 4, and
        the data set's two-letter ancestry ``group``.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     for name in "F0001_NE00WH_F3D.wrl", "F0001_NE00WH_RAW.wrl":
    ...         pathlib.Path(directory, name).touch()
    ...     study = load_bu3dfe(directory)
    >>> study.table[["subject", "sex", "expression"]].to_numpy().tolist()
    [['F0001', 'F', 'neutral']]
    """
    example = f"F0001_NE00WH_{'RAW' if raw else 'F3D'}.wrl"
    return _load_dataset(folder, partial(parse_bu3dfe_names, raw=raw), None, example, **options)


def _load_dataset(
    directory: str | os.PathLike[str],
    parse_names: Callable[[list[str]], Layout],
    table: Table | None,
    example_name: str,
    **options: Any,
) -> Study:
    """Return a study of the scans that `parse_names` accepts, joined to `table` by subject."""
    listing = list_directory(directory)
    layout = parse_names(listing.scans)
    if layout.files.empty:
        raise FileNotFoundError(f"{os.fspath(directory)}: no file is named like {example_name}.")
    labels = None
    if table is not None:
        labels = read_labels(table, target="sex", twins=options.get("twins"))
        name_fields = layout.files.columns.drop("subject")
        labels = labels._replace(table=labels.table.drop(columns=name_fields, errors="ignore"))
    listing = listing._replace(scans=list(layout.files["file"]))
    return make_study(
        directory, listing, labels, layout, label_table=table, target="sex", **options
    )
