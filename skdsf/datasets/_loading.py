"""Construction of a `Study` from a scan directory and a label table."""

import os
import warnings
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import Any

import pandas as pd

from skdsf.datasets._archives import Archive
from skdsf.datasets._corrections import correct_scans, read_corrections
from skdsf.datasets._guides import attach_guides, match_guides
from skdsf.extraction import ScanFile
from skdsf.labels import (
    Exclusion,
    Labels,
    Layout,
    Listing,
    Table,
    detect_layout,
    join_labels,
    list_directory,
    parse_bu3dfe_names,
    read_labels,
    tabulate_exclusions,
)
from skdsf.messages import format_problems
from skdsf.study import Conditions, Study, describe_filter, match_rows


class LabelError(ValueError):
    """Raised for scans without a valid label. `problems` has each ``name`` and ``reason``.

    Parameters
    ----------
    problems : DataFrame
        Like `skdsf.Study.excluded`.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     for name in "ann.ply", "bob.ply":
    ...         Path(directory, name).touch()
    ...     try:
    ...         load_scans(directory, pd.DataFrame({"subject": ["ann"], "sex": ["F"]}))
    ...     except LabelError as error:
    ...         print(error.problems)
       kind     name                          reason
    0  scan  bob.ply  no row of the table matches it
    """

    def __init__(self, problems: pd.DataFrame) -> None:
        super().__init__(problems)
        self.problems = problems

    def __str__(self) -> str:
        details = format_problems(self.problems[["name", "reason"]].to_numpy())
        return (
            f"The table and the scans do not agree:\n{details}\n"
            "Correct them, or pass skip_bad=True (--skip-bad) to exclude these scans. If the table "
            "lists a subset of the directory, pass only_listed=True (--only-listed)."
        )


