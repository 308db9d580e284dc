"""Calls that any detector can learn, and recordings that hold them at known times."""

import numpy as np

import fastfeat as ff

RATE = 16_000
QUICK = {"n_atoms": 16, "n_patches": 2000, "copies": 1, "shrink": [2, 1]}
QUICK["views"] = [{"patch_shape": [5, 5], "floor_db": 60.0}, {"patch_shape": [3, 6]}]


def call(label, rng, seconds=0.5, rate=RATE):
    time = np.arange(round(seconds * rng.uniform(0.9, 1.1) * rate)) / rate
    key = rng.uniform(0.95, 1.05) * rate / RATE
    if label == "wren":
        wave = np.sin(2 * np.pi * np.cumsum(key * (3000 + 1500 * (8 * time % 1))) / rate)
    else:
        wave = sum(np.sin(2 * np.pi * 300 * key * k * time) / k for k in (1, 2, 3))
    return 0.2 * wave * np.minimum(1, 20 * np.minimum(time, time[::-1]) / seconds)


def recording(starts, seconds, seed, length=0.5, rate=RATE):
    """Return hiss with a call at each (time, label), and the events."""
    rng = np.random.default_rng(seed)
    samples, events = 0.01 * rng.standard_normal(round(seconds * rate)), []
    for start, label in starts:
        sound = call(label, rng, length, rate)
        samples[round(start * rate) :][: len(sound)] += sound
        events.append(ff.Event(start, start + len(sound) / rate, label))
    return (samples.astype(np.float32), rate), events


def in_turns(count, gap=2.0):
    return [(gap * (index + 0.5), ("wren", "owl")[index % 2]) for index in range(count)]


def examples(count=4, seed=0):
    rng, labels = np.random.default_rng(seed), ["wren", "owl"] * count
    return [(np.pad(call(label, rng), 2000), RATE) for label in labels], labels


def assert_found(events, truth, slack):
    assert [event.label for event in events] == [event.label for event in truth]
    times = [[(event.start, event.end) for event in side] for side in (events, truth)]
    np.testing.assert_allclose(*times, atol=slack)
