"""Run the examples in the README and docs/, page by page, beside a little music."""

import csv
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import soundfile as sf
from click.testing import CliRunner

from fastfeat.cli.main import main
from tests import sounds

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture
def music(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    paths, labels = sounds.write_folder(Path("music"), 5, 0, 0.5)
    sf.write("song.mp3", sounds.sound("hum", np.random.default_rng(1), 5), sounds.RATE)
    rows = zip(paths, labels, ["train"] * 12 + ["test"] * 3, strict=True)
    with Path("songs.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("path", "label", "split"), *rows])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run_and_the_links_lead_somewhere(page, music):
    text, names = page.read_text(encoding="utf-8"), {"__name__": "example"}
    for target in re.findall(r"\]\((?!http|#)([^)#]+)", text):
        assert (page.parent / target).exists()
    for language, code in re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(compile(code, page, "exec"), names)
        for command in re.findall(r"^fastfeat (.*)", code if language == "sh" else "", re.M):
            result = CliRunner().invoke(main, shlex.split(command, comments=True))
            assert result.exit_code == 0, f"{command}\n{result.output}"
