import csv
import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile as sf

from tests import sounds

FIELDS = ["query", "path", "start", "end", "similarity"]


@pytest.fixture
def saved(run, music, encoder_file):
    run("index", "music", "-o", "all.ffi", "--encoder", encoder_file)
    return Path("all.ffi")


@pytest.fixture
def query(music):
    return str(next(Path("music/hum").iterdir()))


def records(result):
    return list(map(json.loads, result.stdout.splitlines()))


def test_a_folder_is_indexed_past_a_bad_file_and_searched(run, music, query):
    Path("music/bad.wav").write_text("no audio")
    run("index", "music", "-o", "all.ffi", "--strict", status=1)
    result = run("index", "music", "-o", "all.ffi")
    assert "18 segments of 18 files (18 read, 1 skipped)" in result.stdout
    assert result.stderr.count("bad.wav") == 1
    header, first, *rest = run("similar", "all.ffi", query, "--top", 4).stdout.splitlines()
    assert (header.split(), first.split()) == (FIELDS, [query, query, "0.00", "1.00", "1.00"])
    assert [Path(line.split()[1]).parent.name for line in rest] == ["hum"] * 3
    assert header.index("similarity") == first.rindex("1.00")


def test_running_again_says_what_changed(run, saved, query, encoder_file):
    Path(query).rename("music/renamed.wav")
    result = run("index", "music", "-o", saved, "--encoder", encoder_file)
    assert "(1 read, 17 unchanged, 1 forgotten)" in result.stdout


def test_an_unmounted_folder_leaves_the_library_as_it_was(run, saved, music):
    before = saved.read_bytes()
    shutil.rmtree(music)
    assert "as it was" in run("index", "music", "-o", saved, status=1).stderr
    music.mkdir()
    assert "kept 18 missing files" in run("index", "music", "-o", saved, status=1).stderr
    assert saved.read_bytes() == before


def test_a_file_that_is_not_this_library_is_never_replaced(run, saved, model_file):
    shutil.copy(model_file, "model.ffm")
    Path("notes.txt").write_text("mine")
    Path("cut.ffi").write_bytes(saved.read_bytes()[:9999])
    cases = {"model.ffm": "holds a model", "notes.txt": "not a fastfeat", "cut.ffi": "cut short"}
    for name, cause in {**cases, "all.ffi": "another encoder"}.items():
        before = Path(name).read_bytes()
        said = run("index", "music", "-o", name, "--encoder", model_file, status=1).stderr
        assert said.startswith(f"Error: {name}: ") and cause in said and "another file" in said
        assert Path(name).read_bytes() == before


def test_a_failure_in_writing_leaves_the_old_library(run, saved, query, monkeypatch):
    def fail(*arguments, **options):
        raise OSError(28, "full")

    before = saved.read_bytes()
    Path(query).unlink()
    monkeypatch.setattr(np.lib.format, "write_array", fail)
    run("index", "music", "-o", saved, status=1)
    assert saved.read_bytes() == before


def test_a_project_can_move(run, saved, query):
    Path("new").mkdir()
    for name in ("music", "all.ffi"):
        Path(name).rename(f"new/{name}")
    moved = str(Path("new", query))
    assert records(run("similar", "new/all.ffi", moved, "--format", "jsonl"))[0]["path"] == moved
    assert "(18 unchanged)" in run("index", "new/music", "-o", "new/all.ffi").stdout


def test_start_and_end_choose_a_part_of_the_query(run, saved):
    rng = np.random.default_rng(0)
    sf.write("all.wav", np.concatenate([sounds.sound(x, rng) for x in sounds.KINDS]), sounds.RATE)
    for start, kind in enumerate(sounds.KINDS):
        options = "--start", start, "--end", start + 1, "--top", 1, "--format", "jsonl"
        (hit,) = records(run("similar", saved, "all.wav", *options))
        assert (list(hit), hit["query"], Path(hit["path"]).parent.name) == (FIELDS, "all.wav", kind)
    assert "--end" in run("similar", saved, "all.wav", "--start", 2, "--end", 1, status=2).stderr
    assert "--start" in run("similar", saved, "all.wav", "--start", "nan", status=2).stderr


def test_a_silent_query_is_named_and_the_others_are_answered(run, saved, query):
    sf.write("quiet.wav", np.zeros(9999), sounds.RATE)
    arguments = "similar", saved, "quiet.wav", query, "--top", 1, "--format", "jsonl"
    result = run(*arguments, status=1)
    assert "quiet.wav: no sound" in result.stderr
    assert [list(record) for record in records(result)] == [["query", "error"], FIELDS]
    assert len(records(run(*arguments, "--strict", status=1))) == 1


def test_the_wrong_kind_of_library_is_named(run, music, query, model_file):
    assert "fastfeat index" in run("similar", "music", query, status=2).stderr
    assert "fastfeat index" in run("similar", model_file, query, status=1).stderr


def test_paths_in_csv_stay_paths_and_never_become_formulas(run, saved, query):
    Path(query).rename("=1+1.wav")
    run("index", "=1+1.wav", "-o", saved)
    text = run("similar", saved, "=1+1.wav", "--top", 2, "--format", "csv").stdout
    rows = list(csv.DictReader(text.splitlines()))
    assert {(row["query"], row["path"]) for row in rows} == {
        ("./=1+1.wav", path) for path in ("./=1+1.wav", query)
    }


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_name_that_is_not_utf8_survives(run, saved, query):
    odd = str(Path(query).rename(os.fsdecode(b"music/caf\xe9\n\\.wav")))
    run("index", "music", "-o", saved)
    assert "(18 unchanged)" in run("index", "music", "-o", saved).stdout
    assert records(run("similar", saved, odd, "--format", "jsonl"))[0]["path"] == odd
    assert len(run("similar", saved, odd, "--top", 1).stdout.splitlines()) == 2
