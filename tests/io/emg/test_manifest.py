import pytest

from kineme.errors import InputError
from kineme.io.emg.manifest import read_emg_manifest, read_event_table
from kineme.io.emg.names import classify_event


@pytest.mark.parametrize(
    "text",
    [
        "touchdown,liftoff\n1.5,2.25\n3,\n",
        "Steps\nHeel Strike (ms);Toe_off_ms\n3000;\n1500;2250\n",
        "onset,label\n1.5,HS\n2.25,TO\n3,HS\n",
        "onset,duration\n1.5,0.75\n3,\n",
        "onset (s),duration (s)\n1.5,0.75\n3,\n",
        "onset,Duration_ms\n1.5,750\n3,\n",
        "touchdown,liftoff\nms,ms\n1500,2250\n3000,\n",
        "Time (s),Event\n1.5,Foot Strike\n2.25,Foot Off\n3,Foot Strike\n3,Foot Strike\n",
    ],
)
def test_event_table_forms_give_the_same_events(tmp_path, text):
    (tmp_path / "events.csv").write_text(text)
    events = read_event_table(tmp_path / "events.csv")[""]
    times_and_roles = [(event.time_s, classify_event(event.label)[0]) for event in events]
    assert times_and_roles == [(1.5, "begins"), (2.25, "ends"), (3, "begins")]


def test_events_out_of_order_error_names_the_line(tmp_path):
    (tmp_path / "events.csv").write_text("touchdown,liftoff\n1,2\n4,3\n")
    with pytest.raises(InputError, match=r"line 3.*out of order"):
        read_event_table(tmp_path / "events.csv")


def test_manifest_keeps_labels_and_accepts_windows_paths(tmp_path):
    (tmp_path / "raw").mkdir()
    (tmp_path / "raw/a.c3d").touch()
    manifest = tmp_path / "study.csv"
    manifest.write_text(
        "Path;Subject;Session;Side;Exclude\n"
        "raw\\a.c3d;NA;01;L;TA, cycles 2-3\ngone.c3d;B;01;R;yes\n"
    )
    first, second = read_emg_manifest(manifest)
    assert (first.path, first.subject_key) == (tmp_path / "raw/a.c3d", ("NA", "01", "left"))
    assert (first.excluded_muscles, first.excluded_epochs, second.is_excluded) == (
        ("TA",),
        (2, 3),
        True,
    )
    manifest.write_text("path,subject\nraw/a.c3d,A\nraw/a.c3d,B\n")
    with pytest.raises(InputError, match="line 3: repeats"):
        read_emg_manifest(manifest)


def test_manifest_resolves_decomposed_accents_and_non_breaking_spaces(tmp_path):
    recording = tmp_path / "Zoe\N{COMBINING DIAERESIS}.c3d"
    recording.touch()
    manifest = tmp_path / "study.csv"
    manifest.write_text("path,exclude\nZoë.c3d,cycles\N{NO-BREAK SPACE}2-3\n", "utf-8")
    (entry,) = read_emg_manifest(manifest)
    assert entry.path.samefile(recording)
    assert (entry.excluded_muscles, entry.excluded_epochs) == ((), (2, 3))


@pytest.mark.parametrize(("title", "no", "yes"), [("Excluded", "", "x"), ("include", "yes", "no")])
def test_manifest_accepts_other_spellings_and_names_unused_columns(tmp_path, title, no, yes):
    (tmp_path / "a.c3d").touch()
    manifest = tmp_path / "study.csv"
    manifest.write_text(f"file,Participant,{title},age\na.c3d,A,{no},31\nb.c3d,B,{yes},45\n")
    notes = []
    entries = read_emg_manifest(manifest, notes.append)
    assert [(e.subject_key.subject, e.is_excluded) for e in entries] == [("A", False), ("B", True)]
    assert notes[-1] == "study.csv: Columns not used: age."


@pytest.mark.parametrize(
    ("text", "message"),
    [("onset_frame,end_frame\n10,20\n", "unknown rate"), ("onset,bad\n1,\n2,x\n", "line 3: excl")],
)
def test_unclear_event_table_stops(tmp_path, text, message):
    (tmp_path / "events.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_event_table(tmp_path / "events.csv")
