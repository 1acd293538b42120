"""Each run is a new process, because only that shows what was cached on disk."""

import os
import subprocess
import sys

import pytest

CALLEE_SOURCE = """
from kineme.runtime.jit import jit_compile

SCALE = {scale}

@jit_compile
def add_shift(x):
    return x + {shift}
"""
CALLER_SOURCE = """
import sys
import numpy as np
from callee import SCALE, add_shift
from kineme.runtime.jit import jit_compile

@jit_compile
def make_ones(count):
    return np.ones(count)

@jit_compile
def compute_result(x):
    return SCALE * add_shift(x)

print(compute_result(len(make_ones(2))), "numba.np.linalg" in sys.modules)
"""


@pytest.fixture
def source_directory(tmp_path):
    directory = tmp_path / "source"
    directory.mkdir()
    (directory / "callee.py").write_text(CALLEE_SOURCE.format(scale=10, shift=1))
    (directory / "caller.py").write_text(CALLER_SOURCE)
    return directory


def run_caller(directory):
    """Return the result, the number of warnings, and whether the compiler was imported."""
    home = str(directory.parent / "home")
    environment = os.environ | {"HOME": home, "XDG_CACHE_HOME": home, "NUMBA_CACHE_DIR": ""}
    command = [sys.executable, "-B", directory / "caller.py"]
    process = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    result, has_compiler = process.stdout.split()
    warnings = process.stderr.splitlines()
    assert all(line.startswith("Compiling") for line in warnings)
    return int(result), len(warnings), has_compiler == "True"


def block_directory(path):
    """Create a file at `path`. Unlike permissions, that also stops root from writing there."""
    path.touch()


def test_compiles_once_with_warning_and_again_after_cache_corruption(source_directory):
    assert run_caller(source_directory) == (30, 1, True)
    assert run_caller(source_directory) == (30, 0, False)
    for index_path in (source_directory / "__pycache__").glob("*.nbi"):
        index_path.write_bytes(b"")
    assert run_caller(source_directory) == (30, 1, True)
    assert run_caller(source_directory) == (30, 0, False)


def test_edit_of_callee_in_another_file_invalidates_cache(source_directory):
    assert run_caller(source_directory)[0] == 30
    (source_directory / "callee.py").write_text(CALLEE_SOURCE.format(scale=10, shift=2))
    assert run_caller(source_directory)[0] == 40


def test_only_edit_of_used_constant_invalidates_cache(source_directory):
    (source_directory / "caller.py").write_text(CALLER_SOURCE.replace("add_shift(x)", "x"))
    assert run_caller(source_directory)[0] == 20
    (source_directory / "callee.py").write_text(CALLEE_SOURCE.format(scale=10, shift=2))
    assert run_caller(source_directory) == (20, 0, False)
    (source_directory / "callee.py").write_text(CALLEE_SOURCE.format(scale=11, shift=2))
    assert run_caller(source_directory)[0] == 22


@pytest.mark.skipif(sys.platform == "win32", reason="no variable sets the user's cache directory")
def test_read_only_installation_caches_in_user_directory(source_directory):
    block_directory(source_directory / "__pycache__")
    assert run_caller(source_directory) == (30, 1, True)
    assert run_caller(source_directory) == (30, 0, False)
    assert list((source_directory.parent / "home").rglob("*.nbc"))


def test_runs_without_writable_cache_directory(source_directory):
    block_directory(source_directory / "__pycache__")
    block_directory(source_directory.parent / "home")
    assert run_caller(source_directory) == (30, 1, True)
