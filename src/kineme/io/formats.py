"""Detection of which files and directories are clips, and of their kind and format.

Detection reads only the start of a file, and imports no decoder.
"""

import operator
import re
from enum import StrEnum
from pathlib import Path

from kineme.io.files import list_directory, read_first_bytes, select_numbered_images
from kineme.io.recordings import RecordingKind


class EventFormat(StrEnum):
    """A supported event file format. The values are the `format` in a recording's summary."""

    AEDAT2 = "AEDAT 2.0"
    AEDAT3 = "AEDAT 3.1"
    AEDAT4 = "AEDAT 4"
    EVENT_STREAM = "Event Stream"
    PROPHESEE_DAT = "Prophesee DAT"
    PROPHESEE_RAW = "Prophesee RAW"
    N_MNIST = "N-MNIST"
    HDF5 = "HDF5"
    NUMPY = "NumPy"
    TEXT = "text"


KEYPOINT_SUFFIXES = (".trc",)
TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
_EVENT_FORMAT_BY_SIGNATURE = {
    b"#!AER-DAT2": EventFormat.AEDAT2,
    b"#!AER-DAT3": EventFormat.AEDAT3,
    b"#!AER-DAT4": EventFormat.AEDAT4,
    b"Event Stream": EventFormat.EVENT_STREAM,
    b"\x89HDF": EventFormat.HDF5,
    b"\x93NUMPY": EventFormat.NUMPY,
    b"PK\x03\x04": EventFormat.NUMPY,  # An .npz file is a ZIP archive.
}
_EVENT_FORMAT_BY_SUFFIX = {
    ".aedat": EventFormat.AEDAT2,
    ".aedat2": EventFormat.AEDAT2,
    ".aedat3": EventFormat.AEDAT3,
    ".aedat4": EventFormat.AEDAT4,
    ".raw": EventFormat.PROPHESEE_RAW,
    ".dat": EventFormat.PROPHESEE_DAT,
    ".es": EventFormat.EVENT_STREAM,
    ".h5": EventFormat.HDF5,
    ".hdf5": EventFormat.HDF5,
    ".npy": EventFormat.NUMPY,
    ".npz": EventFormat.NUMPY,
    **dict.fromkeys(TEXT_SUFFIXES, EventFormat.TEXT),
}
EVENT_SUFFIXES = tuple(_EVENT_FORMAT_BY_SUFFIX)
VIDEO_SUFFIXES = (
    ".264", ".3g2", ".3gp", ".apng", ".asf", ".avi", ".dv", ".f4v", ".flv", ".gif", ".h264",
    ".h265", ".hevc", ".ivf", ".m2ts", ".m2v", ".m4v", ".mjpeg", ".mjpg", ".mkv", ".mod", ".mov",
    ".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".nut", ".ogv", ".qt", ".ts", ".vob", ".webm", ".wmv",
    ".y4m",
)  # fmt: skip

_PRINTABLE_ASCII = bytes(range(32, 127)) + b"\t\r\n"
# The header of a .npy file whose array has three or more axes.
_FRAME_ARRAY_HEADER = re.compile(rb"\x93NUMPY[^\n]{0,4}.{0,200}'shape': \(\d+, \d+, \d", re.DOTALL)


def detect_recording_kind(path: Path) -> RecordingKind:
    """Return whether `path` contains events, keypoints or video. Anything else counts as video.

    Parameters
    ----------
    path
        A file, or a directory of images. It need not exist.
    """
    if path.suffix.lower() in KEYPOINT_SUFFIXES and not path.is_dir():
        return RecordingKind.KEYPOINTS
    if path.is_dir() or detect_event_format(path) is None or is_frame_array(path):
        return RecordingKind.VIDEO
    return RecordingKind.EVENTS


def detect_event_format(path: Path) -> EventFormat | None:
    """Return the event format of a file, or None. The content takes precedence over the suffix.

    Parameters
    ----------
    path
        The file. If it cannot be read, only its suffix is used.
    """
    first_bytes = read_first_bytes(path)
    for signature, event_format in _EVENT_FORMAT_BY_SIGNATURE.items():
        if first_bytes.startswith(signature):
            return event_format
    if path.suffix.lower() == ".bin" and _has_nmnist_timestamps(first_bytes):
        return EventFormat.N_MNIST
    suffix_format = _EVENT_FORMAT_BY_SUFFIX.get(path.suffix.lower())
    if suffix_format in (EventFormat.PROPHESEE_DAT, EventFormat.PROPHESEE_RAW):
        is_plain_text = first_bytes and not first_bytes.translate(None, _PRINTABLE_ASCII)
        if is_plain_text:
            return EventFormat.TEXT
    if first_bytes.startswith(b"% ") and suffix_format != EventFormat.TEXT:
        # Test for DAT first: it may retain the header of the RAW file that it was converted from.
        if b"% Data file" in first_bytes:
            return EventFormat.PROPHESEE_DAT
        if b"% evt" in first_bytes or b"% format EVT" in first_bytes:
            return EventFormat.PROPHESEE_RAW
        return suffix_format or EventFormat.PROPHESEE_DAT
    return suffix_format


def _has_nmnist_timestamps(first_bytes: bytes) -> bool:
    """Return whether the 23-bit timestamps of 5-byte records increase. N-MNIST has no header."""
    offsets = range(2, min(len(first_bytes) - 2, 1000), 5)
    times_us = [int.from_bytes(first_bytes[offset : offset + 3]) & 0x7FFFFF for offset in offsets]
    increase_count = sum(map(operator.lt, times_us, times_us[1:]))
    return increase_count > 10 * (1 + sum(map(operator.gt, times_us, times_us[1:])))


def is_frame_array(path: Path) -> bool:
    """Return whether a file is a NumPy array of video frames, that is, of three or more axes.

    Parameters
    ----------
    path
        The file.
    """
    return _FRAME_ARRAY_HEADER.match(read_first_bytes(path)) is not None


def is_clip_file(path: Path) -> bool:
    """Return whether a file in a dataset directory is a clip, by its suffix.

    A text file must also contain events, because users store notes next to their clips.

    Parameters
    ----------
    path
        The file.
    """
    suffix = path.suffix.lower()
    if suffix in EVENT_SUFFIXES and detect_event_format(path) == EventFormat.TEXT:
        from kineme.io.events.text import contains_text_events

        return contains_text_events(path)
    if suffix == ".bin":
        return detect_event_format(path) == EventFormat.N_MNIST
    return suffix in EVENT_SUFFIXES + VIDEO_SUFFIXES + KEYPOINT_SUFFIXES


def is_image_sequence(directory: Path) -> bool:
    """Return whether a directory is a single clip, stored as two or more numbered images.

    Images next to other clips or subdirectories are assumed to be thumbnails.

    Parameters
    ----------
    directory
        The directory.
    """
    paths = list_directory(directory)
    image_paths = set(select_numbered_images(paths))
    if len(image_paths) < 2:
        return False
    return not any(path.is_dir() or is_clip_file(path) for path in paths if path not in image_paths)
