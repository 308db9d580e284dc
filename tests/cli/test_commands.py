import csv
import io
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile as sf
from click.testing import CliRunner
from matplotlib.image import imread

import fastfeat as ff
from fastfeat.cli.main import main
from fastfeat.cli.options import parse_value
from tests import sounds
from tests.data.published import BUILDERS

TINY = [f"--set={name}={value}" for name, value in sounds.TINY.items()]


def json_lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


@pytest.fixture
def manifest(library, tmp_path):
    _, paths, labels = library
    splits = ["train"] * 12 + ["test"] * 6
    rows = [("path", "label", "split"), *zip(paths, labels, splits, strict=True)]
    with (tmp_path / "list.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return "list.csv"


def test_the_demo_beats_chance_and_says_what_to_type_next(run):
    output = run("demo").stdout
    assert float(re.search(r"Accuracy ([\d.]+)%", output)[1]) > 65
    assert "fastfeat train" in output


def test_info_names_the_version_and_the_instruction_set(run):
    assert re.search(rf"{ff.__version__}\ninstruction set: \w+.*\nthreads: \d", run("info").stdout)


def test_training_passes_over_a_bad_file_unless_strict(run, library):
    shutil.copytree(library[0], "data")
    Path("data/hum/bad.wav").write_text("not audio")
    run("train", "data", "-o", "model.ffm", "--strict", *TINY, status=1)
    assert not Path("model.ffm").exists()
    result = run("train", "data", "-o", "model.ffm", *TINY)
    assert "chirp 6, clicks 6, hum 7" in result.stderr
    assert result.stderr.count("bad.wav") == 1
    assert "18 clips (1 skipped)" in result.stdout

    *good, bad = json_lines(run("predict", "model.ffm", "data/hum", "--format=jsonl", status=1))
    assert list(bad) == ["path", "error"]
    assert list(good[0]) == ["path", "label", "probability", "probabilities", "familiarity"]
    assert {line["label"] for line in good} == {"hum"}


def test_top_and_min_probability_shape_the_rows(run, model_file, library):
    arguments = ["predict", model_file, library[1][0], "--top=2", "--min-probability=0.5"]
    (row,) = csv.DictReader(io.StringIO(run(*arguments, "--format=csv").stdout))
    assert (row["label"], row["label_2"]) == ("chirp", "")
    assert float(row["probability"]) > 0.5 > float(row["probability_2"])
    assert run(*arguments).stdout.splitlines()[1].split()[:2] == [library[1][0], "chirp"]


def test_a_timeline_labels_each_stretch_and_leaves_silence_empty(run, model_file):
    clips, labels = sounds.clips(1, 4)
    twice_the_rate = np.concatenate([*(c[0] for c in clips), np.zeros(sounds.RATE)]).repeat(2)
    sf.write("long.wav", twice_the_rate, 2 * sounds.RATE)
    arguments = ["predict", model_file, "long.wav", "--timeline", "--format=jsonl"]
    rows = [(row["start"], row["end"], row["label"]) for row in json_lines(run(*arguments))]
    assert rows == [(second, second + 1, label) for second, label in enumerate([*labels, None])]
    sliding = json_lines(run(*arguments, "--segment=2", "--hop=0.5"))
    assert [row["end"] for row in sliding] == [2, 2.5, 3, 3.5, 4]


@pytest.mark.skipif(os.name == "nt", reason="Windows allows no such names")
def test_labels_and_names_stay_text(run, library):
    odd = {"chirp": "=1+1", "clicks": "[red]\x1b[2J", "hum": "<b>"}
    for name, label in odd.items():
        shutil.copytree(library[0] / name, Path("data", label))
    assert "\x1b" not in run("train", "data", "-o", "model.ffm", *TINY).output
    latin = os.fsdecode(b"caf\xe9.wav")
    for name, source in zip(["@sum.wav", latin], library[1], strict=False):
        shutil.copy(source, name)
    rows = run("predict", "model.ffm", "@sum.wav", latin, "--format=csv").stdout_bytes.splitlines()
    assert rows[1].startswith(b"./@sum.wav,'=1+1,")
    assert rows[2].startswith(b"caf\xe9.wav,")
    assert r"[red]\x1b[2J" in run("predict", "model.ffm", latin).stdout


def test_evaluate_prints_one_json_object(run, library):
    result = json.loads(
        run("evaluate", library[0], "--folds=3", "--repeats=2", "--json", *TINY).stdout
    )
    assert (result["accuracy"], result["folds"]) == (1, [1] * 6)
    assert result["labels"] == list(sounds.KINDS)
    assert result["confusion"] == (12 * np.eye(3)).tolist()
    assert {clip["fold"] for clip in result["clips"]} == {0, 1, 2}


def test_splits_are_never_mixed_unasked(run, manifest):
    assert "--split" in run("train", manifest, "-o", "model.ffm", status=2).stderr
    run("train", manifest, "-o", "model.ffm", "--split=train", *TINY)
    run("evaluate", manifest, "--model=model.ffm", status=2)
    assert (
        "Left out 12 clips" in run("evaluate", manifest, "--model=model.ffm", "--split=all").stdout
    )
    fixed = run("evaluate", manifest, "--train=train", "--test=test", *TINY)
    assert "trained on 12 clips, tested on 6" in fixed.stdout
    run("evaluate", manifest, "--train=all", "--test=test", status=2)


def test_an_encoder_is_learned_once_and_reused(run, library):
    folder = library[0]
    run("learn", folder, "-o", "atoms.ffm", "--preset=wuelfing-small", *TINY)
    run("embed", "atoms.ffm", folder, "missing.wav", "-o", "features.npz", status=1)
    with np.load("features.npz") as saved:
        expected = ff.load("atoms.ffm").transform(saved["paths"][:-1])
        assert np.array_equal(saved["features"][:-1], expected)
        assert np.isnan(saved["features"][-1]).all()
    assert "encoder was given" in run("evaluate", folder, "--encoder=atoms.ffm").stdout
    run("train", folder, "--encoder=atoms.ffm", "-o", "model.ffm")
    assert "Preset wuelfing-small" in run("inspect", "model.ffm", "--plot=atoms.png").stdout
    assert imread("atoms.png").std() > 0.1


def test_an_output_never_replaces_audio(run, library):
    Path("first.wav").write_bytes(audio := Path(library[1][0]).read_bytes())
    assert "looks like audio" in run("learn", "-o", "first.wav", library[0], status=2).stderr
    assert Path("first.wav").read_bytes() == audio


def test_the_settings_that_inspect_lists_can_be_set_as_shown(run):
    listed = run("inspect", "--preset=li").stdout
    options = ["--set={}={}".format(*line.split()) for line in listed.splitlines()]
    assert run("inspect", "--preset=li", *options).stdout == listed


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("16x8", [16, 8]),
        ("mean,std", ["mean", "std"]),
        ("None", None),
        ("1e-3", 1e-3),
        ("cqt", "cqt"),
    ],
)
def test_settings_are_read_as_people_type_them(text, value):
    assert parse_value(text) == value


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("train DATA -o nowhere/model.ffm", 1, "cannot write"),
        ("train DATA -o .", 1, "is a folder"),
        ("train nowhere -o model.ffm", 1, "nowhere: no such file"),
        ("train DATA -o model.ffm --set natoms=3", 2, "did you mean n_atoms"),
        ("train DATA -o model.ffm --set fmin=20000", 2, "fmin=20000"),
        ("learn DATA -o model.ffm --preset cnn", 2, "from labels"),
        ("predict missing.ffm DATA", 1, "missing.ffm: no such file"),
        ("predict song.mp3 MODEL", 2, "a model file is needed here"),
        ("predict MODEL .", 1, "no audio files"),
        ("predict MODEL DATA --hop 1", 2, "--timeline"),
        ("predict MODEL DATA --timeline --segment 0", 2, "segment must be"),
        ("predict MODEL DATA --min-probability nan", 2, "must be a number from 0 to 1"),
        ("train DATA -o model.ffm --set grid=5000,5000", 2, "grid"),
        ("embed MODEL DATA -o MODEL", 2, "also an input"),
        ("evaluate DATA --folds 9", 1, "fewer folds"),
        ("evaluate DATA --model MODEL --preset li", 2, "does not go with"),
        ("evaluate DATA --model MODEL", 1, "trained on all"),
        ("inspect", 2, "name a model file"),
    ],
)
def test_a_mistake_gets_one_line_that_says_what_to_do(
    command, status, message, run, library, model_file
):
    known = {"DATA": library[0], "MODEL": model_file}
    result = run(*(known.get(word, word) for word in command.split()), status=status)
    assert message in result.stderr.splitlines()[-1]
    assert "Learning" not in result.stderr


