import json

import pytest

from fastfeat import DataError
from fastfeat.audio.reading import Excerpt
from fastfeat.data.reader import read_dataset
from tests.data.files import posix, read_as_told, touch, write


@pytest.fixture(autouse=True)
def beside_some_clips(in_empty_folder):
    touch("a.wav b.wav c.wav")


def read(text, **options):
    return read_dataset(write("m.csv", text), **options)


@pytest.mark.parametrize(
    ("path", "label"),
    [
        ("filename", "class"),
        ("File Name", "Category"),
        ("fname", "labels"),
        ("file", "primary_label"),
        ("slice_file_name", "scene_label"),
        ("file_name", "event_label"),
    ],
)
def test_common_headings_are_recognised_and_named(path, label):
    data = read(f"Our clips, 2024\n{label},onset,offset,{path}\nx,1,2,a.wav")
    assert (data.clips, data.labels) == ([Excerpt("a.wav", 1, 2)], ["x"])
    assert data.notes == [
        f"m.csv: columns used: path={path}, label={label}, start=onset, end=offset"
    ]


def test_our_own_headings_win_over_all_others():
    data = read("file,class,path,label,onset,offset,start\nb.wav,y,a.wav,7,5,6,1")
    assert (data.clips, data.labels) == ([Excerpt("a.wav", 1)], ["7"])


def test_an_offset_with_no_onset_is_not_an_end():
    assert read("path,label,offset,duration\na.wav,x,5,1").clips == ["a.wav"]


@pytest.mark.parametrize("header", ["file,class,category", "file,target,labels"])
def test_of_two_label_columns_that_map_one_to_one_the_text_is_taken(header):
    data = read(f"{header}\na.wav,0,dog\nb.wav,1,cat\nc.wav,0,dog")
    assert data.labels == ["dog", "cat", "dog"]


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("file,class,category\na.wav,x,pet\nb.wav,y,pet", {}, "'class', 'category', which differ"),
        ("file,fname,label\na.wav,1,x\nb.wav,2,y", {}, "the path could be in any"),
        ("id,Bird Name,clip\n1,x,a.wav\n2,y,b.wav", {}, '"path=clip,label=Bird Name"$'),
        ("Clips, 2024\nclip,kind,n\na.wav,x,1\nb.wav,y,2", {}, "path=clip,label=kind$"),
        ("path,label,onset,offset\na.wav,x,p,t\nb.wav,y,b,d", {}, "start=,end=$"),
        ("clip,kind\na.wav,x\nb.wav,y", {"columns": "path=clip"}, "path=clip,label=kind$"),
    ],
)
def test_a_choice_of_columns_takes_one_message(text, options, cause):
    with pytest.raises(DataError, match=cause):
        read(text, **options)
    data = read_as_told("m.csv", **options)
    assert (data.clips, data.labels) == (["a.wav", "b.wav"], ["x", "y"])


@pytest.mark.parametrize(
    "columns",
    [
        "label=Kind, fine,start=",
        " Label = kind, fine , start=",
        {"label": "KIND, fine", "start": ""},
    ],
)
def test_columns_are_chosen_and_switched_off_by_text_or_a_mapping(columns):
    data = read('path,label,"Kind, fine",start\na.wav,x,y,5', columns=columns)
    assert (data.clips, data.labels) == (["a.wav"], ["y"])


def test_a_column_that_is_not_there_is_refused_with_those_that_are():
    with pytest.raises(DataError, match=r"no column is called 'genre'.*there are 'path', 'label'"):
        read("path,label\na.wav,x", columns="label=genre")


def test_folds_are_no_groups_if_the_group_is_switched_off():
    data = read("path,label,fold\na.wav,x,1\nb.wav,y,2.0", columns="group=")
    assert (data.groups, data.folds) == ([None, None], ["1", "2"])


PREDICTED = """\
path,label,probability,familiarity,label_2,probability_2,error
a.wav,'=x,0.9,0.8,y,0.1,
b.wav,,0.5,0.1,y,0.5,
gone.wav,y,,,,,no such file
bad.wav,,,,,,"not audio, or damaged"
"""
LINES = [
    {"path": "a.wav", "label": "=x", "probability": 0.9, "probabilities": {"=x": 0.9}},
    {"path": "b.wav", "label": None, "probability": 0.5, "probabilities": {"=x": 0.5}},
    {"path": "gone.wav", "error": "no such file"},
    {"path": "bad.wav", "error": "not audio"},
]


@pytest.mark.parametrize("text", [PREDICTED, "\n".join(map(json.dumps, LINES))])
@pytest.mark.parametrize("name", ["out.txt", "runs/first/out.txt"])
def test_the_output_of_predict_is_training_data(name, text):
    data = read_dataset(write(name, text))
    assert (posix(data.clips), data.labels) == (["a.wav"], ["=x"])
    assert "an error, left out: 2" in data.notes[-2] and "no label, left out: 1" in data.notes[-1]


def test_another_programs_column_called_error_leaves_no_row_out():
    assert len(read("path,label,speaker,error\na.wav,x,Ann,lisp")) == 1
