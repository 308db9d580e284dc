import os
from pathlib import Path

import pytest

from fastfeat import AudioWarning, DataError
from fastfeat.data.folders import find_audio
from fastfeat.data.reader import read_dataset
from fastfeat.errors import FastfeatError
from tests.data.files import link, posix, touch

pytestmark = pytest.mark.usefixtures("in_empty_folder")


def test_folders_are_searched_in_sorted_order_for_audio_alone():
    touch("m/b.WAV m/a/z.mp3 m/c.flac m/d.wav/e.ogg m/._b.wav m/.git/x.wav m/__MACOSX/b.wav")
    touch("m/cover.jpg m/album.cue m/list.m3u m/Thumbs.db m/b.wav.asd")
    assert posix(find_audio(["m"])) == ["m/a/z.mp3", "m/b.WAV", "m/c.flac", "m/d.wav/e.ogg"]


def test_a_named_file_is_yielded_as_given():
    names = ["./gone.wav", ".hidden", "notes.txt", "", "x" * 5000]
    assert list(find_audio(names)) == names
    assert list(find_audio("one.wav")) == ["one.wav"]


def test_links_are_followed_but_never_in_circles():
    touch("m/a/1.wav elsewhere/2.wav beside.wav")
    links = {"m/a/up": "..", "m/a/out": "../..", "m/self": "self", "m/far": "../elsewhere"}
    for name, target in {**links, "m/gone.wav": "nowhere"}.items():
        link(name, target)
    assert posix(find_audio(["m"])) == ["m/a/1.wav", "m/far/2.wav", "m/gone.wav"]
    link("m/again", ".")
    assert read_dataset("m").labels == ["a", "far"]


def test_a_folder_that_cannot_be_listed_is_named_and_passed_over(monkeypatch):
    touch("m/locked/1.wav m/open/2.wav")
    scandir = os.scandir

    def refusing(folder):
        if folder.endswith("locked"):
            raise PermissionError(13, "Permission denied")
        return scandir(folder)

    with monkeypatch.context() as patch, pytest.warns(AudioWarning, match="m.locked: cannot list"):
        patch.setattr(os, "scandir", refusing)
        assert posix(find_audio(["m"])) == ["m/open/2.wav"]


def test_each_subfolder_is_a_class_and_clutter_is_not():
    touch("d/rock/1.wav d/rock/cover.png d/jazz/2.wav d/.cache/3.wav d/__MACOSX/jazz/._2.wav")
    data = read_dataset("d/")
    assert posix(data.clips) == ["d/jazz/2.wav", "d/rock/1.wav"]
    assert (data.labels, data.groups, data.splits) == (["jazz", "rock"], [None] * 2, [""] * 2)
    assert data.notes == data.split_names == []


def test_loose_files_and_subfolders_are_counted_with_a_pointer_to_depth():
    touch("d/loose.wav d/club/house/1.wav d/club/techno/x/2.wav d/club/3.wav d/jazz/4.wav")
    shallow, deep = read_dataset("d"), read_dataset("d", depth=2)
    assert shallow.labels == ["club", "club", "club", "jazz"]
    assert "left out: 1 (such as d/loose.wav)" in posix(shallow.notes)[0]
    assert ": 2 (" in shallow.notes[1] and "--depth 2" in shallow.notes[1]
    assert deep.labels == ["club/house", "club/techno", "jazz"]
    assert "left out: 2" in deep.notes[0] and "--depth 1" in deep.notes[0]


def test_two_names_of_one_file_share_a_group():
    touch("d/a/1.wav d/b/2.wav")
    link("d/b/link.wav", "../a/1.wav")
    data = read_dataset("d")
    assert (data.groups, data.task) == ([data.clips[0], None, data.clips[0]], "classes")
    assert read_dataset("d", task="tags").labels == [("a", "b"), ("b",)]


