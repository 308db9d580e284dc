import csv
import io
from dataclasses import replace

import numpy as np
import pytest
import soundfile as sf
from hypothesis import given
from hypothesis import strategies as st

from fastfeat import DataError
from fastfeat.audio.reading import Excerpt
from fastfeat.data.events import Event
from fastfeat.data.reader import read_dataset
from tests.data.files import read_as_told, touch, write


@pytest.fixture(autouse=True)
def beside_some_clips(in_empty_folder):
    touch("a.wav b.wav c.wav " + " ".join(f"{n}.wav" for n in range(20)))


def read(text, **options):
    return read_dataset(write("m.csv", text), **options)


def numbered(labels, heading="label"):
    text = io.StringIO()
    csv.writer(text).writerows(
        [("path", heading), *((f"{n}.wav", x) for n, x in enumerate(labels))]
    )
    return text.getvalue()


TAGGED = "path,label\na.wav,owl;wren\nb.wav,\nc.wav,wren\n"


@pytest.mark.parametrize(
    ("text", "task"),
    [
        (TAGGED.replace("owl;wren", "wren ; owl;wren;"), None),
        ("path,label\na.wav,wren\nb.wav,\n./a.wav,owl\nc.wav,wren", None),
        (TAGGED.replace("b.wav,", "b.wav,NA"), None),
        (TAGGED.replace(";", "|"), "tags"),
        (TAGGED.replace("owl;wren", '"owl, wren"'), "tags"),
        ("path;labels\na.wav;['wren', 'owl']\nb.wav;[]\nc.wav;['wren']", "tags"),
        ("path;labels\na.wav;['wren' 'owl']\nb.wav;[]\nc.wav;[\"wr\\u0065n\"]", "tags"),
        ("path,owl,wren,year\na.wav,1,True,2020\nb.wav,0,,2021\nc.wav,0.0,1,2020", "tags"),
        (
            '{"path": "a.wav", "labels": ["owl", "wren"]}\n{"path": "b.wav", "labels": []}\n'
            '{"path": "c.wav", "labels": ["wren"]}\n{"path": "d.wav", "error": "no such file"}',
            None,
        ),
    ],
)
def test_every_form_of_tags_gives_the_same_data_set(text, task):
    expected = read(TAGGED)
    assert (expected.task, expected.labels) == ("tags", [("owl", "wren"), (), ("wren",)])
    assert replace(read(text, task=task), notes=[]) == replace(expected, notes=[])


NAMES = st.text("ab ,'\"\\é[", max_size=4).map(lambda text: f"x{text}x")


@given(st.lists(st.lists(NAMES, max_size=3), min_size=1, max_size=20))
def test_lists_that_python_wrote_are_read_back(lists):
    assert read(numbered(lists), task="tags").labels == [tuple(sorted(set(x))) for x in lists]


def test_a_tag_keeps_its_comma_unless_its_parts_are_tags_too():
    data = read(numbered(["Crying, sobbing;Speech", "Music", "Music,Speech", "[red]"]), task="tags")
    assert data.labels == [
        ("Crying, sobbing", "Speech"),
        ("Music",),
        ("Music", "Speech"),
        ("[red]",),
    ]
    assert "kept whole: 1 (such as 'Crying, sobbing')" in data.notes[0]


def test_a_tenth_of_the_clips_make_tags_and_fewer_get_a_note():
    assert read(numbered(["a;b"] + ["a"] * 9)).task == "tags"
    data = read(numbered(["a;b"] + ["a"] * 10))
    assert (data.task, data.labels[0]) == ("classes", "a;b")
    assert len(data.notes) == 1 and "--task tags" in data.notes[0]


def test_classes_that_are_asked_for_are_never_split():
    data = read(numbered(["a;b", "a, b"], "category"), task="classes")
    assert (data.labels, len(data.notes)) == (["a;b", "a, b"], 1)


def test_a_comma_under_the_heading_label_is_part_of_one_class():
    data = read(numbered(["rock, pop", "rock", "pop"]))
    assert (data.task, data.labels[0]) == ("classes", "rock, pop")
    assert "--task tags" in data.notes[0]


