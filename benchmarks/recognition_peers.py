"""Alternatives to the default recipe's features. kineme's own adapter is trained on each."""

from dataclasses import replace
from itertools import pairwise
from types import SimpleNamespace

import cv2
import numpy as np

from kineme import Events
from kineme.frames.binning import bin_events, bin_video
from kineme.frames.motion import compute_motion_map
from kineme.io.recordings import Box
from kineme.modules.tasks import TASKS
from kineme.recognition.descriptors import TILE_RUN
from kineme.recognition.motion_field import get_direction_vectors
from kineme.recognition.recipes import MOTION
from kineme.simulate.patches import PATCH_SPEEDS
from kineme.simulate.stimuli import DIRECTION_COUNT
from kineme.training.initialization import initialize_module

# Indices among MediaPipe Pose's 33 landmarks.
SHOULDER_LANDMARKS, HIP_LANDMARKS = [11, 12], [23, 24]
LANDMARK_GROUPS = {"arms": list(range(11, 23)), "body": [0, *range(11, 17), *range(23, 29)]}
TIME_BIN_COUNT = 8
MODULE_ONLY_CHANNELS = ("limb", "state")


def build_untrained_recipe():
    """Return the default recipe with a randomly initialized tile module."""
    task = TASKS["tile"]
    module = replace(initialize_module(task), settings={"rest_after": task.rest_after})
    return replace(MOTION, modules={"tile": module})


def compute_optical_flow_descriptors(pipeline, clip):
    """Apply the default crop and descriptors, with Farnebäck's flow in place of the tile module.

    The descriptors of `MODULE_ONLY_CHANNELS` are left out, since flow has no counterpart to them.
    """
    recording = pipeline.read_clip(clip)
    outputs, _ = pipeline.preprocess_clip(clip, recording)
    field = outputs.get_motion_field(TILE_RUN)
    flows = [
        cv2.calcOpticalFlowFarneback(previous, current, None, 0.5, 3, 9, 3, 5, 1.1, 0)
        for previous, current in pairwise(crop_gray_frames(pipeline, recording, field.crop_box))
    ]
    tile_flows = np.array(
        [cv2.resize(flow, field.shape[1:], interpolation=cv2.INTER_AREA) for flow in flows]
    )
    velocity = tile_flows[field.frame_index, field.row, field.column] * np.float32([1, -1])
    speed = np.hypot(*velocity.T)[:, None] + 1e-6
    directions = np.exp(6 * velocity / (speed + 0.1) @ get_direction_vectors(DIRECTION_COUNT).T)
    speeds = np.exp(-2 * np.log(speed.clip(0.25, 8) / np.float32(PATCH_SPEEDS)) ** 2)
    flow_field = replace(
        field,
        direction_probabilities=directions / directions.sum(axis=1, keepdims=True),
        speed_probabilities=speeds / speeds.sum(axis=1, keepdims=True),
    )
    flow_outputs = SimpleNamespace(
        get_motion_field=lambda _: flow_field, get_frames=outputs.get_frames
    )
    descriptors = pipeline.recipe.descriptors
    return {
        name: descriptors[name].compute_features(flow_outputs)
        for name in descriptors
        if getattr(descriptors[name], "channel", None) not in MODULE_ONLY_CHANNELS
    }


def crop_gray_frames(pipeline, recording, relative_crop_box):
    """Return grayscale frames of the region and at the rate that the default alignment uses."""
    alignment = pipeline.recipe.alignment
    recording = alignment.remove_noise(recording)
    motion_map = compute_motion_map(recording, Box(0, 0, *recording.size))
    square = pipeline.locator.locate_subject(recording, motion_map).box.to_square()
    offset = np.array([square.x, square.y, 0, 0])
    crop_box = Box(*(np.multiply(relative_crop_box, square.width) + offset))
    if isinstance(recording, Events):
        counts = bin_events(recording, crop_box, alignment.side, alignment.period_s).sum(axis=1)
        # The first frame is repeated, so that there is one flow per time bin.
        return (counts[[0, *range(len(counts))]] * 60).clip(0, 255).astype(np.uint8)
    return bin_video(recording, crop_box, alignment.side, alignment.period_s, repeat_frames=False)


def compute_pose_descriptors(landmarks):
    """Return the path, range and travel of `landmarks` (time, 33, xy).

    Positions are relative to the shoulders, in trunk lengths.
    """
    if len(landmarks) <= 1:
        landmarks = np.zeros((2, 33, 2))
    shoulders = landmarks[:, SHOULDER_LANDMARKS].mean(axis=1)
    hips = landmarks[:, HIP_LANDMARKS].mean(axis=1)
    trunk_length = np.median(np.linalg.norm(shoulders - hips, axis=1)) + 1e-6
    positions = (landmarks - np.median(shoulders, axis=0)) / trunk_length
    descriptors = {}
    for name, indices in LANDMARK_GROUPS.items():
        series = positions[:, indices].reshape(len(positions), -1)
        padded = np.resize(series, (max(TIME_BIN_COUNT, len(series)), series.shape[1]))
        time_bins = np.array_split(padded, TIME_BIN_COUNT)
        steps = np.diff(series, axis=0)
        descriptors[f"{name} path"] = np.ravel([time_bin.mean(axis=0) for time_bin in time_bins])
        descriptors[f"{name} range"] = np.quantile(series, [0.05, 0.5, 0.95], axis=0).ravel()
        descriptors[f"{name} moves"] = np.sqrt(np.r_[steps.clip(0).sum(0), (-steps).clip(0).sum(0)])
    return descriptors
