"""Measure the tables of docs/measurements/speed.md, as ratios from one run.

python -m venv peers && peers/bin/pip install -r benchmarks/requirements-speed.txt
python benchmarks/speed.py [ROW...] --peers peers/bin/python [--data DATA] [--inputs DIRECTORY]

The rows events, train and modules need kineme's extra `train`. The rows cores, demo, help and
predict are in wall time, and need an idle machine.
"""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

from speed_commands import print_command_table
from speed_rows import ROWS, BenchmarkInputs

# A user would not have set these. Without bytecode, every start would compile kineme's source.
REMOVED_VARIABLES = (
    "OPENBLAS_CORETYPE",
    "OPENBLAS_L2_SIZE",
    "OMP_NUM_THREADS",
    "PYTHONDONTWRITEBYTECODE",
)


def parse_arguments():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "rows", nargs="*", help=f"any of {', '.join(ROWS)}, commands; by default all"
    )
    parser.add_argument("--peers", type=Path, help="the Python that has MediaPipe and tonic")
    parser.add_argument("--data", type=Path, help="adds the sets signs and gestures from here")
    parser.add_argument("--inputs", type=Path, help="keeps the simulated clips for the next run")
    arguments = parser.parse_args()
    arguments.rows = arguments.rows or [*ROWS, "commands"]
    if unknown_rows := set(arguments.rows) - {*ROWS, "commands"}:
        parser.error(f"there is no row {', '.join(unknown_rows)}")
    if {"pose", "events"} & set(arguments.rows) and not arguments.peers:
        parser.error("the rows pose and events need --peers")
    return arguments


def main():
    arguments = parse_arguments()
    print("| row | input | kineme | against | ratio | floor | goal | |\n" + "| --- " * 8 + "|")
    with tempfile.TemporaryDirectory() as temporary_directory:
        input_directory = (arguments.inputs or Path(temporary_directory)).absolute()
        model_directory = Path(temporary_directory)
        inputs = BenchmarkInputs(input_directory, arguments.data, arguments.peers, model_directory)
        for name in arguments.rows:
            start_s = time.monotonic()
            if name == "commands":
                print_command_table(input_directory)
            for comparison in ROWS[name](inputs) if name in ROWS else ():
                print(f"| {name} | {comparison} |", flush=True)
            print(f"({name} took {time.monotonic() - start_s:.0f} s)", file=sys.stderr)


if __name__ == "__main__":
    environment = {key: value for key, value in os.environ.items() if key not in REMOVED_VARIABLES}
    environment["KINEME_CACHE"] = "off"
    if environment != dict(os.environ):
        os.execve(sys.executable, sys.orig_argv, environment)  # NumPy has already read them.
    main()
