import csv
import io
import os
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from fastfeat import DataError
from fastfeat.audio.reading import Excerpt
from fastfeat.data import tables
from fastfeat.data.dataset import Dataset
from fastfeat.data.reader import read_dataset
from tests.data.files import touch

pytestmark = pytest.mark.usefixtures("in_empty_folder")

CLEAN = """\
path,label,group,split,start,end
rock/a.wav,rock,Björk,train,1.5,90
jazz/b c.flac,cool jazz,,test,,
"""
EXPECTED = Dataset(
    [Excerpt("rock/a.wav", 1.5, 90), "jazz/b c.flac"],
    ["rock", "cool jazz"],
    ["Björk", None],
    ["train", "test"],
    ["", ""],
)


@pytest.fixture(autouse=True)
def beside_some_clips(in_empty_folder):
    touch("rock/a.wav a.wav b.wav c.wav a b c d e f")


def read(content, **options):
    Path("m.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_dataset("m.csv", **options)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        "sep=;\n" + CLEAN.replace(",", ";").replace("1.5", "1,5"),
        CLEAN.replace(",", " , ").replace("path", "Path").replace("label", "LABEL\xa0")[:-1],
        CLEAN.replace("start", "Start (s)").replace("train", "Train"),
        CLEAN.replace("\n", "\n\n,,,,,\n# checked\n"),
        'My "best" clips; 2024,,\n\n' + CLEAN,
        CLEAN.replace("z/" if os.name == "nt" else "/", "z\\" if os.name == "nt" else "\\"),
        f"```csv\n{CLEAN}```",
        CLEAN.replace("start", "start \uff08s\uff09").replace("1.5", "\uff11\uff0e\uff15"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("test,,", "test"),
        CLEAN.replace("test,,", "test,NA,NA"),
        CLEAN.replace("90", "1:30").replace("1.5", "0:00:01.5"),
        CLEAN.replace("ö", "o\u0308"),
        CLEAN.replace("\njazz", "\n" + CLEAN.split()[0] + "\njazz"),
        "," + CLEAN.replace("\nr", "\n0,r").replace("\nj", "\n1,j"),
    ],
)
def test_a_manifest_as_people_save_it_reads_like_a_clean_one(text):
    assert read(text) == EXPECTED


@pytest.mark.parametrize(
    ("delimiter", "cell", "seconds"),
    [(",", '"1,250.5"', 1250.5), (";", "1.250,5", 1250.5), (";", "1,250", 1.25), (",", "2 s", 2)],
)
def test_times_are_read_in_either_convention(delimiter, cell, seconds):
    text = f"path{delimiter}label{delimiter}end\na.wav{delimiter}x{delimiter}{cell}"
    assert read(text).clips[0].end == seconds


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "it is empty"),
        ("file,genre\na.wav,rock", "there are 'file', 'genre'.*--columns label=genre$"),
        ("a.wav,rock\nb.wav,jazz", "no header .*path,label"),
        ("path\na.wav", "start the manifest with a line such as path,label"),
        ('{"path": "a.wav"}\n[1]', "line 2: not a JSON object"),
        ("path,label\n", "no rows"),
        ("path,label,Label\na,b,c", "two columns are called label"),
        ("path,label\n\na.wav,\n", "each has an error or no label"),
        ("path,label\n,rock\n", "line 2: no path"),
        ("path,label\nHey, Joe.wav,rock\n", "line 2: more cells"),
        ('path,label,note\na,x,"12 inch\nb,y,\n', "line 2: not valid CSV"),
        ('path,label\n"a.wav,x\nb.wav",y\n', "line 2: the path runs over several lines"),
        ("path,label,start\na,x,soon", "line 2: the start 'soon' is not a time"),
        ("path,label,start\na,x,-1", "not a time"),
        ("path,label,start\na,x,1e999", "not a time"),
        ("path,label,start,end\na,x,5,2", "line 2: the end, 2 s, is not after"),
        ("path,label,start,end\na,x,5,5", "line 2: the end.*--task events$"),
        ('path,label,end\na,x,"1,250"', "write 1.2500 or 1250"),
        ("path;label;start;end\na;x;0,5;1.250", "write 1.2500 or 1250"),
        (CLEAN.encode("cp1252"), "line 2: not UTF-8"),
        (CLEAN.encode("utf-16"), "line 1: not UTF-8"),
    ],
)
def test_an_ambiguous_manifest_is_refused_with_the_line_and_the_cause(content, cause):
    with pytest.raises(DataError, match=f"^m.csv.*{cause}"):
        read(content)


