import json
from urllib.parse import urlsplit

import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from kineme import InputError
from kineme.app.server import serve_project


def test_request_needs_the_token_and_the_own_host_and_origin(empty_client):
    address = urlsplit(empty_client.url)
    origin = f"http://{address.netloc}"
    assert address.hostname == "127.0.0.1"
    assert empty_client.send("", headers={"Origin": origin})[0] == 200
    for url in (f"{origin}/", f"{origin}/wrong/", f"{origin}/static/main.js"):
        assert empty_client.send(url)[0] == 403
    assert empty_client.send("", headers={"Host": f"example.test:{address.port}"})[0] == 403
    assert empty_client.send("api/get_project", b"{}", headers={"Origin": "null"})[0] == 403


def test_websocket_needs_the_token_and_the_own_origin(empty_client):
    url = empty_client.url.replace("http", "ws")
    with connect(f"{url}ws/movements", proxy=None) as socket:
        assert socket.ping().wait(10)
    with (
        pytest.raises(InvalidStatus, match="403"),
        connect(f"{url}ws/movements", origin="http://example.test", proxy=None),
    ):
        pass
    with (
        pytest.raises(InvalidStatus, match="403"),
        connect(f"ws://{urlsplit(url).netloc}/wrong/ws/camera", proxy=None),
    ):
        pass


def test_no_request_reaches_a_file_outside_the_project(empty_client, tmp_path):
    secret_path = tmp_path / "secret.mp4"
    secret_path.write_text("secret")
    project = empty_client.directory
    (project / "link.txt").symlink_to(secret_path)
    (project / "clips").mkdir()
    (project / "clips/clips.csv").write_text("path,label\n../../secret.mp4,squat\n")
    (clip,) = empty_client.call("get_project")["clips"]
    assert clip["flag"] == "Outside the project"
    paths = ["files/..%2Fsecret.mp4", f"files/{secret_path}", "files/link.txt", "files/.app/lock"]
    for path in [*paths, f"previews/clip/{clip['id']}.mp4"]:
        assert empty_client.send(path)[0] == 400, path
    for action, parameters in {
        "remove_emg_file": {"name": "../../secret.mp4"},
        "remove_session": {"session_id": "../.."},
    }.items():
        assert empty_client.send(f"api/{action}", json.dumps(parameters).encode())[0] == 400
    empty_client.call("remove_clip", clip_id=clip["id"])
    assert secret_path.read_text() == "secret"

    empty_client.send("api/upload/emg?file_name=../../escape.csv", b"a,b", "PUT")
    empty_client.wait_for_jobs()
    assert [path.parent for path in tmp_path.rglob("*escape*")] == [project / "emg"]


def test_upload_over_the_limit_is_refused_and_leaves_nothing(empty_client, monkeypatch):
    monkeypatch.setattr("kineme.app.routes.MAX_UPLOAD_BYTES", 10)
    for content in (b"x" * 11, iter([b"x" * 6] * 2)):  # With and without a declared length.
        status, body = empty_client.send("api/upload/emg?file_name=big.csv", content, "PUT")
        assert (status, b"over the limit" in body) == (400, True)
    assert not list(empty_client.directory.rglob("big*"))


def test_second_server_on_one_project_is_refused(empty_client):
    with pytest.raises(InputError, match="already open"):
        serve_project(empty_client.directory, port=0, open_browser=False)
