"""The command `kineme demo`."""

from pathlib import Path
from typing import Annotated

import typer

from kineme.cli.console import format_table, print_stderr, print_stdout, show_progress
from kineme.cli.options import Force, Seed

_DEFAULT_OUTPUT = Path("kineme-demo")


def demo(
    output: Annotated[Path, typer.Option("--output", "-o", help="Directory.")] = _DEFAULT_OUTPUT,
    seed: Seed = 0,
    force: Force = False,
) -> None:
    """Recognise simulated people, and decompose simulated EMG. Needs no download."""
    from kineme.workflows.demo import SIMULATION_NOTICE, TRAINING_SUBJECT_COUNT, run_demo

    print_stderr(SIMULATION_NOTICE)
    with show_progress() as progress:
        result = run_demo(output, seed=seed, force=force, progress=progress)

    print_stdout(
        f"Trained on {TRAINING_SUBJECT_COUNT} clips per movement, and tested on other people:"
    )
    rows = [
        (run.kind, f"{run.correct_count} of {run.test_count}", run.model_path, run.report_path)
        for run in result.recognition
    ]
    print_stdout(format_table(["camera", "correct", "model", "report"], rows))
    first_run = result.recognition[0]
    print_stdout(f"Try: kineme predict {first_run.model_path} {first_run.test_directory}")

    emg = result.synergies
    print_stdout(
        f"\nReaching EMG: found {emg.rank} synergies of {emg.true_rank} simulated, with R2 "
        f"{emg.r2:.2f}. The worst match to a true one has a cosine of {emg.min_cosine:.3f}."
        f"\nHeld-out targets are predicted with R2 {emg.zero_shot_r2:.2f}, against "
        f"{emg.interpolation_r2:.2f} by interpolation, and a new target with "
        f"{emg.new_target_r2:.2f}.\nReport: {emg.report_path}"
    )
    print_stdout(f"\nOverview figure: {result.figure_path}")
