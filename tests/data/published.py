"""Small imitations of public data sets, in their own layouts, with the audio of tests/sounds.py.

Each builder fills a folder and returns a `Published`. `BUILDERS` holds them all.
"""

import csv
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import soundfile as sf

from fastfeat.data.events import Event
from tests import sounds

PER_CLASS = 6


@dataclass(frozen=True)
class Published:
    """What a user gives as DATA, the label of each file, and the options of the one message."""

    data: str
    labels: dict[Path, object]
    task: str = "classes"
    options: dict[str, str] = field(default_factory=dict)


def _clips(seconds=0.5):
    """Yield each clip's number, the number of its kind, its kind and its samples."""
    pairs, kinds = sounds.clips(PER_CLASS, 0, seconds)
    for index, ((samples, _), kind) in enumerate(zip(pairs, kinds, strict=True)):
        yield index, sounds.KINDS.index(kind), kind, samples


def _save(path, samples):
    path.parent.mkdir(parents=True, exist_ok=True)
    sf.write(path, samples, sounds.RATE)
    return path


def _table(path, header, rows, delimiter=","):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, delimiter=delimiter, lineterminator="\n")
        writer.writerows([header.split(), *rows] if header else rows)
    return str(path)


def _mixtures():
    """Yield each clip's number, its kinds and its samples. Two in three hold a second kind."""
    rng = np.random.default_rng(1)
    for index, number, kind, samples in _clips():
        others = [sounds.KINDS[(number + step) % 3] for step in [index // 3 % 3] if step]
        mixed = samples + sum(sounds.sound(other, rng, 0.5) for other in others)
        yield index, [kind, *others], mixed / 2


def esc50(root):
    labels, rows = {}, []
    for index, target, kind, samples in _clips():
        fold, source = index // 3 % 5 + 1, 100_000 + index
        name = f"{fold}-{source}-A-{target}.wav"
        labels[_save(root / "audio" / name, samples)] = kind
        rows.append([name, fold, target, kind, target == 0, source, "A"])
    header = "filename fold target category esc10 src_file take"
    return Published(_table(root / "meta/esc50.csv", header, rows), labels)


def urbansound8k(root):
    """The times are those of each slice in the recording from which it was cut."""
    labels, rows = {}, []
    for index, number, kind, samples in _clips():
        fold, source, start = index // 3 % 3 + 1, 100_000 + index, index % 4 * 19.5
        name = f"{source}-{number}-0-{index % 4 * 39}.wav"
        labels[_save(root / f"audio/fold{fold}" / name, samples)] = kind
        rows.append([name, source, start, start + 0.5, 1, fold, number, kind])
    header = "slice_file_name fsID start end salience fold classID class"
    data = _table(root / "metadata/UrbanSound8K.csv", header, rows)
    return Published(data, labels, options={"columns": "start=,end="})


def fsd50k(root):
    labels, rows = {}, []
    for index, kinds, samples in _mixtures():
        name = 64_760 + index
        labels[_save(root / f"FSD50K.dev_audio/{name}.wav", samples)] = tuple(sorted(kinds))
        mids = ",".join(f"/m/0{kind}" for kind in kinds)
        rows.append([name, ",".join(kinds), mids, "train" if index < 15 else "val"])
    _save(root / "FSD50K.eval_audio/37199.wav", samples[::-1])
    truth = root / "FSD50K.ground_truth"
    _table(truth / "eval.csv", "fname labels mids", [[37199, *rows[-1][1:3]]])
    _table(truth / "vocabulary.csv", "", [[n, k, f"/m/0{k}"] for n, k in enumerate(sounds.KINDS)])
    data = _table(truth / "dev.csv", "fname labels mids split", rows)
    return Published(data, labels, "tags", {"task": "tags"})


def birdclef(root):
    labels, rows = {}, []
    for index, _, kind, samples in _clips():
        name, url = f"{kind}/XC{134_896 + index}.ogg", f"https://example.org/{index}"
        labels[_save(root / "train_audio" / name, samples)] = kind
        about = [f"Avis {kind}", f"Common {kind}", f"Recordist {index % 4}", "CC BY-NC-SA 4.0"]
        rows.append(
            [kind, [], ["call", "song"][: index % 2 + 1], 39.2, 118.1, *about, 4.5, url, name]
        )
    _save(root / "unlabeled_soundscapes/1000170626.ogg", samples[::-1])
    _table(root / "sample_submission.csv", "row_id chirp clicks hum", [["s_5", 0.3, 0.3, 0.3]])
    header = """primary_label secondary_labels type latitude longitude scientific_name common_name
        author license rating url filename"""
    return Published(_table(root / "train_metadata.csv", header, rows), labels)


def dcase_scenes(root):
    labels, rows = {}, []
    for index, _, kind, samples in _clips():
        place = f"lyon-{1000 + index}"
        name = f"audio/{kind}-{place}-{40_000 + index}-a.wav"
        labels[_save(root / name, samples)] = kind
        rows.append([name, kind, place, "a"])
    setup, pairs = root / "evaluation_setup", [row[:2] for row in rows]
    _table(setup / "fold1_train.csv", "filename scene_label", pairs[:12], "\t")
    _table(setup / "fold1_evaluate.csv", "filename scene_label", pairs[12:], "\t")
    header = "filename scene_label identifier source_label"
    return Published(_table(root / "meta.csv", header, rows, "\t"), labels)


def desed(root):
    """The strong labels, which need the task to be named; a clip with no event has a bare row."""
    labels, rows, rng = {}, [], np.random.default_rng(2)
    for index in range(10):
        name = f"Y{index:011}_30.000_34.000.wav"
        samples = 0.003 * rng.standard_normal(4 * sounds.RATE)
        events = []
        for place in range(2 * (index > 0)):
            kind, start = sounds.KINDS[(index + place) % 3], 0.25 * (1 + index % 3) + 2 * place
            sound, first = sounds.sound(kind, rng, 0.75), round(start * sounds.RATE)
            samples[first : first + len(sound)] += sound
            events.append(Event(start, start + 0.75, kind))
        labels[_save(root / "audio/validation" / name, samples)] = events
        rows += [[name, f"{e.start:.3f}", f"{e.end:.3f}", e.label] for e in events]
        rows += [[name, "", "", ""]] * (not events)
    header = "filename onset offset event_label"
    data = _table(root / "metadata/validation/validation.tsv", header, rows, "\t")
    return Published(data, labels, "events", {"task": "events"})


def desed_weak(root):
    labels, rows = {}, []
    for index, kinds, samples in _mixtures():
        name = f"Y{index:011}_0.000_10.000.wav"
        labels[_save(root / "audio/train/weak" / name, samples)] = tuple(sorted(kinds))
        rows.append([name, ",".join(kinds)])
    data = _table(root / "metadata/train/weak.tsv", "filename event_labels", rows, "\t")
    return Published(data, labels, "tags", {"task": "tags"})


def hugging_face_folders(root):
    labels = {}
    for index, _, kind, samples in _clips():
        split = "train" if index < 12 else "test"
        labels[_save(root / split / kind / f"{index}.wav", samples)] = kind
    (root / "README.md").write_text("# Sounds\n")
    return Published(str(root), labels)


def hugging_face_metadata(root):
    """Each split counts its files from 0, and has a metadata.csv of its own."""
    labels, rows = {}, {"train": [], "test": []}
    for index, _, kind, samples in _clips():
        split = "train" if index < 12 else "test"
        name = f"{len(rows[split]):04}.wav"
        labels[_save(root / split / name, samples)] = kind
        rows[split].append([name, kind])
    for split, listed in rows.items():
        _table(root / split / "metadata.csv", "file_name label", listed)
    return Published(str(root), labels)


def hugging_face_one_metadata(root):
    """One metadata.csv at the top, whose label has a heading of the author's choosing."""
    labels, rows = {}, []
    for index, _, kind, samples in _clips():
        name = f"data/{'train' if index < 12 else 'test'}/{index}.wav"
        labels[_save(root / name, samples)] = kind
        rows.append([name, f"Take {index}", kind])
    _table(root / "metadata.csv", "file_name caption genre", rows)
    return Published(str(root), labels, options={"columns": "label=genre"})


BUILDERS = (
    esc50,
    urbansound8k,
    fsd50k,
    birdclef,
    dcase_scenes,
    desed,
    desed_weak,
    hugging_face_folders,
    hugging_face_metadata,
    hugging_face_one_metadata,
)
