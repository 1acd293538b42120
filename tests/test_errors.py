import shlex
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from kineme.errors import make_missing_extra_error

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]


@pytest.mark.parametrize("extra", sorted(EXTRAS.keys() - {"dev"}))
def test_missing_extra_error_lists_packages_to_install(extra):
    pip, install, *packages = shlex.split(
        make_missing_extra_error(extra, "this").remedy.split("`")[1]
    )
    assert (pip, install) == ("pip", "install")
    assert set(map(Requirement, packages)) == set(map(Requirement, EXTRAS[extra]))
