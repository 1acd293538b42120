"""Following one subject through a video, past occlusions and other people.

The tracker is causal, so recordings and live streams share it. It keeps a track per person, but
runs the body network only on the subject and on anyone who could still become the subject.
"""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias, get_args

import numpy as np

from kineme.arrays import Bytes, Floats
from kineme.errors import InputError
from kineme.io.keypoints import (
    HAND_KEYPOINT_COUNT,
    KEYPOINT_NAMES,
    MIN_VISIBILITY,
    Keypoints,
    get_keypoint_indices,
)
from kineme.io.recordings import Box
from kineme.pose.estimation import BodyEstimate, Region, detect_people, estimate_body, estimate_hand
from kineme.pose.search import PersonSearch
from kineme.pose.tracks import PASSING_WEIGHT, Observation, Track

HandSelection: TypeAlias = Literal["none", "raised", "all"]

_TRACK_TIMEOUT_S = 10.0
"""After this long unseen, a track is no longer preferred to someone who is in view."""
_MAX_TRACK_COUNT, _MAX_FOLLOWED_COUNT = 8, 3
"""The people who are remembered, and those who are followed in one frame. They bound the cost."""

# The values below were chosen on the development videos (benchmarks/pose_tracking.py).
_MIN_CONFIDENCE_BY_PASS = (0.2, 0.38, 0.5)
"""The body network also finds bodies in furniture and hands, with a confidence of 0.25 to 0.5."""
_MIN_FOLLOWING_CONFIDENCE = 0.38
"""Over the last two frames. It is lower, to keep a body through blur and partial occlusion."""
_MAX_MATCH_COST = 2.3
"""Another color alone, or another position alone, does not make another person. Both do."""
_PREFERENCE_COST = 0.4
"""By how much another match must be better than the expected one to replace it."""
_MAX_MERGE_COST = 1.0
"""Two tracks that were never seen together are one person if they match this well."""
_PROBATION_FRAME_COUNT = 7
_MEMORY_S = 3.0
"""For this long, someone who is hidden or not followed is assumed to stay where they were."""
_DUPLICATE_DISTANCE = 0.5
"""Two estimates whose heads or trunks are this close, in torso lengths, are one person."""
_MIN_HAND_HEIGHT = 0.15
"""A raised wrist is above this fraction of the way from the hips to the shoulders."""
_MIN_TORSO_FOR_HANDS_PX = 30
"""The hand of a smaller body is under 12 pixels long."""

_SHOULDERS, _HIPS = get_keypoint_indices("shoulder"), get_keypoint_indices("hip")
_WRISTS, _HEAD = get_keypoint_indices("wrist"), get_keypoint_indices("nose", "ear")


class Pose(NamedTuple):
    """One person in one frame. The fields are one frame of the same fields of `Keypoints`."""

    image_px: Floats
    world_m: Floats
    visibility: Floats
    hands_m: Floats
    hand_visibility: Floats


