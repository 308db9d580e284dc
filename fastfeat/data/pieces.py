"""Guess from their names which files are numbered pieces of one recording.

A counter is the part of a name that may number a piece. A stem is what comes before a counter.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from pathlib import PurePath

_MARKED = re.compile(r"(?<![a-z])(part|pt|piece|chunk|seg|segment|slice|split)[\W_]*\d+(of\d+)?")
_WORD = re.compile(
    r"\d{4}-\d\d-\d\d(?:[t_ ]\d\d\D\d\d\D\d\d)?"  # a date and time
    r"|\d+\.\d+s?[-_]\d+\.\d+s?"  # a start and an end
    r"|[^\W_]+|#"
)
_NUMBER = re.compile(r"\d+(\.\d+s?[-_]\d+\.\d+)?(m?s|of\d+)?")
# The end of `take3` or `12b` counts pieces, but `song3` and `xc123456` name whole recordings.
_JOINED = re.compile(r"(?!song\d|track\d|rec\d|recording\d)(.*[^\W\d])(\d{1,3})|(.*\d)([a-z])")


def recordings_of(paths: Sequence[str | None], labels: Sequence[Hashable]) -> list[str | None]:
    """Return for each clip a key that the pieces of its recording share, or else None.

    A stem that covers most of a class, as in `dog_001`, names the class and not a recording.
    """
    clips = list(zip(paths, labels, strict=True))
    stems = {(path, label): _stems(path, label) for path, label in clips if path is not None}
    class_sizes = Counter(label for _, label in stems)
    in_class = Counter((stem, label) for (_, label), own in stems.items() for stem in set(own))
    files = {(stem, path) for (path, _), own in stems.items() for stem in own}
    n_files = Counter(stem for stem, _ in files)

    def recording(path: str, label: Hashable) -> str | None:
        shares = {stem: in_class[stem, label] / class_sizes[label] for stem in stems[path, label]}
        possible = [stem for stem in shares if n_files[stem] > 1 and shares[stem] <= 1 / 2]
        named = [stem for stem in possible if not stem.endswith("/")] or possible
        # The broadest stem is the safest, so long as it leaves enough groups to make folds.
        return next((stem for stem in named if shares[stem] < 1 / 5), named[-1] if named else None)

    return [None if path is None else recording(path, label) for path, label in clips]


def _stems(path: str, label: Hashable) -> list[str]:
    """Return what may name a file's recording, broadest first; `folder/` is the last resort."""
    file = PurePath(path)
    words = _WORD.findall(_MARKED.sub(" # ", file.stem.lower().replace("#", " ")))
    words = [word for word in words if word.isdigit() or word != str(label).lower()]
    last = max((at for at, word in enumerate(words) if re.search(r"[\d#]", word)), default=None)
    if last is None:
        return []
    if joined := _JOINED.fullmatch(words[last]):
        words[last : last + 1] = filter(None, joined.groups())
    counters = [at for at in range(len(words)) if _is_counter(words, at)]
    # A long number before a short counter is an identifier or a time, as in `1-100032-A`.
    short = [at for at in counters if len(words[at]) <= 3]
    counters = [at for at in counters if at in short or at > max(short, default=-1)]
    stems = [words[:at] for at in counters]
    if "#" in words or counters == [0]:  # the recording's name may follow the counter
        stems.append(words[1:] if counters == [0] else words)
    if len(counters) == len(words) == 2:  # these may be a start and an end, as in `song/5_10`
        stems.insert(0, [file.parent.name])
    folder = [f"{file.parent.name}/"] if counters else []
    return [" ".join(stem) for stem in stems if stem] + folder


def _is_counter(words: list[str], at: int) -> bool:
    is_letter = at > 0 and words[at - 1][-1].isdigit() and re.fullmatch("[a-z]", words[at])
    return bool(words[at] == "#" or is_letter or _NUMBER.fullmatch(words[at]))
