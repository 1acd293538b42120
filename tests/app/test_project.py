import base64
import json
import shutil
import subprocess
import sys

import cv2
from websockets.sync.client import connect

from kineme import Clip, Recognizer, read_dataset
from kineme.workflows.project.sample import write_figure_video

USER_MANIFEST = (
    "My study;;;\r\nPath;Label;Subject;\r\n"
    "a.npz;wave;p1;first try\r\nb.npz;wave;p1;\r\nc.npz;circle;p2;dim room\r\n"
)


def test_edits_change_one_row_and_undo_restores_every_byte(start_server, simulated_clips, tmp_path):
    for name, source_path in zip("abc", simulated_clips.glob("events/new/*/*.npz"), strict=False):
        shutil.copy(source_path, tmp_path / f"{name}.npz")
    manifest_path = tmp_path / "clips.csv"
    manifest_path.write_bytes(USER_MANIFEST.encode())
    with start_server(tmp_path) as client:
        first, second, third = (clip["id"] for clip in client.call("get_project")["clips"])
        assert client.send(f"previews/clip/{first}.jpg")[1].startswith(b"\xff\xd8")
        edit = {"subject": "p1", "start_s": 0, "end_s": None}
        client.call("edit_clip", clip_id=first, label="=1+1", **edit)
        client.call("edit_clip", clip_id=second, label="wave", **edit | {"start_s": 0.25})
        client.call("remove_clip", clip_id=third)
        examples = read_dataset(tmp_path).examples
        assert [(e.label, e.clip.start_s) for e in examples] == [("=1+1", 0), ("wave", 0.25)]
        lines = manifest_path.read_text().splitlines()
        assert (lines[0], lines[2]) == ("My study;;;", "a.npz;'=1+1;p1;first try")
        assert not (tmp_path / "c.npz").exists()
        for _ in range(3):
            client.call("undo_edit")
    assert manifest_path.read_bytes() == USER_MANIFEST.encode()
    assert (tmp_path / "c.npz").exists()


def test_label_directories_open_as_a_project(start_server, simulated_clips, tmp_path):
    directory = shutil.copytree(simulated_clips / "events/new", tmp_path / "data")
    (directory / "clips.csv").unlink()
    with start_server(directory) as client:
        project = client.call("get_project")
    assert (len(project["clips"]), len(project["movements"])) == (8, 4)
    assert len(read_dataset(directory).examples) == 8


def test_removed_person_leaves_no_file_name_or_training_clip(sample_client):
    directory = sample_client.directory
    shutil.copy(directory / "model.kineme", directory / "copy.kineme")
    sample_client.run_job("remove_person", name="Figure 1")
    project = sample_client.call("get_project")
    assert (project["people"], project["sessions"]) == (["Figure 2", "Figure 3"], [])
    for path in directory.rglob("*"):
        assert "figure1" not in path.name.lower().replace(" ", "")
        assert path.is_dir() or b"Figure 1" not in path.read_bytes()
    for name in ("model.kineme", "copy.kineme"):
        assert len(Recognizer.load(directory / name).model_.training_set.records) == 12


def test_take_survives_a_killed_server(start_server, tmp_path):
    write_figure_video(tmp_path / "take.mp4", ["squat"] * 4, figure_index=0)
    video = Clip(tmp_path / "take.mp4").read()
    code = "from kineme.cli.main import main; main()"
    command = [sys.executable, "-c", code, "app", tmp_path / "p", "--port", "0", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().strip().replace("http", "ws")
            with connect(f"{url}ws/camera", proxy=None) as socket:

                def send_command(command, **parameters):
                    socket.send(json.dumps({"command": command, **parameters}))
                    assert json.loads(socket.recv())["type"] != "error"

                send_command("open", mode="take")
                send_command("record", label="squat", subject="p1")
                images = video.iter_color_frames(range(len(video.frames)))
                for time_s, image in zip(video.times_s, images, strict=True):
                    jpeg = cv2.imencode(".jpg", image[..., ::-1])[1]
                    send_command("frame", time_s=time_s, image=base64.b64encode(jpeg).decode())
                server.kill()
        finally:
            server.kill()
    with start_server(tmp_path / "p") as client:
        assert client.wait_for_jobs()["message"].startswith("Added 4 clips to squat.")
