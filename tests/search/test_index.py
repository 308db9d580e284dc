import pickle
import subprocess
import sys
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile as sf
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import fastfeat as ff
from fastfeat.search import indexing, learning
from fastfeat.search.catalog import Catalog, Form, Source
from fastfeat.search.library import Library
from fastfeat.search.ranking import Segments
from fastfeat.storage import read_model, write_model
from tests import sounds
from tests.sounds import RATE

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def index(library, encoder):
    return ff.AudioIndex(encoder=encoder).fit(library[1])


def medley(kinds, seed=5):
    """A second of each kind in turn; None is silence."""
    rng = np.random.default_rng(seed)
    return np.concatenate([sounds.sound(x, rng) if x else np.zeros(RATE) for x in kinds])


def test_the_nearest_clips_are_of_the_same_kind_without_any_labels():
    clips, labels = sounds.clips(6, seed=0)
    queries, kinds = sounds.clips(2, seed=1)
    found = ff.AudioIndex(settings=sounds.TINY).fit(clips).search(queries, top=3)
    assert [{labels[hit.path] for hit in hits} for hits in found] == [{kind} for kind in kinds]
    assert [hits[0].query for hits in found] == list(range(6))


def test_a_clip_in_the_library_finds_itself_first_and_then_each_file_once(index, library):
    for path, hits in zip(library[1], index.search(library[1], top=99), strict=True):
        assert hits[0] == (path, path, 0, 1, pytest.approx(1, abs=1e-4))
        assert sorted(hit.path for hit in hits) == sorted(library[1])
        assert sorted(hits, key=lambda hit: -hit.similarity) == hits


def test_a_hit_has_its_time_in_the_file_and_the_length_of_the_query(encoder, library, tmp_path):
    long = medley(["hum"] * 70 + [None] * 5 + ["chirp", "clicks"] * 10 + ["hum"] * 5)
    sf.write(path := tmp_path / "long.wav", long, RATE)
    queries = [(long[75 * RATE : 95 * RATE], RATE), ff.Excerpt(path, 68, 77)]
    for clip in (path, ff.Excerpt(path, 60), (long, RATE)):
        found = ff.AudioIndex(encoder=encoder).fit([*library[1], clip]).search(queries, top=1)
        assert [hits[0][2:4] for hits in found] == [(75, 95), (68, 77)]
        assert min(hits[0].similarity for hits in found) > 0.99


def test_a_few_sounds_in_a_long_silence_are_enough_to_learn_from(tmp_path, recwarn):
    sparse = medley([None] * 400 + ["chirp"] * 5 + [None] * 200 + ["hum"] * 5 + [None] * 5)
    sf.write(path := tmp_path / "night.wav", sparse, RATE)
    index = ff.AudioIndex(settings=sounds.TINY).fit([path])
    assert index.search([(medley(["hum"] * 5, seed=1), RATE)])[0][0].start == 605
    assert not recwarn.list


def test_a_long_file_is_never_held_as_samples_or_as_features(encoder, tmp_path, monkeypatch):
    monkeypatch.setattr(learning, "_LONG_ROWS", 30)
    index, peaks = ff.AudioIndex(encoder=encoder, n_jobs=1).fit(sounds.clips(1, 0)[0]), []
    for minutes in (2, 8):
        sf.write(path := tmp_path / "long.wav", np.tile(medley(sounds.KINDS), 20 * minutes), RATE)
        tracemalloc.start()
        index.fit([path])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 1e6


def test_short_clips_are_encoded_only_once(music, encoder, reads):
    ff.AudioIndex(encoder=encoder).fit(["music"])
    assert len(reads) == len(set(reads)) == 18


