import pickle
import tracemalloc

import numpy as np
import pytest
import soundfile as sf
from hypothesis import given, settings
from hypothesis import strategies as st

import fastfeat as ff
from tests.events.scenes import QUICK, RATE, assert_found, call, examples, in_turns, recording

CLIP, TRUTH = recording(in_turns(6), 13, seed=1)


def test_examples_alone_find_calls_with_tight_ends(detector):
    assert_found(detector.detect([CLIP])[0], TRUTH, 0.15)
    assert detector.classes_.tolist() == ["owl", "wren"]
    assert ((detector.thresholds_ > 0) & (detector.thresholds_ < 1)).all()
    assert detector.score([CLIP], [TRUTH]) == 1


def test_one_label_is_enough():
    clips, labels = (side[::2] for side in examples(3))
    found = ff.AudioDetector(settings=QUICK).fit(clips, labels).detect([CLIP])[0]
    assert_found(found, TRUTH[::2], 0.15)


def test_labels_can_overlap_and_calls_can_touch_the_ends(detector):
    clip, truth = recording([(0, "owl"), (3, "wren"), (3.2, "owl"), (5.45, "wren")], 6, seed=2)
    assert_found(detector.detect([clip])[0], truth, 0.2)


@pytest.mark.parametrize(("gain", "offset"), [(1e-5, 0), (1e4, 0), (1, 0.5)])
def test_level_and_offset_change_nothing(detector, gain, offset):
    found = detector.detect([CLIP, (gain * CLIP[0] + offset, RATE)])
    assert_found(*found, 0.04)


@pytest.mark.parametrize("level", [0, 0.3])
def test_silence_is_no_error_and_holds_no_event(detector, level):
    assert detector.detect([(np.full(3 * RATE, level), RATE)]) == [[]]


def test_a_lower_threshold_only_adds_events(detector):
    clip = CLIP[0] + 0.3 * np.random.default_rng(0).standard_normal(len(CLIP[0])), RATE
    found = [set(detector.detect([clip], least)[0]) for least in (0, 0.05, 0.5, 0.99)]
    assert found[0] >= found[1] >= found[2] >= found[3]
    assert found[0] > found[3]


@settings(max_examples=8)
@given(st.lists(st.integers(0, len(CLIP[0])), max_size=300), st.sampled_from([1, 2]))
def test_a_stream_gives_the_events_of_the_file_however_it_is_cut(detector, cuts, channels):
    samples = CLIP[0] if channels == 1 else np.c_[CLIP[0], -CLIP[0]]
    stream = detector.stream(RATE, min_probability=0.01)
    live = [event for block in np.split(samples, sorted(cuts)) for event in stream.push(block)]
    live, whole = sorted(live + stream.close()), detector.detect([(samples, RATE)], 0.01)[0]
    assert_found(live, whole, 0)
    np.testing.assert_allclose(*([x.probability for x in side] for side in (live, whole)), 0, 2e-4)


def test_a_stream_gives_an_event_within_a_second_of_its_end(detector):
    stream, arrivals = detector.stream(RATE), []
    for start in range(0, len(CLIP[0]), 320):
        arrivals += [(start + 320) / RATE] * len(stream.push(CLIP[0][start : start + 320]))
    assert len(arrivals) == len(TRUTH)
    assert all(0 < arrival - x.end < 1 for arrival, x in zip(arrivals, TRUTH, strict=True))


def test_a_stream_copies_its_blocks_and_survives_a_bad_one(detector):
    stream, buffer, live = detector.stream(RATE), np.empty(1600, np.float32), []
    for block in CLIP[0].reshape(-1, 1600):
        buffer[:] = block  # as a sound card reuses its buffer
        live += stream.push(buffer)
        for bad in (np.full(9, np.nan), np.zeros((100, 2))):
            with pytest.raises(ff.AudioError, match="the stream"):
                stream.push(bad)
    assert_found(live + stream.close(), detector.detect([CLIP])[0], 0)
    assert stream.close() == []
    with pytest.raises(ValueError, match="closed"):
        stream.push(buffer)


def test_a_streams_memory_does_not_grow(detector):
    stream, sizes = detector.stream(RATE), []
    tracemalloc.start()
    for _ in range(12):
        stream.push(CLIP[0])
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[-1] < sizes[1] + 200_000


def test_threads_do_not_change_the_events(detector):
    clip = np.tile(CLIP[0], 4), RATE
    alone, shared = (detector.model_.detect([clip], ff.Runner(n))[0] for n in (1, 3))
    assert alone == shared


