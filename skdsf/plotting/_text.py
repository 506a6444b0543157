"""Users' labels as literal text, in fonts that have their glyphs."""

import functools
import io
import itertools
import re
import textwrap
import unicodedata
from collections.abc import Iterator
from typing import Any

import noto_cjk_sans_jp_regular
from anyascii import anyascii
from matplotlib import rcParams
from matplotlib.font_manager import FontProperties, fontManager, get_font

_BUNDLED_FAMILY = "Noto Sans CJK JP"  # covers Chinese, Japanese and Korean
_PLACEHOLDER_FAMILY = re.compile("last ?resort|blank", re.IGNORECASE)  # these map every character
_UNDRAWABLE_CATEGORIES = {"Cc", "Co", "Cs"}  # control, private use and surrogate
_LTR_MARK = "\N{LEFT-TO-RIGHT MARK}"
# Right-to-left words, with the spaces and digits between them.
_RTL_LETTER = "[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]"
_RTL_RUN = re.compile(rf"{_RTL_LETTER}(?:[ \d_\u200c-]*{_RTL_LETTER})*")


def format_label(label: object, width: int | None = None, max_lines: int = 3) -> dict[str, Any]:
    """Return the `Text` properties that draw `label` literally, wrapped at `width` columns.

    A run of characters that no font has is replaced by its stand-in; see `find_stand_ins`.
    """
    text = re.sub(r"[^\S\n]", " ", str(label))
    families, missing = _select_fonts(text)
    text = "".join(
        _build_stand_in("".join(run)) if is_missing else "".join(run)
        for is_missing, run in itertools.groupby(text, missing.__contains__)
    )
    if width and text:
        n_wide = sum(unicodedata.east_asian_width(character) in "WF" for character in text)
        text = textwrap.fill(text, width * len(text) // (len(text) + n_wide), max_lines=max_lines)
    if _RTL_RUN.search(text):  # otherwise "second - first" would be drawn in reverse order
        text = _RTL_RUN.sub(rf"{_LTR_MARK}\g<0>{_LTR_MARK}", text)
    return {"text": text, "fontfamily": families, "parse_math": False, "usetex": False}


def find_stand_ins(text: str) -> dict[str, str]:
    """Return each run of characters in `text` that no font has, and what figures show instead."""
    missing = _select_fonts(text)[1]
    runs = re.findall(f"[{re.escape(''.join(missing))}]+", text) if missing else []
    return {run: _build_stand_in(run) for run in runs}


def subset_bundled_font(text: str) -> bytes:
    """Return a font file of the characters in `text` that need the bundled font, if any do."""
    characters = {character for character in set(text) if not character.isascii()}
    if _BUNDLED_FAMILY not in _select_fonts("".join(characters))[0]:
        return b""
    from fontTools import subset  # slow to import

    options, file = subset.Options(layout_features=[]), io.BytesIO()
    subsetter = subset.Subsetter(options)
    subsetter.populate(text="".join(characters))
    with subset.load_font(str(noto_cjk_sans_jp_regular.FONT_PATH), options) as font:
        subsetter.subset(font)
        font.save(file)
    return file.getvalue()


def _build_stand_in(run: str) -> str:
    """Return a transliteration in brackets or, if there is none, the code points."""
    latin = anyascii(run).strip()
    if not (latin and latin.isprintable()):
        latin = " ".join(f"U+{ord(character):04X}" for character in run)
    return f"[{latin}]"


def _select_fonts(text: str) -> tuple[list[str], set[str]]:
    """Return the configured font families with any fallbacks, and the characters they all lack."""
    families = list(rcParams["font.family"])
    characters = {character for character in set(text) if not character.isspace()}
    undrawable = {c for c in characters if unicodedata.category(c) in _UNDRAWABLE_CATEGORIES}
    missing = {c for c in characters - undrawable if not c.isascii()}
    for family in families if missing else ():
        missing -= _find_covered(family, missing)
    for family in _iter_fallback_families() if missing else ():
        if covered := _find_covered(family, missing):
            families.append(family)
            missing -= covered
        if not missing:
            break
    return families, missing | undrawable


def _iter_fallback_families() -> Iterator[str]:
    """Yield the bundled family, so that it looks the same on any machine, then installed ones."""
    _register_bundled_font()
    yield _BUNDLED_FAMILY
    names = {
        font.name for font in fontManager.ttflist if font.style == "normal" and font.weight == 400
    }
    names = {name for name in names if not _PLACEHOLDER_FAMILY.search(name)}
    yield from sorted(names, key=lambda name: ("Sans" not in name, name))


@functools.cache
def _register_bundled_font() -> None:
    fontManager.addfont(str(noto_cjk_sans_jp_regular.FONT_PATH))


def _find_covered(family: str, characters: set[str]) -> set[str]:
    """Return those of `characters` for which `family` has a glyph."""
    font = get_font(fontManager.findfont(FontProperties(family=[family])))
    return {character for character in characters if font.get_char_index(ord(character))}
