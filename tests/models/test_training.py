"""The rules of the trainer, and ridge as it streams."""

import tracemalloc

import numpy as np
import pytest

import fastfeat as ff
from fastfeat.model import ridge_head
from fastfeat.model.classes import ClassTargets
from fastfeat.model.examples import Example
from fastfeat.model.settings import resolve
from tests import sounds
from tests.sounds import RATE, TINY


def blobs(labels, seed, n_features=300, apart=0.25):
    centres = apart * np.random.default_rng(0).standard_normal((50, n_features))
    noise = np.random.default_rng(seed).standard_normal((len(labels), n_features))
    return (centres[labels] + noise).astype(np.float32)


def examples_of(rows):
    """Yield an example for each row, with a fifth of them in fold 0, at the end."""
    one, first = np.ones(1), np.zeros(1, int)
    for clip, row in enumerate(rows):
        fold = 4 - 5 * clip // len(rows)
        yield Example(row[None].copy(), one, first, first, clip, clip=clip, unit=clip, fold=fold)


def head_for(labels, rows, **settings):
    targets, settings = ClassTargets.of(labels), resolve("default", settings)
    scorer, held = ridge_head.RidgeFit(targets, settings, ff.Runner()).run(examples_of(rows))
    sample = list(examples_of(rows[:: len(rows) // 50 + 1]))
    return targets.head(scorer, held, np.arange(len(labels)), sample, settings)


def probabilities(head, rows):
    return head.answer(head.values(rows).astype(float)).probabilities


def test_streaming_gives_the_head_that_holding_every_row_gives(monkeypatch):
    labels = np.arange(1500) % 5
    rows, unseen = blobs(labels, 1, 40), blobs(labels, 2, 40)
    whole = head_for(labels, rows, alpha=0.1)
    monkeypatch.setattr(ridge_head, "BLOCK_ROWS", 100)
    monkeypatch.setattr(ridge_head, "RowRidge", spy := Spy(ridge_head.RowRidge))
    streamed = head_for(labels, rows, alpha=0.1)
    assert spy.most_rows == 300
    np.testing.assert_allclose(streamed.scorer(unseen), whole.scorer(unseen), atol=2e-3)
    assert streamed.sharpness == pytest.approx(whole.sharpness, rel=0.2)


class Spy:
    def __init__(self, function):
        self.function, self.most_rows = function, 0

    def __call__(self, blocks):
        self.most_rows = max(self.most_rows, sum(map(len, blocks)))
        return self.function(blocks)


def test_the_memory_of_streaming_does_not_hold_the_rows(monkeypatch):
    monkeypatch.setattr(ridge_head, "BLOCK_ROWS", 64)
    labels = np.arange(12_000) % 2
    rows = blobs(labels, 1, 400)
    fit = ridge_head.RidgeFit(ClassTargets.of(labels), resolve("default"), ff.Runner())
    tracemalloc.start()
    try:
        fit.run(examples_of(rows))
        assert tracemalloc.get_traced_memory()[1] < rows.nbytes / 3
    finally:
        tracemalloc.stop()


def test_clips_stream_through_the_whole_trainer(monkeypatch):
    monkeypatch.setattr(ridge_head, "BLOCK_ROWS", 8)
    settings = {**TINY, "n_atoms": 4, "views": [{"grid": [2, 1], "patch_shape": [4, 4]}]}
    model = ff.AudioClassifier(settings=settings).fit(*sounds.clips(15, 0, 0.5))
    assert model.model_.head.counts.tolist() == [15] * 3
    assert model.score(*sounds.clips(4, 1, 0.5)) == 1


def test_probabilities_are_calibrated_with_many_classes_of_few_clips():
    labels = np.arange(500) % 50
    head = head_for(labels, blobs(labels, 1, apart=0.4))
    found = probabilities(head, blobs(np.tile(labels, 4), 2, apart=0.4))
    right = np.mean(found.argmax(axis=1) == np.tile(labels, 4))
    assert 0.6 < right == pytest.approx(found.max(axis=1).mean(), abs=0.04)


def test_a_rare_class_is_found_as_often_beside_a_large_one():
    def recall(n_common, seed):
        labels = np.array([1] * 3 + [0] * n_common)
        head = head_for(labels, blobs(labels, seed, 1000, 0.15))
        found = probabilities(head, blobs(np.arange(200) % 2, 99, 1000, 0.15)).argmax(axis=1)
        return found[1::2].mean(), 1 - found[::2].mean()

    even, uneven = (np.mean([recall(n, seed) for seed in range(4)], axis=0) for n in (3, 270))
    assert uneven[0] > even[0] - 0.1
    assert uneven[1] > even[1] - 0.1


def test_classes_count_equally_where_they_overlap():
    labels = np.random.default_rng(0).permutation([1] * 100 + [0] * 900)
    head = head_for(labels, blobs(labels, 1, 4, 0.5))
    between = blobs(np.arange(2000) % 2, 2, 4, 0.5)
    assert head.scorer(between).argmax(axis=1).mean() == pytest.approx(0.5, abs=0.06)


def test_probabilities_are_calibrated_for_groups_that_were_never_seen():
    # Each group is one colour of noise with a random label, so nothing carries over to a new group.
    rng, clips = np.random.default_rng(0), []
    for _ in range(16):
        clips += [(part, RATE) for part in np.split(sounds.coloured_noise(rng, 2), 4)]
    labels, groups = np.repeat(rng.permutation(16) % 2, 4), np.repeat(range(16), 4)
    model = ff.AudioClassifier(settings={**TINY, "copies": 0})
    assert model.fit(clips, labels).predict_proba(clips).max(axis=1).mean() > 0.85
    assert model.fit(clips, labels, groups).predict_proba(clips).max(axis=1).mean() < 0.75


def test_networks_are_calibrated_on_clips_that_they_have_not_seen():
    rng = np.random.default_rng(0)
    clips, labels = [(sounds.coloured_noise(rng, 0.5), RATE) for _ in range(40)], [0, 1] * 20
    settings = {"maps": [16], "n_frames": 16, "centering": 0.0, "dropout": 0.0, "withheld": 0.3}
    model = ff.AudioClassifier("cnn", settings={**settings, "max_epochs": 60}).fit(clips, labels)
    assert model.predict_proba(clips).max(axis=1).mean() < 0.7  # since the labels are random


def test_kinds_of_view_can_mix(tmp_path):
    network = {"features": "networks", "maps": [4], "widths": 3, "hops": 2, "n_frames": 12}
    views = [{"patch_shape": [4, 4], **TINY}, {**network, "max_epochs": 3, "pooling": None}]
    model = ff.AudioClassifier(settings={"views": views}).fit(*sounds.clips(6, 0))
    model.save(tmp_path / "mixed.ffm")
    assert ff.load(tmp_path / "mixed.ffm").score(*sounds.clips(3, 1)) == 1
    assert model.model_.encoder.n_features == 16 * 6 * 2 + 4 * 5


def test_identical_audio_under_two_labels_is_named():
    clips, labels = sounds.clips(2, 0)
    with pytest.warns(ff.AudioWarning, match="clip 0 and clip 6 hold the same audio"):
        ff.AudioClassifier(settings=TINY).fit([*clips, clips[0]], [*labels, "hum"])


def test_the_same_warning_for_many_clips_ends_in_a_count(model_file):
    model = ff.load(model_file).set_params(on_error="skip")
    with pytest.warns(ff.AudioWarning) as caught:
        model.predict([f"{number}.wav" for number in range(40)])
    assert len(caught) == 11
    assert "the same for 29 more" in str(caught[-1].message)