@pytest.mark.parametrize(
    ("path", "options", "cause"),
    [
        ("d", {}, "d.empty: the class 'empty' has no audio.*only 2 .w4v"),
        ("d/rock", {}, "d/rock: no class folders"),
        ("d/rock/1.wav", {}, "not a data set"),
        ("gone", {}, "gone: .*(no such file|not f[io]u?nd)"),
        ("d", {"audio": "d/rock/1.wav"}, "not a folder"),
        ("d", {"depth": 0}, "depth must be a whole number from 1"),
        ("d", {"task": "tag"}, "task must be one of classes, tags, events"),
        ("d", {"columns": "filename"}, "columns must be pairs such as"),
        ("d", {"columns": {"path": 1}}, "columns must be pairs such as"),
        ("d", {"columns": "lable=x"}, "must be one of path, label.*not 'lable'"),
    ],
)
def test_what_is_no_data_set_is_refused_with_the_cause(path, options, cause):
    touch("d/rock/1.wav d/empty/cover.jpg d/empty/1.w4v d/empty/2.w4v")
    with pytest.raises(FastfeatError, match=cause):
        read_dataset(path, **options)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="no named pipes")
def test_a_pipe_is_never_opened():
    touch("d/a/1.wav d/b/2.wav")
    for name in ("d/a/1.txt", "d/metadata.csv"):
        os.mkfifo(name)
    assert read_dataset("d").labels == ["a", "b"]
    with pytest.raises(DataError, match="not a data set"):
        read_dataset("d/metadata.csv")


def test_video_is_read_and_other_files_are_counted_by_extension():
    touch("d/a/1.MOV d/a/2.w4v d/b/3.mkv d/b/x/4.W4V d/b/5.txt d/b/cover.jpg")
    data = read_dataset("d")
    assert posix(data.clips) == ["d/a/1.MOV", "d/b/3.mkv"]
    assert data.notes == ["files passed over for their extension: 2 .w4v, 1 .txt"]


@pytest.mark.parametrize("root", ["d", "d/data"])
@pytest.mark.parametrize("valid", ["valid", "VAL", "Validation", "dev"])
def test_folders_named_like_splits_are_splits(root, valid):
    touch(f"{root}/Train/a/1.wav {root}/Train/b/2.wav {root}/{valid}/a/3.wav {root}/test/b/4.wav")
    touch(f"{root}/test/a/cover.jpg")
    data = read_dataset("d")
    found = sorted(zip((Path(c).stem for c in data.clips), data.labels, data.splits, strict=True))
    expected = [("1", "a", "train"), ("2", "b", "train"), ("3", "a", valid.lower())]
    assert found == [*expected, ("4", "b", "test")]
    assert len(data.notes) == 1


def test_audio_beside_the_splits_or_in_no_class_is_counted():
    touch("d/train/a/1.wav d/dev/b/2.wav d/test/3.wav d/extra/x/4.wav d/5.wav")
    data = read_dataset("d")
    assert data.labels == ["b", "a"]
    assert "left out: 3" in data.notes[1]


@pytest.mark.parametrize(
    ("files", "labels"),
    [
        ("d/car/1.wav d/train/2.wav", ["car", "train"]),
        ("d/car/old/1.wav d/train/steam/2.wav", ["car", "train"]),
        ("d/test/1.wav d/train/2.wav", ["test", "train"]),
    ],
)
def test_a_class_can_be_called_train(files, labels):
    touch(files)
    data = read_dataset("d")
    assert (data.labels, data.split_names) == (labels, [])


def test_folders_named_for_several_tags_are_classes_unless_tags_are_asked_for():
    touch("d/pop,rock/1.wav d/rock/2.wav")
    data = read_dataset("d")
    assert data.labels == ["pop,rock", "rock"] and "--task tags" in data.notes[0]
    assert read_dataset("d", task="tags").labels == [("pop", "rock"), ("rock",)]


def test_class_folders_are_examples_of_events():
    touch("d/background/1.wav d/wren/2.wav")
    data = read_dataset("d", task="events")
    assert (data.task, data.labels) == ("events", ["background", "wren"])


@pytest.mark.parametrize("text", ["file_name,words\na/1.wav,hi", "id,label\n1,x", "\xff\0"])
def test_metadata_that_labels_no_files_leaves_the_classes_to_the_folders(text):
    touch("d/a/1.wav d/b/2.wav")
    Path("d/metadata.csv").write_bytes(text.encode("latin-1"))
    assert read_dataset("d").labels == ["a", "b"]
