"""Compare the deep baselines with kineme's recipes: python benchmarks/baselines.py DATA [NAME...]

DATA is one data set with subjects. The last two subjects are held out, and every method gets the
same training clips. The networks are reduced to suit a CPU; their settings were fixed beforehand.
"""

import argparse
import os
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from kineme import evaluate, read_dataset
from kineme.dynamics.real_clips import read_real_clips
from kineme.training.baselines import BASELINES
from kineme.workflows.baselines import evaluate_baseline

REDUCED_BASELINES = {
    "rnn": replace(BASELINES["rnn"], learning_rate=1e-3),
    "resnet10": replace(BASELINES["resnet10"], width=32, frames=16, epochs=20, learning_rate=1e-3),
    "resnet50": replace(BASELINES["resnet50"], width=16, frames=16, epochs=20, learning_rate=1e-3),
    "vivit": replace(BASELINES["vivit"], width=64, frames=8, epochs=20, learning_rate=5e-4),
}
RECIPE_NAMES = ("paper", "motion")


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="*", default=[*RECIPE_NAMES, *REDUCED_BASELINES])
    parser.add_argument("--shots", nargs="+", default=["5", "all"])
    parser.add_argument("--draws", type=int, default=2)
    return parser.parse_args()


def main():
    arguments = parse_arguments()
    torch.set_num_threads(1)
    dataset = read_dataset(arguments.data)
    examples = dataset.examples
    test_subjects = sorted({example.subject for example in examples})[-2:]
    training = replace(dataset, examples=[e for e in examples if e.subject not in test_subjects])
    test = replace(dataset, examples=[e for e in examples if e.subject in test_subjects])
    clips = read_real_clips(training, test)
    print(f"Split: {clips.splits.description} ({', '.join(test_subjects)}).")
    for name in arguments.names:
        if name in RECIPE_NAMES:
            compute_result = evaluate(training, test, recipe=name, draws=arguments.draws).result
        else:
            baseline = REDUCED_BASELINES[name]
            parameters = baseline.build_network(len(clips.classes)).parameters()
            print(baseline, f"has {sum(weights.numel() for weights in parameters):,} parameters")
            compute_result = partial(evaluate_baseline, baseline, clips, draws=arguments.draws)

        for shots in arguments.shots:
            start_s = time.process_time()
            result = compute_result(None if shots == "all" else int(shots))
            split_time_s = (time.process_time() - start_s) / result.splits
            line = f"{name}, {shots}: {result.accuracy:.1%} (sd {result.sd:.1%})"
            if name in REDUCED_BASELINES:
                line += f", training clips {result.training_accuracy:.1%}"
            print(f"{line}, {split_time_s:.1f} CPU s per split", flush=True)


if __name__ == "__main__":
    os.environ["KINEME_CACHE"] = "off"
    main()