def load_scans(
    folder: str | os.PathLike[str],
    labels: Table | None = None,
    *,
    target: str | None = "sex",
    file_column: str | None = None,
    subject_column: str | None = None,
    only_listed: bool = False,
    where: Conditions = (),
    missing_codes: Collection[float | str] | None = None,
    quality: Table | None = None,
    guides: str | os.PathLike[str] | None = None,
    registered: bool = False,
    skip_bad: bool = False,
    **options: Any,
) -> Study:
    """Join the scans in a directory to a table of labels, without opening any scan.

    Rows are joined to scans by file name. Without a file column, they are joined by
    subject, which must occur in each scan's path. A copy of FRGCv2, Bosphorus or BU-3DFE is
    recognised, and listed as `load_frgc`, `load_bosphorus` or `load_bu3dfe` lists it.

    Parameters
    ----------
    folder : str or path-like
        The scan directory, which is searched recursively. With `registered`, also a ``.tps``
        file, or a ``.npz`` file from `skdsf.extract`.
    labels : str, path-like or DataFrame, optional
        A CSV, TSV or xlsx table. IDs are read as text, so ``007`` is not ``7``. Required
        unless `target` is None or is encoded in the file names, as in BU-3DFE.
    target : str or None, default="sex"
        The column to predict, which every scan must have a value in.
    file_column, subject_column : str, optional
        Required only for headings other than defaults such as "file" and "subject". If every
        scan is of a different subject, pass the column of file names as `subject_column`.
    only_listed : bool, default=False
        Load only the scans that the table lists, and ignore the other files.
    where : str or list of str, optional
        Load only the scans whose labels meet these conditions, such as ``"expression = neutral"``,
        as for `skdsf.Study.select`.
    missing_codes : list of float or str, optional
        All the numbers and words that denote a missing value. By default, standard words such as
        UNK, and codes such as -9 and 999 where they are implausible. An empty list keeps them.
    quality : str, path-like or DataFrame, optional
        An edited ``quality.csv``, as for `correct_scans`.
    guides : str or path-like, optional
        A directory of landmarks that the meshes must follow, as for `add_guides`.
    registered : bool, default=False
        The files are meshes or landmarks that already correspond. They are read at once, and
        checked as by `skdsf.Study.from_meshes`.
    skip_bad : bool, default=False
        Exclude scans with missing or conflicting labels instead of raising, and later those
        that `Study.check` rejects.
    **options
        Passed to `skdsf.Study`, such as `template`, `twins` and `mm_per_unit`.

    Returns
    -------
    Study
        Its `scans` are the paths, sorted. Its `table` has each scan's row, with the standard
        columns ``file``, ``subject`` and ``sex``. Common spellings of sex become "F" and "M".

    Raises
    ------
    LabelError
        Lists the scans with no row or a blank label, and the subjects with two sexes.
    ValueError
        If `labels` or one of its columns is required and absent, or the scan paths are ambiguous.

    Warns
    -----
    UserWarning
        Lists ambiguous cells and, unless `skip_bad` is set, rows without a scan and files
        in unsupported formats.

    Notes
    -----
    A text table is UTF-8, UTF-16 or Windows-1252. Strict Open XML workbooks are not supported.
    Cells are parsed as follows:

    - ``1`` and ``1.0`` are one value, and so are ``Sad`` and ``sad``.
    - ``NA``, ``N/A``, ``NaN``, ``null``, ``unknown``, ``missing``, ``?``, ``-``, ``.`` and
      spreadsheet errors are blank. By default, so are ``UNK``, ``NASK``, ``ASKU``, ``NAVU``, ``.a``
      to ``.z`` and, among numbers, words such as ``NI`` and ``refused``.
    - Sex: f, female and woman are "F"; m, male and man are "M". Answers such as ``declined`` are
      blank, and so are the codes 7, 8, 9, 99, 999, negative codes (unless the values are -1 and 1),
      and a rare 0 beside 1 and 2. Other values are kept. Sex is the only column that is filled from
      the subject's other rows.
    - Subject and twin IDs of -1, -9, -99 and -999 are blank. IDs rounded to ``1.23E+11`` raise.
    - ``34,5``, ``1 200`` and, for an age, ``34 years`` are numbers. Among measurements, a word is
      blank, with a warning. A column with under four distinct numbers per distinct word is
      categorical.
    - ``1,234`` follows the decimal mark of its column, or else of the table. With neither, it
      remains text and cannot be a target.
    - ``1,2`` among option numbers is a category. As a target, it requires `target_kind`.
    - In xlsx, a cell merged down a column applies to each row, and the number 7 is subject ``007``
      if another cell of its column displays that. A formula saved without its value raises in a
      required column, and is otherwise blank, with a warning.

    Rows of one scan are merged if no cells conflict. They may differ in a column such as ``event``
    or ``visit``, which is then blank, unless they match several scans.

    Without a file column, a number after "sub", "subject" or "id" has priority as the subject. A
    directory then precedes a file name, and the start of a name precedes its end. The paths are
    ambiguous if a second reading matches over half as many subjects as the best.

    A scan beside its ``.gz`` copy counts once. Of BU-3DFE, the ``RAW`` meshes are listed if there
    are no others, or if the table names only those.

    Examples
    --------
    >>> import tempfile
    >>> labels = pd.DataFrame({"Subject": ["007", "008"], "Sex": ["female", "M"]})
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     for name in "007_smile.ply", "007_neutral.ply", "008.obj":
    ...         Path(directory, name).touch()
    ...     study = load_scans(directory, labels)
    >>> study.table
                  file subject sex
    0  007_neutral.ply     007   F
    1    007_smile.ply     007   F
    2          008.obj     008   M
    """
    if Path(folder).is_file() and not registered:
        raise NotADirectoryError(
            f"{os.fspath(folder)} is a file, not a directory of scans. For a file of landmarks or "
            "meshes, pass registered=True (--registered)."
        )
    archive = Archive(folder) if registered else None
    listing = archive.list_meshes() if archive else list_directory(folder)
    layout = detect_layout(listing.scans)
    name_fields = [] if layout is None else list(layout.files)
    if labels is None and target is not None and target not in name_fields:
        raise ValueError(
            f"labels (--labels) is required, because the file names do not encode the target "
            f"{target!r}. Pass a table with a subject column and a {target!r} column."
        )
    parsed_labels = None
    if labels is not None:
        parsed_labels = read_labels(
            labels,
            target=target,
            file_column=file_column,
            subject_column=subject_column,
            twins=options.get("twins"),
            target_kind=options.get("target_kind"),
            missing_codes=missing_codes,
            optional=name_fields,
        )
        target = parsed_labels.target
    if archive and (files := archive.list_meshes(parsed_labels)) != listing:
        listing, layout = files, detect_layout(files.scans)
    if layout is not None and (layout.files.empty or _lists_only_raw_meshes(parsed_labels)):
        layout = parse_bu3dfe_names(listing.scans, raw=True)
    options.update(target=target, only_listed=only_listed, quality=quality, skip_bad=skip_bad)
    options.update(where=where, guides=guides, archive=archive)
    return make_study(folder, listing, parsed_labels, layout, label_table=labels, **options)


def _lists_only_raw_meshes(labels: Labels | None) -> bool:
    """Return whether `labels` lists only the uncropped meshes of BU-3DFE."""
    if labels is None or "file" not in labels.table:
        return False
    return labels.table["file"].str.contains(r"(?i)_raw(?:\.wrl|$)").all()


