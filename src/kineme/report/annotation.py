"""Annotation of a video frame: the subject's skeleton on it, and a text banner below it."""

from functools import cache, lru_cache

import numpy as np
from matplotlib import font_manager
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from kineme.arrays import Bytes
from kineme.io.keypoints import Keypoints

_BANNER_HEIGHT_FRACTION = 0.09
"""Of the image's shorter side."""
_MIN_BANNER_HEIGHT_PX = 20
_FONT_HEIGHT_FRACTION, _MARGIN_FRACTION = 0.6, 0.3
"""Of the banner's height."""
_POINTS_PER_INCH = 72
_DEFAULT_FONT = "DejaVu Sans"


def annotate_image(image: Bytes, text: str, pose: Keypoints | None = None) -> Bytes:
    """Return a taller copy of an image, whose banner covers none of the original pixels.

    Parameters
    ----------
    image
        RGB pixels (rows, columns, 3).
    text
        One line, in any script for which a font is installed. Other characters are written as
        their code points. A long line is set smaller.
    pose
        One frame of the keypoints to draw, if any.
    """
    row_count, column_count = image.shape[:2]
    height = max(_MIN_BANNER_HEIGHT_PX, _BANNER_HEIGHT_FRACTION * min(row_count, column_count))
    output = np.vstack([image, _render_banner(text, column_count, 2 * round(height / 2))])
    if pose is not None and pose.image_px is not None and pose.is_tracked[0]:
        from kineme.pose.drawing import draw_skeleton

        draw_skeleton(output[:row_count], pose.image_px[0], pose.visibility[0], pose.size)
    return output


@lru_cache(16)
def _render_banner(text: str, width: int, height: int) -> Bytes:
    """Render white `text` on black, as RGB pixels (`height`, `width`, 3)."""
    families = {character: _find_font_family(character) for character in text}
    text = "".join(char if families[char] else f"<U+{ord(char):04X}>" for char in text)
    size_inches = [(length + 0.5) / _POINTS_PER_INCH for length in (width, height)]
    figure = Figure((size_inches[0], size_inches[1]), _POINTS_PER_INCH, facecolor="black")
    canvas, margin_px = FigureCanvasAgg(figure), _MARGIN_FRACTION * height
    font_size = _FONT_HEIGHT_FRACTION * height
    artist = figure.text(
        margin_px / width,
        0.5,
        text,
        color="white",
        family=list(dict.fromkeys([_DEFAULT_FONT, *filter(None, families.values())])),
        size=font_size,
        va="center_baseline",
        parse_math=False,
    )
    overflow = artist.get_window_extent().width / max(1, width - 2 * margin_px)
    artist.set_fontsize(max(1, font_size / max(1, overflow)))
    canvas.draw()  # type: ignore[no-untyped-call]
    pixels = np.asarray(canvas.buffer_rgba())  # type: ignore[no-untyped-call]
    return pixels[:height, :width, :3].copy()


@cache
def _find_font_family(character: str) -> str | None:
    """Return an installed font family that has a glyph for `character`, or else None."""
    entries = sorted(
        font_manager.fontManager.ttflist,
        key=lambda entry: (entry.name != _DEFAULT_FONT, "Sans" not in entry.name, entry.name),
    )
    for entry in entries:
        # "Last Resort" has a placeholder for every character.
        is_usable = entry.style == "normal" and "lastresort" not in entry.name.lower().replace(
            " ", ""
        )
        if is_usable and font_manager.get_font(entry.fname).get_char_index(ord(character)):
            return entry.name
    return None
