"""The figure that defines each joint angle. Every number in it is measured by kineme."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Circle, Wedge

from kineme.io.keypoints import BONES, KEYPOINT_INDEX, get_keypoint_indices
from kineme.pose.kinematics import compute_angles
from kineme.report.html import COLORS
from kineme.simulate.keypoints import simulate_keypoints

SIDE_VIEW, FRONT_VIEW = np.array([[0, 0, -1], [0, -1, 0]]), np.array([[1, 0, 0], [0, -1, 0]])
# The angle, the view, the posture, the segment that moves, and the one that it is measured from.
PANELS = [
    ("knee_flexion", SIDE_VIEW, {"hip_flexion": 30, "knee_flexion": 80}, "knee ankle", "hip knee"),
    ("hip_flexion", SIDE_VIEW, {"hip_flexion": 70, "knee_flexion": 70}, "hip knee", "down"),
    ("hip_extension", SIDE_VIEW, {"hip_flexion": -25}, "hip knee", "down"),
    ("hip_abduction", FRONT_VIEW, {"hip_abduction": 35}, "hip knee", "down"),
    ("ankle_flexion", SIDE_VIEW, {"ankle_flexion": 25, "hip_flexion": 50, "knee_flexion": 50},
     "heel toe", "forward"),
    ("elbow_flexion", SIDE_VIEW, {"shoulder_flexion": 35, "elbow_flexion": 90},
     "elbow wrist", "shoulder elbow"),
    ("shoulder_elevation", SIDE_VIEW, {"shoulder_flexion": 140}, "shoulder elbow", "down"),
    ("shoulder_flexion", SIDE_VIEW, {"shoulder_flexion": 90}, "shoulder elbow", "down"),
    ("shoulder_abduction", FRONT_VIEW, {"shoulder_abduction": 90}, "shoulder elbow", "down"),
    ("forearm_rotation", FRONT_VIEW, {"elbow_flexion": 90, "forearm_rotation": 120},
     "pinky index", "outward"),
    ("trunk_inclination", SIDE_VIEW, {"trunk_inclination": 35}, "hip shoulder", "up"),
    ("trunk_side_lean", FRONT_VIEW, {"trunk_side_lean": 20}, "hip shoulder", "up"),
]  # fmt: skip
DIRECTIONS = {"down": (0, -1), "up": (0, 1), "forward": (1, 0), "outward": (-1, 0)}


def draw_panel(axes, joint, view, posture, moving, reference):
    is_trunk = joint.startswith("trunk")
    angles_deg = {name if is_trunk else f"right_{name}": value for name, value in posture.items()}
    if "trunk_inclination" in posture:
        angles_deg |= dict.fromkeys(["left_hip_flexion", "right_hip_flexion"], 35)
    keypoints = simulate_keypoints(np.zeros(1), angles_deg, camera=None)
    points = keypoints.world_m[0] @ view.T
    points[:, 0] -= points[get_keypoint_indices("hip"), 0].mean()
    for bone in BONES:
        axes.plot(*points[[KEYPOINT_INDEX[name] for name in bone]].T, color="#aab0b6", linewidth=2)
    axes.add_patch(Circle(points[get_keypoint_indices("ear")].mean(axis=0), 0.1, color="#aab0b6"))

    def locate_segment(names):
        indices = [get_keypoint_indices(n if is_trunk else f"right_{n}") for n in names.split()]
        start, end = (points[pair].mean(axis=0) for pair in indices)
        return start, (end - start) / np.linalg.norm(end - start)

    center, direction = locate_segment(moving)
    zero = np.array(DIRECTIONS.get(reference) or locate_segment(reference)[1])
    zero_deg = np.angle(complex(*zero), deg=True)
    turn_deg = np.angle(complex(*direction) / complex(*zero), deg=True)
    axes.add_patch(Wedge(center, 0.27, *sorted([zero_deg, zero_deg + turn_deg]), alpha=0.35))
    axes.plot(*np.transpose([center, center + 0.42 * zero]), "k--", linewidth=1)
    axes.plot(*np.transpose([center, center + 0.42 * direction]), color=COLORS[1], linewidth=2.5)
    if joint == "forearm_rotation":
        axes.text(0.25, 1.3, "line to\nthe thumb", color=COLORS[1], size=8)
    value_deg = compute_angles(keypoints)[joint if is_trunk else f"right_{joint}"][0]
    axes.set(title=f"{joint}\n{value_deg:.0f}°", xlim=(-0.85, 0.85), ylim=(-0.05, 1.9), aspect=1)
    axes.axis("off")


def plot_angle_definitions():
    figure = Figure((10, 5.2))
    for axes, panel in zip(figure.subplots(2, 6).ravel(), PANELS, strict=True):
        draw_panel(axes, *panel)
    return figure