def make_study(
    directory: str | os.PathLike[str],
    listing: Listing,
    labels: Labels | None,
    layout: Layout | None,
    *,
    label_table: Table | None,
    only_listed: bool = False,
    where: Conditions = (),
    quality: Table | None = None,
    guides: str | os.PathLike[str] | None = None,
    archive: Archive | None = None,
    skip_bad: bool = False,
    **options: Any,
) -> Study:
    """Return the study of `listing`, or raise one error that lists every label problem."""
    if layout is not None:
        layout_files = {*layout.files["file"], *layout.excluded}
        other_files = [name for name in listing.scans if name not in layout_files]
        listing = listing._replace(scans=[*layout.files["file"], *other_files])
    if labels is None:
        table, problems = _list_files(listing, layout)
    else:
        table, problems = join_labels(listing, labels, layout, only_listed=only_listed)
    if where and not table.empty:
        all_rows = table
        if labels is not None and problems:  # a scan that is filtered out needs no target
            unchecked = labels._replace(target=None, target_errors={})
            all_rows = join_labels(listing, unchecked, layout, only_listed=True)[0]
        omitted = all_rows["file"][~match_rows(_add_name_fields(all_rows, layout), where)]
        table = table[~table["file"].isin(omitted)].reset_index(drop=True)
        omitted_names = set(omitted)
        problems = [p for p in problems if p.kind != "scan" or p.name not in omitted_names]
        problems += [Exclusion("choice", name, describe_filter(where)) for name in omitted]
    if quality is not None and problems:
        _mark_user_exclusions(directory, problems, quality)
    _report_problems(directory, problems, is_empty=table.empty, skip_bad=skip_bad)
    if labels is not None and labels.warnings:
        details = format_problems(labels.warnings)
        warnings.warn(f"Some cells are ambiguous:\n{details}", stacklevel=3)

    table = _add_name_fields(table, layout)
    if layout is not None:
        for reason, count in Counter(layout.excluded.values()).items():
            problems.append(Exclusion("file", f"{count:,} of the files", reason))
    if labels is not None and labels.ambiguous_codes:
        table.attrs["ambiguous_codes"] = labels.ambiguous_codes  # `analyze` rejects them
    # Use absolute paths, because a worker process may have another working directory.
    paths = [str(Path(directory, name).absolute()) for name in table["file"]]
    scans: list = paths if quality is None else correct_scans(paths, quality)
    if archive and guides:
        raise ValueError("guides (--guides) cannot move meshes that are registered (--registered).")
    if archive:
        reasons = [getattr(scan, "exclusion", None) for scan in scans]
        scans = archive.read_meshes(list(table["file"]), reasons)
    elif guides:
        all_paths = [str(Path(directory, name).absolute()) for name in listing.scans]
        matches = match_guides(all_paths, Path(guides))
        files = scans if quality is not None else map(ScanFile, paths)
        scans = [attach_guides(file, matches) for file in files]
    excluded = tabulate_exclusions(problems)
    root = Path(directory).resolve() if Path(directory).is_dir() else None
    study = Study(scans, table, skip_bad=skip_bad, excluded=excluded, scan_folder=root, **options)
    study.inputs = study.inputs.add_files(label_table=label_table, quality_table=quality)
    if root is None:
        study.inputs = study.inputs.add_files(registered_input=directory)
    return study


def _add_name_fields(table: pd.DataFrame, layout: Layout | None) -> pd.DataFrame:
    """Return `table` with the columns that the file names of a known data set encode."""
    if layout is None:
        return table
    name_fields = layout.files.drop(columns=table.columns.drop("file"), errors="ignore")
    return table.merge(name_fields, on="file", how="left")


def _list_files(listing: Listing, layout: Layout | None) -> tuple[pd.DataFrame, list[Exclusion]]:
    scans = listing.scans if layout is None else list(layout.files["file"])
    # `make_study` sorts the files that match the layout first.
    unmatched = dict.fromkeys(listing.scans[len(scans) :], "its name does not match the data set")
    exclusions = [Exclusion("file", *item) for item in (unmatched | listing.unreadable).items()]
    return pd.DataFrame({"file": scans}), exclusions


def _mark_user_exclusions(
    directory: str | os.PathLike[str], problems: list[Exclusion], quality: Table
) -> None:
    """Set the kind of `problems` to "choice", in place, for the files that `quality` excludes."""
    paths = [str(Path(directory, problem.name)) for problem in problems]
    corrections = read_corrections(paths, quality)
    for index, (problem, path) in enumerate(zip(problems, paths, strict=True)):
        reason = corrections[path].exclusion if path in corrections else None
        if reason and problem.kind != "row":
            problems[index] = Exclusion("choice", problem.name, reason)


def _report_problems(
    directory: str | os.PathLike[str], problems: list[Exclusion], *, is_empty: bool, skip_bad: bool
) -> None:
    """Raise if a scan has no valid label, and warn about unused rows and files."""
    problems = [problem for problem in problems if problem.kind != "choice"]
    details = format_problems((problem.name, problem.reason) for problem in problems)
    if is_empty:
        raise ValueError(f"No scan in {os.fspath(directory)} has a label:\n{details}")
    if skip_bad or not problems:
        return
    if any(problem.kind == "scan" for problem in problems):
        raise LabelError(tabulate_exclusions(problems))
    warnings.warn(f"Some rows of the table, or files, are not used:\n{details}", stacklevel=4)
