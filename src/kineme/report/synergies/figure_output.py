"""Figures outside a page: returned to the caller, or written as SVG and PDF files."""

import io
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import matplotlib
from matplotlib.figure import Figure

from kineme.io.files import write_bytes
from kineme.report.html import SVG_CREATOR, encode_svg_data_uri, render_svg, use_figure_style

Result = TypeVar("Result")


def create_figure(plot: Callable[[Result], Figure], result: Result) -> Figure:
    """Return `plot(result)` in kineme's style, displayable in a notebook without pyplot."""
    with use_figure_style():
        figure = plot(result)
    vars(figure)["_repr_svg_"] = partial(_render_svg_text, figure)
    return figure


def _render_svg_text(figure: Figure) -> str:
    """Render `figure` for IPython's display protocol."""
    with use_figure_style():
        return render_svg(figure).decode()


def write_figure(path: Path, figure: Figure, **options: Any) -> None:
    """Write `figure` atomically in the format of the suffix of `path`, with `savefig` options."""
    content = io.BytesIO()  # On a full disk, matplotlib's PDF writer raises a zlib error.
    figure.savefig(content, format=path.suffix[1:], **options)
    write_bytes(path, content.getvalue())


def write_figures(directory: Path, figures: Mapping[str, Figure]) -> dict[str, str]:
    """Write each figure as NAME.svg and NAME.pdf, with text that stays editable.

    Parameters
    ----------
    directory
        An existing directory, normally that of `stage_results`.
    figures
        Figures created under `use_figure_style`, by the stem of their file names.

    Returns
    -------
    dict
        The SVG data URI of each figure, for a page.
    """
    images = {}
    # Type 42 is TrueType. Many journals reject matplotlib's default, Type 3.
    settings: Any = {"pdf.fonttype": 42, "figure.constrained_layout.use": False}
    with use_figure_style(), matplotlib.rc_context(settings), warnings.catch_warnings():
        # The SVG leaves fonts to the viewer, so it shows characters that the PDF's font lacks.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        for name, figure in figures.items():
            svg = render_svg(figure)
            write_bytes(directory / f"{name}.svg", svg)
            figure.set_layout_engine(None)  # Keeps this layout, and saves `savefig` a second draw.
            metadata = {"Creator": SVG_CREATOR, "CreationDate": None}
            write_figure(directory / f"{name}.pdf", figure, metadata=metadata)
            images[name] = encode_svg_data_uri(svg)
    return images
