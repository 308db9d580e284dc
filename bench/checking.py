"""What `fastfeat check` finds, and its time against `train`: python -m bench.checking FOLDER.

FOLDER has the manifests esc50.csv and gtzan7.csv.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
import numpy as np
import scipy
import soundfile as sf
import soxr

import fastfeat as ff
from bench.experiments import NOT_RUN, Experiment, options, settings_key
from bench.scale import Inputs, measure
from fastfeat.data.dataset import Dataset
from fastfeat.evaluation.checking.run import check_data
from fastfeat.parallel.runner import Runner

N_CLASSES, N_PLANTED, FIRST = 10, 10, 15
_RATE = 4000  # for confirming; a low one forgives some drift
_SPEEDS, _FINER = np.linspace(0.975, 1.025, 51), np.linspace(-0.001, 0.001, 21)
_CONFIRMED = 0.5

# The extension, and what is done to the samples and the rate.
ALTERATIONS: list[tuple[str, Callable[[Any, int], tuple[Any, int]]]] = [
    ("mp3", lambda x, rate: (x, rate)),
    ("wav", lambda x, rate: (x / 10, rate)),
    ("flac", lambda x, rate: (x[: len(x) * 3 // 5], rate)),
    ("ogg", lambda x, rate: (soxr.resample(x, rate, 11_025), 11_025)),
    ("mp3", lambda x, rate: (np.trim_zeros(x.round(3))[rate // 10 : -rate // 20] / 3, rate)),
]


def planted(data: Dataset, seed: int) -> dict[str, int]:
    """Check ten classes as they are, and then with wrong labels and altered copies among them."""
    rng, runner = np.random.default_rng(seed), Runner()
    names = rng.choice(sorted(set(data.labels)), N_CLASSES, replace=False).tolist()
    part = data.take(np.flatnonzero(np.isin(data.labels, names)))
    clips, labels = list(part.clips), list(part.labels)
    wrong, copied = rng.choice(len(part), (2, N_PLANTED), replace=False).tolist()
    for row in wrong:
        labels[row] = str(rng.choice([name for name in names if name != labels[row]]))
    with TemporaryDirectory() as folder:
        for index, row in enumerate(copied):
            suffix, alter = ALTERATIONS[index % len(ALTERATIONS)]
            samples, rate = ff.read_audio(clips[row], None)
            clips.append(f"{folder}/{'x' * (index + 1)}.{suffix}")
            labels.append(labels[row])
            sf.write(clips[-1], *alter(0.8 * samples / np.abs(samples).max(), rate))
        check = check_data(Dataset.of(clips, labels), runner)
    clean = check_data(Dataset.of(part.clips, part.labels), runner)
    runner.release()
    assert len(check.data) == len(clips)
    first = [one for one in check.of_kind("label")[:FIRST] if one.rows[0] in wrong]
    sets = [set(one.rows) for one in check.of_kind("duplicate")]
    pairs = [{row, len(part) + index} for index, row in enumerate(copied)]
    return {
        "labels": len(first),
        "suggestions": sum(one.suggestion == part.labels[one.rows[0]] for one in first),
        "copies": sum(any(pair <= own for own in sets) for pair in pairs),
        "doubted when clean": len(clean.of_kind("label")),
    }


def repeated(data: Dataset) -> dict[str, Any]:
    """Find the copies, and confirm each against the first of its set without fastfeat's help."""
    runner = Runner()
    check = check_data(data, runner)
    runner.release()
    sets = [[check.data.clips[row] for row in one.rows] for one in check.of_kind("duplicate")]
    peaks = [cross_correlation(first, other) for first, *others in sets for other in others]
    return {
        "sets": [[Path(str(clip)).stem for clip in own] for own in sets],
        "pairs": len(peaks),
        "confirmed": sum(peak >= _CONFIRMED for peak in peaks),
        "lowest": round(min(peaks), 2),
        "highest of neighbours": round(max(map(cross_correlation, *unrelated(data, sets))), 2),
    }


def unrelated(data: Dataset, sets: list[list[Any]]) -> tuple[list[Any], list[Any]]:
    """Return for comparison some neighbouring clips, which are mostly by one artist."""
    others = sorted(set(data.clips).difference(*sets))
    return others[:-1:30], others[1::30]


def cross_correlation(first: Any, second: Any) -> float:
    """Return the best normalised cross-correlation of two middle seconds, over lags and speeds."""
    one, other = (ff.read_audio(clip, _RATE)[0].astype(float) for clip in (first, second))
    middle, before = one[len(one) // 2 - _RATE :][: 2 * _RATE], np.r_[0, np.cumsum(other**2)]
    analytic = scipy.signal.hilbert(other)

    def peak(speed: float) -> float:
        piece = soxr.resample(middle, 1, speed)
        energies = (before[len(piece) :] - before[: -len(piece)]).clip(1e-9) * (piece @ piece)
        products = scipy.signal.correlate(analytic, piece, "valid", "fft")
        return float((np.abs(products) / np.sqrt(energies)).max())

    return max(map(peak, max(_SPEEDS, key=peak) + _FINER))


def times(data: Callable[[], Any]) -> dict[str, Any]:
    """Run each command in a new process."""
    command = ["-m", "fastfeat"]
    with TemporaryDirectory() as folder:
        train = measure(*command, "train", data(), "-q", "--split=all", "-o", f"{folder}/m.ffm")
    return {"train": train, "check": measure(*command, "check", data(), "-q")}


@click.command()
@options
@click.option("--large", is_flag=True, help="Also time 30,000 clips of 1 s.")
@click.option("--scratch", type=Path, default=Path("results/scale"), help="Needs 2 GB for those.")
def main(data: str, repeats: int, out: Path, publish: bool, large: bool, scratch: Path) -> None:
    """Run nothing beside it. Run it again to resume."""
    sounds, music = (str(Path(data, f"{name}.csv")) for name in ("esc50", "gtzan7"))
    run, experiment = (
        {"settings": settings_key("default")},
        Experiment("checking", sounds, out, publish),
    )
    rows = []
    for seed in range(max(3, repeats)):
        found = experiment.result({**run, "seed": seed}, partial(planted, experiment.data, seed))
        rows.append([seed, *found.values()])
    header = [f"Wrong labels in the first {FIRST}", "With the right suggestion", "Copies found"]
    experiment.table("checking-planted", ["Draw", *header, "Labels doubted before planting"], rows)

    songs = ff.read_dataset(music)
    found = experiment.result({**run, "part": "repeated"}, partial(repeated, songs))
    header = [
        "Pairs found",
        "Confirmed",
        "Lowest correlation",
        "Highest of other neighbouring clips",
    ]
    experiment.table("checking-repeated", header, [list(found.values())[1:]])

    def many() -> Path:
        return Inputs(songs.clips, songs.labels, scratch).library("30000", 30_000, 1)

    rows = []
    jobs = {"gtzan7, 700 clips of 30 s": lambda: music, "30,000 clips of 1 s": many}
    for name, source in jobs.items():
        job = {**run, "job": name, "part": "time"}
        if source is many and not (large or experiment.has(job)):
            rows.append([name, *[NOT_RUN] * 4])
            continue
        train, check = experiment.result(job, partial(times, source)).values()
        ratio = f"{check['seconds'] / train['seconds']:.2f}"
        rows.append([name, train["seconds"], check["seconds"], ratio, check["megabytes"]])
    header = ["Data", "`train`, seconds", "`check`, seconds", "Ratio", "`check`, peak MB"]
    experiment.table("checking-time", header, rows)


if __name__ == "__main__":
    main()
