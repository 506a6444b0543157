"""Location of the face in a scan of any pose and unit."""

from collections.abc import Iterable, Iterator

import numpy as np

from skdsf.runtime import limit_library_threads
from skdsf.surface._scan import FaceFrame, Scan, ScanError, check_unit
from skdsf.surface.location._candidates import CandidatePose, UnitSearch, search_units
from skdsf.surface.location._pose_refinement import Match, iter_matches

# Sizes, where the mean face has 1 and most adults have 0.95 to 1.2. No face fits two units.
_SIZE_RANGE_INFERRED_UNIT = (0.65, 1.4)
_SIZE_RANGE_KNOWN_UNIT = (0.5, 1.6)
# Scales the minimum size if the nose is flat: the face is an infant's, not in the wrong unit.
_INFANT_SIZE_RATIO = 0.8
_CONFIDENT_SCORE, _MIN_SCORE = 0.75, 0.6  # match scores; ears, chins and clutter reach about 0.55
_MIN_COVERAGE = 0.5  # of the face; a nose alone has less
_SAME_TIP_MM = 3.0  # two good fits to one noisy nose agree to within this
_MAX_TIP_OFFSET_MM = 25.0  # the maximum distance between two tips on one nose


@limit_library_threads()
def locate_face(scan: Scan, *, mm_per_unit: float | None = None) -> FaceFrame:
    """Find the nose tip, pose and unit of the face in a scan.

    Every protrusion is compared with the package's own mean face. The best are fitted closely,
    on the nose, eyes and forehead, and one is accepted only if it has the relief and the symmetry
    of a face. The file's axes, origin and winding are not used.

    Parameters
    ----------
    scan : Scan
        A mesh or point cloud of a face, head or bust. Its `frame`, if given, is returned
        unchanged; its `nose_tip`, if given, is kept.
    mm_per_unit : float, optional
        Millimetres in one unit of the scan. By default the fit decides between mm, cm, inches
        and metres.

    Returns
    -------
    FaceFrame
        In the scan's own coordinates.

    Raises
    ------
    ScanError
        If there is no face, less than half of one, none of a human size, or no nose tip; or if
        there are two faces, and no `nose_tip` selects one.

    Notes
    -----
    The surface is sampled every 7 mm, and a depth map around each protrusion is compared with the
    mean face at 16 rolls. The robust fit varies size and 25 traits, and gives the mouth and jaw
    little weight. If the nose is flat and the fit inconclusive, an infant's face and one with a
    retruded midface are fitted too. The nose tip is a weighted mean of the foremost points near the
    fitted tip, so it is stable on a blunt nose.

    The accepted sizes are 0.65 to 1.4 times the mean face's, or 0.5 to 1.6 with `mm_per_unit`. Most
    adults have 0.95 to 1.2. A flat nose lowers the minimum by a fifth, so a flat-nosed adult at
    half scale can be accepted as an infant.

    Examples
    --------
    >>> from skdsf.datasets import make_faces
    >>> faces = make_faces(1, random_state=0)
    >>> frame = locate_face(Scan(faces.scans[0].vertices / 1000, faces.scans[0].triangles))
    >>> frame.mm_per_unit
    1000.0
    >>> bool(np.linalg.norm(1000 * frame.nose_tip - faces.frames[0].nose_tip) < 3)
    True
    """
    unit = None if mm_per_unit is None else check_unit(mm_per_unit)
    if scan.frame is not None:
        return scan.frame
    sizes = _SIZE_RANGE_INFERRED_UNIT if unit is None else _SIZE_RANGE_KNOWN_UNIT
    searches = search_units(scan) if unit is None else [UnitSearch(scan, unit)]
    candidates = _refine_candidates(scan, searches, sizes)
    matches = [match for match, _ in candidates]
    face = _select_match(matches, sizes)
    if face is None:
        raise ScanError(scan.name, _describe_failure(matches, unit))
    if scan.nose_tip is not None:
        return _override_nose_tip(scan.name, scan.nose_tip, face.frame)
    _check_single_face(scan, face, dict(candidates)[face], sizes)
    return face.frame


def _refine_candidates(
    scan: Scan, searches: Iterable[UnitSearch], sizes: tuple[float, float]
) -> list[tuple[Match, UnitSearch]]:
    """Refine each candidate pose, stopping at the first confident match."""
    candidates = []
    for search in searches:
        for match in _match_poses(scan, search.iter_poses()):
            candidates.append((match, search))
            if _is_confident(match, sizes):
                return candidates
    return candidates


