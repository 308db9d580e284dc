import pytest
from hypothesis import HealthCheck, settings

import fastfeat as ff
from tests import sounds

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    """A folder with one subfolder a class, its files and their labels."""
    folder = tmp_path_factory.mktemp("library")
    return folder, *sounds.write_folder(folder, per_class=6, seed=0)


@pytest.fixture(scope="session")
def model(library):
    return ff.AudioClassifier(settings=sounds.TINY).fit(*library[1:])


@pytest.fixture(scope="session")
def model_file(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.ffm"
    model.save(path)
    return path
