"""TRC marker files, as OpenCap, Pose2Sim, Sports2D and OpenSim write and read them."""

import re
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np

from kineme.arrays import Floats
from kineme.errors import InputError, attach_error_source
from kineme.io.files import MAX_TEXT_BYTES, write_atomically
from kineme.io.keypoints import (
    KEYPOINT_INDEX,
    KEYPOINT_NAMES,
    MIN_VISIBILITY,
    Keypoints,
    get_keypoint_indices,
)
from kineme.io.limits import MAX_MAGNITUDE
from kineme.io.numeric_parser import ParsedColumns, parse_columns, parse_number
from kineme.io.table_buffer import open_table_buffer
from kineme.io.table_layout import split_line

_HEADER = re.compile(r'\W*frame ?#"?([\t,; ])\W*time', re.IGNORECASE)

# For each keypoint, sets of markers whose mean gives it, the preferred set first. A name is in
# lower case, without its side, separators or OpenCap's suffix `_study`. The sets cover OpenCap's
# anatomical markers, the pose models of Pose2Sim and Sports2D, and Plug-in Gait.
_MARKER_SETS = {
    "hip": ("hjc", "hjcreg", "hip"),
    "knee": ("kjc", "knee mknee", "kneelat kneemed", "kne knm", "knee", "kne"),
    "ankle": ("ajc", "ankle mankle", "anklelat anklemed", "ank med", "ankle", "ank"),
    "heel": ("calc", "heel", "hee"),
    "toe": ("toe", "bigtoe", "footindex", "toetip"),
    "shoulder": ("sjc", "shoulder", "acromium", "acromion", "sho"),
    "elbow": ("ejc", "lelbow melbow", "elbowlat elbowmed", "elbow", "elb"),
    "wrist": ("wjc", "lwrist mwrist", "wristradius wristulna", "wra wrb", "wrist"),
}
_SIDED_NAME = re.compile(r"(left|right|l|r)(.+)|(.+?)(left|right|l|r)")
_OUTPUT_NAMES = {"toe": "BigToe"}
_METERS_PER_UNIT = {"m": 1.0, "dm": 0.1, "cm": 0.01, "mm": 0.001}
_LIMB_SEGMENTS_M = {
    ("shoulder", "hip"): 0.5, ("hip", "knee"): 0.43, ("knee", "ankle"): 0.43,
    ("shoulder", "elbow"): 0.3, ("elbow", "wrist"): 0.26,
}  # fmt: skip
"""Approximate lengths in an adult, against which the unit of a file is checked."""
_MAX_SIZE_RATIO = 4.0
"""A body that is this many times larger or smaller than an adult is not in the declared unit."""
_NOMINAL_HALF_WIDTH_M = 0.1
"""The depth that is given to each side of a body seen in profile, in a file that has no depth."""
_FLOOR_TOLERANCE_M = 0.1
"""The lowest keypoint of a body is within this distance of the floor: an ankle's height."""
_MAX_STANDING_SLOPE = 0.1
"""A standing body is on average within 6° of the vertical, and a plank is further from level."""
# Rotations to the axes of `Keypoints` (right, down, away), by the file's upward axis.
_Y_UP, _Y_DOWN = np.diag([1.0, -1.0, -1.0]), np.eye(3)
_Z_UP = np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]])


@dataclass(frozen=True, eq=False)
class Markers:
    """The content of a TRC file.

    Parameters
    ----------
    times_s
        Increasing frame times, shape (time,).
    names
        The marker names.
    positions
        In the file's axes and unit, shape (time, marker, 3). NaN where a marker is missing.
    unit
        The unit that the header declares.
    """

    times_s: Floats
    names: list[str]
    positions: Floats
    unit: str


def read_trc(path: str | PathLike[str]) -> Keypoints:
    """Read a TRC file as keypoints, in meters and with the vertical along y.

    Parameters
    ----------
    path
        A file with joint centers, or with the anatomical markers on both sides of each joint.

    Returns
    -------
    Keypoints
        A keypoint that the file lacks is NaN, with visibility 0.

    Raises
    ------
    InputError
        If the file is malformed, or its marker names give no limb segment.
    """
    with attach_error_source(path):
        markers = read_markers(Path(path))
        positions = _select_keypoints(markers)
        size_ratio = _compute_size_ratio(positions, markers.names)
        meters_per_unit = _METERS_PER_UNIT.get(markers.unit.casefold(), np.nan)
        is_in_unit = 1 / _MAX_SIZE_RATIO < size_ratio * meters_per_unit < _MAX_SIZE_RATIO
        positions_m = positions * (meters_per_unit if is_in_unit else 1 / size_ratio)
        has_depth = bool(np.nan_to_num(positions[..., 2]).any())
        # Sports2D declares meters also in its file of pixels, in which y points down.
        rotation = _find_rotation(positions_m) if is_in_unit or has_depth else _Y_DOWN
        world_m = positions_m @ rotation.T
        if not has_depth:
            _add_nominal_depth(world_m)
        return Keypoints(markers.times_s, world_m, np.isfinite(world_m[..., 0]).astype(float))