def test_a_saved_or_pickled_detector_finds_the_same(detector, detector_file):
    expected = detector.detect([CLIP])
    assert ff.load(detector_file).detect([CLIP]) == expected
    assert ff.Model.load(detector_file).predict([CLIP]) == expected
    assert pickle.loads(pickle.dumps(detector)).predict([CLIP]) == expected


def test_a_bad_recording_is_named_and_the_rest_are_done(detector_file):
    with pytest.warns(ff.AudioWarning, match="absent.wav"):
        found = ff.load(detector_file).set_params(on_error="skip").detect(["absent.wav", CLIP])
    assert found[0] is None
    assert len(found[1]) == len(TRUTH)


def test_a_model_of_another_task_says_what_to_use(detector, model):
    with pytest.raises(ff.ModelFileError, match="use detect"):
        detector.model_.predict_proba([CLIP])
    with pytest.raises(ff.ModelFileError, match="--task events"):
        model.model_.detect([CLIP])


@pytest.mark.parametrize(
    ("length", "gap", "rate"), [(0.03, 0.2, RATE), (20, 50, RATE), (8, 30, 250)]
)
def test_the_window_follows_the_length_of_the_events(length, gap, rate):
    def scene(count, seed):
        return recording(in_turns(count, gap), gap * (count + 1), seed, length, rate)

    (clip, events), (unseen, truth) = scene(12 if length < 20 else 4, 0), scene(4, 1)
    detector = ff.AudioDetector(settings=QUICK).fit([clip], [events])
    assert_found(detector.detect([unseen])[0], truth, 0.4 * length)


def test_calls_that_nobody_annotated_are_listed_and_not_learned_as_background(tmp_path):
    paths, labels, missed = [tmp_path / f"{index}.wav" for index in range(6)], [], set()
    for index, path in enumerate(paths):
        clip, events = recording(in_turns(6), 13, seed=index)
        sf.write(path, *clip)
        lost = events.pop(index)
        labels.append(events)
        missed.add((str(path), round(lost.start), lost.label))
    detector = ff.AudioDetector(settings=QUICK).fit(paths, labels)
    assert {(name, round(x.start), x.label) for name, x in detector.unannotated_} == missed
    found = detector.detect([CLIP])[0]
    assert_found(found, TRUTH, 0.15)
    assert min(event.probability for event in found) > 0.8


def test_moments_are_widened():
    moments = [ff.Event(x.start + 0.25, x.start + 0.25, x.label) for x in TRUTH]
    detector = ff.AudioDetector(settings=QUICK).fit([CLIP], [moments])
    clip, truth = recording(in_turns(4), 9, seed=5)
    assert_found(detector.detect([clip])[0], truth, 0.35)


def test_a_sound_moved_to_the_background_is_no_longer_found(detector):
    def lookalike(seed):
        return np.pad(call("wren", np.random.default_rng(seed))[::-1], 4000), RATE

    assert detector.detect([lookalike(9)], 0.1)[0]
    clips, labels = examples()
    wrong = [lookalike(seed) for seed in range(3)]
    corrected = ff.AudioDetector(settings=QUICK).fit(clips + wrong, labels + ["Background"] * 3)
    assert corrected.detect([lookalike(9)]) == [[]]
    assert_found(corrected.detect([CLIP])[0], TRUTH, 0.15)


def test_a_fitted_encoder_can_be_shared():
    encoder = ff.AudioEncoder(settings={"n_atoms": 8, "n_patches": 1000}).fit([CLIP])
    detector = ff.AudioDetector(encoder=encoder, settings={"copies": 1}).fit(*examples())
    assert_found(detector.detect([CLIP])[0], TRUTH, 0.2)


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (["background"], {}, "no event to learn"),
        ([[]], {}, "no event to learn"),
        ([[(1, 2, "wren")]], {}, "ff.Event"),
        ([None], {}, "ff.Event"),
        ([[ff.Event(2, 1, "wren")]], {}, "in that order"),
        ([[ff.Event(np.nan, 1, "wren")]], {}, "in that order"),
        (["wren"], {"preset": "cnn"}, "preset of patches"),
        (["wren"], {"preset": "wuelfing"}, "mel or stft"),
    ],
)
def test_what_cannot_be_learned_is_refused_with_the_reason(labels, options, message):
    with pytest.raises(ff.FastfeatError, match=message):
        ff.AudioDetector(**options).fit([CLIP], labels)
