"""What the tracker remembers of each person, how it recognizes them, and how it ranks them.

Positions are in pixels of the images that the tracker is given. The constants were chosen on the
development videos, alone and with a second person composited in (benchmarks/pose_tracking.py).
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from kineme.arrays import Bytes, Floats
from kineme.io.keypoints import get_keypoint_indices
from kineme.pose.estimation import BodyEstimate, Region

_BRIGHTNESS_SCALE, _HUE_SCALE, _MAX_COLOR_COST = 0.8, 0.17, 1.5
"""The differences in log brightness and in log channel ratios that cost 1, and the limit."""
_BLACK_LEVEL = 15
"""Added to a level before its logarithm is taken, so that noise in black has no hue."""
_SIZE_SCALE = 0.7
"""A difference in the logarithm of the torso's length that costs 1, which is its limit."""
_MAX_TRUSTED_COST = 1.0
"""A body whose appearance costs more may be someone else, who passes in front."""
_MAX_MISMATCH_S = 2.0
"""After this long without a better candidate, an unlike appearance is accepted as the new one."""
_APPEARANCE_RATE = 0.06
"""The weight of the latest frame in the running mean of a person's appearance."""
_FULL_MOVEMENT = 0.3
"""The excursion of a limb, in torso lengths, from which a person counts as moving."""
_EDGE_DISCOUNT = 0.4
"""The fraction of their weight that a person at the left or right edge of the view loses."""
_FULL_CONFIDENCE = 0.65
"""A body with a lower confidence weighs less, since it may be an object or a reflection."""
PASSING_WEIGHT, _PASSING_RANGE = 0.62, (1.0, 2.5)
"""The weight of someone who walks across the view, reached over this range of torso lengths."""
_STILL_WEIGHT = 0.6
"""The weight of a still person at the center, relative to a moving one. It falls off-center."""

