"""Movement analysis from little data. Public names are imported lazily, on first access."""

import importlib
import time
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kineme import synergies
    from kineme.errors import InputError
    from kineme.io.clips import Clip
    from kineme.io.dataset import read_dataset
    from kineme.io.keypoints import Keypoints
    from kineme.io.recordings import Events, Video
    from kineme.io.trc import read_trc, write_trc
    from kineme.pose.video import track_keypoints
    from kineme.recognition.evaluation import evaluate
    from kineme.recognition.live.watcher import Watcher
    from kineme.recognition.recognizer import Recognizer
    from kineme.runtime.parallel import cores, spread
    from kineme.workflows.counting import count
    from kineme.workflows.measurement import compare_sessions, measure_movement, read_measurement

__all__ = [
    "Clip",
    "Events",
    "InputError",
    "Keypoints",
    "Recognizer",
    "Video",
    "Watcher",
    "compare_sessions",
    "cores",
    "count",
    "evaluate",
    "measure_movement",
    "read_dataset",
    "read_measurement",
    "read_trc",
    "spread",
    "synergies",
    "track_keypoints",
    "write_trc",
]

_IMPORT_TIME_S = time.time()
_MODULE_BY_NAME = {
    "Clip": "io.clips",
    "Events": "io.recordings",
    "InputError": "errors",
    "Keypoints": "io.keypoints",
    "Recognizer": "recognition.recognizer",
    "Video": "io.recordings",
    "Watcher": "recognition.live.watcher",
    "compare_sessions": "workflows.measurement",
    "cores": "runtime.parallel",
    "count": "workflows.counting",
    "evaluate": "recognition.evaluation",
    "measure_movement": "workflows.measurement",
    "read_dataset": "io.dataset",
    "read_measurement": "workflows.measurement",
    "read_trc": "io.trc",
    "spread": "runtime.parallel",
    "track_keypoints": "pose.video",
    "write_trc": "io.trc",
}


def __getattr__(name: str) -> Any:
    if name == "synergies":
        return importlib.import_module("kineme.synergies")
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'kineme' has no attribute {name!r}")
    return getattr(importlib.import_module(f"kineme.{_MODULE_BY_NAME[name]}"), name)
