import os
from pathlib import Path

import pytest

from fastfeat import AudioWarning, DataError
from fastfeat.data.folders import find_audio
from fastfeat.data.reader import read_dataset


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def touch(names):
    for name in names.split():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()


def test_folders_are_searched_in_sorted_order_for_audio_alone():
    touch("m/b.WAV m/a/z.mp3 m/c.flac m/d.wav/e.ogg m/._b.wav m/.git/x.wav m/__MACOSX/b.wav")
    touch("m/cover.jpg m/album.cue m/list.m3u m/Thumbs.db m/b.wav.asd")
    assert list(find_audio(["m"])) == ["m/a/z.mp3", "m/b.WAV", "m/c.flac", "m/d.wav/e.ogg"]


def test_a_named_file_is_yielded_as_given():
    names = ["./gone.wav", ".hidden", "notes.txt", "", "x" * 5000]
    assert list(find_audio(names)) == names
    assert list(find_audio("one.wav")) == ["one.wav"]


def test_links_are_followed_but_never_in_circles():
    touch("m/a/1.wav elsewhere/2.wav beside.wav")
    links = {"m/a/up": "..", "m/a/out": "../..", "m/self": "self", "m/far": "../elsewhere"}
    for link, target in {**links, "m/gone.wav": "nowhere"}.items():
        Path(link).symlink_to(target)
    assert list(find_audio(["m"])) == ["m/a/1.wav", "m/far/2.wav", "m/gone.wav"]
    Path("m/again").symlink_to(".")
    assert read_dataset("m").labels == ["a", "far"]


def test_a_folder_that_cannot_be_listed_is_named_and_passed_over(monkeypatch):
    touch("m/locked/1.wav m/open/2.wav")
    scandir = os.scandir

    def refusing(folder):
        if folder.endswith("locked"):
            raise PermissionError(13, "Permission denied")
        return scandir(folder)

    with monkeypatch.context() as patch, pytest.warns(AudioWarning, match="m/locked: cannot list"):
        patch.setattr(os, "scandir", refusing)
        assert list(find_audio(["m"])) == ["m/open/2.wav"]


def test_each_subfolder_is_a_class_and_clutter_is_not():
    touch("d/rock/1.wav d/rock/cover.png d/jazz/2.wav d/.cache/3.wav d/__MACOSX/jazz/._2.wav")
    data = read_dataset("d/")
    assert data.clips == ["d/jazz/2.wav", "d/rock/1.wav"]
    assert (data.labels, data.groups, data.splits) == (["jazz", "rock"], [None] * 2, [""] * 2)
    assert data.notes == data.split_names == []


def test_loose_files_and_subfolders_are_counted_with_a_pointer_to_depth():
    touch("d/loose.wav d/club/house/1.wav d/club/techno/x/2.wav d/club/3.wav d/jazz/4.wav")
    shallow, deep = read_dataset("d"), read_dataset("d", depth=2)
    assert shallow.labels == ["club", "club", "club", "jazz"]
    assert "left out: 1 (such as d/loose.wav)" in shallow.notes[0]
    assert ": 2 (" in shallow.notes[1] and "--depth 2" in shallow.notes[1]
    assert deep.labels == ["club/house", "club/techno", "jazz"]
    assert "left out: 2" in deep.notes[0] and "--depth 1" in deep.notes[0]


def test_two_names_of_one_file_share_a_group():
    touch("d/a/1.wav d/b/2.wav")
    Path("d/b/link.wav").symlink_to("../a/1.wav")
    assert read_dataset("d").groups == ["d/a/1.wav", None, "d/a/1.wav"]


@pytest.mark.parametrize(
    ("path", "depth", "cause"),
    [
        ("d", 1, "d/empty: the class 'empty' has no audio"),
        ("d/rock", 1, "d/rock: no class folders"),
        ("d/rock/1.wav", 1, "not a data set"),
        ("pipe", 1, "not a data set"),
        ("gone", 1, "gone: no such file"),
        ("d", 0, "1 or more"),
    ],
)
def test_what_is_no_data_set_is_refused_with_the_cause(path, depth, cause):
    touch("d/rock/1.wav d/empty/cover.jpg")
    os.mkfifo("pipe")
    with pytest.raises(DataError, match=cause):
        read_dataset(path, depth)
