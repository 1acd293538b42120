"""The rows of the speed table. Each function in `ROWS` yields one `Comparison` per input."""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from speed_commands import KINEME_COMMAND
from speed_inputs import (
    COLOR,
    DVS,
    FULL_HD,
    LOW_RESOLUTION,
    NOISE_FREE_VGA,
    VGA,
    copy_clips,
    write_clips,
)

from kineme import Clip, Recognizer, read_dataset, spread
from kineme.io.recordings import RecordingKind
from kineme.simulate.skeleton import MOVEMENTS

TRAINING_CLIPS_PER_CLASS = 5


class Comparison(NamedTuple):
    """kineme's time against a reference, with optional required and desired ratios.

    With `is_speedup` the ratio is `reference_s` over `kineme_s`, and higher is better. Otherwise it
    is the inverse, and lower is better.
    """

    title: str
    kineme_s: float
    reference_s: float
    floor: float | None = None
    goal: float | None = None
    is_speedup: bool = False

    @property
    def ratio(self):
        if self.is_speedup:
            return self.reference_s / self.kineme_s
        return self.kineme_s / self.reference_s

    def meets_target(self, target):
        return self.ratio >= target if self.is_speedup else self.ratio <= target

    def format_status(self):
        if self.floor is None:
            return ""
        if self.meets_target(self.goal):
            return "meets the goal"
        return "meets the floor" if self.meets_target(self.floor) else "MISSES"

    def __str__(self):
        ratio = f"{self.ratio:.3g}x faster" if self.is_speedup else f"{self.ratio:.3g}x"
        times = [format_duration(self.kineme_s), format_duration(self.reference_s)]
        targets = [f"{self.floor or ''}", f"{self.goal or ''}"]
        return " | ".join([self.title, *times, ratio, *targets, self.format_status()])


@dataclass(frozen=True)
class BenchmarkInputs:
    """The clips, models and peer environment of a run. Files are generated on first use."""

    directory: Path
    data_directory: Path | None
    peer_python: Path | None
    model_directory: Path

    def get_training_set(self, camera):
        camera = DVS if camera.kind is RecordingKind.EVENTS else LOW_RESOLUTION
        clip_count = TRAINING_CLIPS_PER_CLASS * len(MOVEMENTS)
        return read_dataset(write_clips(self.directory, camera, clip_count))

    def get_model_path(self, camera):
        """Return the model for the clips of `camera`: with pose for color, and else `motion`."""
        path = self.model_directory / f"{'color' if camera.has_color else camera.kind}.kineme"
        if camera.has_color and not path.exists():
            paths = self.get_simulated_paths(camera, 3, 3)
            Recognizer().fit([Clip(path, end_s=1) for path in paths], list("abc")).save(path)
        elif not path.exists():
            examples = self.get_training_set(camera).examples
            Recognizer("motion").fit([e.clip for e in examples], [e.label for e in examples]).save(
                path
            )
        return path

    def get_simulated_paths(self, camera, clip_count, duration_s):
        return list_clip_paths(write_clips(self.directory, camera, clip_count, duration_s))

    def get_development_paths(self, name):
        """Return every tenth clip of a development set by title, or nothing without --data."""
        if self.data_directory is None:
            return {}
        return {f"{name} (development data)": list_clip_paths(self.data_directory / name)[::10]}

    def load_predictor(self, camera):
        """Return a function that labels one file."""
        recognizer = Recognizer.load(self.get_model_path(camera))
        return lambda path: recognizer.predict([path])

    def measure_peer_time(self, *arguments):
        """Return the CPU seconds per file that speed_peers.py reports."""
        command = [self.peer_python, Path(__file__).with_name("speed_peers.py"), *arguments]
        return float(subprocess.run(command, capture_output=True, check=True).stdout)


def format_duration(duration_s):
    return f"{duration_s:.2f} s" if duration_s >= 1 else f"{1000 * duration_s:.1f} ms"


def list_clip_paths(directory):
    return [example.clip.path for example in read_dataset(directory).examples]


def measure_best_times(functions, clock, round_count):
    """Return each function's minimum time in seconds. Calls are interleaved to share any drift."""

    def time_call(function):
        start_s = clock()
        function()
        return clock() - start_s

    times_s = [[time_call(function) for function in functions] for _ in range(round_count)]
    return np.min(times_s, axis=0).tolist()


def measure_cpu_times(items, *functions):
    """Return each function's CPU seconds per item, over all threads and with default settings."""

    def apply_to_items(function):
        return [function(item) for item in items]

    passes = [partial(apply_to_items, function) for function in functions]
    return [time_s / len(items) for time_s in measure_best_times(passes, time.process_time, 4)]


def measure_wall_times(*commands, round_count=5):
    """Return each command's wall time in seconds."""
    runs = [partial(subprocess.run, c, check=True, capture_output=True) for c in commands]
    return measure_best_times(runs, time.perf_counter, round_count)


