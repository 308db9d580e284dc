import csv
import io
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile as sf

import fastfeat as ff
from fastfeat.model.events.detecting import _Finder
from tests.events import scenes
from tests.events.scenes import RATE, assert_found, in_turns, recording

QUICK = [f"--set={name}={json.dumps(value)}" for name, value in scenes.QUICK.items()]
CLIP, TRUTH = recording(in_turns(4), 9, seed=1)


def write(path, clip=CLIP, events=None):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    sf.write(path, *clip)
    if events is not None:
        lines = (f"{event.start}\t{event.end}\t{event.label}\n" for event in events)
        Path(path).with_suffix(".txt").write_text("".join(lines))


def as_events(rows):
    return [ff.Event(float(row["start"]), float(row["end"]), row["label"]) for row in rows]


def json_rows(text):
    return list(map(json.loads, text.splitlines()))


def names(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return sorted(path.relative_to(folder).as_posix() for path in files)


def test_every_printed_format_has_the_events(run, detector_file):
    write("a.wav")
    rows = json_rows(run("detect", detector_file, "a.wav", "--format=jsonl").stdout)
    assert list(rows[0]) == ["path", "start", "end", "label", "probability"]
    assert_found(as_events(rows), TRUTH, 0.15)
    text = run("detect", detector_file, "a.wav", "--format=csv").stdout
    assert_found(as_events(csv.DictReader(io.StringIO(text))), TRUTH, 0.15)
    table = run("detect", detector_file, "a.wav", "--labels=owl").stdout
    assert [line.split()[3] for line in table.splitlines()] == ["label", "owl", "owl"]


def test_a_bad_file_is_named_and_the_scan_goes_on(run, detector_file):
    write("b.wav")
    Path("a.wav").write_text("not audio")
    result = run("detect", detector_file, "a.wav", "gone.wav", "b.wav", "--format=jsonl", status=1)
    rows = json_rows(result.stdout)
    assert [row["path"] for row in rows if "error" in row] == ["a.wav", "gone.wav"]
    assert_found(as_events(rows[2:]), TRUTH, 0.15)


@pytest.mark.parametrize("layout", ["raven", "audacity", "csv"])
def test_exports_mirror_subfolders_and_read_back_as_training_data(run, detector_file, layout):
    write("field/may/a.wav")
    write("field/june/a.wav", recording([], 2, 0)[0])
    run("detect", detector_file, "field", "--format", layout, "-o", "out")
    june, may = names("out")
    assert (june[:6], may[:5]) == ("june/a", "may/a")
    source = Path("out", may) if layout == "csv" else "out"
    data = ff.read_dataset(source, audio="field", task="events")
    assert_found(max(data.labels, key=len), TRUTH, 0.15)
    if layout == "csv":
        return
    crowsetta = pytest.importorskip("crowsetta", exc_type=ImportError)  # it fails under Wine
    if layout == "raven":
        boxes = crowsetta.formats.bbox.Raven.from_file(Path("out", may)).to_bbox()
        assert_found([ff.Event(x.onset, x.offset, x.label) for x in boxes], TRUTH, 0.15)
    if layout == "audacity":
        track = crowsetta.formats.seq.AudSeq.from_file(Path("out", may))
        np.testing.assert_allclose(track.start_times, [x.start for x in TRUTH], atol=0.15)


def test_no_file_is_ever_replaced(run, detector_file):
    write("field/a.wav", events=TRUTH[:1])
    write("field/b.wav")
    write("field/b.flac")
    own = Path("field/a.txt").read_text()
    command = "detect", detector_file, "field", "--format=audacity", "-o", "field"
    assert "a.txt: is already there" in run(*command, status=1).stderr
    assert Path("field/a.txt").read_text() == own
    assert {"b.wav.txt", "b.flac.txt"} < set(names("field"))
    Path("field/a.txt").unlink()
    run(*command)  # what it wrote itself is no obstacle

    run("detect", detector_file, "field/a.wav", "--clips=clips")
    clip = Path("clips", names("clips")[0])
    clip.write_text("mine")
    run("detect", detector_file, "field/a.wav", "--clips=clips", status=1)
    assert clip.read_text() == "mine"


def test_clips_can_be_corrected_and_trained_on(run, detector_file):
    write("field/may/a.wav")
    for index, (clip, label) in enumerate(zip(*scenes.examples(), strict=True)):
        write(f"calls/{label}/{index}.wav", clip)
    run("detect", detector_file, "field", "--clips=clips")
    assert [name.split("_")[0] for name in names("clips")] == ["owl/may/a"] * 2 + ["wren/may/a"] * 2
    assert all(0.5 < sf.info(f"clips/{name}").duration < 1.2 for name in names("clips"))
    shutil.move("clips/owl/may", "clips/background")
    result = run("train", "calls/wren", "clips", "--task=events", "-o", "new.ffm", *QUICK)
    assert "background 2, wren 6" in result.stderr
    assert_found(ff.load("new.ffm").detect([CLIP])[0], TRUTH[::2], 0.2)


def test_a_label_cannot_lead_out_of_the_folder_of_clips(run, detector):
    state = detector.to_state()
    state["head"]["classes"] = ["../up", "a/b"]
    ff.Model.from_state(state).save("odd.ffm")
    write("a.wav")
    run("detect", "odd.ffm", "a.wav", "--clips=clips")
    assert {name.split("/")[0] for name in names("clips")} == {"_._up", "a_b"}


def test_events_are_printed_before_a_long_recording_is_done(run, detector_file, monkeypatch):
    write("long.wav", (np.tile(CLIP[0], 10), RATE))
    real, printed = _Finder.events, []

    def watched(finder, scores):
        printed.append(sys.stdout.buffer.tell())
        return real(finder, scores)

    monkeypatch.setattr(_Finder, "events", watched)
    rows = json_rows(run("detect", detector_file, "long.wav", "--format=jsonl").stdout)
    assert len(rows) == 10 * len(TRUTH)
    assert len(set(printed)) > 2


def test_a_scan_resumes_from_the_cache(run, detector_file, monkeypatch):
    write("a.wav")
    first = run("detect", detector_file, "a.wav", "--cache=cache").stdout
    monkeypatch.delattr(_Finder, "events")
    assert run("detect", detector_file, "a.wav", "--cache=cache").stdout == first


@pytest.mark.parametrize("form", ["wav", "endless wav", "wav of no length", "raw"])
def test_live_events_are_printed_while_the_pipe_is_still_open(detector_file, form):
    data = io.BytesIO()
    sf.write(data, *CLIP, "PCM_16", format="RAW" if form == "raw" else "WAV")
    data = bytearray(data.getvalue())
    if form in ("endless wav", "wav of no length"):
        data[4:8] = data[40:44] = b"\xff" * 4 if form == "endless wav" else bytes(4)
    command = [sys.executable, "-m", "fastfeat", "detect", detector_file, "-", "--format=jsonl"]
    command += [f"--rate={RATE}"] * (form == "raw")
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(data[: len(data) // 2 + 1])
        process.stdin.flush()
        first = process.stdout.readline()
        process.stdin.write(data[len(data) // 2 + 1 :])
        process.stdin.close()
        rows = json_rows(first + process.stdout.read())
    assert process.returncode == os.EX_OK
    assert_found(as_events(rows), TRUTH, 0.15)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["a.wav", "--format=raven"], "add -o DIR"),
        (["a.wav", "--rate=8000"], "standard input"),
        (["a.wav", "-"], "goes alone"),
        (["a.wav", "--labels=cat"], "it has owl, wren"),
        (["a.wav", "--min-probability=2"], "--min-probability"),
    ],
)
def test_wrong_usage_says_the_way_out(run, detector_file, arguments, message):
    assert message in run("detect", detector_file, *arguments, status=2).stderr


def test_each_command_points_to_the_other(run, detector_file, model_file):
    write("a.wav")
    assert "use detect" in run("predict", detector_file, "a.wav", status=1).stderr
    assert "use predict" in run("detect", model_file, "a.wav", status=1).stderr


def test_annotations_train_and_are_evaluated_on_whole_recordings(run):
    for index in range(4):
        clip, events = recording(in_turns(6), 13, index)
        write(f"notes/{'abcd'[index]}.wav", clip, events[: 5 if index == 0 else 6])
    output = run("train", "notes", "-o", "model.ffm", *QUICK).stdout
    assert "Left out 1 " in output
    assert output.splitlines()[-1].split()[::3] == [str(Path("notes/a.wav")), "owl"]
    result = json.loads(run("evaluate", "notes", "--folds=2", "--json", *QUICK).stdout)
    assert (result["task"], result["recall"], result["precision"]) == ("events", 1, 23 / 24)
    assert result["false_alarms_per_hour"] == pytest.approx(3600 / 52)
    assert result["events"]["wren"]["count"] == 12
    assert [row["path"] for row in result["clips"] if row["label"] is None] == [
        str(Path("notes/a.wav"))
    ]
    write("notes/e.wav", *recording(in_turns(2), 5, 9))
    summary = run("evaluate", "notes", "--model=model.ffm").stdout
    assert "F1 100.0%" in summary
    assert "Left out 4 clips" in summary


def test_embed_gives_a_row_for_each_window(run, model_file):
    write("a.wav")
    Path("b.wav").write_text("not audio")
    run("embed", model_file, "a.wav", "b.wav", "-o", "out.npz", "--window=2", "--hop=1.5", status=1)
    times, rows = ff.load(model_file).encoder_.transform_windows("a.wav", 2, 1.5)
    with np.load("out.npz") as saved:
        assert np.array_equal(saved["features"], rows)
        assert np.array_equal(np.c_[saved["starts"], saved["ends"]], times)
        assert saved["paths"].tolist() == ["a.wav"] * len(rows)


def test_embed_gives_the_vectors_of_a_library(run, library, model_file):
    run("index", library[0], "-o", "all.ffi", "--encoder", model_file)
    hit = json_rows(run("similar", "all.ffi", library[1][0], "--format=jsonl").stdout)[3]
    run("embed", "all.ffi", library[1][0], hit["path"], "-o", "out.npz", "--components=128")
    with np.load("out.npz") as saved:
        assert np.dot(*saved["features"]) == pytest.approx(hit["similarity"], abs=0.02)
