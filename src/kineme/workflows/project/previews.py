"""Small H.264 and JPEG copies of a project's recordings, which every browser can show.

They are made on first request, and carry none of the source's metadata.
"""

import hashlib
import math
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from kineme.arrays import Bytes
from kineme.errors import InputError
from kineme.io.clips import Clip
from kineme.io.recordings import RecordingKind
from kineme.workflows.project.catalog import read_catalog
from kineme.workflows.project.layout import Project

TRIM_MARGIN_S = 3.0
"""How much of the file the clip editor shows on each side of the clip."""
_TILE_SIDE_PX, _PLAYER_SIDE_PX = 256, 720
_TILE_RATE_HZ, _PLAYER_RATE_HZ = 15, 30
_STILL_RATE_HZ = 3
"""A still image is the middle one of the frames at this rate."""


def find_preview(project: Project, kind: str, name: str, *, create: bool) -> Path | None:
    """Return the path of a preview, or None if it has not been made and `create` is false.

    Parameters
    ----------
    project
        The project.
    kind
        "clip" for a tile of the grid, "source" for a clip with its surroundings, or "session".
    name
        The id of the clip or session, followed by ".mp4" or ".jpg".
    create
        Whether to make the preview if need be.
    """
    item_id, _, suffix = name.rpartition(".")
    clip = _find_clip(project, kind, item_id)
    if clip is None or clip.path is None or suffix not in ("mp4", "jpg"):
        raise InputError(f"there is no preview {name!r}", "Reload the page.")
    key = ascii((kind, clip.start_s, clip.end_s, clip.path.stat().st_mtime_ns))
    path = _get_preview_directory(project, clip.path) / f"{_hash_text(key)}.{suffix}"
    if path.exists():
        return path
    if not create:
        return None
    side_px, rate_hz = (
        (_TILE_SIDE_PX, _TILE_RATE_HZ) if kind == "clip" else (_PLAYER_SIDE_PX, _PLAYER_RATE_HZ)
    )
    rate_hz = _STILL_RATE_HZ if suffix == "jpg" else rate_hz
    _write_preview(path, _iter_images(clip, side_px, rate_hz))
    return path


def remove_previews(project: Project, source_path: Path | None = None) -> None:
    """Delete the previews of the recording at `source_path`, or else all previews."""
    directory = project.require_inside(project.state_directory / "previews")
    with suppress(FileNotFoundError):
        shutil.rmtree(_get_preview_directory(project, source_path) if source_path else directory)


def _find_clip(project: Project, kind: str, item_id: str) -> Clip | None:
    if kind == "session":
        from kineme.workflows.project.sessions import find_session_video

        video_path = find_session_video(project, item_id)
        return None if video_path is None else Clip(video_path)
    entry = read_catalog(project).get_entry(item_id)
    if entry.unavailable_reason:
        return None
    clip, margin_s = entry.example.clip, TRIM_MARGIN_S if kind == "source" else 0.0
    return replace(clip, start_s=max(0.0, clip.start_s - margin_s), end_s=clip.end_s + margin_s)


def _get_preview_directory(project: Project, source_path: Path) -> Path:
    name = _hash_text(ascii(str(source_path)))
    return project.require_inside(project.state_directory / "previews" / name)


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _iter_images(clip: Clip, side_px: int, rate_hz: float) -> Iterator[tuple[float, Bytes]]:
    """Yield the time and the RGB image of each frame, at most `side_px` on the long side."""
    import cv2

    from kineme.io.inspection import render_events
    from kineme.io.timestamps import FrameSelector
    from kineme.io.video.color import ColorConverter
    from kineme.io.video.reader import iter_frames

    assert clip.path is not None
    if clip.kind == RecordingKind.EVENTS:
        events = clip.select_events(clip.read_all_events(None))
        times_s = [index / rate_hz for index in range(math.ceil(events.duration_s * rate_hz))]
        exposure_us = round(1e6 / max(rate_hz, _TILE_RATE_HZ))
        images = (
            (t, render_events(events, t, exposure_us)[..., None].repeat(3, 2)) for t in times_s
        )
    else:
        selector, converter = FrameSelector(rate_hz), ColorConverter()
        frames = iter_frames(clip.path, clip.start_s, clip.end_s, math.inf, clip.rate_hz)
        images = ((f.time_s, converter.convert(f)) for f in frames if selector.is_due(f.time_s))
    for time_s, image in images:
        scale = min(1.0, side_px / max(image.shape))
        size = [max(2, round(scale * side)) for side in image.shape[1::-1]]
        yield time_s, cv2.resize(image, size, interpolation=cv2.INTER_AREA).astype("u1", copy=False)


def _write_preview(path: Path, images: Iterator[tuple[float, Bytes]]) -> None:
    import cv2

    from kineme.io.files import write_bytes
    from kineme.io.writers import open_video_writer

    if path.suffix == ".jpg":
        all_images = [image for _, image in images]
        _, encoded = cv2.imencode(".jpg", all_images[len(all_images) // 2][..., ::-1])
        write_bytes(path, encoded.tobytes())
        return
    with open_video_writer(path) as writer:
        for time_s, image in images:
            writer.write_image(time_s, image)