def decode_video(path):
    """Decode every frame on one thread, and discard it."""
    with av.open(path) as container:
        container.streams.video[0].thread_count = 1
        for _ in container.decode(video=0):
            pass


def compare_with_decoding(inputs, paths_by_title, floor, goal):
    predict_file = inputs.load_predictor(VGA)
    for title, paths in paths_by_title.items():
        with av.open(paths[0]) as container:
            title += f", {container.bit_rate / 1e6:.2g} Mbit/s"
        yield Comparison(title, *measure_cpu_times(paths, predict_file, decode_video), floor, goal)


def get_vga_paths(inputs):
    return {
        "3 s": inputs.get_simulated_paths(VGA, 8, 3),
        "30 s": inputs.get_simulated_paths(VGA, 1, 30),
        **inputs.get_development_paths("gestures"),
    }


def compare_vga(inputs):
    noise_free = {"3 s without noise": inputs.get_simulated_paths(NOISE_FREE_VGA, 8, 3)}
    return compare_with_decoding(inputs, get_vga_paths(inputs) | noise_free, floor=1.5, goal=1.25)


def compare_full_hd(inputs):
    paths_by_title = {"3 s": inputs.get_simulated_paths(FULL_HD, 1, 3)}
    return compare_with_decoding(inputs, paths_by_title, floor=1.3, goal=1.1)


def compare_with_pose(inputs):
    """Compare `motion` with MediaPipe Pose, and the default recipe with MediaPipe Holistic."""
    for solution, camera, targets in (
        ("Pose", VGA, {"floor": 12, "goal": 25}),
        ("Holistic", COLOR, {"floor": 3, "goal": 6}),
    ):
        paths = inputs.get_simulated_paths(camera, 3 if camera.has_color else 8, 3)[:2]
        with spread(jobs=1):
            [kineme_s] = measure_cpu_times(paths, inputs.load_predictor(camera))
        peer_s = inputs.measure_peer_time("mediapipe", solution, *paths)
        yield Comparison(f"3 s, MediaPipe {solution}", kineme_s, peer_s, **targets, is_speedup=True)


def compare_events(inputs):
    """Compare with tonic's framing followed by a forward pass of a 3D ResNet-10."""
    import torch

    from kineme.training.baselines import BASELINES

    torch.set_num_threads(1)
    resnet = BASELINES["resnet10"]
    network = torch.inference_mode()(resnet.build_network(len(MOVEMENTS)).eval())
    short = {"3 s": inputs.get_simulated_paths(DVS, 24, 3), **inputs.get_development_paths("signs")}
    cases = [(title, paths, resnet.frames) for title, paths in short.items()]
    cases.append(("30 s", inputs.get_simulated_paths(DVS, 3, 30), 10 * resnet.frames))
    for title, paths, frame_count in cases:
        [kineme_s] = measure_cpu_times(paths, inputs.load_predictor(DVS))
        framing_s = inputs.measure_peer_time("tonic", str(frame_count), *paths)
        sizes = [(42, {"floor": 6, "goal": 10}), (128, {})]
        for size, targets in sizes if title == "3 s" else sizes[:1]:
            [forward_s] = measure_cpu_times([torch.rand(1, frame_count, size, size)], network)
            row_title = f"{title}, {frame_count} frames of {size}x{size}"
            yield Comparison(row_title, kineme_s, framing_s + forward_s, **targets, is_speedup=True)


def compare_training(inputs):
    """Compare with a 3D ResNet-10. Both start from files, and two subjects are held out."""
    training, test = split_examples(inputs.get_training_set(DVS).examples, 2)
    train_recognizer(training[:4])  # Imports and compilation are not timed.
    kineme_s, kineme_accuracy = measure_training(train_recognizer, training, test)
    resnet_s, resnet_accuracy = measure_training(train_resnet, training, test)
    title = f"{len(training)} clips: {kineme_accuracy:.0%} correct against {resnet_accuracy:.0%}"
    # A speedup counts only if no accuracy is lost.
    targets = {"floor": 100, "goal": 1000} if kineme_accuracy >= resnet_accuracy else {}
    yield Comparison(title, kineme_s, resnet_s, **targets, is_speedup=True)


def split_examples(examples, shots):
    """Return `shots` random training examples per label, and all those of the last two subjects."""
    test_subjects = sorted({example.subject for example in examples})[-2:]
    examples_by_label = {}
    for index in np.random.default_rng(0).permutation(len(examples)):
        example = examples[index]
        if example.subject not in test_subjects:
            examples_by_label.setdefault(example.label, []).append(example)
    training = [example for group in examples_by_label.values() for example in group[:shots]]
    return training, [example for example in examples if example.subject in test_subjects]


def measure_training(train_classifier, training, test):
    """Return the CPU seconds of training on one core, and the accuracy on `test`."""
    import torch

    torch.set_num_threads(1)
    with spread(jobs=1):
        start_s = time.process_time()
        classify_clips = train_classifier(training)
        duration_s = time.process_time() - start_s
        predictions = classify_clips([example.clip for example in test])
    return duration_s, np.mean(predictions == [example.label for example in test])


