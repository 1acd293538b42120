"""The aligned frames of one clip, and the cached outputs of the modules that run over them."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from kineme.arrays import Bytes, Floats
from kineme.frames.alignment import AlignedFrames
from kineme.modules.module import Module
from kineme.modules.tiling import run_tiled
from kineme.recognition.motion_field import MotionField

FOCUS_VIEW = "focus"
"""A window of the "fine" view that follows the salience module's position (st2' in A.3)."""


class ModuleRunSpec(NamedTuple):
    """One pass of a module over a clip.

    Parameters
    ----------
    module
        The name of the module in the recipe.
    view
        One of the alignment's views, or `FOCUS_VIEW`.
    reverse
        Whether the frames are fed in reverse order.
    """

    module: str
    view: str
    reverse: bool = False


SALIENCE_RUN = ModuleRunSpec("salience", "coarse")
"""The run that positions the focus view."""


def get_required_runs(view: str) -> tuple[ModuleRunSpec, ...]:
    """Return the module runs from which the frames of `view` are derived."""
    return (SALIENCE_RUN,) if view == FOCUS_VIEW else ()


class ModuleOutputs:
    """The input of a clip's descriptors. Each view and run is computed once, on first use.

    Parameters
    ----------
    aligned_frames
        The clip's binary views.
    modules
        The modules, by name.
    planned_runs
        The runs that will be requested. Those of one module are computed in one batch.
    """

    def __init__(
        self,
        aligned_frames: AlignedFrames,
        modules: Mapping[str, Module],
        planned_runs: Iterable[ModuleRunSpec] = (),
    ) -> None:
        self._crop_box = aligned_frames.crop_box
        self._views = dict(aligned_frames.views)
        self._modules = modules
        self._planned_runs = set(planned_runs)
        self._states: dict[ModuleRunSpec, Floats] = {}
        self._motion_fields: dict[ModuleRunSpec, MotionField] = {}

    def get_frames(self, view: str) -> Bytes:
        """Return the binary frames of `view`, shape (time, ..., rows, columns)."""
        if view == FOCUS_VIEW and view not in self._views:
            self._views[view] = self._compute_focus_view()
        return self._views[view]

    def get_states(self, run: ModuleRunSpec) -> Floats:
        """Return the states of `run`, shape (time, units), in the order of its input frames."""
        if run not in self._states:
            batch_runs = {run}
            # The focus view needs the salience run, which therefore cannot share a batch with it.
            if run != SALIENCE_RUN:
                batch_runs |= {other for other in self._planned_runs if other.module == run.module}
            pending_runs = sorted(batch_runs - self._states.keys())
            frames = np.stack([self.get_input_frames(pending) for pending in pending_runs])
            states = self._modules[run.module].compute_states(frames)
            self._states.update(zip(pending_runs, states, strict=True))
        return self._states[run]

    def get_probabilities(self, run: ModuleRunSpec, readout: str) -> Floats:
        """Return the class probabilities of the named `readout` in `run`, shape (time, classes)."""
        return self._modules[run.module].compute_probabilities(self.get_states(run), readout)

    def get_motion_field(self, run: ModuleRunSpec) -> MotionField:
        """Return the motion field of `run`, whose module must be a tiled one."""
        if run not in self._motion_fields:
            module = self._modules[run.module]
            frames = self.get_input_frames(run)
            self._motion_fields[run] = MotionField.from_tile_states(
                module, frames, run_tiled(module, frames), self._crop_box
            )
        return self._motion_fields[run]

    def get_input_frames(self, run: ModuleRunSpec) -> Bytes:
        """Return the frames of the view of `run`, in the order that its module receives them."""
        frames = self.get_frames(run.view)
        return frames[::-1] if run.reverse else frames

    def _compute_focus_view(self) -> Bytes:
        """Crop each fine frame to the coarse size, centered on the most probable position."""
        fine_frames, window_size = self._views["fine"], self._views["coarse"].shape[1]
        fine_size = fine_frames.shape[1]
        centers = [self.get_probabilities(SALIENCE_RUN, axis).argmax(axis=1) + 0.5 for axis in "xy"]
        corners = np.rint(np.array(centers) * fine_size / window_size - window_size / 2).astype(int)
        left, top = corners.clip(0, fine_size - window_size)
        windows = np.lib.stride_tricks.sliding_window_view(
            fine_frames, (window_size, window_size), axis=(1, 2)
        )
        return np.asarray(windows[np.arange(len(fine_frames)), top, left])
