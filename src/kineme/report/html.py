"""Self-contained HTML pages, and the common style and embedding of their figures."""

import base64
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2

from kineme.io.files import write_bytes

if TYPE_CHECKING:  # matplotlib is slow to import, and not every page has figures.
    from matplotlib.figure import Figure

COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")
"""Okabe and Ito's palette, which color-blind readers can distinguish."""
SVG_CREATOR = "kineme"
"""The creator in the metadata of each SVG file, which identifies kineme's own output."""


@contextmanager
def use_figure_style() -> Iterator[None]:
    """Apply kineme's matplotlib style within the block. Create and render figures inside it.

    The style makes SVG output reproducible, and disables math text, so that a `$` in a user's label
    is drawn literally.
    """
    import matplotlib
    from matplotlib.rcsetup import cycler

    with matplotlib.rc_context(
        {
            "axes.prop_cycle": cycler(color=COLORS),
            "axes.spines.right": False,
            "axes.spines.top": False,
            "figure.constrained_layout.use": True,
            "font.size": 9,
            "legend.frameon": False,
            "svg.fonttype": "none",
            "svg.hashsalt": "kineme",
            "text.parse_math": False,
        }
    ):
        yield


def shorten_label(label: object, max_length: int = 24) -> str:
    """Replace the middle of a long label with an ellipsis, so that it leaves room for the plot.

    Parameters
    ----------
    label
        Any value. It is converted with `str`, and characters that are invalid in SVG are replaced.
    max_length
        Maximum length of the result, in characters.

    Examples
    --------
    >>> shorten_label("gastrocnemius medialis left", 16)
    'gastrocn…is left'
    """
    text = re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]", "\ufffd", str(label))
    if len(text) <= max_length:
        return text
    prefix_length = max_length // 2
    suffix_length = max_length - prefix_length - 1
    return f"{text[:prefix_length]}…{text[len(text) - suffix_length :]}"


def render_svg(figure: "Figure") -> bytes:
    """Render a figure as SVG, without a timestamp.

    Parameters
    ----------
    figure
        The figure. Its canvas is replaced.
    """
    from matplotlib.backends.backend_svg import FigureCanvasSVG

    buffer = io.BytesIO()
    canvas: Any = FigureCanvasSVG(figure)  # `savefig` would draw the figure twice.
    canvas.print_svg(buffer, metadata={"Date": None, "Creator": SVG_CREATOR})
    return buffer.getvalue()


def encode_svg_data_uri(svg: bytes) -> str:
    """Encode an image as a data URI, for the `src` attribute of an `img` element.

    Parameters
    ----------
    svg
        The content of an SVG file.
    """
    return "data:image/svg+xml;base64," + base64.b64encode(svg).decode()


def embed_figure(figure: "Figure") -> str:
    """Render a figure as an SVG data URI, for the `src` attribute of an `img` element.

    Parameters
    ----------
    figure
        The figure. Its canvas is replaced.
    """
    return encode_svg_data_uri(render_svg(figure))


def write_page(path: Path, template: str, **values: object) -> None:
    """Render a Jinja template with HTML escaping, and write it atomically.

    Parameters
    ----------
    path
        The output file, which is replaced if it exists.
    template
        A file name in `report/templates`.
    **values
        The template's variables. An undefined variable is an error.
    """
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("kineme.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    write_bytes(path, environment.get_template(template).render(values).encode())
