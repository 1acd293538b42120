"""Keypoints: the body and hand positions of one subject over time."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from kineme.arrays import Array, Floats
from kineme.errors import InputError
from kineme.io.limits import make_empty_interval_error

if TYPE_CHECKING:
    import xarray as xr

KEYPOINT_NAMES = (
    "nose", "left_eye_inner", "left_eye", "left_eye_outer", "right_eye_inner", "right_eye",
    "right_eye_outer", "left_ear", "right_ear", "left_mouth", "right_mouth", "left_shoulder",
    "right_shoulder", "left_elbow", "right_elbow", "left_wrist", "right_wrist", "left_pinky",
    "right_pinky", "left_index", "right_index", "left_thumb", "right_thumb", "left_hip",
    "right_hip", "left_knee", "right_knee", "left_ankle", "right_ankle", "left_heel", "right_heel",
    "left_toe", "right_toe",
)  # fmt: skip
"""The 33 body keypoints of BlazePose, in its order. Left and right are the subject's own."""
KEYPOINT_INDEX = {name: index for index, name in enumerate(KEYPOINT_NAMES)}
HAND_KEYPOINT_COUNT = 21
"""The wrist, then four points from base to tip for each digit, from thumb to little finger."""
MIN_VISIBILITY = 0.5
"""The visibility from which a keypoint counts as seen: more probably seen than not."""


def get_keypoint_indices(*names: str) -> list[int]:
    """Return the indices of `names`. A name without a side gives its left, then its right index.

    Examples
    --------
    >>> get_keypoint_indices("nose", "hip")
    [0, 23, 24]
    """
    return [
        KEYPOINT_INDEX[full_name]
        for name in names
        for full_name in ([name] if name in KEYPOINT_INDEX else [f"left_{name}", f"right_{name}"])
    ]


MIRRORED_INDICES = [
    KEYPOINT_INDEX[name.replace(*(("left", "right") if "left" in name else ("right", "left")))]
    for name in KEYPOINT_NAMES
]
"""For each keypoint, the index of its counterpart on the other side of the body."""
BONES = (
    ("left_shoulder", "right_shoulder"),
    ("left_hip", "right_hip"),
    *(
        (f"{side}_{proximal}", f"{side}_{distal}")
        for side in ("left", "right")
        for proximal, distal in (
            ("shoulder", "hip"), ("shoulder", "elbow"), ("elbow", "wrist"), ("wrist", "index"),
            ("hip", "knee"), ("knee", "ankle"), ("ankle", "heel"), ("heel", "toe"),
        )
    ),
)  # fmt: skip
"""The pairs of keypoints that a drawing of the skeleton connects."""


def compute_torso_length_px(image_px: Floats, world_m: Floats) -> Floats:
    """Return the distance from hips to shoulders as it would appear without foreshortening.

    Parameters
    ----------
    image_px, world_m
        One or more frames of those fields of `Keypoints`: (..., 33, 2) and (..., 33, 3).
    """
    torso = get_keypoint_indices("shoulder", "hip")
    torso_px, torso_m = image_px[..., torso, :], world_m[..., torso, :]
    spread_px, spread_m = (
        np.sqrt(points[..., :2].var(axis=-2).sum(axis=-1)) for points in (torso_px, torso_m)
    )
    spine_m = (torso_m[..., :2, :] - torso_m[..., 2:, :]).mean(axis=-2)
    return np.asarray(spread_px / np.maximum(spread_m, 1e-3) * np.linalg.norm(spine_m, axis=-1))


