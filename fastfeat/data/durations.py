"""How long recordings are, and whether a table's times lie within them."""

from __future__ import annotations

from functools import cache

from fastfeat.audio.reading import open_audio
from fastfeat.data.locating import some
from fastfeat.data.rows import Row
from fastfeat.errors import AudioError, DataError

_PROBES = 60
_SLACK_SECONDS = 0.1


def duration(path: str, *, decode: bool = False) -> float | None:
    """Return the seconds in a file, by its header or by decoding it. None if that fails."""
    try:
        with open_audio(path) as stream:
            return sum(map(len, stream.blocks())) / stream.rate if decode else stream.seconds
    except AudioError:
        return None  # whoever reads the audio names the file


def check_times_fit(source: str, rows: list[Row], columns: str, way_out: str) -> None:
    """Refuse times that count from a longer recording than the file which their row names."""
    probes, seconds_in = some(rows, _PROBES), cache(duration)
    late = [(row, seconds) for row in probes if row.start and (seconds := seconds_in(row.path))]
    beyond = [(row, seconds) for row, seconds in late if _is_beyond(row, seconds)]
    if 2 * len(beyond) <= len(late) or 10 * len(beyond) <= len(probes):
        return
    row, seconds = min(beyond, key=lambda case: case[1])
    if _is_beyond(row, duration(row.path, decode=True) or seconds):  # a header can understate
        raise DataError(
            f"{source}: the times {columns} lie past the end of their files (a row starts at "
            f"{row.start:g} s in {row.path}, which lasts {seconds:.2f} s); write them as seconds "
            f"from the start of each file, or {way_out}"
        )


def _is_beyond(row: Row, seconds: float) -> bool:
    """Tell whether a row starts after its file ends, or is a later stretch of just that length."""
    start = row.start or 0
    if start > _SLACK_SECONDS and abs((row.end or 0) - start - seconds) < _SLACK_SECONDS / 2:
        return True
    return start > seconds
