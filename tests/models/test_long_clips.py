"""Which audio counts, in clips that are longer than a segment."""

import numpy as np
import pytest

import fastfeat as ff
from tests import sounds
from tests.sounds import KINDS, RATE, TINY


def fit(clips, labels, **settings):
    return ff.AudioClassifier(settings=TINY | settings).fit(clips, labels)


@pytest.mark.parametrize("gap_db", [43, 60])
@pytest.mark.parametrize("kind", ["chirp", "hum"])
def test_one_loud_second_does_not_overrule_the_rest(kind, gap_db, model):
    rng = np.random.default_rng(0)
    samples = sounds.sound(kind, rng, 20)
    samples[RATE : 2 * RATE] += sounds.sound("clicks", rng) * 3 * 10 ** (gap_db / 20)
    assert model.predict([(samples, RATE)]) == kind


def buried(kinds, seed, seconds):
    """A short sound at a random place in a long hiss."""
    rng, clips = np.random.default_rng(seed), []
    for kind in kinds:
        samples = rng.normal(0, 0.02, seconds * RATE)
        if kind != "nothing":
            samples[rng.integers(len(samples) - RATE) :][: RATE // 2] += sounds.sound(
                kind, rng, 0.5
            )
        clips.append((samples, RATE))
    return clips, list(kinds)


def test_a_short_event_in_a_long_steady_clip_is_learned():
    kinds = (*KINDS, "nothing")
    model = fit(*buried(kinds * 4, 0, 16), max_segment_seconds=1, max_training_seconds=3)
    assert model.score(*buried(kinds * 3, 1, 16)) == 1


def test_a_model_of_tidy_clips_hears_a_short_event_in_a_long_steady_clip():
    clips, labels = sounds.clips(6, 0, 0.5)
    model = fit(
        *zip(*((c, x) for c, x in zip(clips, labels, strict=True) if x != "hum"), strict=True)
    )
    assert model.score(*buried(("chirp", "clicks") * 5, 1, 20)) >= 0.8


@pytest.mark.parametrize("owner", [0, 1])
def test_a_class_of_one_file_is_trained_on_all_of_its_length(owner):
    # Six evenly spaced segments of five seconds would miss the hum.
    rng, kinds = np.random.default_rng(0), [["chirp"] * 24, ["clicks"] * 24]
    kinds[owner][3] = kinds[owner][16] = "hum"
    clips = [(np.concatenate([sounds.sound(x, rng, 5) for x in own]), RATE) for own in kinds]
    hums = [(sounds.sound("hum", rng, 5), RATE) for _ in range(3)]
    # One clip a class would justify two thirds at most; held-out stretches justify more.
    assert fit(clips, [0, 1], n_atoms=8).predict_proba(hums)[:, owner].mean() > 0.7


def test_a_clip_too_long_to_hold_gives_the_same_model(monkeypatch):
    clips, labels = sounds.clips(2, 0, 4)
    held = fit(clips, labels, segment_seconds=1).predict_proba(clips)
    monkeypatch.setattr("fastfeat.audio.salience._HELD_SAMPLES", RATE)
    assert np.array_equal(fit(clips, labels, segment_seconds=1).predict_proba(clips), held)
