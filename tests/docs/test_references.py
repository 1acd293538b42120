"""Everything that the docs name exists, and everything that was released is still there."""

import dataclasses
import inspect
import pkgutil
import re
from pathlib import Path

import pytest

import kineme
from kineme import synergies

ROOT = Path(__file__).parents[2]
RELEASED_LINES = Path(__file__).with_name("released_interface.txt").read_text().splitlines()
OPTION_PATTERN = r"(?<![\w-])--[a-z][\w-]*"


def read_prose(path):
    """Read a Markdown file without its code blocks."""
    return re.sub(r"^```.*?^```", "", path.read_text("utf-8"), flags=re.M | re.S)


def get_long_options(command):
    names = [name for option in command.params for name in [*option.opts, *option.secondary_opts]]
    return {name for name in names if name.startswith("--")}


def resolve_public_name(name):
    """Return the object that a dotted name below `kineme` refers to, importing any module."""
    value = kineme
    for part in name.split("."):
        value = getattr(value, part, None) or pkgutil.resolve_name(f"{value.__name__}.{part}")
    return value


def list_documented_names():
    return set(re.findall(r"`([\w.]+)`", read_prose(ROOT / "docs/python.md")))


def test_link_targets_exist(page_path):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read_prose(page_path)):
        target_path = page_path.parent / file if file else page_path
        assert target_path.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", read_prose(target_path).lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


def test_readme_links_to_every_page(page_path):
    readme = read_prose(ROOT / "README.md")
    assert page_path.name == "README.md" or f"({page_path.relative_to(ROOT).as_posix()})" in readme


def test_named_scripts_and_extras_exist(page_path):
    text, pyproject = page_path.read_text("utf-8"), (ROOT / "pyproject.toml").read_text()
    for path in re.findall(r"benchmarks/[\w-]+\.\w+", text):
        assert (ROOT / path).exists(), path
    for extra in re.findall(r'(?:"\.\[|the extra `)(\w+)', text):
        assert f"\n{extra} = [" in pyproject, extra


def test_options_in_prose_exist(page_path, cli_commands):
    options = {name: get_long_options(command) for name, command in cli_commands.items()}
    all_options = set().union(*options.values(), ["--help", "--version"])
    for span in re.findall(r"`((?:kineme |--)[^`]*)`", read_prose(page_path)):
        matching_names = [name for name in options if span.startswith(f"kineme {name}")]
        allowed = options[matching_names[-1]] | {"--help"} if matching_names else all_options
        assert set(re.findall(OPTION_PATTERN, span)) <= allowed, span


def test_manual_shows_every_command(cli_commands):
    text = "".join(
        path.read_text("utf-8") for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    )
    assert [name for name in cli_commands if f"kineme {name}" not in text] == []


def test_reference_lists_every_public_name():
    public_names = {*kineme.__all__, *(f"synergies.{name}" for name in synergies.__all__)}
    for name in vars(kineme.Recognizer):
        if not name.startswith(("_", "set_")):
            public_names.add(f"Recognizer.{name}")
    assert public_names - list_documented_names() == {"synergies"}


def test_dotted_names_in_reference_exist_and_have_docstrings():
    for name in list_documented_names():
        if "." in name or name in kineme.__all__:
            value = resolve_public_name(name)
            assert not callable(value) or value.__doc__, name


@pytest.mark.parametrize("line", [line for line in RELEASED_LINES if not line.startswith("#")])
def test_released_interface_still_exists(line, cli_commands):
    kind, name, members = re.fullmatch(r"(\w+) (.+):(.*)", line).groups()
    if kind == "options":
        assert set(members.split()) <= get_long_options(cli_commands[name])
    elif kind == "attributes":
        value = resolve_public_name(name)
        fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
        assert set(members.split()) <= {*dir(value), *(field.name for field in fields)}
    else:
        positional, _, keywords = (part.split() for part in members.partition("*"))
        parameters = dict(inspect.signature(resolve_public_name(name)).parameters)
        parameters.pop("self", None)
        positional_names = [n for n, p in parameters.items() if p.kind == p.POSITIONAL_OR_KEYWORD]
        assert positional_names[: len(positional)] == positional
        assert set(keywords) <= parameters.keys()
