import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile as sf
import soxr

from tests import sounds
from tests.sounds import RATE


@pytest.fixture
def check(run):
    def check(*arguments):
        by_kind = {}
        for finding in json.loads(run("check", *arguments, "--json", "-j1").stdout)["findings"]:
            finding["names"] = {Path(path).name for path in finding["paths"]}
            by_kind.setdefault(finding["kind"], []).append(finding)
        return by_kind

    return check


@pytest.fixture
def paths(run):
    """Ten clips a class in data/: 0.wav is a chirp, 1.wav clicks, 2.wav a hum, and so on."""
    return sounds.write_folder(Path("data"), per_class=10, seed=1, seconds=0.6)[0]


def manifest(header, rows):
    with Path("data.csv").open("w", newline="") as file:
        csv.writer(file).writerows([header.split(","), *rows])
    return "data.csv"


def test_a_clean_set_has_no_findings_and_is_left_as_it_was(run, paths):
    before = {path: path.stat().st_mtime_ns for path in Path().rglob("*")}
    assert run("check", "data", "-j1").stdout.endswith("Findings: none\n")
    assert {path: path.stat().st_mtime_ns for path in Path().rglob("*")} == before


def test_each_planted_fault_is_found_and_nothing_else(check, paths):
    shutil.copy("data/clicks/1.wav", "data/clicks/same.wav")
    sf.write("data/chirp/cut.mp3", sf.read("data/chirp/0.wav")[0][2000:] / 5, RATE)
    Path("data/hum/2.wav").rename("data/chirp/2.wav")
    sf.write("data/hum/odd.wav", np.tile([0.3] * 3 + [-0.3] * 3, 2000), RATE)
    found = check("data")
    assert [x["names"] for x in found["duplicate"]] == [{"1.wav", "same.wav"}, {"0.wav", "cut.mp3"}]
    assert (found["label"][0]["names"], found["label"][0]["suggestion"]) == ({"2.wav"}, "hum")
    assert [x["names"] for x in found["outlier"]] == [{"odd.wav"}]
    assert found.keys() == {"duplicate", "label", "outlier"}


def test_wrong_labels_and_their_copies_do_not_vouch_for_each_other(check, paths):
    for name in ("2.wav", "5.wav"):
        Path("data/hum", name).rename(f"data/chirp/{name}")
    for name in "abc":
        shutil.copy("data/chirp/2.wav", f"data/chirp/{name}.wav")
    doubted = set().union(*(x["names"] for x in check("data")["label"]))
    assert doubted == {"2.wav", "5.wav", "a.wav", "b.wav", "c.wav"}


def test_a_folder_without_labels_is_checked_past_its_bad_files(run, paths):
    Path("loose").mkdir()
    for path in paths[:3]:
        shutil.copy(path, "loose")
    shutil.copy(paths[1], "loose/again.wav")
    Path("loose/broken.wav").write_text("not audio")
    sf.write("loose/silent.wav", np.zeros(RATE), RATE)
    result = run("check", "loose")
    assert f"  {Path('loose/1.wav')}\n  {Path('loose/again.wav')}\n" in result.stdout
    assert "4 clips (2 skipped)" in result.stdout
    assert "broken.wav" in result.stderr and "silent.wav" in result.stderr
    assert "broken.wav" in run("check", "loose", "--strict", status=1).stderr


def test_one_clip_can_be_checked_but_none_cannot(run):
    Path("one").mkdir()
    assert "one" in run("check", "one", status=1).stderr
    sf.write("one/a.wav", sounds.sound("hum", np.random.default_rng(0), 0.1), RATE)
    assert "Findings: none" in run("check", "one").stdout


def test_files_beside_the_class_folders_are_checked_too(check, paths):
    shutil.copy(paths[0], "data/stray.wav")
    assert [x["names"] for x in check("data")["duplicate"]] == [{"0.wav", "stray.wav"}]