_MOVING_POINTS = get_keypoint_indices("nose", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
_COLOR_QUADS = [
    get_keypoint_indices(*names)
    for names in (("shoulder", "hip"), ("hip", "knee"), ("ear", "shoulder"))
]
"""The corners of the chest, the thighs and the neck, where color is sampled."""
_COLOR_WEIGHTS = np.array([2.0, 1.0, 0.5])
_GRID_FRACTIONS = np.linspace([0.9, 0.1], [0.1, 0.9], 5)
_GRID_WEIGHTS = np.kron(_GRID_FRACTIONS, _GRID_FRACTIONS)
"""The bilinear weights (25, 4) of a quad's corners, for a grid of points within it."""


class Observation(NamedTuple):
    """One `body` in one frame.

    `colors` (3, 3) are the log RGB of its chest, thighs and neck, less the frame's log intensity.
    `centrality` falls from 1 at the center of the view. `track_id` is the track in whose latest
    region it was found, or None if a search found it.
    """

    body: BodyEstimate
    colors: Floats
    centrality: float
    track_id: int | None

    @classmethod
    def from_body(
        cls, body: BodyEstimate, image: Bytes, intensity: float, view: Region, track_id: int | None
    ) -> Self:
        """Sample the colors of `body` in `image`, whose mean `intensity` is from 0 to 255."""
        points = _GRID_WEIGHTS @ body.image_px[_COLOR_QUADS]
        pixels = points.clip(0, np.subtract(image.shape[1::-1], 1)).astype(int)
        medians = np.sort(image[pixels[..., 1], pixels[..., 0]], axis=1)[:, len(_GRID_WEIGHTS) // 2]
        offset = min(1.0, abs(body.region.x - view.x) / (view.side / 2))
        colors = np.log((medians.astype(float) + _BLACK_LEVEL) / (intensity + _BLACK_LEVEL))
        return cls(body, colors, 1 - _EDGE_DISCOUNT * offset**2, track_id)


@dataclass
class Track:
    """One person. Build one with `from_observation`.

    Attributes
    ----------
    latest, last_seen_s
        The latest observation, and its time.
    trusted_region
        Where the person last looked like themselves.
    colors, torso_px, mean_px
        Running means of their colors, their torso's length and the positions of their joints.
    first_x_px
        The column at which they were first seen.
    movement
        The largest excursion of a joint so far, in torso lengths.
    frame_count, weight_sum, centrality_sum
        The number of observations, and sums over them of size times centrality, and of centrality.
    mismatch_start_s
        Since when their appearance has been unlike theirs, or None.
    distinct_ids
        The tracks that were seen at the same time, and so are other people.
    merged_ids
        Earlier tracks that proved to be this person.
    mistaken_intervals_s
        The times (start, end) during which the track proved to have followed someone else.
    """

    latest: Observation
    last_seen_s: float
    trusted_region: Region
    colors: Floats
    torso_px: float
    mean_px: Floats
    first_x_px: float
    movement: float = 0.0
    frame_count: int = 0
    weight_sum: float = 0.0
    centrality_sum: float = 0.0
    mismatch_start_s: float | None = None
    distinct_ids: set[int] = field(default_factory=set)
    merged_ids: set[int] = field(default_factory=set)
    mistaken_intervals_s: list[tuple[float, float]] = field(default_factory=list)

    @classmethod
    def from_observation(cls, observation: Observation, time_s: float) -> Self:
        """Start a track at `observation`, which must then be passed to `update`."""
        body, colors = observation.body, observation.colors.copy()
        mean_px = body.image_px[_MOVING_POINTS]
        return cls(
            observation, time_s, body.region, colors, body.torso_length_px, mean_px, body.region.x
        )

    @property
    def max_weight(self) -> float:
        """The `weight` that this person would have if they moved."""
        travel = abs(self.trusted_region.x - self.first_x_px) / self.torso_px
        passing_weight = float(np.interp(travel, _PASSING_RANGE, (1.0, PASSING_WEIGHT)))
        return passing_weight * self.weight_sum / self.frame_count

    @property
    def weight(self) -> float:
        """The person's size, discounted off-center, for passing by, and until they have moved."""
        still_weight = _STILL_WEIGHT * (self.centrality_sum / self.frame_count) ** 3
        movement = min(1.0, self.movement / _FULL_MOVEMENT) ** 4
        return self.max_weight * (still_weight + (1 - still_weight) * movement)

    @property
    def score(self) -> float:
        """The claim to be the subject. Time counts twice, so that a passer-by does not win."""
        return self.weight * self.frame_count**2

    def compute_appearance_cost(self, observation: Observation) -> float:
        """Return how unlike this person `observation` is in color and size, from 0 to 2.5."""
        weights = _COLOR_WEIGHTS * (observation.body.visibility[_COLOR_QUADS].mean(axis=1) + 0.1)
        differences = observation.colors - self.colors
        brightness = differences.mean(axis=1)
        hue = np.abs(differences - brightness[:, None]).mean(axis=1)
        cost = weights @ (np.abs(brightness) / _BRIGHTNESS_SCALE + hue / _HUE_SCALE) / weights.sum()
        log_ratio = abs(math.log(observation.body.torso_length_px / self.torso_px))
        return min(_MAX_COLOR_COST, float(cost)) + min(1.0, log_ratio / _SIZE_SCALE)

    def compute_match_cost(self, observation: Observation, time_s: float) -> float:
        """Return the appearance cost plus up to 1 for the distance from where the person was."""
        new, old_regions = observation.body.region, (self.latest.body.region, self.trusted_region)
        distance_px = min(math.hypot(new.x - old.x, new.y - old.y) for old in old_regions)
        reach_px = self.torso_px * (1.5 + min(time_s - self.last_seen_s, 2.0))
        return self.compute_appearance_cost(observation) + min(1.0, distance_px / reach_px)

    def update(self, observation: Observation, time_s: float) -> None:
        """Record that the person is `observation` at `time_s`."""
        body = observation.body
        points_px = body.image_px[_MOVING_POINTS]
        is_seen = np.minimum(body.visibility, self.latest.body.visibility)[_MOVING_POINTS] > 0.8
        excursions = np.linalg.norm(points_px - self.mean_px, axis=1) * is_seen / self.torso_px
        self.mean_px += 0.05 * (points_px - self.mean_px)
        if self.compute_appearance_cost(observation) <= _MAX_TRUSTED_COST:
            self.mismatch_start_s = None
        elif self.mismatch_start_s is None:
            self.mismatch_start_s = time_s
        if self.mismatch_start_s is None or time_s - self.mismatch_start_s > _MAX_MISMATCH_S:
            self.movement = max(self.movement, float(excursions.max()))
            rate = max(_APPEARANCE_RATE, 1 / (self.frame_count + 1))
            self.colors += rate * (observation.colors - self.colors)
            self.torso_px += rate * (body.torso_length_px - self.torso_px)
            self.trusted_region = body.region
        self.frame_count += 1
        certainty = min(1.0, body.confidence / _FULL_CONFIDENCE) ** 2
        self.weight_sum += self.torso_px * observation.centrality * certainty
        self.centrality_sum += observation.centrality
        self.latest, self.last_seen_s = observation, time_s

    def reject_mismatched_frames(self, time_s: float) -> None:
        """Record that the body followed since `mismatch_start_s` has proved to be someone else."""
        if self.mismatch_start_s is not None:
            self.mistaken_intervals_s.append((self.mismatch_start_s, time_s))
            self.mismatch_start_s = None
