"""Downloading and installing the pose networks."""

import json
import sys
import zipfile

import pytest

from kineme.pose.networks import NETWORKS, ensure_networks, read_installed_network


@pytest.fixture(scope="module")
def contents():
    ensure_networks()
    return {name: read_installed_network(name) for name in NETWORKS}


@pytest.fixture
def network_directory(contents, tmp_path, monkeypatch):
    monkeypatch.setenv("KINEME_NETWORKS", str(tmp_path / "networks"))
    return tmp_path / "networks"


def write_wheel(path, contents):
    with zipfile.ZipFile(path, "w") as wheel:
        for name, content in contents.items():
            wheel.writestr(f"mediapipe/modules/{NETWORKS[name].path}", content)
    return path


def test_download_installs_networks_once(network_directory, contents, run_cli, monkeypatch):
    assert not json.loads(run_cli("networks", "--json").out)["installed"]
    assert json.loads(run_cli("networks", "download", "--json").out)["installed"]
    assert (network_directory / NETWORKS["body"].file_name).read_bytes() == contents["body"]
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    assert run_cli("networks", "download").code == 0


def test_failed_download_names_offline_installation(network_directory, run_cli, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    result = run_cli("networks", "download")
    assert result.code == 2
    assert "kineme networks install" in result.err
    assert "--no-deps --only-binary=:all:" in result.err


def test_install_from_file_repairs_corrupt_network(network_directory, contents, run_cli, tmp_path):
    wheel_path = write_wheel(tmp_path / "mediapipe.whl", contents)
    assert "are installed" in run_cli("networks", "install", wheel_path).out
    (network_directory / NETWORKS["hand"].file_name).write_bytes(b"corrupt")
    assert f"corrupt: {NETWORKS['hand'].file_name}." in run_cli("networks").out
    assert "are installed" in run_cli("networks", "install", wheel_path).out


def test_wrong_file_installs_nothing(network_directory, contents, run_cli, tmp_path):
    altered_path = write_wheel(tmp_path / "a.whl", contents | {"hand": b"other"})
    assert (
        f"{NETWORKS['hand'].sha256} is expected" in run_cli("networks", "install", altered_path).err
    )
    empty_path = write_wheel(tmp_path / "b.whl", {})
    assert "does not hold the pose networks" in run_cli("networks", "install", empty_path).err
    assert not network_directory.exists()


def test_platform_without_litert_gets_a_clear_error(run_cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "ai_edge_litert", None)
    result = run_cli("networks", "download")
    assert (result.code, "Intel Macs" in result.err) == (2, True)