def test_output_is_utf_8_whatever_the_code_page(model_file, library, tmp_path):
    shutil.copy(library[1][0], tmp_path / "słowik 曲.wav")
    command = [sys.executable, "-m", "fastfeat", "predict", model_file, tmp_path, "--format=csv"]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    assert "słowik 曲".encode() in subprocess.check_output(command, env=environment)


def test_an_unwritable_folder_is_found_without_tempfile(run, library, monkeypatch):
    # On Windows, tempfile tries such a folder two billion times.
    monkeypatch.setattr("tempfile._get_candidate_names", None)
    assert "cannot write" in run("train", library[0], "-o", "nowhere/model.ffm", status=1).stderr


def test_strict_stops_at_a_file_that_is_partly_damaged(run, library):
    Path("cut.wav").write_bytes(Path(library[1][0]).read_bytes()[:20_000])
    assert "cut off" in run("learn", "cut.wav", "-o", "e.ffm", *TINY).stderr
    assert "cut off" in run("learn", "cut.wav", "-o", "e.ffm", "--strict", *TINY, status=1).stderr


def test_unfamiliar_audio_gets_no_label_unless_asked(run, model_file):
    sf.write("tone.wav", np.sin(np.arange(sounds.RATE)) / 2, sounds.RATE)
    result = run("predict", model_file, "tone.wav", "--format=jsonl")
    assert json_lines(result)[0]["label"] is None
    assert "--always-label" in result.stderr
    lines = run("predict", model_file, "tone.wav", "--format=csv", "--always-label").stdout
    (row,) = csv.DictReader(io.StringIO(lines))
    assert list(row) == ["path", "label", "probability", "error", "familiarity"]
    assert row["label"] in sounds.KINDS
    assert float(row["familiarity"]) < 0.5