@pytest.mark.parametrize(("limit", "value"), [("MAX_ROWS", 1), ("MAX_BYTES", 50)])
def test_a_manifest_past_a_limit_is_refused(limit, value, monkeypatch):
    monkeypatch.setattr(tables, limit, value)
    with pytest.raises(DataError, match="over the limit"):
        read(CLEAN)


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("path,label,onset\nrock/a.wav,x,3", "not used: 'onset'"),
        ("path,label,group\nrock/a.wav,x,NA", "'NA' is taken for an empty cell"),
        ("path,label\nrock/a.wav,Rock\nb.wav,rock", "'Rock' and 'rock'"),
        ("path,label\nrock/a.wav,x\n./rock/a.wav,x", "more than once"),
        ("path,label,split,end\nrock/a.wav,x,train,1\nrock/a.wav,x,test,", "several splits"),
        ("path,label\na.wav,x\nb.wav,", "no label, left out: 1 (such as b.wav)"),
    ],
)
def test_a_likely_slip_gets_a_note(text, note):
    (line,) = read(text).notes
    assert note in line


def test_paths_count_from_the_manifests_folder():
    Path("rock/m.csv").write_text(f"path,label\na.wav,x\n{Path.cwd()}/b.wav,y")
    assert read_dataset("rock/m.csv").clips == [str(Path("rock/a.wav")), f"{Path.cwd()}/b.wav"]


def test_splits_are_selected_by_name():
    data = read(CLEAN + "c.wav,pop\n")
    assert data.split_names == ["test", "train"]
    assert data.select(["all"]) == data
    assert data.select(["Test"]).clips == ["jazz/b c.flac"]
    assert data.select(["test", "train"]) == EXPECTED
    with pytest.raises(DataError, match="'valid'; choose from test, train or all"):
        data.select(["train", "valid"])


@given(st.lists(st.tuples(st.sampled_from("abcdef"), st.sampled_from(["", *"uvwxy"])), min_size=1))
def test_rows_share_a_group_exactly_when_files_and_groups_link_them(rows):
    groups = read("path,label,group\n" + "".join(f"{f},x,{g}\n" for f, g in rows)).groups
    links = [[a[0] == b[0] or a[1] == b[1] != "" for b in rows] for a in rows]
    _, expected = connected_components(coo_array(links))
    found = [group or index for index, group in enumerate(groups)]
    assert len(set(found)) == len(set(expected)) == len(set(zip(found, expected, strict=True)))


WORDS = st.text("ab ,;\t|\"'#é夜", max_size=6).map(lambda text: f"x{text}x")


@given(
    st.lists(st.tuples(WORDS, WORDS), min_size=1),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
)
def test_what_a_csv_writer_wrote_is_read_back(rows, delimiter, quoting):
    rows = rows + [(f"{'./' * n}a.wav", "x") for n in range(len(rows))]  # so that half exist
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows([("path", "label"), *rows])
    data = read(text.getvalue(), task="classes")
    assert list(zip(data.clips, data.labels, strict=True)) == rows


SCRAPS = st.sampled_from([*',;"\n\r\t\\:.-~/#\0', "path", "1", "1e9", "9" * 5000]) | st.text()


@settings(max_examples=150)
@given(st.lists(st.tuples(st.integers(0, len(CLEAN)), st.integers(0, 5), SCRAPS), max_size=5))
def test_a_mangled_manifest_gives_a_sound_data_set_or_one_line_of_error(edits):
    text = CLEAN
    for place, length, scrap in edits:
        text = text[:place] + scrap + text[place + length :]
    try:
        data = read(text)
    except DataError as error:
        assert str(error).startswith("m.csv") and "\n" not in str(error) and len(str(error)) < 2000
    else:
        assert len(data.clips) == len(data.labels) == len(data.groups) == len(data.splits) > 0
        assert all(data.labels) or data.task == "tags"
        for clip in data.clips:
            if isinstance(clip, Excerpt) and clip.end is not None:
                assert 0 <= (clip.start or 0) < clip.end