def write_trc(path: str | PathLike[str], keypoints: Keypoints) -> None:
    """Write keypoints atomically as TRC, in meters with y up, under Pose2Sim's marker names.

    Parameters
    ----------
    path
        The output file, which is replaced if it exists.
    keypoints
        A keypoint is NaN in the file where it was not seen, and is left out if it never was.
    """
    is_seen = (keypoints.visibility >= MIN_VISIBILITY) & np.isfinite(keypoints.world_m[..., 0])
    indices = np.flatnonzero(is_seen.any(axis=0))
    positions_m = np.where(is_seen[..., None], keypoints.world_m @ _Y_UP, np.nan)[:, indices]
    frame_count = len(keypoints.times_s)
    rate_hz = f"{(frame_count - 1) / keypoints.duration_s if frame_count > 1 else 1:.6g}"
    names = [_format_marker_name(KEYPOINT_NAMES[index]) for index in indices]
    axis_names = [f"{axis}{index + 1}" for index in range(len(names)) for axis in "XYZ"]
    settings = {
        "DataRate": rate_hz, "CameraRate": rate_hz, "NumFrames": frame_count,
        "NumMarkers": len(names), "Units": "m", "OrigDataRate": rate_hz,
        "OrigDataStartFrame": 1, "OrigNumFrames": frame_count,
    }  # fmt: skip
    header_rows = [
        ["PathFileType", "4", "(X/Y/Z)", Path(path).name],
        list(settings),
        list(map(str, settings.values())),
        ["Frame#", "Time", *(f"{name}\t\t" for name in names)],
        ["", "", *axis_names],
    ]
    columns = [np.arange(frame_count) + 1, keypoints.times_s, positions_m.reshape(frame_count, -1)]
    with write_atomically(Path(path)) as temporary_path:
        np.savetxt(
            temporary_path,
            np.column_stack(columns),
            ["%d", "%.6f", *["%.5f"] * len(axis_names)],
            delimiter="\t",
            header="".join("\t".join(row) + "\n" for row in header_rows),
            comments="",
            encoding="utf-8",
        )


def read_markers(path: Path) -> Markers:
    """Read every marker of a TRC file, under its own name.

    Parameters
    ----------
    path
        The file. A marker is missing where its cells are blank, NaN, huge or all zero.
    """
    buffer = open_table_buffer(path, MAX_TEXT_BYTES)
    lines = buffer.head_lines
    header_index, match = next(
        ((i, match) for i, line in enumerate(lines) if (match := _HEADER.match(line))), (0, None)
    )
    if match is None:
        raise InputError("has no TRC header with `Frame#` and `Time`", "Export it as TRC.", path)
    delimiter = match[1]
    rows = [split_line(line, delimiter) for line in lines[: header_index + 1]]
    *setting_rows, header = (
        cells for row in rows if (cells := [c.strip() for c in row if c.strip()])
    )
    keys, values = [[], [], *setting_rows][-2:]
    settings = dict(zip(map(str.casefold, keys), values, strict=False))
    names = header[2:]
    columns = parse_columns(buffer, header_index + 1, delimiter, 2 + 3 * len(names))
    _validate_columns(columns, len(names), path)
    frame_numbers, times_s = columns.values[:2]
    if not (np.diff(times_s) > 0).all() or not np.isfinite(times_s).all():
        # Times that were rounded for the file repeat at a high frame rate.
        rate_hz = parse_number(settings.get("datarate", ""))
        times_s = (frame_numbers - frame_numbers[0]) / (rate_hz if rate_hz > 0 else np.nan)
    if not (is_increasing := np.diff(times_s, prepend=-np.inf) > 0).all():
        cause = f"line {columns.line_numbers[is_increasing.argmin()]}: the time does not increase"
        raise InputError(cause, "Give each trial a file of its own.", path)
    positions = columns.values[2:].T.reshape(len(times_s), len(names), 3)
    axis_counts = np.count_nonzero(np.isfinite(positions).sum(axis=0), axis=1)
    if (is_incomplete := np.isin(axis_counts, [1, 2])).any():
        cause = f"marker {names[is_incomplete.argmax()]!r} lacks one of its three columns"
        raise InputError(cause, "Export it again, without adding or deleting columns.", path)
    is_valid = (np.abs(positions) <= MAX_MAGNITUDE).all(axis=2) & positions.any(axis=2)
    positions[~is_valid] = np.nan
    return Markers(times_s, names, positions, settings.get("units", ""))


def _validate_columns(columns: ParsedColumns, marker_count: int, path: Path) -> None:
    if columns.overlong_line:
        cause = f"line {columns.overlong_line} has more cells than {marker_count} markers need"
    elif columns.text_cell_counts.any():
        line_number = columns.first_text_lines[columns.text_cell_counts > 0].min()
        cause = f"line {line_number} has a cell that is not a number"
    elif columns.is_truncated:
        cause = "ends within a row"
    elif not len(columns.line_numbers):
        cause = "has a header and no frames"
    else:
        return
    raise InputError(cause, "Copy or export it again.", path)


