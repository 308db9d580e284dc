import json
import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from tests.cli.test_commands import TINY

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.mark.skipif(not CHROMIUM and not os.environ.get("CI"), reason="needs Chromium")
def test_the_report_shows_the_evaluation_in_a_browser(run, library):
    shutil.copytree(library[0], "data")
    Path("data/hum").rename(f"data/{MARKUP}")
    Path("data/chirp/0.wav").rename("data/clicks/<b>misfiled.wav")
    Path("data/chirp/<i>broken.wav").write_text("not audio")
    arguments = ["evaluate", "data", "--folds=3", "--json", "--report=report.html", *TINY]
    result = json.loads(run(*arguments).stdout)

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page()
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address := Path("report.html").resolve().as_uri())

        assert requests == [address]
        assert page.inner_text(".figure") == f"{result['accuracy']:.1%}"
        assert f"{result['interval'][0]:.1%}" in page.inner_text("#accuracy")
        assert page.locator("#folds tbody tr").count() == 3
        assert page.locator("#recall tbody th").all_inner_texts() == ["clicks", MARKUP, "chirp"]
        counts = page.locator("#confusion tbody td").all_inner_texts()
        assert counts == [str(count) for row in result["confusion"] for count in row]
        assert "<b>misfiled.wav" in page.inner_text("#mistakes")
        assert "<i>broken.wav" in page.inner_text("#skipped")
        assert "n_atoms" in page.inner_text("#settings")
        assert page.locator("img").evaluate("image => image.naturalWidth") > 500
