import base64
import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile as sf
from playwright.sync_api import sync_playwright

from fastfeat.audio.reading import Excerpt, read_audio
from fastfeat.cli import players
from tests import sounds
from tests.cli.test_commands import TINY
from tests.sounds import RATE

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
MARKUP = "<img src=x onerror=alert(1)>"
MISFILED = "<b>mis filed #1 100%?é.wav"
PLAY = """async audio => {
    await audio.play();
    const start = audio.currentTime;
    while (audio.currentTime < start + 0.05) await new Promise(next => setTimeout(next, 10));
    return [start, audio.duration];
}"""


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM and not os.environ.get("CI"):
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def show(browser):
    """Open a report on a phone, and check that it fits and loads nothing by itself."""
    page, requests = browser.new_page(viewport={"width": 360, "height": 700}), []
    page.on("request", lambda request: requests.append(request.url))

    def show(path):
        page.goto(address := Path(path).resolve().as_uri())
        assert requests == [address]
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        return page

    yield show
    page.close()


@pytest.fixture
def data(run, library):
    shutil.copytree(library[0], "data")
    Path("data/hum").rename(f"data/{MARKUP}")
    Path("data/chirp/0.wav").rename(f"data/clicks/{MISFILED}")
    Path("data/chirp/<i>broken.wav").write_text("not audio")
    Path("out").mkdir()
    return Path("data").absolute()


def test_the_report_shows_the_evaluation_and_plays_its_mistakes(run, data, show):
    arguments = ["evaluate", data, "--folds=3", "--json", "--report=out/report.html", *TINY]
    result, page = json.loads(run(*arguments).stdout), show("out/report.html")

    assert page.inner_text(".figure") == f"{result['accuracy']:.1%}"
    assert f"{result['interval'][0]:.1%}" in page.inner_text("#accuracy")
    assert page.locator("#folds tbody tr").count() == 3
    names = page.locator("#recall tbody th").all_inner_texts()
    assert names == ["clicks", MARKUP, "chirp"]
    order = [result["labels"].index(name) for name in names]
    counts = np.array(result["confusion"])[np.ix_(order, order)]
    assert page.locator("#confusion tbody td").all_inner_texts() == list(map(str, counts.flat))
    assert MISFILED in page.inner_text("#mistakes")
    assert page.locator("#mistakes audio").first.evaluate(PLAY)[1] == 1
    assert "<i>broken.wav" in page.inner_text("#skipped")
    assert "n_atoms" in page.text_content("#settings")
    assert page.locator("img").evaluate("image => image.naturalWidth") > 500
    assert "data:audio" not in page.content()
    assert data.parent.name not in page.content()


def test_a_check_with_embedded_audio_plays_without_the_files(run, data, show):
    shutil.copy("data/chirp/3.wav", "data/chirp/again.wav")
    run("check", data, "--report=report.html", "--embed-audio")
    shutil.rmtree(data)
    page = show("report.html")
    assert MISFILED in page.inner_text("#label")
    assert page.locator("#duplicate audio").count() == 2
    assert page.locator("#duplicate audio").last.evaluate(PLAY)[1] == pytest.approx(1, abs=0.1)
    assert page.locator("#label img").first.evaluate("image => image.naturalWidth") > 100


def test_many_classes_get_confused_pairs_whose_excerpts_play_from_their_start(run, show):
    sf.write("long.flac", sounds.coloured_noise(np.random.default_rng(0), 102), RATE)
    rows = "".join(f"long.flac,c{x % 50},{x + 1},{x + 2},{'ab'[x // 50]}\n" for x in range(100))
    Path("data.csv").write_text(f"path,label,start,end,split\n{rows}")
    run("evaluate", "data.csv", "--train=a", "--test=b", "--report=r.html", "--set=copies=0", *TINY)
    page = show("r.html")
    assert "Most confused pairs" in page.inner_text("#confusion")
    assert page.locator("#recall tbody tr").count() == 50
    start = float(re.search(r"\[(\d+) s", page.inner_text("#confusion figcaption"))[1])
    assert page.locator("#confusion audio").first.evaluate(PLAY)[0] == pytest.approx(start, abs=0.5)


