import shutil
from pathlib import Path

import pytest

from fastfeat import DataError
from fastfeat.audio.reading import Excerpt
from fastfeat.data.events import Event
from fastfeat.data.reader import read_dataset
from tests.data.files import posix, read_as_told, touch, write

pytestmark = pytest.mark.usefixtures("in_empty_folder")

TRACK = "1.000000\t2.500000\twren\n"
WREN = [Event(1, 2.5, "wren")]


def raven(more, *rows):
    """Return a table with a row for each view of each (begin, end, more cells...)."""
    lines = [f"Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tLow Freq (Hz)\t{more}"]
    for number, (begin, end, *cells) in enumerate(rows, 1):
        for view in ("Waveform 1", "Spectrogram 1"):
            lines.append("\t".join(map(str, [number, view, 1, begin, end, 900.5, *cells])))
    return "\r\n".join([*lines, ""])


def read(path, **options):
    data = read_dataset(path, **options)
    assert data.task == "events"
    return dict(zip(posix(data.clips), data.labels, strict=True))


@pytest.mark.parametrize(
    ("example", "form", "options"),
    [
        ("Recording_1_Segment_02.Table.1.selections.txt", "raven", {"annot_col": "Species"}),
        ("spinetail.txt", "aud-bbox", {}),
        ("405_marron1_June_14_2016_69640887.audacity.txt", "aud-seq", {}),
    ],
)
def test_real_annotations_read_as_in_crowsetta_and_so_does_what_it_writes(example, form, options):
    crowsetta = pytest.importorskip("crowsetta", exc_type=ImportError)  # it fails under Wine
    shutil.copy(Path(crowsetta.__file__).parent / "examples" / example, example)
    theirs = crowsetta.formats.by_name(form).from_file(example, **options)
    marks = theirs.to_seq(round_times=False).segments if form == "aud-seq" else theirs.to_bbox()
    ends = ("onset_s", "offset_s") if form == "aud-seq" else ("onset", "offset")
    expected = sorted((*(getattr(mark, end) for end in ends), mark.label) for mark in marks)
    touch(f"{example.partition('.')[0]}.wav again.wav")
    theirs.to_file("again.txt")
    for name in (example, "again.txt"):
        (events,) = read(name).values()
        assert [event.label for event in events] == [label for *_, label in expected]
        times = [time for event in events for time in (event.start, event.end)]
        assert times == pytest.approx([time for mark in expected for time in mark[:2]], abs=1e-6)


@pytest.mark.parametrize("title", ["Annotation", "Species", "Common Name"])
def test_a_selection_is_one_event_however_many_views_it_has(title):
    touch("a.b.WAV")
    table = write("a.b.Table.1.selections.txt", raven(title, (1, 2.5, "wren"), (4, 4, "owl")))
    assert read(table) == {"a.b.WAV": [*WREN, Event(4, 4, "owl")]}
    assert read_dataset(table).notes[0].endswith(f"selections, with the label under '{title}'")


@pytest.mark.parametrize(
    ("title", "prefix"), [("Begin File", ""), ("Begin Path", "Q:\\Field work\\2024\\")]
)
def test_a_table_of_a_file_sequence_counts_from_each_files_start(title, prefix):
    touch("d/a.wav d/b.wav d/c.wav")
    rows = [(1, 2.5, f"{prefix}a.wav", 1, "wren"), (601, 602.5, f"{prefix}b.wav", 1, "wren")]
    rows.append((1200, 1203, f"{prefix}c.wav", 0, "nocall"))
    table = write("d/all.txt", raven(f"{title}\tFile Offset (s)\tCommon Name", *rows))
    assert read(table) == read("d") == {"d/a.wav": WREN, "d/b.wav": WREN, "d/c.wav": []}


@pytest.mark.parametrize(
    ("more", "rows"),
    [
        ("Begin File\tSpecies", [("a.wav", "wren"), ("b.wav", "wren")]),
        ("Begin File\tCall Type", [("a.wav", "wren")]),
        ("Annotation\tSpecies", [("wren", "x"), ("wren", "y")]),
    ],
)
def test_a_table_that_needs_a_choice_takes_one_message(more, rows):
    touch("a.wav b.wav")
    table = write("a.txt", raven(more, *((1, 2.5, *row) for row in rows)))
    assert read_as_told(table).labels[0] == WREN