def train_recognizer(examples):
    recognizer = Recognizer("motion", sensor=DVS.size)
    return recognizer.fit([e.clip for e in examples], [e.label for e in examples]).predict


def train_resnet(examples):
    from kineme.training.baselines import BASELINES, train_baseline

    def read_frames(clips):
        return [preprocess_with_paper_recipe(clip).get_frames("coarse") for clip in clips]

    labels, classes = np.unique([example.label for example in examples], return_inverse=True)
    frames = read_frames(example.clip for example in examples)
    classify_frames = train_baseline(BASELINES["resnet10"], frames, classes)
    return lambda clips: labels[classify_frames(read_frames(clips))]


def preprocess_with_paper_recipe(clip):
    from kineme.recognition.pipeline import Pipeline
    from kineme.recognition.recipes import PAPER

    pipeline = Pipeline.from_recipe(PAPER, clip.kind, None, None)
    outputs, _ = pipeline.preprocess_clip(clip, pipeline.read_clip(clip))
    return outputs


def compare_module_inference(inputs):
    """Compare the direction module with eager PyTorch, on the batches of the paper's recipe."""
    import torch

    from kineme.modules.module import shipped
    from kineme.training.cell import run_cell

    torch.set_num_threads(1)
    module = shipped("direction")
    weights = [torch.tensor(module.input_weights), torch.tensor(module.recurrent_weights)]

    @torch.inference_mode()
    def run_eager(batch):
        pixels = torch.from_numpy(batch).flatten(2).transpose(0, 1).float()
        return run_cell(pixels, torch.zeros(len(batch), len(module.recurrent_weights)), *weights)

    def build_batch(clip):
        outputs = preprocess_with_paper_recipe(clip)
        views = [outputs.get_frames("coarse"), outputs.get_frames("focus")]
        return np.stack([frames[::step] for frames in views for step in (1, -1)])

    for camera in (DVS, LOW_RESOLUTION):
        batches = [build_batch(e.clip) for e in inputs.get_training_set(camera).examples[:12]]
        times_s = measure_cpu_times(batches, module.compute_states, run_eager)
        yield Comparison(f"3 s of {camera.kind}", *times_s, is_speedup=True)


def compare_help_command(inputs):
    times_s = measure_wall_times([KINEME_COMMAND, "--help"], [sys.executable, "-c", "import numpy"])
    yield Comparison("", *times_s, floor=2, goal=1)


def compare_predict_command(inputs):
    import_command = [sys.executable, "-c", "import numpy, numba, av"]
    for title, camera, clip_count in (("3 s of 640x480", VGA, 8), ("3 s of events", DVS, 24)):
        path = inputs.get_simulated_paths(camera, clip_count, 3)[0]
        command = [KINEME_COMMAND, "predict", inputs.get_model_path(camera), path]
        yield Comparison(title, *measure_wall_times(command, import_command), floor=3, goal=2)


def compare_core_counts(inputs):
    """Compare the wall time of `Recognizer.predict` on two cores and one."""
    for title, camera, distinct_count, clip_count in (
        ("event clips", DVS, 24, 96),
        ("event clips", DVS, 24, 480),
        ("clips of 640x480", VGA, 8, 32),
        ("clips with pose", COLOR, 3, 6),
    ):
        directory = copy_clips(write_clips(inputs.directory, camera, distinct_count), clip_count)
        recognizer = Recognizer.load(inputs.get_model_path(camera))
        paths = sorted(directory.iterdir())
        predict_with_jobs(recognizer, paths[:2], 2)
        runs = [partial(predict_with_jobs, recognizer, paths, jobs) for jobs in (2, 1)]
        times_s = measure_best_times(runs, time.perf_counter, 2)
        yield Comparison(f"{clip_count} {title}", *times_s, floor=1.8, goal=1.9, is_speedup=True)


def compare_demo_runs(inputs):
    """Compare the first demo, with no cache of machine code, results or fonts, with the second."""
    with tempfile.TemporaryDirectory() as directory:
        names = "NUMBA_CACHE_DIR", "KINEME_CACHE", "MPLCONFIGDIR"
        environment = os.environ | {name: f"{directory}/{name}" for name in names}
        command = [KINEME_COMMAND, "demo", "--force", "-o", f"{directory}/demo"]
        run = partial(subprocess.run, command, env=environment, check=True, capture_output=True)
        times_s = measure_best_times([run, run], time.perf_counter, 1)
    yield Comparison("first run against second", *times_s, floor=2, goal=1.3)


def predict_with_jobs(recognizer, paths, jobs):
    with spread(jobs):
        recognizer.predict(paths)


ROWS = {
    "vga": compare_vga,
    "1080p": compare_full_hd,
    "pose": compare_with_pose,
    "events": compare_events,
    "train": compare_training,
    "help": compare_help_command,
    "predict": compare_predict_command,
    "cores": compare_core_counts,
    "demo": compare_demo_runs,
    "modules": compare_module_inference,
}
