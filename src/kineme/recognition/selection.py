"""The choice that the recipe `default` makes from the training clips: motion, pose or both."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from kineme.errors import InputError
from kineme.io.clips import Clip
from kineme.io.dataset import Example
from kineme.io.keypoints import get_keypoint_indices
from kineme.io.recordings import Box, RecordingKind, Video
from kineme.pose.networks import NetworksUnavailableError, ensure_networks
from kineme.pose.video_jobs import JobResult, compute_with_cache
from kineme.progress import ProgressCallback
from kineme.recognition.extraction import get_majority_kind
from kineme.recognition.pipeline import Pipeline
from kineme.recognition.recipes import MOTION, MOTION_AND_POSE, Recipe
from kineme.runtime.parallel import map_in_threads

# These constants were chosen on the development data.
_SAMPLE_CLIP_COUNT, _SAMPLE_DURATION_S, _SAMPLE_RATE_HZ = 8, 3.0, 3.0
"""How much of the training video is searched for a person."""
_MIN_TRACKED_FRACTION = 0.75
"""The median over clips of the fraction of frames with a person. Camera video gives 1."""
_MAX_BLACK_LEVEL, _MIN_BLACK_FRACTION = 5, 0.75
"""A colorless clip in which this fraction of the pixels is this dark is segmented depth video."""
_CHEST_SIDE_TORSOS, _CHEST_CELL_COUNT, _MIN_CHEST_CONTRAST = 0.4, 8, 0.2
"""The median difference in gray levels between adjacent cells of the chest is 0 in renderings and
depth maps, on which the networks are inaccurate. A plain dark shirt on camera gives 0.4 or more."""


def build_pipeline(
    recipe: Recipe,
    examples: Sequence[Example],
    locate: str | Sequence[float] | None,
    sensor: tuple[int, int] | None,
    progress: ProgressCallback,
) -> tuple[Pipeline, str, list[str]]:
    """Bind a recipe to the training clips. For `DEFAULT`, select the recipe that suits them.

    Parameters
    ----------
    recipe
        Any recipe.
    examples
        The training clips.
    locate, sensor
        As in `Pipeline.from_recipe`.
    progress
        Called during the download of the networks and the search for a person.

    Returns
    -------
    pipeline
        The pipeline of the selected recipe.
    reason
        Why that recipe was selected, or "" if there was no choice.
    notes
        A warning for the user if the networks are unavailable.
    """
    kind = get_majority_kind(examples)
    reason, notes = "", []
    if recipe.is_automatic:
        reason = f"the clips are {kind}"
        if kind == RecordingKind.VIDEO:
            box = Pipeline.from_recipe(recipe, kind, locate, sensor).box
            try:
                has_person, reason = _find_person(examples, box, progress)
            except NetworksUnavailableError as error:
                has_person, reason = False, "the pose networks are not installed"
                notes.append(
                    f"Using the recipe motion, which is less accurate on people: {error.cause}. "
                    f"{error.remedy}"
                )
            recipe = replace(recipe, name=MOTION_AND_POSE.name) if has_person else MOTION
    return Pipeline.from_recipe(recipe, kind, locate, sensor), reason, notes


def describe_recipe(recipe: Recipe, reason: str) -> str:
    """Return a sentence that names `recipe`, and the `reason` from `build_pipeline` if any."""
    return f"Recipe: {recipe.name}, because {reason}." if reason else f"Recipe: {recipe.name}."


def _find_person(
    examples: Sequence[Example], box: Box | None, progress: ProgressCallback
) -> tuple[bool, str]:
    """Return whether a sample of the clips is camera video of a person, and the reason."""
    ordered = sorted(examples, key=lambda example: (str(example.label), example.name))
    indices = np.unique(np.linspace(0, len(ordered) - 1, _SAMPLE_CLIP_COUNT).round().astype(int))
    clips = [ordered[index].clip for index in indices]

    def check_sample() -> JobResult:
        return JobResult({"answer": _check_clips(clips, box, progress)}, {})

    has_person, reason = compute_with_cache(check_sample, clips, [__name__, box]).header["answer"]
    return has_person, reason


def _check_clips(
    clips: Sequence[Clip], box: Box | None, progress: ProgressCallback
) -> tuple[bool, str]:
    stage = "looking for a person"
    if np.mean(map_in_threads(_is_depth_video, clips, stage, progress)) > 0.5:
        return False, "the clips are depth video"
    ensure_networks(progress)
    if np.mean(map_in_threads(partial(_is_untextured, box), clips, stage, progress)) > 0.5:
        return False, "the clips show a rendering or a depth map, without color or texture"
    fractions = map_in_threads(partial(_measure_tracked_fraction, box), clips, stage, progress)
    usable_fractions = [fraction for fraction in fractions if fraction is not None]
    if usable_fractions and np.median(usable_fractions) >= _MIN_TRACKED_FRACTION:
        return True, "the clips show a person"
    return False, "no person was tracked through the clips"


def _read_start(clip: Clip, duration_s: float) -> Video | None:
    """Return the start of a video clip, or None if it is unusable, which training reports later."""
    try:
        recording = replace(clip, end_s=min(clip.end_s, clip.start_s + duration_s)).read()
    except InputError:
        return None
    return recording if isinstance(recording, Video) else None


def _read_colorless_start(clip: Clip) -> Video | None:
    """Return the first frames of a clip if they are usable and have no color."""
    if (video := _read_start(clip, 1 / _SAMPLE_RATE_HZ)) is None or video.keypoints:
        return None
    (image,) = video.iter_color_frames([0])
    return video if np.ptp(image, axis=-1).max() <= _MAX_BLACK_LEVEL else None


def _is_depth_video(clip: Clip) -> bool:
    video = _read_colorless_start(clip)
    return bool(video and np.mean(video.frames <= _MAX_BLACK_LEVEL) >= _MIN_BLACK_FRACTION)


def _is_untextured(box: Box | None, clip: Clip) -> bool:
    """Return whether the first frame is colorless and shows a body whose chest is uniform."""
    import cv2

    from kineme.pose.video import track_keypoints

    if (video := _read_colorless_start(clip)) is None:
        return False
    keypoints = track_keypoints(video, box=clip.box or box, rate_hz=1, hands="none")
    if keypoints.image_px is None or not keypoints.is_tracked[0]:
        return False
    corners = keypoints.image_px[0, get_keypoint_indices("shoulder", "hip")]
    corners = corners * video.frames.shape[2] / video.size[0]
    torso_px = np.linalg.norm(corners[:2].mean(axis=0) - corners[2:].mean(axis=0))
    side_px = int(_CHEST_SIDE_TORSOS * torso_px) + 2
    chest = cv2.getRectSubPix(video.frames[0], (side_px, side_px), corners.mean(axis=0).tolist())
    cell_counts = (_CHEST_CELL_COUNT, _CHEST_CELL_COUNT)
    cells = cv2.resize(chest.astype(np.float32), cell_counts, interpolation=cv2.INTER_AREA)
    return bool(np.median(np.abs([np.diff(cells), np.diff(cells.T)])) < _MIN_CHEST_CONTRAST)


def _measure_tracked_fraction(box: Box | None, clip: Clip) -> float | None:
    from kineme.pose.video import track_keypoints

    if (video := _read_start(clip, _SAMPLE_DURATION_S)) is None:
        return None
    keypoints = video.keypoints or track_keypoints(
        video, box=clip.box or box, rate_hz=_SAMPLE_RATE_HZ, hands="none"
    )
    return float(keypoints.is_tracked.mean())
