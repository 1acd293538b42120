"""The pipeline from one clip to its features.

Its stages are: read the recording and track the subject, stabilize, remove noise, locate the
subject, align the frames, run the modules, and compute the descriptors. A recipe omits some.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from kineme.arrays import Floats
from kineme.errors import InputError
from kineme.frames.alignment import SignedChangeAlignment, TwoScaleAlignment
from kineme.frames.binning import mask_outside_box
from kineme.frames.localization import (
    BodyLocator,
    CentralSquareLocator,
    Locator,
    MotionLocator,
    PersonLocator,
    WholeRegionLocator,
    mask_outside_body,
    validate_locator,
)
from kineme.frames.motion import (
    MOTION_MAP_PERIOD_S,
    MOVING_CAMERA_WARNING,
    MULTIPLE_SUBJECTS_WARNING,
    NO_PERSON_WARNING,
    TOO_DARK_WARNING,
    SceneDiagnostics,
    check_scene,
    compute_motion_map,
    compute_motion_timing,
)
from kineme.frames.stabilization import is_camera_moving, stabilize_video
from kineme.io.clips import Clip, SharedReader
from kineme.io.formats import KEYPOINT_SUFFIXES
from kineme.io.keypoints import Keypoints
from kineme.io.recordings import AnyRecording, Box, Events, Recording, RecordingKind, Video
from kineme.pose.networks import NETWORKS, ensure_networks
from kineme.progress import ProgressCallback, ignore_progress
from kineme.recognition.module_outputs import ModuleOutputs
from kineme.recognition.pose_descriptors import PoseDescriptor
from kineme.recognition.pose_signals import PoseSignals
from kineme.recognition.recipes import MOTION, POSE, Recipe
from kineme.recognition.templates import Template
from kineme.runtime.allocator import enable_memory_reuse
from kineme.runtime.blas import limit_blas_threads

if TYPE_CHECKING:
    from kineme.pose.video import KeypointCollector

PERSON_LOST_WARNING = "the person is hidden or out of view for part of this clip"
MIN_TRACKED_FRACTION = 0.8
"""A clip whose subject is tracked in fewer of its frames gets `PERSON_LOST_WARNING`."""

_ASPECT_RATIO_TOLERANCE = 0.02
"""Covers the rounding of a scaled video's sides to even numbers of pixels."""


@dataclass(frozen=True)
class ClipFeatures:
    """Everything that is retained of a clip once its frames are released.

    Parameters
    ----------
    descriptors
        The feature vector of each descriptor, by name: float32, or float16 if the descriptor
        returns that.
    scene
        The amount and timing of the motion, and any warnings about the scene.
    recording_id
        The digest of the whole recording. It is empty after `Pipeline.extract_recording_features`.
    frame_size
        The (width, height) of the recording, in pixels. It is (0, 0) for keypoints without video.
    event_extent
        The (width, height) that the events span, in pixels, if the sensor size was inferred from
        them. Otherwise None.
    templates
        The float16 array of each of the recipe's templates, by name.
    tracked_fraction
        The fraction of the frames in which the subject was tracked. 1 if the recipe tracks nobody.
    """

    descriptors: dict[str, Floats]
    scene: SceneDiagnostics
    recording_id: str
    frame_size: tuple[int, int]
    event_extent: tuple[int, int] | None
    templates: dict[str, Floats] = field(default_factory=dict)
    tracked_fraction: float = 1.0


class _AlignedClip(NamedTuple):
    """The results of `Pipeline._align_recording`."""

    recording: Recording
    crop_box: Box
    outputs: ModuleOutputs
    scene: SceneDiagnostics


