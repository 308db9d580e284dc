"""Several tags in one label: `a;b`, `a|b`, `a,b` or `['a', 'b']`."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Iterable
from contextlib import suppress

from fastfeat.data.rows import PLACEHOLDERS

Tags = tuple[str, ...]

TAGGED_SHARE = 0.1  # of the clips: with this many that have several labels, the labels are tags

_STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_QUOTED_LIST = re.compile(rf"[\[({{]\s*(?:(?:{_STRING})[\s,]*)*[\])}}]")
_BARE_LIST = re.compile(r"\[(\d+|[^\[\],]*,[^\[\]]*)\]")


def split_at(label: str, separator: str) -> Tags:
    """Return the sorted tags between the separators."""
    return _sorted(label.split(separator))


def split_tags(labels: Collection[str]) -> dict[str, Tags]:
    """Return the tags of each label, in whichever form the labels are written.

    The first of `;`, `|` and `,` that occurs is the separator, so that `Crying, sobbing;Speech`
    has two tags. The others split a tag only if each part is also a tag by itself.
    """
    lists = {label: tags for label in labels if (tags := _list_items(label)) is not None}
    others = [label for label in labels if label not in lists]
    text = "".join(others)
    separator = next((mark for mark in ";|" if mark in text), ",")
    split = {label: split_at(label, separator) for label in others}
    known = set().union(*split.values())
    parts = {tag: _sorted(re.split("[|,]", tag)) for tag in known}
    if mixed := {t: p for t, p in parts.items() if len(p) > 1 and known.issuperset(p)}:
        split = {
            label: _sorted(part for tag in tags for part in mixed.get(tag, [tag]))
            for label, tags in split.items()
        }
    return lists | split


def _list_items(label: str) -> Tags | None:
    if label[:1] not in "[({":
        return None
    if _QUOTED_LIST.fullmatch(label):
        # Item by item, as Python would join the items of NumPy's ['a' 'b'] into one.
        with suppress(SyntaxError, ValueError):
            items = re.findall(_STRING, label)
            return _sorted(ast.literal_eval(x) if "\\" in x else x[1:-1] for x in items)
    bare = _BARE_LIST.fullmatch(label)
    return split_at(bare[1], ",") if bare else None


def _sorted(tags: Iterable[str]) -> Tags:
    return tuple(sorted({tag.strip() for tag in tags} - PLACEHOLDERS - {""}))
