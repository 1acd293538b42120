import os
import subprocess
import sys

import pytest

PRINT_LABEL = """
from kineme.cli import console, main
main.app.command("label")(lambda: console.print_stdout("przysiad_\\u015b"))
main.main(["label"])
"""


def test_label_outside_the_output_encoding_is_escaped():
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    result = subprocess.run(
        [sys.executable, "-c", PRINT_LABEL], env=environment, capture_output=True
    )
    assert (result.returncode, result.stdout.strip()) == (0, rb"przysiad_\u015b")


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_full_disk_on_standard_output_is_an_input_error():
    with open("/dev/full", "w") as full_device:  # noqa: PTH123
        result = subprocess.run(
            [sys.executable, "-c", PRINT_LABEL],
            stdout=full_device,
            stderr=subprocess.PIPE,
            text=True,
        )
    assert result.returncode == 2
    assert result.stderr.startswith("error: standard output: No space left on device")
    assert result.stderr.count("\n") == 1
