import shutil

import pytest

import fastfeat as ff
from fastfeat.audio.recording import Recording
from tests import sounds
from tests.cli.conftest import run  # noqa: F401


@pytest.fixture(scope="session")
def encoder_file(library, tmp_path_factory):
    path = tmp_path_factory.mktemp("encoder") / "encoder.ffm"
    ff.AudioEncoder(settings=sounds.TINY).fit(library[1]).save(path)
    return path


@pytest.fixture(scope="session")
def encoder(encoder_file):
    return ff.load(encoder_file)


@pytest.fixture
def music(library, tmp_path, monkeypatch):
    """Eighteen files in the folder `music` of the working directory."""
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(library[0], tmp_path / "music")


@pytest.fixture
def reads(monkeypatch):
    """The name of each clip whose samples are read in this process."""
    names, blocks = [], Recording.blocks

    def spy(self, *arguments, **options):
        names.append(self.name)
        return blocks(self, *arguments, **options)

    monkeypatch.setattr(Recording, "blocks", spy)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    return names
