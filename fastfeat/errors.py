"""What fastfeat raises. Each message is one line: the thing, the cause and the way out."""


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
