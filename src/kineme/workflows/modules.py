"""Jobs on recurrent modules: listing, pretraining and analysis.

Pretraining and analysis each have a quick first step that validates the request, so that a caller
can report errors before it starts the job. PyTorch, scikit-learn and matplotlib are imported only
by the jobs that use them.
"""

import runpy
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from kineme.errors import InputError, attach_error_source, require_extra
from kineme.io.files import validate_input_file, validate_output_path
from kineme.modules.module import Module, list_bundled_modules, shipped
from kineme.progress import ProgressCallback, ignore_progress, make_cancellable

if TYPE_CHECKING:
    from kineme.dynamics.analysis import Analysis
    from kineme.io.dataset import Dataset
    from kineme.modules.tasks import Task
    from kineme.simulate.stimuli import Stimuli


def load_bundled_modules() -> dict[str, Module]:
    """Load every bundled module, by name in sorted order."""
    return {name: shipped(name) for name in list_bundled_modules()}


@dataclass(frozen=True)
class PretrainingPlan:
    """A validated request to pretrain a module.

    Attributes
    ----------
    task
        The pretraining task.
    output_path
        The module file to write.
    """

    task: "Task"
    output_path: Path

    @property
    def checkpoint_path(self) -> Path:
        """The file that holds the state of an unfinished run. If it exists, training resumes."""
        return self.output_path.with_name(f"{self.output_path.name}.checkpoint")


@dataclass(frozen=True)
class PretrainingResult:
    """The result of `pretrain_module`.

    Attributes
    ----------
    module
        The trained module.
    scores
        Its scores on new stimuli, by name.
    duration_s
        The wall time of this run, without any earlier run that it resumed.
    """

    module: Module
    scores: dict[str, float]
    duration_s: float


def plan_pretraining(
    name: str, output_path: Path | None = None, *, steps: int | None = None, force: bool = False
) -> PretrainingPlan:
    """Validate a request to pretrain a bundled task.

    Parameters
    ----------
    name
        The name of a bundled module or of a control task.
    output_path
        The module file to write. None stands for NAME.safetensors.
    steps
        The number of training steps. None uses that of the task.
    force
        Whether an existing output file may be replaced.

    Raises
    ------
    InputError
        If PyTorch is not installed, `name` is unknown, or the output must not be written.
    """
    require_extra("train", "pretraining", "torch")
    from kineme.modules.tasks import CONTROL_TASKS, get_task_by_name

    task = CONTROL_TASKS.get(name) or get_task_by_name(name)
    output_path = output_path or Path(f"{name}.safetensors")
    validate_output_path(output_path, force=force)
    return PretrainingPlan(replace(task, steps=steps or task.steps), output_path)


def pretrain_module(
    plan: PretrainingPlan,
    *,
    device: str = "auto",
    seed: int = 0,
    progress: ProgressCallback = ignore_progress,
    stop_event: threading.Event | None = None,
) -> PretrainingResult:
    """Train a module, write its file, and remove its checkpoint.

    Parameters
    ----------
    plan
        The result of `plan_pretraining`.
    device
        "auto", "cpu" or "cuda".
    seed
        Seed of the initial weights and of the stimuli.
    progress
        Called as training advances.
    stop_event
        Once set, the job raises `JobCancelledError`. The same plan resumes from the checkpoint.
    """
    progress = make_cancellable(progress, stop_event)
    from kineme.training.pretrain import pretrain

    start_time_s = time.monotonic()
    module = pretrain(
        plan.task, seed=seed, device=device, checkpoint=plan.checkpoint_path, progress=progress
    )
    module.save(plan.output_path)
    plan.checkpoint_path.unlink(missing_ok=True)
    return PretrainingResult(module, module.settings["scores"], time.monotonic() - start_time_s)


@dataclass(frozen=True)
class AnalysisTarget:
    """A module to analyze, with stimuli that match its readouts.

    Attributes
    ----------
    module
        The module.
    module_path
        Its file, or None for a bundled module.
    title
        The bundled module's name, or the stem of `module_path`.
    stimuli
        The user's stimulus function, or None if the module's settings name a bundled one.
    stimuli_path
        The Python file that defines `stimuli`.
    """

    module: Module
    module_path: Path | None
    title: str
    stimuli: "Callable[..., Stimuli] | None"
    stimuli_path: Path | None

    def validate_clip_support(self) -> None:
        """Raise `InputError` if the module's input is a patch, to which real clips do not apply."""
        from kineme.dynamics.analysis import accepts_whole_frames

        if not accepts_whole_frames(self.module):
            raise InputError(
                "takes a patch and not a whole frame as input, so real clips do not apply to it",
                "Leave out `data=`. To measure it on clips, evaluate a recipe that uses it.",
                self.module_path or self.title,
            )