def test_a_model_of_format_1_always_gives_a_label(run):
    sf.write("tone.wav", np.sin(np.arange(sounds.RATE)) / 2, sounds.RATE)
    old = Path(__file__).parents[1] / "models" / "format_1" / "default.ffm"
    (line,) = json_lines(run("predict", old, "tone.wav", "--format=jsonl"))
    assert list(line) == ["path", "label", "probability", "probabilities"]
    assert line["label"]


def test_many_classes_are_listed_worst_first_with_the_most_confused_pairs(run):
    paths, kinds = sounds.write_folder(Path("audio"), 16, 0, 0.3)
    labels = [f"{kind}{index // 6}" for index, kind in enumerate(kinds)]
    rows = map(",".join, [("path", "label"), *zip(paths, labels, strict=True)])
    Path("list.csv").write_text("\n".join(rows))
    _, table, pairs = run("evaluate", "list.csv", "--folds=2", *TINY).stdout.split("\n\n")
    header, *lines = map(str.split, table.splitlines())
    assert header == ["class", "clips", "recall", "precision"]
    recalls = [float(line[2][:-1]) for line in lines]
    assert recalls == sorted(recalls) != recalls[::-1]
    assert pairs.startswith("class") and "taken for" in pairs


def test_tags_are_trained_predicted_and_evaluated(run):
    clips, tags = sounds.mixtures(32, 0)
    for index, clip in enumerate(clips):
        sf.write(f"{index}.wav", clip[0] / 2, clip[1])
    rows = "".join(f"{index}.wav,{';'.join(own)}\n" for index, own in enumerate(tags))
    Path("tags.csv").write_text(f"path,label\n{rows}")
    assert "task tags" in run("train", "tags.csv", "-o", "tags.ffm", *TINY).stderr
    none, two = json_lines(run("predict", "tags.ffm", "0.wav", "5.wav", "--format=jsonl"))
    assert list(two) == ["path", "labels", "probabilities"]
    assert (none["labels"], sorted(two["labels"])) == ([], tags[5])
    every = run("predict", "tags.ffm", "0.wav", "--format=csv", "--min-probability=0").stdout
    assert sorted(every.splitlines()[1].split(",")[1].split(";")) == list(sounds.KINDS)
    arguments = ["evaluate", "tags.csv", "--folds=2", "--json", "--report=tags.html", *TINY]
    result = json.loads(run(*arguments).stdout)
    assert min(result[name] for name in ("mean_average_precision", "auc", "f1")) > 0.7
    assert result["tags"]["hum"]["count"] == 16
    assert "Each tag" in Path("tags.html").read_text()


