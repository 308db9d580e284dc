"""Detectors on soundscapes, birds and words: python -m bench.events FOLDER --soundscapes DIR.

FOLDER has nips4b_events.csv and speech_commands.csv. DIR has the folders `all`, `first` and
`rest`, each with `train/`, `scene.flac` and `truth.csv`. They share their training folder, and the
scenes `first` and `rest` share no sound.
"""

from __future__ import annotations

import time
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
import numpy as np
import soundfile as sf

import fastfeat as ff
from bench.experiments import Experiment, options, percent
from bench.pages import rough
from bench.provenance import DETECTORS
from bench.scale import measure
from fastfeat.audio.activity import heard_spans
from fastfeat.audio.band import Band
from fastfeat.data.dataset import Dataset
from fastfeat.model.events.metrics import TOLERANCE_SECONDS, EventMetrics, matches, scan_labelled
from fastfeat.model.settings import resolve
from fastfeat.model.training import Recipe, train
from fastfeat.parallel.cache import digest

RATE, BLOCK = 16_000, 320
WORDS = [("yes", "no", "up", "down"), ("left", "right", "on", "off"), ("go", "stop", "on", "down")]
FIGURES = ("precision", "recall", "f1", "average_precision", "segment_f1")


def trained(data: Dataset) -> ff.Model:
    return train(Recipe.of(task="events"), replace(data, task="events"), ff.Runner())


def scored(model: ff.Model, data: Dataset) -> dict[str, float]:
    metrics = EventMetrics.of(scan_labelled(model.detector(), data, ff.Runner()))
    return {name: getattr(metrics, name) for name in (*FIGURES, "false_alarms_per_hour")}


def scene(folder: Path) -> Dataset:
    return ff.read_dataset(folder / "truth.csv", task="events")


def corrected(model: ff.Model, examples: Dataset, first: Dataset) -> ff.Model:
    """Add each detection in a scene to the examples: as it is if it is right, or as background."""
    pairs = list(matches(first.labels[0], model.detect(first.clips)[0] or [], TOLERANCE_SECONDS))
    margin = (model.encoder.settings.window_seconds or 0) / 2  # as in `detect --clips`
    clips = [ff.Excerpt(first.clips[0], max(0, x.start - margin), x.end + margin) for x, _ in pairs]
    labels = [found.label if true else "background" for found, true in pairs]
    return trained(Dataset.joined([examples, Dataset.of(clips, labels)]))


def birds(manifest: Path) -> dict[str, float]:
    data = ff.read_dataset(manifest, task="events")
    return scored(trained(data.select(["train"])), data.select(["test"]))


def words(manifest: Path, wanted: tuple[str, ...]) -> dict[str, float]:
    """Stream all the test clips, in a random order and with short pauses, under faint hiss."""
    data, rng = ff.read_dataset(manifest), np.random.default_rng(0)
    data = replace(data, labels=[x if x in wanted else "background" for x in data.labels])
    model, test = trained(data.select(["train"])), data.select(["test"])
    parts, truth, now = [], [], 0.0
    for index in rng.permutation(len(test)):
        samples = ff.read_audio(test.clips[index], RATE)[0]
        start, end = heard_spans(samples, Band(RATE, 7200)).ravel()[[0, -1]] / RATE
        truth.append(ff.Event(now + start, now + end, test.labels[index]))
        parts.append(np.pad(samples, (0, round(RATE * rng.uniform(0.2, 1)))))
        now += len(parts[-1]) / RATE
    audio = np.concatenate(parts)
    audio += 1e-3 * rng.standard_normal(len(audio), np.float32)
    arrivals, share = streamed(model, audio)
    pairs = matches([x for x in truth if x.label in wanted], list(arrivals), TOLERANCE_SECONDS)
    delays = [arrivals[found] - true.end for found, true in pairs if true]
    live = {"median_delay": np.median(delays), "longest_delay": max(delays), "core_share": share}
    return scored(model, Dataset.of([(audio, RATE)], [truth])) | live


