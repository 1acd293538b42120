import pytest

from kineme import InputError, read_dataset
from kineme.io.dataset import read_unlabelled


def create_empty_files(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def get_annotations(dataset):
    return [(e.label, e.grade, e.subject) for e in dataset.examples]


def test_directories_give_labels_and_grades(tmp_path):
    create_empty_files(tmp_path, "lift/full/a.MP4", "lift/none/a.mp4", "rest/b.mp4", "rest/._b.mp4")
    create_empty_files(tmp_path, "rest/Thumbs.db", "README.txt", "rest/notes.pdf")
    dataset = read_dataset(tmp_path)
    assert get_annotations(dataset) == [
        ("lift", "full", None),
        ("lift", "none", None),
        ("rest", None, None),
    ]
    assert set(dataset.ignored) == {"README.txt", "rest/notes.pdf"}


@pytest.mark.parametrize(
    ("name", "pattern", "grade"),
    [
        ("lift/p1/a.mp4", "/([^/]+)/", None),
        ("p1/lift/a.mp4", r"p\d", None),
        ("lift/full/p1_a.mp4", r"(p\d)_", "full"),
        ("lift/p1/p1_a.mp4", r"(p\d)_", None),
        ("lift/p1/full/a.mp4", r"p\d", "full"),
        ("p1/lift/p1_a.mp4", r"(p\d)_", None),
    ],
)
def test_subject_directory_is_not_a_grade(tmp_path, name, pattern, grade):
    create_empty_files(tmp_path, name)
    assert get_annotations(read_dataset(tmp_path, pattern)) == [("lift", grade, "p1")]


def test_manifest_with_title_semicolons_and_decimal_commas(tmp_path):
    text = "Study\n\n Path ;LABEL;Subject;start;end;side;box;\nx\\a.mp4;NA;01;0,5;2;L;1,2,30,40;\n"
    (tmp_path / "Clips.csv").write_text(text, "cp1252")
    (example,) = read_dataset(tmp_path).examples
    assert (example.label, example.subject) == ("NA", "01")
    clip = example.clip
    assert (clip.path, clip.start_s, clip.end_s) == (tmp_path / "x/a.mp4", 0.5, 2)
    assert (clip.side, clip.box) == ("left", (1, 2, 30, 40))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("path,kind\na.mp4,x", "no header"),
        ("path,label\na.mp4,", "line 2: has no label"),
        ("path,label,subject\na.mp4,x,s1\nb.mp4,y,", "line 3: has no subject"),
        ("path,label,start,end\na.mp4,x,3,2", "start and end"),
        ("path,label,side\na.mp4,x,up", "not a side"),
        ("path,label,box\na.mp4,x,1 2 3", "not a box"),
    ],
)
def test_invalid_manifest_error_names_cause(tmp_path, text, cause):
    (tmp_path / "m.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_dataset(tmp_path / "m.csv")


def test_image_sequences_are_clips_and_text_notes_are_ignored(tmp_path):
    create_empty_files(
        tmp_path, "lift/a/1.png", "lift/a/2.png", "rest/b.mp4", "rest/b1.jpg", "rest/b2.jpg"
    )
    for name in ("lift/a/times.txt", "rest/notes.txt"):
        (tmp_path / name).write_text("filmed at 30 frames a second\n")
    dataset = read_dataset(tmp_path)
    assert [(e.name, e.clip.kind) for e in dataset.examples] == [
        ("lift/a", "video"),
        ("rest/b.mp4", "video"),
    ]
    assert dataset.ignored == ("rest/b1.jpg", "rest/b2.jpg", "rest/notes.txt")
    assert read_unlabelled(tmp_path / "lift/a").examples[0].clip.path == tmp_path / "lift/a"


def test_manifest_with_timecodes_fps_and_macos_or_windows_paths(tmp_path):
    create_empty_files(tmp_path, "e\u0301.mp4")
    text = "path,label,Start (s),end_s,fps\n\xe9.mp4,x,1:05.5,70,\nC:\\P01\\b,y,,,12.5\n"
    (tmp_path / "m.csv").write_text(text, "utf-8")
    first, second = read_dataset(tmp_path / "m.csv").examples
    assert (first.clip.path.exists(), first.clip.start_s, first.clip.end_s) == (True, 65.5, 70)
    assert (second.name, second.clip.rate_hz) == ("b", 12.5)


def test_read_unlabelled_distinguishes_manifest_from_event_table(tmp_path):
    (tmp_path / "m.csv").write_text(f"path\n{tmp_path / 'a.mp4'}\n")
    (tmp_path / "e.csv").write_text("t,x,y,p\n1,2,3,1\n")
    (example,) = read_unlabelled(tmp_path / "m.csv").examples
    assert (example.clip.path, example.name) == (tmp_path / "a.mp4", "a.mp4")
    assert read_unlabelled(tmp_path / "e.csv").examples[0].clip.kind == "events"


@pytest.mark.parametrize(
    ("titles", "cells"),
    [
        ("start,stop", "1.5,2"),
        ("start_ms,end_ms", "1500,2000"),
        ("Onset,Offset", "1.5,2"),
        ("onset (s),duration (ms)", "1.5,500"),
        ("startFrame,end_frame,frame rate", "30,40,20"),
        ("start_frame,start_s,end_frame,end_s", "9,1.5,12,2"),
        ("start,end\n,,ms,[ms]", "1500,2000"),
    ],
)
def test_interval_columns_in_other_spellings_and_units(tmp_path, titles, cells):
    (tmp_path / "m.csv").write_text(f"File name,Class,{titles}\na.mp4,x,{cells}\n")
    (example,) = read_dataset(tmp_path / "m.csv").examples
    assert (example.clip.start_s, example.clip.end_s, example.label) == (1.5, 2, "x")


@pytest.mark.parametrize(
    ("titles", "message"),
    [
        ("start_frame,end_frame", "unknown rate"),
        ("onset,begin", "could both be `start`"),
        ("offset,a", "may be meant as `start`"),
        ("start,hold end", "may be meant as `end`"),
        ("subjcet,a", "may be meant as `subject`"),
        ("participant,patient", "could both be `subject`"),
    ],
)
def test_unclear_column_stops_with_its_name(tmp_path, titles, message):
    (tmp_path / "m.csv").write_text(f"path,label,{titles}\na.mp4,x,1,2\n")
    with pytest.raises(InputError, match=message):
        read_dataset(tmp_path / "m.csv")


def test_point_among_whole_milliseconds_is_ambiguous(tmp_path):
    (tmp_path / "m.csv").write_text("path,label,start_ms\na.mp4,x,200\nb.mp4,x,1.500\n")
    with pytest.raises(InputError, match=r"line 3.*thousands"):
        read_dataset(tmp_path / "m.csv")


def test_non_breaking_space_matters_only_in_paths(tmp_path):
    create_empty_files(tmp_path, "arm raise/a\u202f1.mp4", "arm\xa0raise/b.mp4")
    text = "path,label\narm raise/a\u202f1.mp4,arm\xa0raise\narm\xa0raise/b.mp4,arm  raise\n"
    (tmp_path / "m.csv").write_text(text, "utf-8")
    for path in (tmp_path, tmp_path / "m.csv"):
        examples = read_dataset(path).examples
        assert [(e.label, e.clip.path.exists()) for e in examples] == [("arm raise", True)] * 2


def test_notes_name_unlisted_clips_excluded_rows_and_unused_columns(tmp_path):
    create_empty_files(tmp_path, "lift/a.mp4", "lift/b.mp4", "lift/full/new.mp4", ".takes/t.mp4")
    text = "path,label,excluded,camera\nlift/a.mp4,lift,,1\nlift/b.mp4,lift,yes,2\n"
    (tmp_path / "clips.csv").write_text(text)
    dataset = read_dataset(tmp_path)
    assert ([e.name for e in dataset.examples], dataset.unlisted) == (
        ["lift/a.mp4"],
        ("lift/full/new.mp4",),
    )
    for fragment in ("lift/full/new.mp4", "lines 3", "not used: camera"):
        assert fragment in " ".join(dataset.notes)


@pytest.mark.parametrize("directory", ["", "DVSGesture", "DVSGesture/ibmGestureTrain"])
def test_tonic_layout_has_classes_subjects_and_the_official_split(tmp_path, directory):
    train_names = [f"ibmGestureTrain/user01_led/{number}.npy" for number in (0, 7, 10)]
    create_empty_files(tmp_path / "DVSGesture", *train_names, "ibmGestureTest/user24_lab/1.npy")
    dataset = read_dataset(tmp_path / directory, classes=10)
    assert get_annotations(dataset) == [
        ("hand_clapping", None, "user01"),
        ("arm_roll", None, "user01"),
    ]
    assert get_annotations(dataset.held_out) == [("right_hand_wave", None, "user24")]
