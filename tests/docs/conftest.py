"""Runs each `sh` and `python` block of a page of the docs, in order.

Each page starts with its own copy of the files of example_files.py. A `python` block that begins
with `# NAME.py` is saved as that file. An `output` block must occur in the previous block's output,
ignoring decimal numbers.
"""

import ast
import contextlib
import functools
import glob
import io
import re
import runpy
import shlex
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import typer

from kineme.cli.main import app, main

ROOT = Path(__file__).parents[2]
PAGES = [
    "README.md",
    "CHANGELOG.md",
    *sorted(path.relative_to(ROOT).as_posix() for path in ROOT.glob("docs/**/*.md")),
]

SKIP_PATTERNS = {
    "a camera": r"camera:",
    "a browser": r"^kineme app|ws/movements",
    "a cluster": r"^dask |tcp://",
    "an external data set": r"\bDATA\b|DvsGesture",
    "minutes": r"benchmarks/|modules analyze (direction|velocity|salience|position-direction)",
    "an installation": r"^(make|pip|python -m venv|kineme networks install) ",
}
"""Lines and Python blocks that are not run, by what they need. Options and imports are checked."""

QUICK_OPTIONS = {
    "modules analyze": "--clips 100",
    "modules baseline": "--epochs 1 --folds 1",
    "modules pretrain": "--steps 1",
}
"""Appended to slow commands."""


@pytest.fixture(params=PAGES)
def page_path(request):
    return ROOT / request.param


@pytest.fixture(scope="session")
def cli_commands():
    """Each command of the real command line, by its words after `kineme`."""

    def iterate_commands(command, words):
        if words and getattr(command, "invoke_without_command", True):
            yield " ".join(words), command
        for word, subcommand in getattr(command, "commands", {}).items():
            yield from iterate_commands(subcommand, [*words, word])

    return dict(iterate_commands(typer.main.get_command(app), []))


@pytest.fixture(scope="session")
def example_directory(tmp_path_factory, simulated_clips):
    with contextlib.chdir(tmp_path_factory.mktemp("examples")):
        runpy.run_path(str(ROOT / "tests/docs/example_files.py"))["write_example_files"](
            simulated_clips
        )
        return Path.cwd()


@pytest.fixture(scope="session")
def run_page(tmp_path_factory, example_directory, cli_commands):
    """Run a page once per session, and return its working `directory` and Python `namespace`."""

    @functools.cache
    def run_code_blocks(path):
        directory = tmp_path_factory.mktemp(path.stem)
        shutil.copytree(example_directory, directory, dirs_exist_ok=True)
        namespace, previous_output = {}, ""
        blocks = re.findall(r"^```(\w*)\n(.*?)^```", path.read_text("utf-8"), re.M | re.S)
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(directory)
            patch.syspath_prepend(directory)
            patch.setenv("KINEME_CACHE", str(directory / ".cache"))
            for language, code in blocks:
                with contextlib.redirect_stdout(io.StringIO()) as stdout:
                    if language == "python":
                        _run_python_block(code, namespace)
                    elif language == "sh" or code.startswith("kineme "):
                        for line in code.replace("\\\n", " ").splitlines():
                            _run_shell_line(line, cli_commands)
                    elif language == "output":
                        assert _normalize_output(code) in _normalize_output(previous_output)
                previous_output = stdout.getvalue()
        return SimpleNamespace(directory=directory, namespace=namespace)

    return lambda path: run_code_blocks(ROOT / path)


def _is_skipped(code):
    return bool(re.search("|".join(SKIP_PATTERNS.values()), code))


def _run_python_block(code, namespace):
    tree = ast.parse(code)
    if file_name := re.match(r"# (\w+\.py)\n", code):
        Path(file_name[1]).write_text(code)
    if _is_skipped(code):
        tree.body = [node for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom)]
    exec(compile(tree, "the page", "exec"), namespace)


def _run_shell_line(line, commands):
    words = shlex.split(line, comments=True)
    line = " ".join(words)
    if words[:1] != ["kineme"]:
        assert not words or _is_skipped(line), f"{line}: add what it needs to SKIP_PATTERNS"
        return
    name = max((name for name in commands if f"{line} ".startswith(f"kineme {name} ")), key=len)
    if _is_skipped(line):
        commands[name].make_context(name, words[1 + len(name.split()) :])  # Parses the options.
        return
    arguments = []
    for word in words[1:]:
        arguments += sorted(glob.glob(word)) or [word]  # noqa: PTH207
    arguments += QUICK_OPTIONS.get(name, "").split()
    with pytest.raises(SystemExit) as exit_info:
        main(arguments)
    assert exit_info.value.code == 0, line


def _normalize_output(text):
    """Replace decimal numbers with 0.0, and runs of whitespace with one space."""
    return " ".join(re.sub(r"\d+\.\d+", "0.0", text).split())