def test_lengths_are_guessed_in_a_large_set_but_an_odd_clip_is_still_read_whole(
    encoder, monkeypatch
):
    monkeypatch.setattr(learning, "_SURVEYED", 2)
    clips = [(medley(["hum"] * 70 + ["clicks"]), RATE), *sounds.clips(4, seed=0)[0], "gone.wav"]
    with pytest.warns(ff.AudioWarning, match="gone.wav"):
        index = ff.AudioIndex(encoder=encoder, on_error="skip").fit(clips)
    assert index.library_.segments.counts.tolist() == [71] + [1] * 12


def test_bad_clips_and_queries_raise_unless_they_are_to_be_skipped(index, library):
    silence = np.zeros(RATE), RATE
    with pytest.raises(ff.AudioError, match="clip 1: no sound"):
        clone(index).fit([library[1][0], silence])
    with pytest.raises(ff.AudioError, match="clip 0: no sound"):
        clone(index).fit([silence])
    with pytest.raises(ff.AudioError, match="clip 0: no sound"):
        index.search([silence])
    lenient = clone(index).set_params(on_error="skip")
    with pytest.warns(ff.AudioWarning, match="skipped clip 0"):
        lenient.fit([silence, *sounds.clips(1, seed=0)[0]])
    with pytest.warns(ff.AudioWarning, match="skipped clip 0"):
        none, hits = lenient.search([silence, library[1][0]])
    assert (none, sorted(hit.path for hit in hits), len(lenient.skipped_)) == ([], [1, 2, 3], 1)


def test_a_damaged_file_is_used_and_named_or_refused_if_strict(music, encoder):
    path = next(music.glob("hum/*"))
    path.write_bytes(path.read_bytes()[:20_000])
    with pytest.warns(ff.AudioWarning, match="cut off"):
        assert len(ff.AudioIndex(encoder=encoder).fit([music]).library_.catalog) == 18
    with pytest.raises(ff.AudioError, match="cut off"):
        ff.AudioIndex(encoder=encoder, on_error="strict").fit([music])


def test_misuse_is_named(index, library, encoder):
    with pytest.raises(NotFittedError):
        ff.AudioIndex().search(library[1])
    with pytest.raises(ff.DataError, match="put a single clip in a list"):
        index.search(library[1][0])
    with pytest.raises(ff.DataError, match="no clips"):
        ff.AudioIndex().fit([])
    with pytest.raises(ff.SettingError, match="top must be"):
        index.search(library[1], top=0)
    with pytest.raises(ff.SettingError, match="must be a fitted"):
        ff.AudioIndex(encoder=ff.AudioEncoder()).fit(library[1])
    with pytest.raises(ff.SettingError, match="its own preset and settings"):
        ff.AudioIndex(encoder=encoder, settings={"n_atoms": 8}).fit(library[1])


def test_too_many_segments_are_refused(index, library, monkeypatch):
    monkeypatch.setattr(indexing, "MAX_SEGMENTS", 18)
    with pytest.raises(ff.DataError, match="up to 18 segments"):
        clone(index).fit(library[1]).update(sounds.clips(1, seed=1)[0])
    with pytest.raises(ff.DataError, match="up to 18 segments"):
        clone(index).fit([*library[1], *sounds.clips(1, seed=1)[0]])


def test_saving_caching_and_cores_change_no_hit(index, library, tmp_path):
    queries = [*library[1][:2], (medley(sounds.KINDS * 4), RATE)]
    index.save(tmp_path / "saved.ffi")
    others = [ff.load(tmp_path / "saved.ffi"), pickle.loads(pickle.dumps(index))]
    for n_jobs in (1, 2):
        options = {"cache": tmp_path / "cache", "n_jobs": n_jobs}
        others.append(clone(index).set_params(**options).fit(library[1]))
    assert all(other.search(queries) == index.search(queries) for other in others)


def test_a_network_can_be_the_encoder(library):
    network = ff.Model.load(HERE.parent / "models" / "format_2" / "cnn.ffm")
    built = indexing.build(learning.recipe_of(network.encoder), library[1], ff.Runner())
    assert next(built.library.search(library[1][:1]))[0].path == library[1][0]


