"""Whether an Ogg file is whole. libsndfile closes up lost pages, and then seeks to wrong times."""

from __future__ import annotations

import zlib
from collections.abc import Hashable
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO, Literal

_PAGE_START = b"OggS\0"
_HEADER_BYTES = 27
_END_OF_STREAM = 4
_MIRRORED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


@lru_cache(maxsize=256)
def ogg_state(path: str, version: Hashable) -> Literal["whole", "damaged", "cut off"]:
    """Check every page, which takes about a hundredth of the time that decoding does."""
    with Path(path).open("rb", buffering=2**16) as file:
        end = flags = 0
        while page := _checked_page(file):
            end, flags = end + len(page), page[5]
        file.seek(end + 1)
        rest = b""
        while chunk := file.read(2**18):
            rest = rest[-len(_PAGE_START) :] + chunk
            if _PAGE_START in rest:
                return "damaged"
    return "cut off" if rest and not flags & _END_OF_STREAM else "whole"


def _checked_page(file: BinaryIO) -> bytes | None:
    header = file.read(_HEADER_BYTES)
    if len(header) < _HEADER_BYTES or not header.startswith(_PAGE_START):
        return None
    sizes = file.read(header[26])
    page = header[:22] + bytes(4) + header[26:] + sizes + file.read(sum(sizes))
    # Ogg's checksum is zlib's with the bits of each byte mirrored, and with no inversions.
    checksum = zlib.crc32(page.translate(_MIRRORED), 0xFFFFFFFF) ^ 0xFFFFFFFF
    return page if checksum.to_bytes(4).translate(_MIRRORED) == header[22:26] else None
