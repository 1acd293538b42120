"""The app, `record` and `read_dataset` agree on every form of a hand-made manifest."""

import codecs
import errno
import itertools
import math
import os
import shutil
import threading
from functools import partial

import numpy as np
import pytest

from kineme import InputError, read_dataset
from kineme.errors import capture_input_error
from kineme.io.recordings import Events
from kineme.io.writers import write_events
from kineme.progress import ignore_progress
from kineme.workflows.project import examples
from kineme.workflows.project.catalog import read_catalog
from kineme.workflows.project.layout import Project, open_project
from kineme.workflows.project.people import remove_person
from kineme.workflows.project.uploads import PendingFile, list_pending_files
from kineme.workflows.recording import add_whole_clip

# Each lists a.npz (wave, p1, 0.5 to 1.5 s), b.npz (wave, p1) and c.npz (Stoß, p2).
MANIFESTS = {
    "synonyms": "File,Exercise,Participant,Onset,Offset\n"
    "a.npz,wave,p1,0.5,1.5\nb.npz,wave,p1\nc.npz,Stoß,p2",
    "decimal commas": "Study\r\n\r\nvideo;class;patient id;start;end;\r\n"
    "a.npz;wave;p1;0,5;1,5;x, y\r\n;;;;;\r\nb.npz;wave;p1;;;\r\nc.npz;Stoß;p2;;;\r\n",
    "tabs and commas": "path\tlabel\tsubject\tstart\tend\r"
    "a.npz\twave\tp1\t0,5\t1,5\rb.npz\twave\tp1\rc.npz\tStoß\tp2\r",
    "milliseconds": "path,label,subject,start (ms),duration_ms\r\r\n"
    "a.npz,wave,p1,500,1000\r\r\nb.npz,wave,p1\r\r\nc.npz,Stoß,p2\r\r\n",
    "frames": "path,label,subject,startFrame,endFrame,frame rate\n"
    "a.npz,wave,p1,500,1500,1000\nb.npz,wave,p1,,,1000\nc.npz,Stoß,p2,,,1000\n",
    "timecodes": "path;label;subject;start;end\n"
    "a.npz;wave;p1;0:00,5;0:01,5\nb.npz;wave;p1\nc.npz;Stoß;p2\n",
    "units row": "path,label,subject,start,end\n,,,ms,ms\n"
    "a.npz,wave,p1,500,1500\nb.npz,wave,p1\nc.npz,Stoß,p2\n",
    "excluded": "path,label,subject,start,end,skip\nx.npz,wave,p1,,,x\n"
    "a.npz,wave,p1,0.5,1.5\nx.npz,,,,,x\nb.npz,wave,p1\nc.npz,Stoß,p2\n",
    "included": "path,label,subject,start,end,use\nx.npz,wave,p1,,,no\n"
    "a.npz,wave,p1,0.5,1.5,yes\nb.npz,wave,p1,,,yes\nc.npz,Stoß,p2,,,yes\n",
    "multi-line cells": '"path", "label", "subject", "start", "end", "note"\n'
    'a.npz, wave, p1, 0.5, 1.5, "one\ntwo"\nb.npz, wave, p1, , , "three,\n\nfour"\n'
    'c.npz, Stoß, p2, , , "five\nsix"',
    "concatenated": "path,label,subject,start,end\na.npz,wave,p1,0.5,1.5\n"
    "path,label,subject,start,end\nb.npz,wave,p1\nc.npz,Stoß,p2\n",
}
ENCODINGS = [(b"", "cp1252"), (codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_LE, "utf-16-le")]


def create_project(directory, content):
    rng = np.random.default_rng(0)
    x, y, p = (rng.integers(limit, size=3000) for limit in (40, 30, 2))
    write_events(directory / "x.npz", Events(np.arange(3000) * 1000, x, y, p, (40, 30)))
    for name in "abc":
        shutil.copy(directory / "x.npz", directory / f"{name}.npz")
    (directory / "clips.csv").write_bytes(content)
    return Project(directory)


def list_examples(directory):
    return [
        (e.clip.path.name, e.label, e.grade, e.subject, e.clip.start_s, e.clip.end_s)
        for e in read_dataset(directory).examples
    ]


def get_clip_id(project, file_name):
    entries = read_catalog(project).entries.values()
    return next(entry.id for entry in entries if entry.example.clip.path.name == file_name)


@pytest.mark.parametrize(("index", "name"), list(enumerate(MANIFESTS)))
def test_edit_record_and_undo_change_only_their_rows(tmp_path, index, name):
    mark, encoding = ENCODINGS[index % len(ENCODINGS)]
    content = mark + MANIFESTS[name].encode(encoding)
    project, original = create_project(tmp_path, content), list_examples(tmp_path)
    assert original[0] == ("a.npz", "wave", None, "p1", 0.5, 1.5)

    examples.edit_clip(project, get_clip_id(project, "b.npz"), "a; b", 1.125, 2.25, "ok", "p3")
    examples.remove_clip(project, get_clip_id(project, "c.npz"))
    edited = [original[0], ("b.npz", "a; b", "ok", "p3", 1.125, 2.25)]
    assert list_examples(tmp_path) == edited
    assert sorted(path.stem for path in tmp_path.glob("*.npz")) == ["a", "b", "x"]

    path = add_whole_clip("lift", tmp_path / "x.npz", tmp_path, subject="p4")
    added = (path.name, "lift", None, "p4", 0, math.inf)
    assert list_examples(tmp_path) == [*edited, added]
    for _ in range(2):
        examples.undo_edit(project)
    assert list_examples(tmp_path) == [*original, added]
    assert (tmp_path / "clips.csv").read_bytes().startswith(content)
    assert (tmp_path / "c.npz").exists()


