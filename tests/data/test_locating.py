from pathlib import Path

import pytest

from fastfeat import DataError
from fastfeat.data.reader import read_dataset
from tests.data.files import posix, read_as_told, touch, write

pytestmark = pytest.mark.usefixtures("in_empty_folder")


def manifest(names):
    return write("set/meta/m.csv", "path,label\n" + "".join(f"{n},x\n" for n in names.split()))


@pytest.mark.parametrize(
    ("names", "files"),
    [
        ("1.wav 2.wav", "set/meta/audio/1.wav set/meta/audio/2.wav"),
        ("1.wav 2.wav", "set/audio/fold1/1.wav set/audio/fold2/2.wav"),
        ("1.wav 2.wav", "set/meta/dog/1.wav set/meta/cat/2.wav"),
        ("1 blues.2", "set/meta/1.flac set/meta/blues.2.ogg"),
        ("dog/1.wav cat\\1.wav", "set/audio/dog/1.wav set/audio/cat/1.wav"),
        ("Q:\\old\\dog\\1.wav /gone/cat/1.wav", "set/audio/dog/1.wav set/audio/cat/1.wav"),
        ("bj\xf6rk.wav", "set/audio/bjo\u0308rk.wav"),
    ],
)
def test_audio_is_found_by_name_near_the_manifest(names, files):
    touch(files)
    assert posix(read_dataset(manifest(names)).clips) == files.split()


def test_the_audio_option_wins_over_the_files_beside_the_manifest():
    touch("set/meta/1.wav set/meta/x/2.wav disk/1.wav disk/old/1.wav disk/a/b/c/d/e/f/g/2.wav")
    data = read_dataset(manifest("1.wav x/2.wav"), audio=Path("disk"))
    assert posix(data.clips) == ["disk/1.wav", "disk/a/b/c/d/e/f/g/2.wav"]


@pytest.mark.parametrize(
    ("names", "files", "cause"),
    [
        ("1.wav", "disk/a/1.wav disk/b/1.wav", "two files fit the name '1.wav', disk.a.1.wav and"),
        ("1", "disk/1.wav disk/1.mp3", "two files fit the name '1'"),
        ("dog/1.wav cat/1.wav", "disk/1.wav", "both dog/1.wav and cat/1.wav could be"),
    ],
)
def test_a_name_that_does_not_settle_on_one_file_is_refused(names, files, cause):
    touch(files)
    with pytest.raises(DataError, match=cause):
        read_dataset(manifest(names), audio="disk")


@pytest.mark.parametrize("audio", [None, "./set/audio"])
@pytest.mark.parametrize("names", ["dog/1.wav cat/1.wav", "dog/2.wav dog/3.wav"])
def test_a_missing_file_is_not_taken_for_its_namesake(names, audio):
    touch("set/audio/cat/1.wav set/audio/cat/2.wav set/audio/dog/3.wav")
    missing, found = read_dataset(manifest(names), audio=audio).clips
    assert Path(found).exists() and not Path(missing).exists()


def test_a_file_that_was_moved_away_is_not_sought():
    touch("set/meta/1.wav set/meta/2.wav set/meta/rejected/3.wav")
    assert posix(read_dataset(manifest("1.wav 2.wav 3.wav")).clips)[2] == "set/meta/3.wav"


def test_most_paths_missing_is_one_error_about_where_they_were_sought():
    touch("set/meta/1.wav set/audio/9.wav")
    with pytest.raises(DataError, match=r"such as '2.wav'.*set.meta, set.audio.*--audio DIR"):
        read_dataset(manifest("1.wav 2.wav 3.wav"))


def test_a_nearby_folder_of_another_name_is_offered_but_not_assumed():
    touch("set/clips/a/1.wav set/clips/b/2.wav")
    data = read_as_told(manifest("1.wav 2.wav"))
    assert posix(data.clips) == ["set/clips/a/1.wav", "set/clips/b/2.wav"]
