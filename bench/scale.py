"""Time and peak memory of whole commands, from small to large: python -m bench.scale FOLDER.

FOLDER has a subfolder of 30 s clips for each class. The large inputs are made from those clips.
"""

from __future__ import annotations

import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import click
import numpy as np
import psutil
import soundfile as sf
import soxr

import fastfeat as ff
from bench.experiments import NOT_RUN, Experiment, options, settings_key
from bench.pages import rough
from bench.provenance import COMMANDS

RATE = 22_050
_SAMPLE_SECONDS, _SAMPLES_PER_SEARCH = 0.01, 20  # searching for helpers costs far more
_LIBROSA = "import sys, librosa; librosa.feature.mfcc(y=librosa.load(sys.argv[1])[0])"


def measure(*arguments: Any, runs: int = 1) -> dict[str, float]:
    """Run Python in a new process; return the seconds and peak megabytes of its fastest run."""
    found = []
    for _ in range(runs):
        started = time.perf_counter()
        child = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
        with ThreadPoolExecutor(1) as pool:
            peak = pool.submit(_peak_bytes, psutil.Process(child.pid), done := threading.Event())
            try:
                status = child.wait()
            finally:
                done.set()
            assert status == 0
            found.append((time.perf_counter() - started, peak.result() / 2**20))
    seconds, megabytes = min(found)
    return {"seconds": round(seconds, 2), "megabytes": round(megabytes)}


def _peak_bytes(root: psutil.Process, done: threading.Event) -> int:
    """Return the peak of the resident memory of a process and its descendants, summed."""
    peak, tree = 0, [root]
    while True:
        # Search, then wait: until a new helper has started its program, it shows its parent's size.
        with suppress(psutil.NoSuchProcess):
            tree = [root, *root.children(recursive=True)]
        for _ in range(_SAMPLES_PER_SEARCH):
            if done.wait(_SAMPLE_SECONDS):
                return peak
            peak = max(peak, sum(map(_resident_bytes, tree)))


def _resident_bytes(process: psutil.Process) -> int:
    try:
        return process.memory_info().rss
    except psutil.NoSuchProcess:
        return 0


class Inputs:
    """Writes each input when it is first needed."""

    def __init__(self, clips: list[Any], labels: list[str], folder: Path) -> None:
        self.clips, self.labels, self.folder = clips, labels, folder
        folder.mkdir(parents=True, exist_ok=True)

    def made(self, name: str, write: Callable[[Path], None]) -> Path:
        path, draft = self.folder / name, self.folder / f"draft-{name}"
        if not path.exists():
            write(draft)
            draft.rename(path)
        return path

    def recording(self, name: str, minutes: float, rate: int = RATE, channels: int = 1) -> Path:
        def write(path: Path) -> None:
            songs = [ff.read_audio(clip, rate)[0][: 30 * rate] for clip in self.clips[::35]]
            with sf.SoundFile(path, "w", rate, channels) as file:
                for song in islice(cycle(songs), max(1, round(2 * minutes))):
                    part = 0.5 * song[: round(60 * minutes * rate)]
                    file.write(np.column_stack([np.roll(part, 9 * c) for c in range(channels)]))

        return self.made(name, write)

    def library(self, name: str, count: int, seconds: float) -> Path:
        """Write `count` different WAV files: the clips, at slightly different speeds."""

        def write(folder: Path) -> None:
            fastest = 1.1 + 0.002 * count / len(self.clips)
            for first, (clip, label) in enumerate(zip(self.clips, self.labels, strict=True)):
                (folder / label).mkdir(parents=True, exist_ok=True)
                samples = ff.read_audio(clip)[0][: round(fastest * seconds * RATE)]
                for index in range(first, count, len(self.clips)):
                    speed = 1 + 0.002 * (index // len(self.clips))
                    copy = soxr.resample(samples, speed, 1, "QQ")[: round(seconds * RATE)]
                    sf.write(folder / label / f"{index}.wav", 0.5 * copy, RATE)

        return self.made(name, write)


@click.command()
@options
@click.option("--scratch", type=Path, default=Path("results/scale"), help="Needs 17 GB.")
@click.option("--only", default="", help="Run just the jobs whose names hold this.")
@click.option("--prepare", is_flag=True, help="Write the inputs, and time nothing.")
def main(
    data: str, repeats: int, out: Path, publish: bool, scratch: Path, only: str, prepare: bool
) -> None:
    """Run nothing beside it. Run it again to resume."""
    experiment = Experiment("scale", data, out, publish, COMMANDS)
    make = Inputs(experiment.data.clips, experiment.data.labels, scratch)
    model, brief, other = (scratch / f"{name}.ffm" for name in ("model", "brief", "other"))
    train, predict = ["-m", "fastfeat", "train", "-q"], ["-m", "fastfeat", "predict", "-q", model]
    clip, count = experiment.data.clips[0], len(experiment.data.clips)
    short = partial(make.library, "short", 10_000, 1)
    many = partial(make.library, "many", 100_000, 1)
    jobs: dict[str, Callable[[], list[Any]]] = {
        f"`train`, the {count} Ogg clips": lambda: [*train, data, "-o", model],
        "`train`, the same on one core": lambda: [*train, data, "-o", other, "--jobs=1"],
        "`train`, 700 WAV clips": lambda: [*train, make.library("700", 700, 30), "-o", other],
        "`train`, 7,000 WAV clips": lambda: [*train, make.library("7000", 7000, 30), "-o", other],
        "`train`, 10,000 clips of 1 s": lambda: [*train, short(), "-o", brief],
        "`predict`, those 10,000 clips": lambda: [*predict[:-1], brief, short()],
        "`predict`, those on one core": lambda: [*predict[:-1], brief, short(), "--jobs=1"],
        "`train`, 100,000 clips of 1 s": lambda: [*train, many(), "-o", other],
        f"`predict`, the {count} Ogg clips": lambda: [*predict, data],
        "`predict`, the same on one core": lambda: [*predict, data, "--jobs=1"],
        "`predict`, one Ogg clip": lambda: [*predict, clip],
        "librosa: load that clip and take its MFCCs": lambda: ["-c", _LIBROSA, clip],
        "`predict`, 5 minutes of stereo MP3": lambda: [
            *predict,
            make.recording("song.mp3", 5, 44_100, 2),
        ],
        "`predict`, 10 minutes of FLAC": lambda: [*predict, make.recording("short.flac", 10)],
        "`predict`, 1 hour of FLAC": lambda: [*predict, make.recording("hour.flac", 60)],
        "`predict`, 10 hours of FLAC": lambda: [*predict, make.recording("night.flac", 600)],
        "`demo`": lambda: ["-m", "fastfeat", "demo", "-q"],
        "`--help`": lambda: ["-m", "fastfeat", "--help"],
    }
    rows = []
    for name, command in jobs.items():
        run = {"job": name, "settings": settings_key("default"), "memory": "process tree"}
        if only in name and prepare:
            command()
        elif only in name or experiment.has(run):
            runs = max(repeats, 3 if "one Ogg" in name or "librosa" in name else 1)
            result = experiment.result(run, lambda c=command, r=runs: measure(*c(), runs=r))
            rows.append([name, rough(result["seconds"]), rough(result["megabytes"])])
        else:
            rows.append([name, NOT_RUN, NOT_RUN])
    if not prepare:
        experiment.table("scale", ["Command", "Seconds", "Peak MB"], rows)


if __name__ == "__main__":
    main()