def _format_marker_name(keypoint_name: str) -> str:
    """Return the name that Pose2Sim uses, such as LBigToe for left_toe."""
    side, _, part = keypoint_name.partition("_")
    if not part:
        return keypoint_name.title()
    return side[0].upper() + _OUTPUT_NAMES.get(part, part.title().replace("_", ""))


def _select_keypoints(markers: Markers) -> Floats:
    """Return the keypoints (time, 33, 3), each from the best set of markers that has any data."""
    # OpenCap's anatomical markers come last, and so replace its video keypoints of the same name.
    index_by_name: dict[str, int] = {}
    for index in np.flatnonzero(np.isfinite(markers.positions[..., 0]).any(axis=0)):
        name = re.sub(r"[\W_]", "", markers.names[index].casefold().rpartition(":")[2])
        name = name.removesuffix("study")
        if match := _SIDED_NAME.fullmatch(name):
            name = f"{(match[1] or match[4])[0]}_{match[2] or match[3]}"
        index_by_name[name] = int(index)
    positions = np.full((len(markers.times_s), len(KEYPOINT_NAMES), 3), np.nan)
    for keypoint_name, keypoint_index in KEYPOINT_INDEX.items():
        side, _, part = keypoint_name.partition("_")
        for marker_set in _MARKER_SETS.get(part, [part.replace("_", "")]):
            names = [f"{side[0]}_{name}" for name in marker_set.split()] or [keypoint_name]
            if all(name in index_by_name for name in names):
                indices = [index_by_name[name] for name in names]
                positions[:, keypoint_index] = markers.positions[:, indices].mean(axis=1)
                break
    return positions


def _compute_size_ratio(positions: Floats, marker_names: list[str]) -> float:
    """Return the size of the body in the file's unit, over that of an adult in meters."""
    ratios = []
    for (proximal, distal), adult_length_m in _LIMB_SEGMENTS_M.items():
        segments = _get_pair(positions, proximal) - _get_pair(positions, distal)
        lengths = np.linalg.norm(segments, axis=2)
        if (lengths > 0).any():
            ratios.append(np.median(lengths[lengths > 0]) / adult_length_m)
    if not ratios:
        raise InputError(
            f"has no limb segment among its markers ({', '.join(marker_names[:8])})",
            "Name the joint centers as Pose2Sim does: RShoulder, RElbow, RHip, RKnee and so on.",
        )
    return float(np.median(ratios))


def _find_rotation(positions_m: Floats) -> Floats:
    """Return the rotation to the axes of `Keypoints`. Y is up, unless the body contradicts that."""
    upward = np.zeros(3)
    for upper, lower in (("shoulder", "hip"), ("hip", "knee"), ("knee", "ankle")):
        upward += np.nansum(_get_pair(positions_m, upper) - _get_pair(positions_m, lower), (0, 1))
    axis = np.abs(upward).argmax()
    if axis == 1 and upward[1] < 0:
        return _Y_DOWN
    if axis == 2 and upward[2] > 0:
        # Either standing with z up, or lying along z with y up. The floor is at zero.
        _, lowest_y_m, lowest_z_m = np.nanpercentile(positions_m, 1, axis=(0, 1))
        is_balanced = abs(upward[1]) < _MAX_STANDING_SLOPE * upward[2]
        stands_on_z = abs(lowest_z_m) < _FLOOR_TOLERANCE_M and (
            is_balanced or lowest_y_m > _FLOOR_TOLERANCE_M
        )
        if stands_on_z or lowest_y_m < -_FLOOR_TOLERANCE_M:
            return _Z_UP
    return _Y_UP


def _add_nominal_depth(world_m: Floats) -> None:
    """Separate the two sides of a body in profile, so that its forward direction is defined."""
    shoulders_m, hips_m = _get_pair(world_m, "shoulder"), _get_pair(world_m, "hip")
    trunk_m = (shoulders_m - hips_m).mean(axis=1)
    width_m = np.linalg.norm(shoulders_m[:, 0] - shoulders_m[:, 1], axis=1)
    # From the front, the shoulders are about 0.7 trunk lengths apart.
    is_profile = width_m < 0.35 * np.linalg.norm(trunk_m, axis=1)
    if is_profile.sum() <= np.isfinite(width_m).sum() / 2:
        return
    feet_m = _get_pair(world_m, "toe") - _get_pair(world_m, "ankle")
    shanks_m = _get_pair(world_m, "knee") - _get_pair(world_m, "ankle")
    face_m = world_m[:, KEYPOINT_INDEX["nose"]] - shoulders_m.mean(axis=1)
    # The subject's left is up x forward, in a right-handed frame.
    left_m2 = np.column_stack([np.cross(shanks_m, feet_m)[..., 2], np.cross(trunk_m, face_m)[:, 2]])
    left_depth_m = _NOMINAL_HALF_WIDTH_M * np.sign(np.nansum(left_m2, axis=1))
    for name, index in KEYPOINT_INDEX.items():
        world_m[:, index, 2] += left_depth_m * (name.startswith("left") - name.startswith("right"))


def _get_pair(positions: Floats, name: str) -> Floats:
    """Return the left and right keypoint of `name`, shape (time, 2, 3)."""
    return positions[:, get_keypoint_indices(name)]