class PoseTracker:
    """Track the subject of a video: the largest person who moves, or the one in a box.

    Parameters
    ----------
    size
        The (width, height) of the upright source, in which `box` and all results are given.
    box
        If given, only a person whose torso is first seen within it can be the subject.
    hands
        Which hands to estimate: "none", those "raised" above the hips, or "all" that are visible.
    """

    def __init__(
        self, size: tuple[int, int], box: Box | None = None, hands: HandSelection = "raised"
    ) -> None:
        if hands not in (choices := get_args(HandSelection)):
            raise InputError(f"hands is {hands!r}", f"Pass one of {', '.join(map(repr, choices))}.")
        self.size, self.box, self.hands = size, box, hands
        self.subject_id: int | None = None
        """The track that is the subject, on the evidence so far."""
        self._tracks: dict[int, Track] = {}
        self._track_count = 0
        self._candidate_ids: list[int] = []  # Whoever is the subject, or could become it.
        self._followed_ids: list[int] = []  # The candidates who were seen in the last frame.
        self._search = PersonSearch()
        self._source_per_image_px: Floats = np.ones(2, np.float32)

    def push(self, time_s: float, image: Bytes) -> dict[int, Pose]:
        """Process a frame, and return the pose of each person who was followed in it, by track.

        The subject's is under `subject_id`, and is absent while the subject is not seen.

        Parameters
        ----------
        time_s
            The frame's time, which increases from call to call. 10 frames per second suffice.
        image
            Upright RGB pixels, shape (rows, columns, 3). It may be a scaled copy of the source.
        """
        self._source_per_image_px = np.divide(self.size, image.shape[1::-1], dtype=np.float32)
        self._search.push(image)
        observation_by_id = self._assign_tracks(time_s, self._observe_people(time_s, image))
        self._update_tracks(time_s, observation_by_id)
        bodies = {track_id: observation_by_id[track_id].body for track_id in self._followed_ids}
        return {
            track_id: Pose(
                body.image_px * self._source_per_image_px,
                body.world_m,
                body.visibility,
                *self._estimate_hands(image, body),
            )
            for track_id, body in bodies.items()
        }

    def select_main_track(self) -> int | None:
        """Return the track that is the subject of all frames so far, or None if nobody was seen."""
        return max(self._tracks, key=lambda track_id: self._tracks[track_id].score, default=None)

    def select_subject_poses(
        self, times_s: Sequence[float], poses_by_frame: Sequence[dict[int, Pose]]
    ) -> list[Pose | None]:
        """Return the main track's pose in each frame, or None, corrected by what was learned later.

        Parameters
        ----------
        times_s, poses_by_frame
            The times that were passed to `push`, and its results.
        """
        if (main_id := self.select_main_track()) is None:
            return [None] * len(times_s)
        track = self._tracks[main_id]
        track_ids = [main_id, *sorted(track.merged_ids)]
        subject_poses = [
            next((poses[track_id] for track_id in track_ids if track_id in poses), None)
            for poses in poses_by_frame
        ]
        for interval_s in track.mistaken_intervals_s:
            start, stop = np.searchsorted(times_s, interval_s).tolist()
            subject_poses[start:stop] = [None] * (stop - start)
        return subject_poses

    def _observe_people(self, time_s: float, image: Bytes) -> list[Observation]:
        """Estimate the bodies of those who are followed, and of anyone that a search finds."""
        scale = image.shape[1] / self.size[0]
        x, y, width, height = (scale * value for value in self.box or (0, 0, *self.size))
        view = Region(x + width / 2, y + height / 2, max(width, height))
        observations: list[Observation] = []

        def add_observation(body: BodyEstimate | None, track_id: int | None = None) -> bool:
            """Add `body`, unless it is None or was already observed."""
            if body is None or any(_is_duplicate(body, other.body) for other in observations):
                return False
            intensity = self._search.intensity
            observations.append(Observation.from_body(body, image, intensity, view, track_id))
            return True

        for track_id in self._followed_ids:
            add_observation(_follow_body(image, self._tracks[track_id].latest.body), track_id)
        continued_ids = {observation.track_id for observation in observations}
        missing_ids = [
            track_id
            for track_id in self._candidate_ids
            if track_id not in continued_ids or self._tracks[track_id].mismatch_start_s is not None
        ]
        if self.subject_id in self._followed_ids and self.subject_id not in continued_ids:
            self._search.reset_interval()
        for track_id in missing_ids:
            track = self._tracks[track_id]
            was_tried = track_id in self._followed_ids and _is_same_region(
                track.trusted_region, track.latest.body.region
            )
            if not was_tried and add_observation(_confirm_body(image, track.trusted_region)):
                return observations

        is_missing = None
        if self.subject_id is not None:
            is_missing = self.subject_id in missing_ids or self.subject_id not in continued_ids
        known_bodies = [observation.body for observation in observations]
        if is_missing is False:
            known_bodies += [
                track.latest.body
                for track_id, track in self._tracks.items()
                if track_id not in self._candidate_ids and time_s - track.last_seen_s < _MEMORY_S
            ]
        for regions in self._search.iter_regions(time_s, image, view, known_bodies, is_missing):
            if sum(add_observation(_confirm_body(image, region)) for region in regions):
                break
        if is_missing is None and observations:
            bodies = [observation.body for observation in observations]
            for region in detect_people(image, view, bodies):
                add_observation(_confirm_body(image, region))
        return observations

    def _assign_tracks(
        self, time_s: float, observations: list[Observation]
    ) -> dict[int, Observation]:
        """Match observations to tracks, the best match first, and start a track for each other."""
        matches = []
        for index, observation in enumerate(observations):
            expected_id = observation.track_id or self.subject_id
            for track_id, track in self._tracks.items():
                cost = track.compute_match_cost(observation, time_s)
                is_continued = track_id == observation.track_id
                if track_id == expected_id:
                    is_possible = is_continued or cost <= _MAX_MATCH_COST
                    cost -= _PREFERENCE_COST * (1 + is_continued * (track.mismatch_start_s is None))
                elif expected_id in track.distinct_ids:
                    is_possible = cost <= _MAX_MATCH_COST
                else:
                    # The two tracks may be one person, so the better established one is preferred.
                    is_possible = cost <= (
                        _MAX_MERGE_COST if observation.track_id else _MAX_MATCH_COST
                    )
                    cost += -_MAX_MATCH_COST if track_id == self.subject_id else _MAX_MATCH_COST
                if is_possible:
                    matches.append((cost, track_id, index))
        index_by_id: dict[int, int] = {}
        for _, track_id, index in sorted(matches):
            if track_id not in index_by_id and index not in index_by_id.values():
                index_by_id[track_id] = index
        for index, observation in enumerate(observations):
            if index not in index_by_id.values() and self._is_in_box(observation.body):
                self._track_count += 1
                self._tracks[self._track_count] = Track.from_observation(observation, time_s)
                index_by_id[self._track_count] = index
                self._search.reset_interval()
        id_by_index = {index: track_id for track_id, index in index_by_id.items()}
        for index, observation in enumerate(observations):
            old_id, new_id = observation.track_id, id_by_index.get(index)
            if old_id is None or old_id == new_id:
                continue
            if new_id is None or old_id in (*index_by_id, *self._tracks[new_id].distinct_ids):
                self._tracks[old_id].reject_mismatched_frames(time_s)
            else:
                self._tracks[new_id].merged_ids.add(old_id)
        return {track_id: observations[index] for track_id, index in index_by_id.items()}

    def _update_tracks(self, time_s: float, observation_by_id: dict[int, Observation]) -> None:
        """Update the tracks, then select the subject and whom to follow in the next frame."""
        tracks = self._tracks
        for track_id, observation in observation_by_id.items():
            tracks[track_id].update(observation, time_s)
            tracks[track_id].distinct_ids |= observation_by_id.keys() - {track_id}
            tracks[track_id].distinct_ids &= tracks.keys()

        ranked_ids = sorted(tracks, key=lambda track_id: -tracks[track_id].score)
        recent_ids = (i for i in ranked_ids if time_s - tracks[i].last_seen_s <= _TRACK_TIMEOUT_S)
        self.subject_id = next(recent_ids, self.subject_id)
        min_weight = 0.0
        if self.subject_id in observation_by_id:
            subject = tracks[self.subject_id]
            # Someone who has just appeared may yet prove to be passing by.
            is_new = subject.frame_count < _PROBATION_FRAME_COUNT
            min_weight = subject.weight * (PASSING_WEIGHT if is_new else 1)
        self._candidate_ids = [
            track_id
            for track_id in ranked_ids
            if (track_id in observation_by_id or track_id in self._candidate_ids)
            and time_s - tracks[track_id].last_seen_s <= _MEMORY_S
            and tracks[track_id].max_weight >= 0.99 * min_weight
        ][:_MAX_FOLLOWED_COUNT]
        self._followed_ids = [i for i in self._candidate_ids if i in observation_by_id]
        for track_id in ranked_ids[_MAX_TRACK_COUNT:]:
            if track_id not in (*observation_by_id, *self._candidate_ids, self.subject_id):
                del tracks[track_id]

    def _is_in_box(self, body: BodyEstimate) -> bool:
        if self.box is None:
            return True
        center = np.average(body.image_px[_SHOULDERS + _HIPS], axis=0, weights=[2, 2, 1, 1])
        offset = center * self._source_per_image_px - self.box[:2]
        return bool(((offset >= 0) & (offset <= self.box[2:])).all())

    def _estimate_hands(self, image: Bytes, body: BodyEstimate) -> tuple[Floats, Floats]:
        hand_visibility = np.zeros(2, np.float32)
        hands_m = np.full((2, HAND_KEYPOINT_COUNT, 3), np.nan, np.float32)
        if self.hands == "none" or body.torso_length_px < _MIN_TORSO_FOR_HANDS_PX:
            return hands_m, hand_visibility
        hip_center = body.image_px[_HIPS].mean(axis=0)
        spine = body.image_px[_SHOULDERS].mean(axis=0) - hip_center
        for side_index, wrist in enumerate(_WRISTS):
            is_raised = (
                body.image_px[wrist] - hip_center
            ) @ spine > _MIN_HAND_HEIGHT * spine @ spine
            if body.visibility[wrist] >= MIN_VISIBILITY and (is_raised or self.hands == "all"):
                hands_m[side_index], hand_visibility[side_index] = estimate_hand(
                    image, body, side_index
                )
        return hands_m, hand_visibility


