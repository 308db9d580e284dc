"""What fastfeat raises. Each message is one line: the thing, the cause and the way out."""

from collections.abc import Iterator
from contextlib import contextmanager

# What a small install leaves out. For each module: its package, and what that is for.
_OPTIONAL = {
    "av": ("av", "other formats and damaged files"),
    "click": ("click", "the command line"),
    "jinja2": ("jinja2", "reports"),
    "joblib": ("joblib", "clusters"),
    "matplotlib": ("matplotlib", "plots and reports"),
    "numba": ("numba", "networks and for training SVMs"),
    "rich": ("rich", "the command line"),
    "sklearn": ("scikit-learn", "training and the estimators, though not for fastfeat.Model"),
}


class FastfeatError(ValueError):
    """Input that fastfeat cannot use."""


class AudioError(FastfeatError):
    """A clip that is unreadable, too short or silent."""

    def __init__(self, clip: str, reason: str) -> None:
        super().__init__(clip, reason)
        self.clip = clip
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.clip}: {self.reason}"


class DataError(FastfeatError):
    """A manifest, folder or training set that cannot be used."""


class SettingError(FastfeatError):
    """A preset or setting that does not exist, or a value that it cannot take."""


class ModelFileError(FastfeatError):
    """A model that cannot be saved, or a file that is not a usable model."""


class AudioWarning(UserWarning):
    """Audio that was skipped, or used although something about it is off."""


class MissingPackageError(ModuleNotFoundError):
    """A package that a small install has left out."""


@contextmanager
def naming_packages() -> Iterator[None]:
    """Turn a failed import of an optional package into advice on what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        module = (error.name or "").partition(".")[0]
        if module not in _OPTIONAL:
            raise
        package, use = _OPTIONAL[module]
        message = f"{package} is needed for {use}; run: pip install {package}"
        raise MissingPackageError(message, name=module) from None