def test_copies_and_groups_leak_between_splits_and_folds(check, paths):
    shutil.copy(paths[0], "copy.wav")
    rows = [[x, Path(x).parent.name, f"g{i // 2}", "train", 1] for i, x in enumerate(paths)]
    rows[3][3], rows[5][4] = "test", 2
    rows.append(["copy.wav", "chirp", "", "test", 1])
    copy, group, fold = check(manifest("path,label,group,split,fold", rows))["leak"]
    assert (copy["names"], group["names"]) == ({"0.wav", "copy.wav"}, {"2.wav", "3.wav"})
    assert "'g2' are in the folds '1' and '2'" in fold["message"]


def test_split_folders_without_classes_can_leak(check, paths):
    for split, own in (("train", paths[:3]), ("test", paths[2:5])):
        Path("sets", split).mkdir(parents=True)
        for path in own:
            shutil.copy(path, Path("sets", split))
    assert [x["names"] for x in check("sets")["leak"]] == [{"2.wav"}]


def test_annotated_recordings_are_checked_for_copies_and_leaks(check, paths):
    shutil.copy(paths[0], "copy.wav")
    rows = [[path, "call", 0.1, 0.3, "train"] for path in paths[:6]]
    data = manifest("path,label,start,end,split", [*rows, ["copy.wav", "call", 0.1, 0.3, "test"]])
    found = check(data, "--task=events")
    assert found["duplicate"][0]["names"] == found["leak"][0]["names"] == {"0.wav", "copy.wav"}


def test_overlapping_windows_are_not_copies_but_leak(check):
    sf.write("long.wav", sounds.coloured_noise(np.random.default_rng(0), 3), RATE)
    rows = [["long.wav", "a", x / 5, x / 5 + 1, "test" if x else "train"] for x in range(6)]
    found = check(manifest("path,label,start,end,split", rows))
    assert list(found) == ["leak"]
    assert sorted(found["leak"][0]["ends"]) == [row[3] for row in rows]


def test_a_missing_tag_and_a_wrong_one_are_found(check):
    clips, tags = sounds.mixtures(64, seed=0, seconds=0.5)
    truth = {"5.wav": tags[5], "2.wav": tags[2]}
    tags[5], tags[2] = tags[5][:1], ["chirp", *tags[2]]
    for index, (samples, rate) in enumerate(clips):
        sf.write(f"{index}.wav", samples / 2, rate)
    rows = [(f"{index}.wav", ";".join(own)) for index, own in enumerate(tags)]
    found = check(manifest("path,label", rows))["label"]
    assert {x["names"].pop(): x["suggestion"] for x in found} == truth


CUES = {
    "sample rate": lambda path, x: sf.write(path, soxr.resample(x, RATE, 32_000), 32_000),
    "codec": lambda path, x: sf.write(path, x, RATE, "PCM_24"),
    "number of channels": lambda path, x: sf.write(path, np.c_[x, x], RATE),
    "length": lambda path, x: sf.write(path, x[: len(x) // 2], RATE),
    "level": lambda path, x: sf.write(path, x / 20, RATE),
    "lost treble": lambda path, x: sf.write(
        path, soxr.resample(soxr.resample(x, RATE, 8000), 8000, RATE), RATE
    ),
}


@pytest.mark.parametrize("cue", CUES)
def test_a_cue_that_gives_a_class_away_is_named(cue, check, paths):
    for path in paths[1::3]:
        CUES[cue](path, sf.read(path)[0])
    first = check("data")["cue"]
    (finding,) = [x for x in first if x["message"].startswith(f"The {cue} ")]
    assert "'clicks'" in finding["message"]
    assert sorted(finding["paths"]) == sorted(paths[1::3])
    assert len(first) == 1 + (cue == "sample rate")  # whose new treble is empty


def test_a_difference_that_every_class_shares_is_no_cue(check, paths):
    for path in paths[:15]:
        sf.write(path, np.column_stack([sf.read(path)[0][:6000] / 10] * 2), RATE, "PCM_24")
    assert "cue" not in check("data")


def test_the_cache_gives_the_same_findings(check, paths):
    Path("data/hum/2.wav").rename("data/chirp/2.wav")
    assert check("data") == check("data", "--cache=kept") == check("data", "--cache=kept")
