"""Making files for the readers, and answering their messages as a user would."""

import os
import re
from pathlib import Path

import pytest

from fastfeat import DataError
from fastfeat.data.reader import read_dataset


def write(name, text=""):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(text.encode())
    return str(name)


def touch(names):
    for name in names.split():
        write(name)


def link(name, target):
    if os.name == "nt":
        pytest.skip("symbolic links need a privilege on Windows")
    Path(name).symlink_to(target)


def posix(texts):
    return [text.replace(os.sep, "/") for text in texts]


def shown_option(message):
    """Return the option at the end of a message, as an argument of `read_dataset`."""
    name, value = re.search(r'run again with --(\w+) "?(.*?)"?$', str(message)).groups()
    return {name: value}


def read_as_told(path, **options):
    """Read what must first stop with one message, by adding the option that it shows."""
    with pytest.raises(DataError) as caught:
        read_dataset(path, **options)
    return read_dataset(path, **options | shown_option(caught.value))