def test_first_trim_does_not_turn_a_duration_column_into_ends(tmp_path):
    project = create_project(tmp_path, b"path,label,duration\na.npz,wave,1\nb.npz,wave,2\n")
    examples.edit_clip(project, get_clip_id(project, "a.npz"), "wave", 0.5, None)
    assert [row[-2:] for row in list_examples(tmp_path)] == [(0.5, math.inf), (0, math.inf)]


def test_label_outside_the_encoding_converts_the_manifest_to_utf8(tmp_path):
    project = create_project(tmp_path, "path,label\na.npz,Stoß\nb.npz,x\n".encode("cp1252"))
    examples.edit_clip(project, get_clip_id(project, "b.npz"), "蹲", 0, None)
    assert [row[1] for row in list_examples(tmp_path)] == ["Stoß", "蹲"]


def test_removing_the_last_clip_keeps_excluded_rows_and_their_files(tmp_path):
    project = create_project(tmp_path, b"path,label,exclude\na.npz,old,x\na.npz,wave,\n")
    examples.remove_clip(project, get_clip_id(project, "a.npz"))
    assert (tmp_path / "clips.csv").read_text() == "path,label,exclude\na.npz,old,x\n"
    assert (tmp_path / "a.npz").exists()
    assert (read_catalog(project).entries, read_catalog(project).error) == ({}, None)


def test_removing_a_person_removes_their_excluded_clips(tmp_path):
    project = create_project(tmp_path, MANIFESTS["excluded"].replace("x.npz,,", ",,").encode())
    remove_person(project, "p1").run(ignore_progress, threading.Event())
    assert [path.name for path in tmp_path.rglob("*.npz")] == ["c.npz"]
    assert not any(b"p1" in path.read_bytes() for path in tmp_path.rglob("*.[cj]s*"))


def test_removing_a_person_removes_what_a_killed_record_left(tmp_path):
    project = create_project(tmp_path, MANIFESTS["synonyms"].encode())
    names = [".takes/wave_p1_take002.npz", ".takes/.staging/.part.npz", "w/wave_p1_take002_01.npz"]
    for path in (tmp_path / name for name in [*names, "w/wave_p2_take002_01.npz"]):
        path.parent.mkdir(exist_ok=True)
        shutil.copy(tmp_path / "x.npz", path)
    remove_person(project, "p1").run(ignore_progress, threading.Event())
    remaining_names = sorted(path.stem for path in tmp_path.rglob("*.npz"))
    assert remaining_names == ["c", "wave_p2_take002_01", "x"]


def test_undo_keeps_a_removed_file_whose_name_was_reused(tmp_path):
    project = create_project(tmp_path, b"path,label\na.npz,wave\nb.npz,wave\n")
    examples.remove_clip(project, get_clip_id(project, "a.npz"))
    (tmp_path / "a.npz").write_text("another file")
    with pytest.raises(InputError, match="cannot be undone"):
        examples.undo_edit(project)
    (backup_path,) = tmp_path.glob(".app/undo/*/0")
    assert backup_path.read_bytes() == (tmp_path / "x.npz").read_bytes()


def test_edit_that_fails_at_any_write_changes_nothing(tmp_path, monkeypatch):
    content = MANIFESTS["synonyms"].encode()
    project, fsync = create_project(tmp_path, content), os.fsync
    for failure_index in itertools.count():
        call_indices = itertools.count(-failure_index)

        def fsync_or_fail(descriptor, call_indices=call_indices):
            if next(call_indices) == 0:
                raise OSError(errno.ENOSPC, "No space left on device")
            fsync(descriptor)

        monkeypatch.setattr(os, "fsync", fsync_or_fail)
        clip_id = get_clip_id(project, "b.npz")
        error = capture_input_error(partial(examples.remove_clip, project, clip_id))
        if error is None:
            break
        assert "No space left" in error.cause
        assert (tmp_path / "clips.csv").read_bytes() == content
        assert (tmp_path / "b.npz").exists()
        assert not project.read_state("undo")
    assert failure_index > 2
    assert [row[0] for row in list_examples(tmp_path)] == ["a.npz", "c.npz"]


def test_second_server_is_refused_and_the_next_removes_an_interrupted_session(tmp_path):
    with open_project(tmp_path) as project:
        project.session_staging_directory.mkdir()
        with pytest.raises(InputError, match="already open"), open_project(tmp_path):
            pass
        assert project.session_staging_directory.exists()
    with open_project(tmp_path):
        assert not project.session_staging_directory.exists()


def test_recording_waits_while_the_manifest_is_malformed(tmp_path):
    project = create_project(tmp_path, b'path,label\na.npz,"wave\nb.npz,wave\n')
    pending = PendingFile.create(project, "example", {"label": "lift", "file_name": "new.npz"})
    shutil.copy(tmp_path / "x.npz", pending.path)
    pending.commit()
    with pytest.raises(InputError, match=r"line 2 opens a quote.*recording is kept"):
        pending.build_job().run(ignore_progress, threading.Event())
    (tmp_path / "clips.csv").write_text("path,label\na.npz,wave\n")
    (pending,) = list_pending_files(project)
    pending.build_job().run(ignore_progress, threading.Event())
    assert [row[1] for row in list_examples(tmp_path)] == ["wave", "lift"]