def streamed(model: ff.Model, audio: Any) -> tuple[dict[ff.Event, float], float]:
    """Return when each event came out of a stream of 20 ms blocks, and the share of a core used."""
    stream, arrivals, started = model.stream(RATE), {}, time.process_time()
    for start in range(0, len(audio), BLOCK):
        events = stream.push(audio[start : start + BLOCK])
        arrivals.update(dict.fromkeys(events, (start + BLOCK) / RATE))
    return arrivals, (time.process_time() - started) * RATE / len(audio)


def speeds(model: ff.Model, folder: Path) -> dict[str, Any]:
    audio = ff.read_audio(ff.Excerpt(folder / "scene.flac", 0, 600), RATE)[0]
    found: dict[str, Any] = {"core_share": streamed(model, audio)[1]}
    with TemporaryDirectory() as scratch:
        model.save(saved := Path(scratch, "model.ffm"))
        for minutes in (10, 600):
            with sf.SoundFile(path := Path(scratch, "long.wav"), "w", RATE, 1) as file:
                for _ in range(minutes // 10):
                    file.write(audio)
            found[str(minutes)] = measure("-m", "fastfeat", "detect", saved, path, "-j1", "-q")
        training = folder / "train", "--task=events", "-q", "-o", saved
        found["train"] = measure("-m", "fastfeat", "train", *training)
        return found | {"model_megabytes": saved.stat().st_size / 2**20}


@click.command()
@options
@click.option("--soundscapes", type=click.Path(exists=True, path_type=Path), required=True)
def main(data: str, repeats: int, out: Path, publish: bool, soundscapes: Path) -> None:
    """Run nothing beside it. Run it again to resume."""
    speech = Path(data, "speech_commands.csv")
    experiment = Experiment("events", str(speech), out, publish, DETECTORS)
    run = {"settings": digest(resolve("default", task="events").to_json())[:8]}
    whole, first, rest = (soundscapes / name for name in ("all", "first", "rest"))
    examples = ff.read_dataset(whole / "train", task="events")
    model = cache(partial(trained, examples))
    jobs = {
        "Five sounds, five examples of each": lambda: scored(model(), scene(whole)),
        "The same, on a part of the scene": lambda: scored(model(), scene(rest)),
        "That part, after correcting the other part's clips": lambda: scored(
            corrected(model(), examples, scene(first)), scene(rest)
        ),
        "NIPS4B, 87 calls and songs": partial(birds, Path(data, "nips4b_events.csv")),
        **{f"Words: {', '.join(own)}": partial(words, speech, own) for own in WORDS},
    }
    results = {name: experiment.result({**run, "part": name}, job) for name, job in jobs.items()}
    header = ["Task", "Precision", "Recall", "F1", "Average precision", "F1 of seconds"]
    rows = [
        [name, *(percent(one[x]) for x in FIGURES), f"{one['false_alarms_per_hour']:,.0f}"]
        for name, one in results.items()
    ]
    experiment.table("events", [*header, "False alarms an hour"], rows)

    found = experiment.result({**run, "part": "speed"}, lambda: speeds(model(), whole))
    spoken = [one for one in results.values() if "median_delay" in one]
    median, longest = (max(one[x] for one in spoken) for x in ("median_delay", "longest_delay"))
    rows = [
        [name, f"{rough(found[key]['seconds'])} s and {found[key]['megabytes']} MB"]
        for name, key in [
            ("Training on the five sounds", "train"),
            ("Scanning ten minutes of WAV on one core", "10"),
            ("Scanning ten hours of WAV on one core", "600"),
        ]
    ]
    rows += [
        ["The model file", f"{rough(found['model_megabytes'])} MB"],
        ["A stream of 20 ms blocks", f"{rough(100 * found['core_share'])}% of a core"],
        ["From a word's end to its event", f"{median:.2f} s as a rule, {longest:.2f} s at most"],
    ]
    experiment.table("events-speed", ["Job", "Cost"], rows)


if __name__ == "__main__":
    main()