@pytest.mark.parametrize("of_library", [False, True])
def test_embedded_clips_get_the_vectors_of_the_library(
    index, library, encoder, encoder_file, tmp_path, of_library
):
    index.save(saved := tmp_path / "saved.ffi")
    file, clips = (saved, library[1][:2]) if of_library else (encoder_file, library[1])
    whole, cut = (indexing.projection_for(file, clips, n, ff.Runner()) for n in (128, 16))
    rows, vectors = encoder.transform(clips), index.library_.segments.codes[: len(clips)] / 32_767
    np.testing.assert_allclose(whole(rows), vectors, atol=1e-4)
    first = vectors[:, :16] / np.linalg.norm(vectors[:, :16], axis=1, keepdims=True)
    np.testing.assert_allclose(cut(rows), first, atol=1e-4)
    with pytest.raises(ff.SettingError, match="from 1 to 128, not 129"):
        indexing.projection_for(saved, clips, 129, ff.Runner())


def test_a_hundred_thousand_long_paths_fit_in_under_600_bytes_each(index, library, tmp_path):
    small, count = index.library_, 120_000
    paths = [str(tmp_path / f"{number:0>130}.wav") for number in range(count)]
    codes = np.resize(small.segments.codes, (count, 128))
    segments = Segments(np.ones(count, np.int64), np.resize([0.0, 1.0], (count, 2)), codes)
    catalog = Catalog.of(Source(path, form=Form.ABSOLUTE) for path in paths)
    replace(small, catalog=catalog, segments=segments).save(file := tmp_path / "large.ffi")
    assert file.stat().st_size < count * (400 + len(paths[0]))
    hits = next(Library.load(file).search(library[1][:1], top=3))
    assert [hit.path for hit in hits] == paths[:54:18]


@pytest.mark.parametrize(
    "damage",
    [
        lambda state: state.pop("codes"),
        lambda state: state.update(codes=state["codes"][:, 1:]),
        lambda state: state.update(times=state["times"][1:]),
        lambda state: state.update(times=-state["times"]),
        lambda state: state.update(counts=state["counts"] + 1),
        lambda state: state.update(counts=np.r_[0, 2, state["counts"][2:]]),
        lambda state: state.update(learned_from=[1]),
        lambda state: state["projection"].update(axes=state["projection"]["axes"][1:]),
        lambda state: state["projection"]["centre"].fill(np.nan),
        lambda state: state["catalog"].update(paths=state["catalog"]["paths"][:9]),
        lambda state: state["catalog"]["facts"][:, 0].fill(Form.SAMPLES),
    ],
)
def test_a_damaged_library_is_refused_by_name(index, tmp_path, damage):
    index.save(path := tmp_path / "hurt.ffi")
    kind, state = read_model(path)
    damage(state)
    write_model(path, kind, state)
    for load in (ff.load, Library.load):
        with pytest.raises(ff.ModelFileError, match=r"hurt\.ffi: damaged"):
            load(path)


def test_a_library_of_format_2_finds_what_it_did_without_scikit_learn():
    """It was saved in another place, with the probe at the same relative path."""
    probe = HERE.parent / "models" / "format_1" / "probe.flac"
    code = (
        "import sys; from fastfeat.search.library import Library;"
        "hits = next(Library.load(sys.argv[1]).search([sys.argv[2]]));"
        "print(hits[0].path == sys.argv[2], 'sklearn' in sys.modules, *(x[-1] for x in hits))"
    )
    command = [sys.executable, "-c", code, HERE / "format_2.ffi", probe]
    is_found, has_sklearn, *scores = subprocess.check_output(command, text=True).split()
    assert (is_found, has_sklearn) == ("True", "False")
    assert list(map(float, scores)) == pytest.approx([1.0, -0.07, -0.091, -0.122], abs=0.02)