def load_analysis_target(name: str, stimuli: str | None = None) -> AnalysisTarget:
    """Load a module and its stimulus function, and check that they match.

    Parameters
    ----------
    name
        The name of a bundled module, or the path of a module file.
    stimuli
        The stimulus function, as "FILE.py:FUNCTION". The file is executed. None selects the bundled
        function that the module's settings name.
    """
    from kineme.dynamics.probes import reconstruct_task

    if name in list_bundled_modules():
        module, module_path, title = shipped(name), None, name
    elif Path(name).exists():
        module, module_path, title = Module.load(name), Path(name), Path(name).stem
    else:
        remedy = f"Use one of {', '.join(list_bundled_modules())}, or a pretrained module's file."
        raise InputError(f"there is no module or file {name!r}", remedy)
    function, stimuli_path = _load_stimulus_function(stimuli) if stimuli else (None, None)
    with attach_error_source(name):
        reconstruct_task(module, function)
    return AnalysisTarget(module, module_path, title, function, stimuli_path)


def analyze_module(
    target: AnalysisTarget,
    data: "Dataset | None" = None,
    *,
    report: Path | None = None,
    cnn: bool = False,
    clips: int | None = None,
    folds: int | None = None,
    locate: str | None = None,
    sensor: tuple[int, int] | None = None,
    skip_bad: bool = False,
    seed: int = 0,
    force: bool = False,
    progress: ProgressCallback = ignore_progress,
    stop_event: threading.Event | None = None,
) -> "Analysis":
    """Measure a module's dynamics and, optionally, its transfer to real clips.

    Parameters
    ----------
    target
        The result of `load_analysis_target`.
    data
        Real clips for the transfer measures. None omits those.
    report
        The HTML page to write, or None for no page.
    cnn
        Whether to train 3D CNNs for comparison.
    clips
        Number of new synthetic clips. None uses the default of 500.
    folds, locate, sensor, skip_bad
        How to read and split `data`, as in `kineme.dynamics.real_clips.read_real_clips`.
    seed
        Seed of every random step.
    force
        Whether an existing `report` may be replaced. An input file never is.
    progress
        Called as each stage advances.
    stop_event
        Once set, the job raises `JobCancelledError`, and writes no report.
    """
    progress = make_cancellable(progress, stop_event)
    from kineme.dynamics.analysis import analyze
    from kineme.dynamics.real_clips import read_real_clips
    from kineme.dynamics.synthetic import DEFAULT_CLIP_COUNT

    input_paths = [path for path in (target.module_path, target.stimuli_path) if path]
    if data:
        target.validate_clip_support()
    if report:
        validate_output_path(report, input_paths + (data.files if data else []), force=force)

    real_clips = None
    if data:
        real_clips = read_real_clips(
            data,
            custom_modules={target.title: target.module} if target.module_path else None,
            folds=folds,
            locate=locate,
            sensor=sensor,
            skip_bad=skip_bad,
            seed=seed,
            progress=progress,
        )
    analysis = analyze(
        target.module,
        real_clips,
        stimuli=target.stimuli,
        cnn=cnn,
        clips=clips or DEFAULT_CLIP_COUNT,
        seed=seed,
        progress=progress,
    )
    if report:
        from kineme.report.dynamics import write_analysis_report

        progress("writing the report", 0, 1)
        write_analysis_report(report, target.title, analysis)
    return analysis


def _load_stimulus_function(reference: str) -> tuple[Callable[..., "Stimuli"], Path]:
    """Execute the file of a "FILE.py:FUNCTION" `reference`, and return its function and path."""
    file_name, _, function_name = reference.rpartition(":")
    if not file_name.endswith(".py"):
        raise InputError(f"{reference!r} names no function", "Write it as FILE.py:FUNCTION.")
    validate_input_file(Path(file_name))
    function: Callable[..., Stimuli] | None = runpy.run_path(file_name).get(function_name)
    if not callable(function):
        raise InputError(f"has no function {function_name!r}", "Check its name.", file_name)
    return function, Path(file_name)
