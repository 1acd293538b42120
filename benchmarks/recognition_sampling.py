"""What a large fit costs in accuracy, with its limits lowered to suit the small real data sets.

    python benchmarks/recognition_sampling.py DATA

A large fit learns its kernel from a sample of the clips, and solves the regression in panels, most
of them in a temporary file. Here the sample and the panels are a fraction of the training clips.
DATA holds the directories signs, actions, rehab and gestures. Each subject is left out in turn.
"""

import sys
from pathlib import Path

from kineme import evaluate, read_dataset
from kineme.recognition.adapters import cholesky, ridge

FRACTIONS = (1, 0.5, 0.25, 0.1)


def print_accuracies(name, evaluation):
    max_training_count = max(len(train) for train, _ in evaluation.splits.folds)
    cholesky.MAX_RESIDENT_BYTES = 0
    for fraction in FRACTIONS:
        sample_size = round(fraction * max_training_count)
        ridge.KERNEL_SAMPLE_SIZE = cholesky.PANEL_SIZE = sample_size
        result = evaluation.result(None)
        print(f"{name:10}{sample_size:7}{result.accuracy:10.1%}{result.calibration_error:13.3f}")


if __name__ == "__main__":
    print("set        sample  accuracy  calibration")
    for name in ("signs", "actions", "rehab", "gestures"):
        print_accuracies(name, evaluate(read_dataset(Path(sys.argv[1], name)), recipe="motion"))
