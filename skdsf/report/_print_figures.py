"""Figures at print resolution, as PNG and PDF files, with a preview for the page."""

import io
import threading
from collections.abc import Callable, Iterable
from pathlib import Path

from matplotlib import rc_context, rcParams
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from matplotlib.text import Text
from PIL import Image

from skdsf.io import write_atomically
from skdsf.report._html import to_data_url
from skdsf.runtime import run_jobs

_DPI = 300  # the usual journal requirement for colour figures
_COMPRESSION = 2  # zlib's level; the default of 6 is much slower, and hardly smaller
_drawing_lock = threading.Lock()  # matplotlib is not thread-safe, but compression is


def save_figures(
    figures: Iterable[tuple[str, Figure]], stage_file: Callable[[str], Path], n_jobs: int | None
) -> dict[str, str]:
    """Save each named figure, and return it as a data URL at half the resolution."""
    jobs: dict[int, dict[str, tuple]] = {}
    for name, figure in figures:
        paths = [stage_file(f"figures/{name}.{suffix}") for suffix in ("png", "pdf")]
        jobs.setdefault(_choose_font_type(figure), {})[name] = figure, *paths
    previews: dict[str, str] = {}
    for font_type, batch in jobs.items():
        with rc_context({"pdf.fonttype": font_type}):
            urls = run_jobs(_save_figure, list(batch.values()), n_jobs, use_backend=False)
            previews.update(zip(batch, urls, strict=True))
    return previews


def _choose_font_type(figure: Figure) -> int:
    """Return 42, since many journals reject Type 3, unless a fallback font may be CFF."""
    families = (text.get_fontfamily() for text in figure.findobj(Text))
    return 42 if all(family == rcParams["font.family"] for family in families) else 3


def _save_figure(figure: Figure, png: Path, pdf: Path) -> str:
    pixels, preview = io.BytesIO(), io.BytesIO()
    with (
        write_atomically(pdf) as temporary_path,
        PdfPages(temporary_path, metadata={"CreationDate": None}) as document,
        _drawing_lock,  # released before the document closes, which compresses its images
    ):
        figure.set_dpi(_DPI)
        if engine := figure.get_layout_engine():  # both formats reuse one layout
            engine.execute(figure)
            figure.set_layout_engine(None)
        figure.savefig(pixels, format="tiff", dpi=_DPI)
        document.savefig(figure, dpi=_DPI)
        figure.clear()  # frees the images of its faces
    image = Image.open(pixels).convert("RGB")
    with write_atomically(png) as temporary_path:
        image.save(temporary_path, dpi=(_DPI, _DPI), compress_level=_COMPRESSION)
    image.reduce(2).save(preview, "png", compress_level=_COMPRESSION)
    return to_data_url(preview.getvalue())