@dataclass(frozen=True, eq=False)
class Keypoints:
    """The keypoints of one subject. A position is NaN in frames where it was not estimated.

    Parameters
    ----------
    times_s
        Increasing frame times, shape (time,).
    world_m
        Positions in the order of `KEYPOINT_NAMES`, shape (time, 33, 3). The axes point right,
        down and away from the viewer. From video, the origin is midway between the hips.
    visibility
        The probability that each keypoint is in view and not hidden, shape (time, 33).
    image_px
        Positions (x, y) in the upright source video, shape (time, 33, 2). None without a video.
    size
        The (width, height) of that video in pixels.
    hands_m
        The left and the right hand, each about its own center, shape (time, 2, 21, 3).
    hand_visibility
        The probability that each of those is a clearly seen hand, shape (time, 2).
    """

    times_s: Floats
    world_m: Floats
    visibility: Floats
    image_px: Floats | None = None
    size: tuple[int, int] | None = None
    hands_m: Floats | None = None
    hand_visibility: Floats | None = None

    def __post_init__(self) -> None:
        frame_count, keypoint_count = len(self.times_s), len(KEYPOINT_NAMES)
        expected_shapes = {
            "world_m": (frame_count, keypoint_count, 3),
            "visibility": (frame_count, keypoint_count),
            "image_px": (frame_count, keypoint_count, 2),
            "hands_m": (frame_count, 2, HAND_KEYPOINT_COUNT, 3),
            "hand_visibility": (frame_count, 2),
        }
        for name, expected_shape in expected_shapes.items():
            array = getattr(self, name)
            if array is not None and np.shape(array) != expected_shape:
                cause = f"{name} has shape {np.shape(array)} but {expected_shape} is expected"
                raise InputError(cause, "Give one row per time, in the order of KEYPOINT_NAMES.")
        if not frame_count or not (np.diff(self.times_s) > 0).all():
            raise InputError("times_s is empty or does not increase", "Give one time per frame.")
        if (self.image_px is None) != (self.size is None):
            raise InputError("only one of image_px and size is given", "Give both or neither.")

    @property
    def duration_s(self) -> float:
        """The time from the first frame to the last."""
        return float(self.times_s[-1] - self.times_s[0])

    @property
    def is_tracked(self) -> Array:
        """Whether the subject was found in each frame, shape (time,)."""
        return np.asarray(np.isfinite(self.world_m).any(axis=(1, 2)))

    def select_interval(self, start_s: float, end_s: float) -> Self:
        """Return the frames from `start_s` to before `end_s`, counted from the first frame."""
        start, stop = np.searchsorted(self.times_s - self.times_s[0], [start_s, end_s])
        if start >= stop:
            raise make_empty_interval_error("frames", start_s, end_s, self.duration_s)
        return self.select_frames(slice(start, stop))

    def select_frames(self, selection: slice | Array) -> Self:
        """Return the frames in `selection`: a slice, a mask or increasing indices."""
        return replace(
            self,
            times_s=self.times_s[selection],
            world_m=self.world_m[selection],
            visibility=self.visibility[selection],
            image_px=None if self.image_px is None else self.image_px[selection],
            hands_m=None if self.hands_m is None else self.hands_m[selection],
            hand_visibility=None
            if self.hand_visibility is None
            else self.hand_visibility[selection],
        )

    def mirror(self) -> Self:
        """Return the keypoints of the mirror image, in which left and right are exchanged."""
        flip = np.array([-1, 1, 1], self.world_m.dtype)
        image_px = None
        if self.image_px is not None and self.size is not None:
            image_px = self.image_px[:, MIRRORED_INDICES]
            image_px[..., 0] = self.size[0] - image_px[..., 0]
        return replace(
            self,
            world_m=self.world_m[:, MIRRORED_INDICES] * flip,
            visibility=self.visibility[:, MIRRORED_INDICES],
            image_px=image_px,
            hands_m=None if self.hands_m is None else self.hands_m[:, ::-1] * flip,
            hand_visibility=None if self.hand_visibility is None else self.hand_visibility[:, ::-1],
        )

    def to_xarray(self) -> "xr.Dataset":
        """Return `position` (time, keypoint, space) in meters and `confidence` (time, keypoint).

        Keypoints from video also have `image_position` (time, keypoint, image_space) in pixels.
        """
        import xarray as xr

        dataset = xr.Dataset(
            {
                "position": (("time", "keypoint", "space"), self.world_m, {"units": "m"}),
                "confidence": (("time", "keypoint"), self.visibility),
            },
            {"time": self.times_s, "keypoint": list(KEYPOINT_NAMES), "space": ["x", "y", "z"]},
        )
        if self.image_px is not None:
            dimensions = ("time", "keypoint", "image_space")
            dataset["image_position"] = (dimensions, self.image_px, {"units": "px"})
            dataset = dataset.assign_coords(image_space=["x", "y"])
        return dataset


def pack_keypoints(keypoints: Keypoints, prefix: str = "") -> dict[str, Array]:
    """Return the fields of `keypoints` as arrays for the cache, each named after `prefix`."""
    fields = vars(keypoints).items()
    return {prefix + name: np.asarray(value) for name, value in fields if value is not None}


def unpack_keypoints(arrays: Mapping[str, Array], prefix: str = "") -> Keypoints:
    """Restore the keypoints that `pack_keypoints` put in `arrays` with `prefix`."""
    names = [name for name in Keypoints.__dataclass_fields__ if prefix + name in arrays]
    fields: dict[str, Any] = {name: arrays[prefix + name] for name in names}
    if "size" in fields:
        fields["size"] = tuple(fields["size"].tolist())
    return Keypoints(**fields)