@dataclass(frozen=True)
class Pipeline:
    """A recipe bound to one kind of recording and one way of locating the subject.

    Parameters
    ----------
    recipe
        The recipe, whose `modules` holds every module that its descriptors run.
    kind
        The kind of recording that the pipeline accepts. If the recipe uses no motion, it accepts
        both video and keypoints.
    locator
        How the subject is located.
    box
        The subject's box, in pixels, for clips that have none.
    sensor
        The (width, height), in pixels, for events that declare no sensor size.
    box_frame_size
        The (width, height) of the recordings that `box` was specified for, in pixels.
    """

    recipe: Recipe
    kind: RecordingKind
    locator: Locator
    box: Box | None = None
    sensor: tuple[int, int] | None = None
    box_frame_size: tuple[int, int] | None = None

    @classmethod
    def from_recipe(
        cls,
        recipe: Recipe,
        kind: RecordingKind,
        locate: str | Sequence[float] | None,
        sensor: tuple[int, int] | None,
    ) -> Self:
        """Load the modules of a recipe and select a locator.

        Parameters
        ----------
        recipe
            The alignment, descriptors and adapter. For events and keypoints, `DEFAULT` becomes the
            recipe that takes them.
        kind
            The kind of recording to accept.
        locate
            "motion", "person", "frame", or a box as "X,Y,W,H" or four numbers, in pixels. None
            selects the recipe's locator for `kind`.
        sensor
            The (width, height), in pixels, for events that declare no sensor size.

        Raises
        ------
        InputError
            If the recipe does not take `kind`, or `locate` is neither a locator's name nor a box.
        """
        if recipe.is_automatic and kind != RecordingKind.VIDEO:
            recipe = POSE if kind == RecordingKind.KEYPOINTS else MOTION
        if recipe.tracking and kind == RecordingKind.EVENTS:
            raise InputError(
                f"the recipe {recipe.name} needs video, but the clips are {kind}",
                "Use `recipe='motion'`.",
            )
        if recipe.uses_motion and kind == RecordingKind.KEYPOINTS:
            raise InputError(
                f"the recipe {recipe.name} needs video or events, but the clips are {kind}",
                "Use `recipe='pose'`.",
            )
        recipe = replace(recipe, modules=recipe.resolve_modules())
        motion_locator = recipe.locators.get(RecordingKind.VIDEO)
        if not isinstance(motion_locator, MotionLocator):
            motion_locator = MOTION.locators[RecordingKind.VIDEO]
        locator_by_name: dict[str | None, Locator] = {
            None: recipe.locators.get(kind, motion_locator),
            "motion": motion_locator,
            "person": BodyLocator() if recipe.stabilize or recipe.tracking else PersonLocator(),
            "frame": WholeRegionLocator(),
        }
        if locate is None or (isinstance(locate, str) and locate in locator_by_name):
            return cls(recipe, kind, locator_by_name[locate], None, sensor)
        if isinstance(locate, str) and locate and not any(map(str.isdigit, locate)):
            raise InputError(
                f"cannot locate by {locate!r}", "Set `locate=` to motion, person, frame or X,Y,W,H."
            )
        locator = locator_by_name[None if recipe.tracking else "frame"]
        return cls(recipe, kind, locator, Box.parse(locate), sensor)

    @property
    def uses_networks(self) -> bool:
        """Whether the recipe or the locator runs the pose networks on video."""
        return bool(self.recipe.tracking) or isinstance(self.locator, PersonLocator | BodyLocator)

    def get_box(self, frame_size: tuple[int, int]) -> Box | None:
        """Return `box` for a recording whose (width, height) is `frame_size`, in its pixels.

        The box is scaled to another resolution. It is None for another aspect ratio, since the
        view is then not the one that it was drawn on.
        """
        if self.box is None or self.box_frame_size in (None, frame_size):
            return self.box
        assert self.box_frame_size is not None
        x_scale, y_scale = np.divide(frame_size, self.box_frame_size).tolist()
        if not math.isclose(x_scale, y_scale, rel_tol=_ASPECT_RATIO_TOLERANCE):
            return None
        x, y, width, height = self.box
        return Box(x * x_scale, y * y_scale, width * x_scale, height * y_scale)

    def prepare_networks(
        self, clips: Sequence[Clip], progress: ProgressCallback = ignore_progress
    ) -> None:
        """Install any networks that `clips` need, so that a failure occurs once and early.

        Parameters
        ----------
        clips
            The clips that will be processed.
        progress
            Called during a download.

        Raises
        ------
        InputError
            If the locator cannot run, or the networks are unavailable or not those of the recipe.
        """
        tracking = self.recipe.tracking
        if tracking is None:
            validate_locator(self.locator, self.kind)
            return
        if not any(map(_needs_tracking, clips)):
            return
        for name, sha256 in tracking.network_sha256.items():
            if name not in NETWORKS or NETWORKS[name].sha256 != sha256:
                raise InputError(
                    f"the model needs the {name} network with SHA-256 {sha256}, which this "
                    "version of kineme does not have",
                    "Upgrade kineme, or train the model again.",
                )
        ensure_networks(progress)

    def extract_features(self, clip: Clip) -> ClipFeatures:
        """Read `clip` and compute its features, without the cache.

        Raises
        ------
        InputError
            As for `process_clip`.
        """
        self.prepare_networks([clip])
        features, _ = self.process_clip(clip, SharedReader([clip], self.sensor))
        return features

    @limit_blas_threads()
    def extract_recording_features(
        self, recording: AnyRecording, *, side: str | None = None, box: Box | None = None
    ) -> ClipFeatures:
        """Compute the features of a recording in memory, for prediction only.

        Hashing a recording costs about as much as its features, and only training and the cache
        need the digest, so `recording_id` is empty. So is `templates`. Timestamps are not checked
        for outliers.

        Parameters
        ----------
        recording
            The whole movement. The frames of an `expendable` video may be overwritten. Its
            `keypoints`, if it has any, are used in place of tracking.
        side
            "left" mirrors the recording onto the right side.
        box
            The subject's box in this recording, which replaces the pipeline's.

        Raises
        ------
        InputError
            As for `process_clip`.
        """
        clip = Clip(recording, box=box, side=side, own_clock=True)
        self.prepare_networks([clip])
        self._validate_kind(clip)
        recording, event_extent = clip.read(self.sensor), None
        if isinstance(recording, Events) and not recording.sensor:
            recording, event_extent = recording.with_sensor(recording.size), recording.extent
        recording = self._attach_keypoints(clip, recording)
        features, outputs, signals = self._preprocess_recording(clip, recording, {})
        descriptors = self.compute_descriptors(outputs, signals)
        return replace(features, descriptors=descriptors, event_extent=event_extent)

    @limit_blas_threads()
    def process_clip(
        self, clip: Clip, reader: SharedReader
    ) -> tuple[ClipFeatures, ModuleOutputs | None]:
        """Run every stage on one clip.

        Parameters
        ----------
        clip
            The clip to process.
        reader
            A reader that was constructed with `clip` among its clips.

        Returns
        -------
        features
            The features of the clip.
        outputs
            The module outputs from which the descriptors were computed, if any are of motion.

        Raises
        ------
        InputError
            If the clip is unreadable, or is not of this pipeline's `kind`.
        """
        collector = None
        if self.recipe.tracking and _needs_tracking(clip) and (clip.box or not self.box):
            # The pipeline's own box depends on the frame size, which is not known before decoding.
            collector = self._build_collector(clip.box)
        on_frame = collector.push_frame if collector else None
        sample_periods_s, pipeline = self._get_sample_periods(), self
        recording, recording_id, event_extent = reader.read_clip(clip, on_frame, sample_periods_s)
        self._validate_kind(clip)
        if sample_periods_s and self.recipe.stabilize and isinstance(recording, Video):
            if not is_camera_moving(recording):
                pipeline = replace(self, recipe=replace(self.recipe, stabilize=False))
            elif clip.path and np.diff(recording.times_s).min() < 0.98 * min(sample_periods_s):
                # Frames of this faster video may have been left out, and the camera is followed
                # from each frame to the next.
                recording = reader.read_clip(clip).recording
        recording = self._attach_keypoints(clip, recording, collector)
        features, outputs, signals = pipeline._preprocess_recording(
            clip, recording, self.recipe.templates
        )
        del recording  # Running the modules takes the most memory, and needs no source frames.
        descriptors = self.compute_descriptors(outputs, signals)
        features = replace(
            features, descriptors=descriptors, recording_id=recording_id, event_extent=event_extent
        )
        return features, outputs

    def read_clip(self, clip: Clip) -> Recording:
        """Return the video or events of `clip`, with `sensor` as the default sensor size.

        Raises
        ------
        InputError
            If the clip is unreadable, or is not of this pipeline's `kind`.
        """
        recording = clip.read(self.sensor)
        self._validate_kind(clip)
        recording = self._attach_keypoints(clip, recording)
        assert not isinstance(recording, Keypoints)
        return recording

    def preprocess_clip(
        self, clip: Clip, recording: Recording
    ) -> tuple[ModuleOutputs, SceneDiagnostics]:
        """Stabilize, remove noise, locate the subject and align the frames.

        Parameters
        ----------
        clip
            Supplies the subject's box and side.
        recording
            The recording of `clip`, from `read_clip`.

        Returns
        -------
        outputs
            The aligned frames, and the outputs of the recipe's modules on them.
        scene
            The amount and timing of the motion, and any warnings about the scene.
        """
        aligned = self._align_recording(clip, recording)
        return aligned.outputs, aligned.scene

    def compute_descriptors(
        self, outputs: ModuleOutputs | None, signals: PoseSignals | None = None
    ) -> dict[str, Floats]:
        """Return the feature vector of each descriptor of one clip.

        Parameters
        ----------
        outputs
            The module outputs, if the recipe has motion descriptors.
        signals
            The pose signals, if it has pose descriptors.
        """
        descriptors = {}
        for name, descriptor in self.recipe.descriptors.items():
            if isinstance(descriptor, PoseDescriptor):
                if signals is None:
                    raise InputError(
                        f"the descriptor {name!r} needs keypoints, but `Recipe.tracking` is None",
                        "Set it to `PoseTracking()`.",
                    )
                values = descriptor.compute_features(signals)
            else:
                assert outputs is not None
                values = np.asarray(descriptor.compute_features(outputs))
            if values.dtype != np.float16:
                values = values.astype(np.float32, copy=False)
            descriptors[name] = values
        return descriptors

    def _get_sample_periods(self) -> tuple[float, ...]:
        """Return the periods in seconds at which a static video is sampled, or () if unknown."""
        alignment = self.recipe.alignment
        uses_only_motion_map = type(self.locator) in (
            MotionLocator, CentralSquareLocator, WholeRegionLocator
        )  # fmt: skip
        if not uses_only_motion_map or self.recipe.tracking or self.recipe.templates:
            return ()
        if type(alignment) is SignedChangeAlignment:
            return MOTION_MAP_PERIOD_S, alignment.period_s
        if type(alignment) is TwoScaleAlignment:
            return MOTION_MAP_PERIOD_S, alignment.video_period_s
        return ()

    def _build_collector(self, box: Box | None) -> "KeypointCollector":
        from kineme.pose.video import KeypointCollector

        assert self.recipe.tracking is not None
        return KeypointCollector(box, self.recipe.tracking.rate_hz, self.recipe.tracking.hands)

    def _attach_keypoints(
        self, clip: Clip, recording: AnyRecording, collector: "KeypointCollector | None" = None
    ) -> AnyRecording:
        """Return `recording` with keypoints, if it is a video that needs them and has none."""
        if not (self.recipe.tracking and isinstance(recording, Video)) or recording.keypoints:
            return recording
        collector = collector or self._build_collector(clip.box or self.get_box(recording.size))
        return replace(recording, keypoints=collector.finish(recording))

    def _preprocess_recording(
        self, clip: Clip, recording: AnyRecording, templates: Mapping[str, Template]
    ) -> tuple[ClipFeatures, ModuleOutputs | None, PoseSignals | None]:
        """Return features without descriptors or identifiers, and the input of the descriptors."""
        crop_box = outputs = scene = signals = None
        if self.recipe.uses_motion:
            assert not isinstance(recording, Keypoints)
            recording, crop_box, outputs, scene = self._align_recording(clip, recording)
        tracked_fraction = 1.0
        if self.recipe.tracking:
            keypoints = recording.keypoints if isinstance(recording, Video) else recording
            assert isinstance(keypoints, Keypoints)
            tracked_fraction = float(keypoints.is_tracked.mean())
            signals = PoseSignals(keypoints.mirror() if clip.side == "left" else keypoints)
            scene = _check_tracked_scene(scene, signals, tracked_fraction)
        assert scene is not None
        arrays = {}
        for name, template in templates.items():
            values = template.compute_template(recording, crop_box)
            values = template.mirror_template(values) if clip.side == "left" else values
            arrays[name] = values.astype(np.float16)
        features = ClipFeatures(
            {}, scene, "", recording.size or (0, 0), None, arrays, tracked_fraction
        )
        return features, outputs, signals

    def _align_recording(self, clip: Clip, recording: Recording) -> _AlignedClip:
        enable_memory_reuse()
        alignment, locator = self.recipe.alignment, self.locator
        if self.recipe.stabilize and isinstance(recording, Video):
            recording = stabilize_video(recording)
        recording = alignment.remove_noise(recording)
        if self.recipe.tracking and isinstance(recording, Video):
            recording = mask_outside_body(recording)
        frame_motion = subject_motion = compute_motion_map(recording, Box(0, 0, *recording.size))
        if subject_box := clip.box or self.get_box(recording.size):
            subject_motion = compute_motion_map(recording, subject_box)
            recording = mask_outside_box(recording, subject_box)
        elif self.box and not self.recipe.tracking:
            locator = MOTION.locators[self.kind]
        crop_box, locator_warnings = locator.locate_subject(recording, subject_motion)
        frames = alignment.align_recording(recording, crop_box)
        if clip.side == "left":
            frames = frames.mirror_horizontally()
        outputs = ModuleOutputs(frames, self.recipe.modules, self.recipe.runs)
        scene = check_scene(frame_motion, subject_motion, locator_warnings)
        return _AlignedClip(recording, crop_box, outputs, scene)

    def _validate_kind(self, clip: Clip) -> None:
        is_pose_input = not self.recipe.uses_motion and clip.kind != RecordingKind.EVENTS
        if clip.kind != self.kind and not is_pose_input:
            raise InputError(
                f"is {clip.kind}, but the model is trained on {self.kind}",
                f"Train a separate model for {clip.kind}.",
            )


def _needs_tracking(clip: Clip) -> bool:
    """Return whether `clip` is, or may be, a video without keypoints. No file is read."""
    if isinstance(clip.source, Video):
        return clip.source.keypoints is None
    return clip.path is not None and clip.path.suffix.lower() not in KEYPOINT_SUFFIXES


def _check_tracked_scene(
    scene: SceneDiagnostics | None, signals: PoseSignals, tracked_fraction: float
) -> SceneDiagnostics:
    """Return `scene` with the warnings of a tracked subject, or one from the keypoints for None."""
    if scene is None:
        joint_counts = signals.count_moving_joints()
        scene = SceneDiagnostics(int(joint_counts.sum()), compute_motion_timing(joint_counts))
    if TOO_DARK_WARNING in scene.warnings:
        return scene
    if tracked_fraction < MIN_TRACKED_FRACTION:
        warning = PERSON_LOST_WARNING if tracked_fraction else NO_PERSON_WARNING
        return replace(scene, warnings=(warning,))
    # The tracker follows one person, whatever the camera and other people do.
    ignored_warnings = (MULTIPLE_SUBJECTS_WARNING, MOVING_CAMERA_WARNING)
    return replace(scene, warnings=tuple(w for w in scene.warnings if w not in ignored_warnings))