def stack_poses(
    times_s: Sequence[float], poses: Sequence[Pose | None], size: tuple[int, int]
) -> Keypoints:
    """Join the poses of one person into `Keypoints`.

    Parameters
    ----------
    times_s
        The time of each frame.
    poses
        The pose in each frame, or None where the person was not seen.
    size
        The (width, height) of the source in pixels.
    """
    keypoint_count = len(KEYPOINT_NAMES)
    missing_pose = Pose(
        np.full((keypoint_count, 2), np.nan),
        np.full((keypoint_count, 3), np.nan),
        np.zeros(keypoint_count),
        np.full((2, HAND_KEYPOINT_COUNT, 3), np.nan),
        np.zeros(2),
    )
    image_px, world_m, visibility, hands_m, hand_visibility = (
        np.array(field, np.float32)
        for field in zip(*(pose or missing_pose for pose in poses), strict=True)
    )
    return Keypoints(
        np.array(times_s), world_m, visibility, image_px, size, hands_m, hand_visibility
    )


def _follow_body(image: Bytes, previous: BodyEstimate) -> BodyEstimate | None:
    """Estimate a body from where it was in the last frame, or return None if it is lost."""
    body = estimate_body(image, previous.region)
    if body is None or (2 * body.confidence + previous.confidence) / 3 < _MIN_FOLLOWING_CONFIDENCE:
        return None
    return body


def _confirm_body(image: Bytes, region: Region) -> BodyEstimate | None:
    """Estimate a body from a rough `region`, which each pass refines. None if it stays unclear."""
    for min_confidence in _MIN_CONFIDENCE_BY_PASS:
        body = estimate_body(image, region)
        if body is None or body.confidence < min_confidence:
            return None
        if body.confidence >= _MIN_CONFIDENCE_BY_PASS[-1] and _is_same_region(body.region, region):
            break
        region = body.region
    return body


def _is_duplicate(first: BodyEstimate, second: BodyEstimate) -> bool:
    """Return whether two estimates have their heads, or their trunks, at the same position."""
    offsets_px = first.image_px - second.image_px
    distance_px = min(
        math.hypot(*offsets_px[part].mean(axis=0)) for part in (_HEAD, _SHOULDERS + _HIPS)
    )
    return distance_px < _DUPLICATE_DISTANCE * max(first.torso_length_px, second.torso_length_px)


def _is_same_region(first: Region, second: Region) -> bool:
    """Return whether the centers are within a tenth of a side, and the sides within 20%."""
    distance_px = math.hypot(first.x - second.x, first.y - second.y)
    return distance_px < 0.1 * second.side and abs(first.side / second.side - 1) < 0.2
