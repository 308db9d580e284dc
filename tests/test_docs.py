"""Run the examples in the README and docs/, page by page, beside the files that they name.

`python` blocks are run, and so are the `fastfeat` lines of `sh` blocks. `console` blocks are not.
"""

import csv
import re
import shlex
import shutil
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import soundfile as sf
from click.testing import CliRunner

from fastfeat.cli.main import main
from fastfeat.model.events import fitting, planning
from fastfeat.model.presets import PRESETS, TASK_PRESETS
from tests import sounds

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"```(\w*)\n(.*?)```", re.DOTALL)
CALLS = {"wren": "chirp", "owl": "hum"}

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda x: x.relative_to(ROOT).as_posix())


def write_audio(path, samples):
    path.parent.mkdir(parents=True, exist_ok=True)
    sf.write(path, samples, sounds.RATE)


def write_table(path, rows, delimiter=","):
    with path.open("w", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(rows)


def recording(rng, seconds, labels=()):
    """Hiss with these calls in it, and the start, end and label of each."""
    samples, events = 0.01 * rng.standard_normal(round(seconds * sounds.RATE)), []
    for index, label in enumerate(labels):
        start = (index + 0.3) * seconds / len(labels)
        call = sounds.sound(CALLS[label], rng, 0.6)
        samples[round(start * sounds.RATE) :][: len(call)] += call
        events.append((start, start + 0.6, label))
    return samples, events


def write_music(folder, rng):
    paths, labels = sounds.write_folder(folder / "music", 5, 0, 0.5)
    paths = [Path(path).relative_to(folder) for path in paths]
    splits = ["train"] * 12 + ["test"] * 3
    tags = [f"{label};live" if index % 2 else label for index, label in enumerate(labels)]
    for name, header, columns in (
        ("songs.csv", ["label", "split"], [labels, splits]),
        ("tags.csv", ["label"], [tags]),
        ("ratings.csv", ["rating"], [[sounds.KINDS.index(label) for label in labels]]),
    ):
        write_table(folder / name, [["path", *header], *zip(paths, *columns, strict=True)])
    song = sounds.sound("hum", rng, 5)
    for name in ("song.mp3", "song.wav"):
        write_audio(folder / name, song)
    for kind in sounds.KINDS:
        write_audio(folder / "unsorted" / f"{kind}.wav", sounds.sound(kind, rng, 0.5))


def write_calls(folder, rng):
    for index in range(5):
        for label in CALLS:
            write_audio(folder / f"calls/{label}/{index}.wav", recording(rng, 1.2, [label])[0])
        write_audio(folder / f"calls/background/{index}.wav", recording(rng, 3)[0])
        samples, events = recording(rng, 6, CALLS)
        write_audio(folder / f"annotated/{index}.wav", samples)
        write_table(folder / f"annotated/{index}.txt", events, "\t")
    for name in ("dawn", "noon", "dusk"):
        write_audio(folder / f"field/{name}.wav", recording(rng, 10, [*CALLS, *CALLS])[0])
    write_audio(folder / "site-noise.wav", recording(rng, 3)[0])


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("docs"), np.random.default_rng(1)
    write_music(folder, rng)
    write_calls(folder, rng)
    return folder


@pytest.fixture
def beside_the_files(files, tmp_path, monkeypatch):
    """Work in a copy of the files, with presets so small that they train in a moment."""
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "files"))
    for presets in (PRESETS, *filter(None, TASK_PRESETS.values())):
        small = {**sounds.TINY, "copies": 1, "views": presets["default"]["views"][:2]}
        monkeypatch.setitem(presets, "default", presets["default"] | small)
    monkeypatch.setitem(PRESETS, "wuelfing-small", PRESETS["wuelfing-small"] | sounds.TINY)
    for name in ("_COPIES", "_BACKGROUND_COPIES", "_SYNTHETIC_SOUNDS"):
        monkeypatch.setattr(planning, name, 20)
    monkeypatch.setattr(fitting, "_COMPONENTS", 64)


def can_run(code):
    lacks_torch = "import torch" in code and not find_spec("torch")
    return not (lacks_torch or code.startswith("import sounddevice"))


@each_page
def test_the_examples_run(page, beside_the_files):
    names = {"__name__": "example"}
    for language, code in BLOCK.findall(page.read_text(encoding="utf-8")):
        if language == "python" and can_run(code):
            exec(compile(code, page, "exec"), names)
        for line in re.findall(r"^fastfeat (.*)", code if language == "sh" else "", re.M):
            command, _, target = line.partition(" > ")
            result = CliRunner().invoke(main, shlex.split(command, comments=True))
            assert result.exit_code == 0, f"{command}\n{result.output}\n{result.exception!r}"
            for name in shlex.split(target, comments=True):
                Path(name).write_bytes(result.stdout_bytes)


def prose(page):
    return BLOCK.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_the_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!http)([^)]+)\)", prose(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link
