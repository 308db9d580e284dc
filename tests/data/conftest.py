import pytest


@pytest.fixture
def in_empty_folder(tmp_path, monkeypatch):
    """Work two levels down, as audio is also sought beside a manifest's folder and its parent."""
    folder = tmp_path / "home" / "work"
    folder.mkdir(parents=True)
    monkeypatch.chdir(folder)