def test_a_report_on_tags_names_the_tag_that_went_wrong(run, show):
    clips, tags = sounds.mixtures(32, seed=0)
    tags[5] = ["chirp"]
    for index, (samples, rate) in enumerate(clips):
        sf.write(f"{index}.wav", samples / 2, rate)
    rows = "".join(f"{index}.wav,{';'.join(own)}\n" for index, own in enumerate(tags))
    Path("tags.csv").write_text(f"path,label\n{rows}")
    run("evaluate", "tags.csv", "--folds=2", "--report=tags.html", *TINY)
    first = show("tags.html").locator("#mistakes article").first.inner_text()
    assert "Found hum" in first and first.endswith("\n5.wav")


def test_a_report_on_events_has_curves_and_plays_false_alarms_and_misses(run, show):
    rng, rows = np.random.default_rng(0), []
    for name, split in zip("abc", ["train", "train", "test"], strict=True):
        samples = 0.01 * rng.standard_normal(16 * RATE)
        for start in (1, 5, 9, 13):
            samples[start * RATE :][:RATE] += sounds.sound("chirp", rng)
            marked = 11 if (name, start) == ("c", 9) else start
            rows.append(f"{name}.wav,{MARKUP},{marked},{marked + 0.9},{split}\n")
        sf.write(f"{name}.wav", samples, RATE)
    Path("data.csv").write_text("path,label,start,end,split\n" + "".join(rows))
    splits = ["--task=events", "--train=train", "--test=test"]
    result = run("evaluate", "data.csv", *splits, "--json", "--report=r.html", *TINY)
    figures, page = json.loads(result.stdout)["events"][MARKUP], show("r.html")

    assert f"{MARKUP}: 4 events, threshold {figures['threshold']:.2f}" in page.inner_text("#curves")
    top = page.locator("#curves path.recall").evaluate("path => path.getBBox().y")
    assert top == round(100 - 100 * figures["curve"][-1][2])
    assert page.locator("#mistakes audio").first.evaluate(PLAY)[0] == pytest.approx(9, abs=0.8)
    assert page.locator("#misses audio").evaluate(PLAY)[0] == pytest.approx(11, abs=0.5)


@pytest.mark.parametrize(("name", "subtype"), [("a.aiff", "PCM_16"), ("a.wav", "IMA_ADPCM")])
def test_a_format_that_browsers_cannot_play_is_named_unless_it_is_embedded(name, subtype, run):
    sf.write(name, np.sin(np.arange(RATE)) / 2, RATE, subtype)
    linked = players.Players(".", [], "report.html", embed_audio=False)(name)
    assert not linked.source
    assert subtype in linked.remark and "--embed-audio" in linked.remark
    assert players.Players(".", [], "report.html", embed_audio=True)(name).source.startswith(
        "data:"
    )


@pytest.mark.parametrize("rate", [100, 8000, 384_000])
def test_an_embedded_excerpt_is_the_loudest_part_at_any_rate(rate, run):
    samples = np.random.default_rng(0).standard_normal(7 * rate) * (np.arange(7 * rate) >= rate)
    sf.write("a.wav", samples / 9, rate)
    player = players.Players(".", [], "report.html", embed_audio=True)("a.wav")
    Path("b.mp3").write_bytes(base64.b64decode(player.source.partition(",")[2]))
    assert len(read_audio("b.mp3", RATE)[0]) == pytest.approx(6 * RATE, rel=0.02)
    assert "from 1.0 s" in player.remark


def test_players_point_at_the_files_once_the_page_is_full(run, monkeypatch):
    monkeypatch.setattr(players, "_EMBEDDED_BYTES", 100_000)
    sf.write("a.wav", sounds.sound("clicks", np.random.default_rng(0), 3), RATE)
    make = players.Players(".", [], "report.html", embed_audio=True)
    made = [make(Excerpt("a.wav", 0.5, 2.5)) for _ in range(20)]
    assert 100_000 < sum(len(one.source + one.picture) for one in made) < 150_000
    assert made[-1].source == "a.wav#t=0.500,2.500"
