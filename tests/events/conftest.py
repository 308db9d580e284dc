import pytest

import fastfeat as ff
from tests.cli.conftest import run  # noqa: F401
from tests.events import scenes


@pytest.fixture(scope="session")
def detector():
    """Trained on a few clean examples, with no background."""
    return ff.AudioDetector(settings=scenes.QUICK).fit(*scenes.examples())


@pytest.fixture(scope="session")
def detector_file(detector, tmp_path_factory):
    path = tmp_path_factory.mktemp("detector") / "calls.ffm"
    detector.save(path)
    return path
