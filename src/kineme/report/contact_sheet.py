"""The contact sheet of a take: a row of frames from each of its clips."""

import math
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np

from kineme.arrays import Bytes
from kineme.errors import translate_write_errors
from kineme.io.clips import Clip
from kineme.io.files import write_bytes
from kineme.io.recordings import Events, RecordingKind
from kineme.io.video.color import ColorConverter
from kineme.io.video.reader import iter_frames

_COLUMN_COUNT = 7
_THUMBNAIL_SIDE_PX, _NUMBER_WIDTH_PX = 180, 56


def write_contact_sheet(path: Path, clip_paths: Sequence[Path]) -> None:
    """Write a PNG image that only its owner can read, as it shows the camera's pixels.

    Parameters
    ----------
    path
        The file to create or replace.
    clip_paths
        Video or event clips of one size. Each gets a numbered row.
    """
    rows = []
    for number, clip_path in enumerate(clip_paths, start=1):
        thumbnails = [np.pad(image, ((2, 2), (1, 1), (0, 0))) for image in _sample_clip(clip_path)]
        row = np.pad(np.hstack(thumbnails), ((0, 0), (_NUMBER_WIDTH_PX, 0), (0, 0)))
        position = 6, len(row) // 2 + 8
        cv2.putText(row, f"{number:02}", position, cv2.FONT_HERSHEY_SIMPLEX, 0.7, (255,) * 3, 2)
        rows.append(row)
    with translate_write_errors(path):
        path.touch(0o600)
    write_bytes(path, cv2.imencode(".png", np.vstack(rows)[..., ::-1])[1].tobytes())


def _sample_clip(path: Path) -> list[Bytes]:
    """Return `_COLUMN_COUNT` RGB thumbnails, evenly spaced from the start to the end of a clip."""
    if Clip(path).kind == RecordingKind.EVENTS:
        events = Clip(path).read_all_events(None)
        edges_us = np.linspace(events.t_us[0], events.t_us[-1] + 1, _COLUMN_COUNT + 1)
        edges = events.t_us.searchsorted(edges_us)
        return [_shrink_image(_draw_events(events, slice(*limits))) for limits in pairwise(edges)]
    converter = ColorConverter()
    frames = iter_frames(path, 0, math.inf, math.inf)
    thumbnails = [_shrink_image(converter.convert(frame)) for frame in frames]
    return [
        thumbnails[round(index)] for index in np.linspace(0, len(thumbnails) - 1, _COLUMN_COUNT)
    ]


def _draw_events(events: Events, part: slice) -> Bytes:
    """Return an RGB image whose brightness grows with each pixel's number of events."""
    width, height = events.size
    pixels = events.y[part].astype(np.int64) * width + events.x[part]
    counts = np.bincount(pixels, minlength=width * height).reshape(height, width, 1)
    return np.asarray((40 + 215 * counts / (counts + 2)).astype(np.uint8).repeat(3, axis=2))


def _shrink_image(image: Bytes) -> Bytes:
    scale = _THUMBNAIL_SIDE_PX / max(image.shape[:2])
    size = [max(1, round(scale * side)) for side in image.shape[1::-1]]
    return np.asarray(cv2.resize(image, size, interpolation=cv2.INTER_AREA), np.uint8)