@pytest.mark.parametrize(
    ("text", "label"),
    [
        (raven("Annotation\tSpecies", (1, 2.5, "", "wren")), "wren"),
        (raven("Annotation\tNotes", (1, 2.5, '"chip" call', '"odd')), '"chip" call'),
        (raven("Annotation", ("1,0", "2,5", '"a, b"')), "a, b"),
        (raven("Begin File", (1, 2.5, "a.wav")), "event"),
        ('\ufeff1,000000\t2,500000\t"a", b\r\n\\\t-1.000000\t6334.5\r\n\r\n', '"a", b'),
        ("1.000000\t2.500000\n", "event"),
    ],
)
def test_annotations_are_read_as_their_programs_write_them(text, label):
    touch("d/a.wav")
    assert read(write("d/a.txt", text)) == {"d/a.wav": [Event(1, 2.5, label)]}


def test_a_folder_gives_each_annotated_recording_and_counts_the_others():
    touch("d/a.wav d/b.flac d/c.wav d/c.txt d/d.wav d/e.wav d/todo.txt")
    write("d/a.Table.1.selections.txt", raven("Species", (1, 2.5, "wren")))
    write("d/a.Table.2.selections.txt", raven("Species", (3, 4, "owl")))
    write("d/b.txt", TRACK)
    write("d/d.Table.1.selections.txt", raven("High Freq (Hz)"))
    write("d/README.txt", "Recorded in May")
    expected = {"d/a.wav": [*WREN, Event(3, 4, "owl")], "d/b.flac": WREN, "d/c.wav": []}
    assert read("d") == {**expected, "d/d.wav": []}
    assert posix(read_dataset("d").notes)[-1].endswith("left out: 1 (such as d/e.wav)")
    assert read("d/c.txt") == {"d/c.wav": []}


@pytest.mark.parametrize(
    ("labels", "data", "audio"),
    [
        ("d/audio", "d", None),
        ("d/labels", "d", None),
        ("d/labels", "d/labels", None),
        ("out", "out", "d"),
    ],
)
def test_recordings_of_one_name_are_told_apart_by_their_folders(labels, data, audio):
    touch(f"d/audio/north/a.wav d/audio/south/a.wav {labels}/south/a.txt")
    write(f"{labels}/north/a.txt", TRACK)
    assert read(data, audio=audio) == {"d/audio/north/a.wav": WREN, "d/audio/south/a.wav": []}


def test_tables_that_name_their_files_mix_with_tracks_that_do_not():
    touch("d/a.wav d/b.wav")
    write("d/a.txt", TRACK)
    write("d/day.txt", raven("Begin File\tSpecies", (1, 2.5, "b.wav", "wren")))
    assert read("d") == {"d/a.wav": WREN, "d/b.wav": WREN}


def test_a_folder_outside_the_data_set_names_no_split():
    touch("mnt/dev/a.wav")
    write("d/a.txt", TRACK)
    assert read_dataset("d", audio="mnt").splits == [""]


def test_annotated_folders_named_like_splits_are_splits():
    touch("d/test/a.wav d/Train/a.wav d/Train/a.txt")
    write("d/test/a.txt", TRACK)
    data = read_dataset("d")
    assert (data.splits, data.labels) == (["train", "test"], [[], WREN])


@pytest.mark.parametrize("text", ["", "la la la", "0.52\t1\n1.04\t2\n"])
def test_other_text_beside_the_audio_leaves_class_folders_as_they_are(text):
    touch("d/a/1.wav d/b/2.wav")
    write("d/a/1.txt", text), write("d/b/2.txt", text)
    assert read_dataset("d").labels == ["a", "b"]


def test_class_folders_are_events_only_if_most_files_are_annotated():
    touch("d/a/1.wav d/b/2.wav")
    write("d/a/1.txt", TRACK)
    data = read_dataset("d")
    assert data.labels == ["a", "b"] and "--task events" in data.notes[-1]
    assert read("d", task="events") == {"d/a/1.wav": WREN}
    write("d/b/2.txt", TRACK)
    assert read("d") == {"d/a/1.wav": WREN, "d/b/2.wav": WREN}
    assert read_dataset("d", task="classes").labels == ["a", "b"]


def test_annotations_under_classes_are_excerpts():
    touch("d/a.wav")
    data = read_dataset(write("d/a.txt", TRACK), task="classes")
    assert (data.clips, data.labels) == ([Excerpt(str(Path("d/a.wav")), 1, 2.5)], ["wren"])


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.txt", TRACK + "\\\t1\t2\nsoon\t2\tx", "line 3: the start 'soon' is not a time"),
        ("a.txt", TRACK + "3.0", "line 2: a start or an end is missing"),
        ("a.txt", raven("Species", (2, 1, "x")), "line 2: the end, 1 s, is not after"),
        ("b.txt", TRACK, "missing, such as 'b'.*--audio"),
    ],
)
def test_a_faulty_annotation_is_refused_with_the_line_and_the_cause(name, text, cause):
    touch("a.wav")
    with pytest.raises(DataError, match=f"^{name}.*{cause}"):
        read_dataset(write(name, text))
