"""Drawing of a skeleton on an image, for previews, reports and annotated video."""

import cv2
import numpy as np

from kineme.arrays import Bytes, Floats
from kineme.io.keypoints import BONES, KEYPOINT_INDEX, MIN_VISIBILITY, get_keypoint_indices

LEFT_COLOR, RIGHT_COLOR, CENTER_COLOR = (230, 159, 0), (86, 180, 233), (245, 245, 245)
"""RGB for the subject's own sides. Orange and sky blue differ in color-blind vision too."""
_OUTLINE_COLOR = (30, 30, 30)
_SUBPIXEL_BITS = 4
_NOSE, _SHOULDERS = KEYPOINT_INDEX["nose"], get_keypoint_indices("shoulder")


def draw_skeleton(
    image: Bytes, image_px: Floats, visibility: Floats, size: tuple[int, int] | None = None
) -> None:
    """Draw one pose on `image` in place. Bones that are hidden or out of view are drawn thin.

    Parameters
    ----------
    image
        Contiguous RGB pixels (rows, columns, 3), or gray levels (rows, columns).
    image_px
        Positions (33, 2), as one frame of `Keypoints.image_px`. NaN positions are left out.
    visibility
        The probability (33,) that each keypoint is seen.
    size
        The (width, height) that `image_px` refers to, if `image` is a scaled copy.
    """
    points = image_px * (np.divide(image.shape[1::-1], size) if size else 1) - 0.5
    segments = [
        (
            points[[KEYPOINT_INDEX[name] for name in bone]],
            visibility[[KEYPOINT_INDEX[name] for name in bone]].min(),
            _select_color(bone),
        )
        for bone in BONES
    ]
    neck = np.stack([points[_SHOULDERS].mean(axis=0), points[_NOSE]])
    segments.append((neck, visibility[_NOSE], CENTER_COLOR))
    thickness = max(2, round(min(image.shape[:2]) / 120))
    for ends, probability, color in sorted(segments, key=lambda segment: segment[1]):
        if not np.isfinite(ends).all():
            continue
        start, end = np.rint(ends.clip(-(2**14), 2**14) * 2**_SUBPIXEL_BITS).astype(int).tolist()
        strokes = [(_OUTLINE_COLOR, thickness + 2), (color, thickness)]
        for rgb, width in strokes if probability >= MIN_VISIBILITY else [(color, 1)]:
            value = rgb if image.ndim == 3 else (max(rgb),)
            cv2.line(image, start, end, value, width, cv2.LINE_AA, _SUBPIXEL_BITS)


def _select_color(bone: tuple[str, str]) -> tuple[int, int, int]:
    first_side, second_side = (name.partition("_")[0] for name in bone)
    if first_side != second_side:
        return CENTER_COLOR
    return LEFT_COLOR if first_side == "left" else RIGHT_COLOR