@pytest.mark.parametrize("build", BUILDERS)
def test_a_published_data_set_trains_at_once_or_with_the_command_shown(build, tmp_path):
    published, invoke = build(tmp_path), CliRunner().invoke
    quick = ["--set=n_atoms=4", "--set=n_patches=500", "--set=copies=0"]
    splits = ["--split=all"]
    result = invoke(main, ["train", published.data, "-o", str(tmp_path / "m.ffm"), *splits, *quick])
    if result.exit_code:
        result = invoke(main, shlex.split(result.stderr.partition("run: fastfeat ")[2]))
    assert result.exit_code == 0, result.output


def test_evaluate_uses_a_fold_column_unless_folds_are_asked_for(run, library):
    _, paths, labels = library
    rows = zip(paths, labels, "aaabbbbbbccccccccc", strict=True)
    Path("list.csv").write_text("\n".join(map(",".join, [("path", "label", "fold"), *rows])))
    result = json.loads(run("evaluate", "list.csv", "--json", *TINY).stdout)
    assert [clip["fold"] for clip in result["clips"]] == [0] * 3 + [1] * 6 + [2] * 9
    assert {"accuracy_in_noise", "accuracy_in_room", "refused", "precision"} <= result.keys()
    assert "2 stratified folds" in run("evaluate", "list.csv", "--folds=2", *TINY).stdout


def test_annotations_can_train_as_classes(run):
    clips, labels = sounds.clips(3, 0)
    Path("notes").mkdir()
    sf.write("notes/day.wav", np.concatenate([samples for samples, _ in clips]), sounds.RATE)
    Path("notes/day.txt").write_text("".join(f"{i}\t{i + 1}\t{x}\n" for i, x in enumerate(labels)))
    result = run("train", "notes", "-o", "model.ffm", "--task=classes", *TINY)
    assert "3 classes from 9 clips" in result.stdout


@pytest.mark.parametrize(
    ("command", "slow"), [("--help", "numpy"), ("predict", "scipy._lib._util")]
)
def test_a_quick_command_imports_nothing_slow(command, slow, model_file, library):
    arguments = ["-X", "importtime", "-m", "fastfeat", command, model_file, library[1][0]]
    imports = subprocess.run([sys.executable, *arguments], capture_output=True, text=True).stderr
    assert "fastfeat.cli.main" in imports
    assert slow not in imports
    assert "sklearn" not in imports
