import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile as sf

import fastfeat as ff
from fastfeat.search import indexing, scanning
from fastfeat.search.library import Library
from fastfeat.storage import read_model
from tests import sounds

needs_links = pytest.mark.skipif(os.name == "nt", reason="links need a privilege there")


@pytest.fixture
def index(music, encoder):
    return ff.AudioIndex(encoder=encoder, on_error="skip").fit(["music"])


def held(index):
    return {Path(path) for path in index.library_.catalog.paths}


def within(folder):
    return set(folder.rglob("*.wav"))


def write(path, kind, seconds=1.0):
    sf.write(path, sounds.sound(kind, np.random.default_rng(7), seconds), sounds.RATE)


def test_only_new_and_changed_files_are_read_from_any_directory(index, music, reads, monkeypatch):
    changed = next(music.glob("hum/*"))
    write(changed, "clicks")
    os.utime(changed, (1, 1))
    write(music / "new.wav", "chirp")
    monkeypatch.chdir(music / "hum")
    reads.clear()
    index.update(["..", changed])
    assert sorted(Path(name).name for name in reads) == [changed.name, "new.wav"]
    assert held(index) == within(music)
    best, second = index.search([changed])[0][:2]
    assert (best.path, Path(second.path).parent.name) == (changed.name, "clicks")
    assert Path(second.path).is_file()


def test_a_file_is_forgotten_only_if_it_has_left_a_named_folder(index, music):
    before = within(music)
    (gone := next(music.glob("hum/*"))).unlink()
    shutil.rmtree(music / "chirp")
    with pytest.warns(ff.AudioWarning, match="no such file"):
        assert held(index.update([music / "clicks", music / "chirp", gone])) == before
    assert held(index.update([music / "hum"])) == before - {gone}
    assert held(index.update([music])) == within(music)


def test_an_empty_mount_point_forgets_nothing(index, music, reads):
    before = within(music)
    away = music.rename("away")
    music.mkdir()
    assert held(index.update([music])) == before
    music.rmdir()
    away.rename(music)
    reads.clear()
    assert (held(index.update([music])), reads) == (before, [])


def test_a_drive_within_a_named_folder_may_be_unmounted(music, encoder, monkeypatch):
    monkeypatch.setattr(scanning, "ismount", lambda path: Path(path) == music / "hum")
    index, before = ff.AudioIndex(encoder=encoder).fit([music]), within(music)
    (gone := next(music.glob("hum/*"))).unlink()
    assert held(index.update([music])) == before - {gone}
    monkeypatch.undo()
    shutil.rmtree(music / "hum")
    assert held(index.update([music])) == before - {gone}


@needs_links
def test_a_link_to_a_missing_drive_forgets_nothing(music, encoder, tmp_path):
    (music / "hum").rename(drive := tmp_path / "drive")
    (music / "hum").symlink_to(drive)
    index = ff.AudioIndex(encoder=encoder).fit([music])
    shutil.rmtree(drive)
    assert len(held(index.update([music]))) == 18
    (music / "hum").unlink()
    assert len(held(index.update([music]))) == 12


@needs_links
def test_a_folder_is_the_same_through_a_link(index, music, reads):
    Path("link").symlink_to(music)
    next(music.glob("hum/*")).unlink()
    reads.clear()
    assert (len(held(index.update(["link"]))), reads) == (17, [])


def test_a_file_that_has_turned_bad_stops_matching_and_is_tried_again(index, music):
    (path := next(music.glob("hum/*"))).write_text("no audio")
    with pytest.warns(ff.AudioWarning, match=path.name):
        assert path not in held(index.update([music]))
    write(path, "hum")
    assert path in held(index.update([music]))


@pytest.mark.parametrize("saved", ["all.ffi", "music/all.ffi", "out/deep/all.ffi"])
@pytest.mark.parametrize("move", [shutil.move, shutil.copytree])
def test_audio_is_followed_if_it_moves_with_the_library(
    index, library, tmp_path, tmp_path_factory, reads, saved, move, monkeypatch
):
    Path(saved).parent.mkdir(parents=True, exist_ok=True)
    index.update(library[1][:1]).save(saved)  # one file stays behind
    monkeypatch.chdir(elsewhere := tmp_path_factory.mktemp("elsewhere"))
    move(tmp_path, new := elsewhere / "new")
    moved = ff.AudioIndex.from_state(read_model(new / saved)[1], new / saved)
    reads.clear()
    assert held(moved.update([new / "music"])) == within(new) | {Path(library[1][0])}
    assert not reads


def test_a_library_that_moves_alone_keeps_its_paths(index, music):
    index.save("all.ffi")
    Path("other/music/hum").mkdir(parents=True)
    write(Path("other", next(Path("music").glob("hum/*"))), "hum", 2)  # only the name is the same
    moved = Library.load(Path("all.ffi").rename("other/all.ffi"))
    assert set(map(Path, moved.catalog.paths)) == within(music)


@pytest.mark.parametrize("is_given", [False, True])
def test_a_library_that_outgrows_its_first_clips_is_as_if_made_anew(music, encoder, is_given):
    options = {"encoder": encoder} if is_given else {"settings": sounds.TINY}
    write(first := music / "a.wav", "hum", 0.3)
    ff.AudioIndex(**options).fit([first]).save("small.ffi")
    grown, new = ff.load("small.ffi").update([music]), ff.AudioIndex(**options).fit([music])
    queries = sounds.clips(1, seed=3)[0]
    assert grown.search(queries) == new.search(queries)
    assert grown.library_.embedder.encoder.segment_seconds == 1


def test_clips_out_of_reach_survive_learning_again(music, monkeypatch, reads):
    monkeypatch.setattr(indexing, "_PAIRS_TO_CARRY", 18)
    paths = sounds.write_folder(Path("drive"), 1, seed=4)[0]
    clips = sounds.clips(1, seed=5)[0]
    index = ff.AudioIndex(settings=sounds.TINY).fit([*paths, *clips])
    Path("drive").rename("away")
    assert index.update([music]).library_.learned_from == (18, 18)
    for path, number, hits in zip(paths, [3, 4, 5], index.search(clips, top=8), strict=True):
        assert {path, number} < {hit.path for hit in hits}
    Path("away").rename("drive")
    reads.clear()
    index.update(["drive"])
    assert reads == paths


def test_later_samples_get_later_numbers(encoder):
    clips = sounds.clips(3, seed=0)[0]
    index = ff.AudioIndex(encoder=encoder).update(clips[:2]).update(clips[2:])
    assert [hits[0].path for hits in index.search(clips)] == list(range(9))