@pytest.mark.parametrize(
    "text", [numbered(["a,b", "b"], "labels"), "path,a,b\n0.wav,1,1\n1.wav,0,1"]
)
def test_what_may_be_tags_takes_one_message(text):
    assert read_as_told(write("m.csv", text)).labels == [("a", "b"), ("b",)]


def test_one_odd_cell_does_not_lose_a_column_of_tags():
    text = "path,x,y,birds\na.wav,1E+00,0,1\nb.wav,n/a,1,2\nc.wav,1,1,1"
    assert read(text, task="tags").labels == [("x",), ("y",), ("x", "y")]
    with pytest.raises(DataError, match="line 3: '#REF!' under 'x' is neither 0 nor 1"):
        read(text.replace("n/a", "#REF!"), task="tags")


def test_each_excerpt_has_its_own_tags():
    data = read("path,label,start,end\na.wav,x,0,1\na.wav,y,,1\na.wav,x,1,2")
    assert data.clips == [Excerpt("a.wav", 0, 1), Excerpt("a.wav", 1, 2)]
    assert (data.labels, data.groups) == ([("x", "y"), ("x",)], ["a.wav"] * 2)


DETECTED = """\
path,start,end,label,probability,error
a.wav,5,6,owl,0.7,
b.wav,1,2,,0.4,
./a.wav,1.5,1.5,wren,0.9,
a.wav,5,6,owl,0.8,
c.wav,,,,,
d.wav,,,,,no such file
"""


def test_events_are_gathered_by_recording_in_order():
    data = read(DETECTED, task="events")
    assert (data.clips, data.groups) == (["a.wav", "b.wav", "c.wav"], [None] * 3)
    assert data.labels == [[Event(1.5, 1.5, "wren"), Event(5, 6, "owl")], [], []]
    assert data.notes[-1] == "events with no label, left out: 1 (such as b.wav)"


def test_rows_with_times_are_classes_unless_events_are_asked_for():
    data = read("path,label,start,end\na.wav,x,0,1\na.wav,y,1,2")
    assert (data.task, data.labels) == ("classes", ["x", "y"])
    assert "--task events" in data.notes[0]


def test_rows_with_no_times_are_examples_of_events():
    data = read("path,label\na.wav,wren\nb.wav,background", task="events")
    assert (data.task, data.labels) == ("events", ["wren", "background"])


@pytest.mark.parametrize(
    ("text", "event"),
    [
        ("path,label,onset\na.wav,x,2", Event(2, 2, "x")),
        ("path,start,end,peak\na.wav,2,3,0.5", Event(2, 3, "event")),
    ],
)
def test_an_event_needs_neither_an_end_nor_a_label_column(text, event):
    assert read(text, task="events").labels == [[event]]


def test_an_empty_end_among_others_is_that_of_the_recording():
    sf.write("a.wav", np.zeros(24_000), 8000)
    data = read("path,label,start,end\na.wav,x,1,\na.wav,y,,2", task="events")
    assert data.labels == [[Event(0, 2, "y"), Event(1, 3, "x")]]


@pytest.mark.parametrize(
    "text",
    [
        "path,label,start_time,end_time\na.wav,x,1,2",
        "path,label,start,stop\na.wav,x,1,2",
        "path,call,start,end\na.wav,x,1,2",
        "path,label,start,end,split\na.wav,x,1,2,train\na.wav,x,1,2,test",
    ],
)
def test_events_that_need_a_choice_take_one_message(text):
    assert read_as_told(write("m.csv", text), task="events").labels == [[Event(1, 2, "x")]]


@pytest.mark.parametrize(("start", "refused"), [(0.25, True), (5, True), (0, False)])
def test_times_that_fit_a_longer_source_than_the_file_are_refused(start, refused):
    sf.write("a.wav", np.zeros(8000), 8000)
    text = f"path,label,start,end\na.wav,x,{start},{start + 1}"
    if refused:
        with pytest.raises(DataError, match=r"lasts 1\.00 s.*--columns start=,end=$"):
            read(text)
    assert len(read(text, columns="start=start" if refused else None)) == 1


def test_one_row_past_its_files_end_does_not_stop_the_rest():
    sf.write("a.wav", np.zeros(8000), 8000)
    assert len(read("path,label,start\n" + "a.wav,x,\n" * 20 + "a.wav,x,5")) == 21