def _match_poses(scan: Scan, poses: Iterable[CandidatePose]) -> Iterator[Match]:
    for pose in poses:
        yield from iter_matches(scan, *pose)


def _select_match(matches: list[Match], sizes: tuple[float, float]) -> Match | None:
    """Return the best match that is a face, or None."""
    complete = [match for match in matches if _is_complete(match)]
    # A low-confidence match is accepted only if no match, in any unit and size, scores higher.
    best = max(complete, key=lambda match: match.score, default=None)
    if best is None:
        return None
    noise_free = [match for match in complete if not match.has_noisy_tip]
    clean = max(noise_free, key=lambda m: (_is_confident(m, sizes), m.score), default=None)
    # Prefer a match with a noise-free tip, unless a better match has a different tip.
    if clean is not None and _is_face(clean, sizes):
        distance = np.linalg.norm(clean.frame.to_face(best.frame.nose_tip))
        if not (best.has_noisy_tip and _is_face(best, sizes) and distance > _SAME_TIP_MM):
            return clean
    return best if _is_face(best, sizes) else None


def _is_complete(match: Match) -> bool:
    return match.has_nose and match.coverage >= _MIN_COVERAGE


def _is_face(match: Match, sizes: tuple[float, float]) -> bool:
    min_size = sizes[0] * (_INFANT_SIZE_RATIO if match.has_flat_nose else 1)
    return _is_complete(match) and match.score >= _MIN_SCORE and min_size <= match.size <= sizes[1]


def _is_confident(match: Match, sizes: tuple[float, float]) -> bool:
    return _is_face(match, sizes) and match.score >= _CONFIDENT_SCORE and not match.has_noisy_tip


def _check_single_face(
    scan: Scan, face: Match, search: UnitSearch, sizes: tuple[float, float]
) -> None:
    for second_face in _match_poses(scan, search.iter_other_poses(face.frame, face.size)):
        distance = np.linalg.norm(face.frame.to_face(second_face.frame.nose_tip))
        if _is_face(second_face, sizes) and distance > _MAX_TIP_OFFSET_MM:
            first, second = (
                ", ".join(f"{value:.6g}" for value in match.frame.nose_tip)
                for match in (face, second_face)
            )
            raise ScanError(
                scan.name,
                f"it contains two faces, with nose tips at ({first}) and ({second}). "
                "Crop it to one, or select one with nose_tip.",
            )


def _override_nose_tip(name: str | None, tip: np.ndarray, frame: FaceFrame) -> FaceFrame:
    distance = np.linalg.norm(frame.to_face(tip))
    if distance > _MAX_TIP_OFFSET_MM:
        reason = f"nose_tip is {distance:.0f} mm from the nose (maximum {_MAX_TIP_OFFSET_MM:g} mm)."
        raise ScanError(name, f"{reason} Correct it, or give a frame.")
    return FaceFrame(tip, frame.forward, frame.up, frame.mm_per_unit, residual=frame.residual)


def _describe_failure(matches: list[Match], mm_per_unit: float | None) -> str:
    """Return the reason for rejection, from the best match that is incomplete or out of range."""
    faces = [m for m in matches if m.score >= _CONFIDENT_SCORE and m.coverage >= _MIN_COVERAGE / 2]
    best = max(faces, key=lambda match: (match.has_nose, match.coverage), default=None)
    if best is None:
        reason = (
            "no face was found. If the nose, eyes or forehead are occluded or missing, rescan it "
            "or give its frame."
        )
    elif not best.has_nose:
        reason = "its nose tip is missing or occluded. Rescan it, or give its frame."
    elif best.coverage < _MIN_COVERAGE:
        reason = "it contains a nose, but not a whole face. Rescan it, or crop it less."
    else:
        return (
            f"at {best.frame.mm_per_unit:g} mm per unit, its face would be {best.size:.1f} "
            "times the size of an adult's. Correct mm_per_unit (--mm-per-unit)."
        )
    unit = "If it is not in mm, cm, inches or metres, give" if mm_per_unit is None else "Check"
    return f"{reason} {unit} mm_per_unit (--mm-per-unit)."
