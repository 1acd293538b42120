"""The measurement of one recording, and the file from which it can be restored."""

import datetime
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from kineme.arrays import Floats
from kineme.io.archive import read_archive, write_archive
from kineme.io.keypoints import MIN_VISIBILITY, Keypoints, get_keypoint_indices
from kineme.pose.exercises import Exercise, MeasuredRepetition, Segment, measure_exercises
from kineme.pose.holds import Hold, find_holds
from kineme.pose.kinematics import ANGLE_NAMES, SIDES, compute_angles

if TYPE_CHECKING:
    import xarray as xr

DEFAULT_TITLE = "Movement measurement"
LEG_ERROR_DEG, ARM_ERROR_DEG = 6.0, 11.0
"""The mean absolute error from video of knee and hip, and of the elbow: benchmarks/measuring.py."""

_ARCHIVE_KIND, _ARCHIVE_VERSION = "measurement", 1
_LIMB_KEYPOINTS = [get_keypoint_indices(name) for name in ("elbow", "wrist", "knee", "ankle")]
_MIN_VISIBILITY_DIFFERENCE = 0.05
_MIN_OBLIQUITY = 0.35
"""From this sine of the body's turn away from the camera (20°), one side is the far one."""


@dataclass(frozen=True, eq=False)
class Measurement:
    """The angles, repetitions and held positions of one recording.

    Parameters
    ----------
    keypoints
        The fitted skeleton, with times from the first frame. From video, `image_px` holds the
        tracker's own positions.
    segments
        The intervals of the repetitions, in time order.
    title, date
        The heading of the report.
    source_name
        The name of the input file without its directory, or "" for input in memory.
    warnings
        What could not be measured, or had to be assumed.
    """

    keypoints: Keypoints
    segments: Sequence[Segment]
    title: str = DEFAULT_TITLE
    date: datetime.date | None = None
    source_name: str = ""
    warnings: Sequence[str] = ()

    @property
    def times_s(self) -> Floats:
        """The frame times, shape (time,)."""
        return self.keypoints.times_s

    @property
    def is_from_video(self) -> bool:
        """Whether the keypoints were estimated from one camera, and not read from markers."""
        return self.keypoints.image_px is not None

    @cached_property
    def angles_deg(self) -> dict[str, Floats]:
        """Each of `ANGLE_NAMES` over time, NaN where the joint was not seen."""
        return compute_angles(self.keypoints)

    @cached_property
    def uncertain_side(self) -> str | None:
        """The side that is more often hidden or else further from the camera, if there is one."""
        keypoints = self.keypoints.select_frames(self.keypoints.is_tracked)
        left, right = keypoints.visibility[:, _LIMB_KEYPOINTS].mean(axis=(0, 1))
        if abs(left - right) >= _MIN_VISIBILITY_DIFFERENCE:
            return SIDES[int(right < left)]
        if not self.is_from_video:
            return None
        rightward_m = np.diff(keypoints.world_m[:, get_keypoint_indices("shoulder")], axis=1)[:, 0]
        obliquity = np.median(rightward_m[:, 2] / np.linalg.norm(rightward_m, axis=1))
        return SIDES[int(obliquity > 0)] if abs(obliquity) >= _MIN_OBLIQUITY else None

    @cached_property
    def exercises(self) -> list[Exercise]:
        """The repetitions by exercise, in the order in which the exercises begin."""
        return measure_exercises(
            self.times_s, self.angles_deg, self.segments, self.uncertain_side, self.is_from_video
        )

    @cached_property
    def holds(self) -> list[Hold]:
        """The positions that were held outside the repetitions."""
        return find_holds(self.times_s, self.angles_deg, [segment[:2] for segment in self.segments])

    @property
    def seen_fraction(self) -> float:
        """The fraction of the frames in which any keypoint was seen."""
        return float((self.keypoints.visibility >= MIN_VISIBILITY).any(axis=1).mean())

    def get_error_deg(self, angle: str) -> float:
        """Return the error to allow for in `angle`. That of given keypoints is unknown, and 0."""
        is_arm = any(part in angle for part in ("shoulder", "elbow", "forearm"))
        return (ARM_ERROR_DEG if is_arm else LEG_ERROR_DEG) * self.is_from_video

    def list_repetitions(self) -> list[tuple[Exercise, MeasuredRepetition]]:
        """Return every repetition with its exercise, in time order."""
        pairs = [(exercise, item) for exercise in self.exercises for item in exercise.repetitions]
        return sorted(pairs, key=lambda pair: pair[1].number)

    def to_xarray(self) -> "xr.Dataset":
        """Return the measurement as labeled arrays. A value that was not measured is NaN.

        Returns
        -------
        xarray.Dataset
            `angles` (time, angle) and the variables of `Keypoints.to_xarray`; `start`, `peak` and
            `range` (repetition, angle); `normalized` (repetition, angle, phase); and the columns of
            repetitions.csv that do not belong to one angle (repetition).
        """
        pairs = self.list_repetitions()
        phases = np.linspace(0, 1, 101)
        extremes_deg = np.full((3, len(pairs), len(ANGLE_NAMES)), np.nan)
        curves_deg = np.full((len(pairs), len(ANGLE_NAMES), len(phases)), np.nan)
        for row, (_, repetition) in enumerate(pairs):
            for name, measures in repetition.angles.items():
                extremes_deg[:, row, ANGLE_NAMES.index(name)] = measures[:3]
                curves_deg[row, ANGLE_NAMES.index(name)] = measures.curve_deg
        units = {"units": "deg"}
        angles_deg = np.column_stack([self.angles_deg[name] for name in ANGLE_NAMES])
        dataset = self.keypoints.to_xarray().assign_coords(
            angle=list(ANGLE_NAMES), repetition=np.arange(len(pairs)) + 1, phase=phases
        )
        dataset["angles"] = (("time", "angle"), angles_deg, units)
        for name, values_deg in zip(("start", "peak", "range"), extremes_deg, strict=True):
            dataset[name] = (("repetition", "angle"), values_deg, units)
        dataset["normalized"] = (("repetition", "angle", "phase"), curves_deg, units)
        records = [describe_repetition(*pair) for pair in pairs]
        for column in REPETITION_COLUMNS[1:]:
            dataset[column] = ("repetition", [record[column] for record in records])
        return dataset.assign_attrs(title=self.title, date=str(self.date or ""))

    def save(self, path: Path) -> None:
        """Write the skeleton and the intervals to `path`. All else is computed from them."""
        header = {
            "title": self.title,
            "date": self.date and self.date.isoformat(),
            "source_name": self.source_name,
            "warnings": list(self.warnings),
            "segments": [[s.start_s, s.end_s, int(s.set), s.label, s.grade] for s in self.segments],
            "size": self.keypoints.size,
        }
        arrays = {
            "times_s": self.times_s,
            "world_m": self.keypoints.world_m,
            "visibility": self.keypoints.visibility,
        }
        if self.keypoints.image_px is not None:
            arrays["image_px"] = self.keypoints.image_px
        write_archive(path, _ARCHIVE_KIND, _ARCHIVE_VERSION, header, arrays)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read the file at `path` that `save` wrote."""
        header, arrays = read_archive(path, _ARCHIVE_KIND, _ARCHIVE_VERSION)
        keypoints = Keypoints(
            arrays["times_s"],
            arrays["world_m"],
            arrays["visibility"],
            arrays.get("image_px"),
            header["size"] and tuple(header["size"]),
        )
        return cls(
            keypoints,
            [Segment(*values) for values in header["segments"]],
            header["title"],
            header["date"] and datetime.date.fromisoformat(header["date"]),
            header["source_name"],
            header["warnings"],
        )


REPETITION_COLUMNS = (
    "repetition", "set", "exercise", "grade", "side", "joint", "start_s", "peak_s", "end_s",
    "out_s", "hold_s", "back_s", "peak_velocity_deg_s", "smoothness", "left_right_difference_deg",
    "trunk_compensation_deg",
)  # fmt: skip


def describe_repetition(
    exercise: Exercise, repetition: MeasuredRepetition
) -> dict[str, str | float]:
    """Return the values of `REPETITION_COLUMNS` for a `repetition` of `exercise`."""
    segment = repetition.segment
    values: list[str | float] = [
        repetition.number, segment.set, exercise.name, segment.grade or "", repetition.side,
        next(iter(exercise.joints), ""), segment.start_s, repetition.peak_s, segment.end_s,
        *repetition.timing, repetition.left_right_difference_deg, repetition.trunk_compensation_deg,
    ]  # fmt: skip
    return dict(zip(REPETITION_COLUMNS, values, strict=True))
