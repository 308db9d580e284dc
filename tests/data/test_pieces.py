import pytest

from fastfeat.data.pieces import recordings_of

NAMINGS = [
    "song{song}_{part}.wav",
    "{song}-{part}.wav",
    "song{song}_part{part:02}.wav",
    "song{song}part{part}.wav",
    "song_{song}_{part}.wav",
    "song{song} ({part}).wav",
    "song{song}.{part:03}.wav",
    "song{song}_{start}.0-{end}.0.wav",
    "song{song}_{start}000_{end}000.wav",
    "song{song}_{start}s.wav",
    "song{song}_chunk{part}_clean.wav",
    "song{song}_{part}_16k.wav",
    "song{song}_clip{part}.wav",
    "song{song}{letter}.wav",
    "song{song}/{part}.wav",
    "song{song}/chunk_{part}.wav",
    "song{song}/out{part:03}.wav",
    "song{song}/{start}.0-{end}.0.wav",
    "part{part}_song{song}.wav",
    "part{part}_song_{song}.wav",
    "{part}_song{song}.wav",
    "My {title} Song - {part:02}.wav",
    "{part:02} - {title}.wav",
    "{title}{part}.wav",
    "20240501_05{song:02}00_{start}.wav",
    "2024-05-01_05-{song:02}-00_{part}.wav",
    "{label}_{song}_{part}.wav",
    "{label}.{song:05}.{part}.wav",
    "{fold}-1000{song:02}-{letter}-0.wav",
]
NAMINGS_OF_MANY = ["song{song}/{start}_{end}.wav", "1000{song:02}-3-{occurrence}-{part}.wav"]


def guess(naming, label_of, n_songs=24, n_parts=5):
    """Return the sets of (song, part) that share a key."""
    pieces = [(song, part) for song in range(n_songs) for part in range(n_parts)]
    labels = [("dog", "cat")[label_of(song, part) % 2] for song, part in pieces]
    paths = [
        f"data/{label}/{naming}".format(
            song=song,
            part=part,
            label=label,
            start=5 * part,
            end=5 * part + 5,
            letter="ABCDE"[part],
            title="Tun" + chr(ord("a") + song),
            fold=song % 5,
            occurrence=part // 3,
        )
        for (song, part), label in zip(pieces, labels, strict=True)
    ]
    groups = {}
    for piece, key in zip(pieces, recordings_of(paths, labels), strict=True):
        groups.setdefault(key, set()).add(piece)
    assert None not in groups
    return list(groups.values())


def songs(n_songs):
    return [{(song, part) for part in range(5)} for song in range(n_songs)]


@pytest.mark.parametrize("naming", NAMINGS + NAMINGS_OF_MANY)
def test_pieces_of_one_recording_share_a_key(naming):
    assert guess(naming, lambda song, part: song) == songs(24)


@pytest.mark.parametrize("naming", NAMINGS + NAMINGS_OF_MANY)
def test_pieces_filed_under_different_classes_share_a_key(naming):
    assert guess(naming, lambda song, part: song + part) == songs(24)


@pytest.mark.parametrize("naming", NAMINGS)
def test_three_recordings_a_class_are_enough(naming):
    assert guess(naming, lambda song, part: song, n_songs=6) == songs(6)


@pytest.mark.parametrize(
    "naming",
    ["{label}_{n:03}", "bark_{n:03}", "{label}.{n:05}", "{n}", "clip{n}", "XC12{n:04}", "part{n}"],
)
@pytest.mark.parametrize("restart", [False, True])
def test_clips_numbered_through_a_class_are_not_pieces(naming, restart):
    labels = ["dog"] * 30 + ["cat"] * 30
    paths = [
        f"{label}/{naming}.wav".format(label=label, n=n % 30 if restart else n)
        for n, label in enumerate(labels)
    ]
    assert recordings_of(paths, labels) == [None] * 60


def test_pieces_are_found_among_clips_that_are_not():
    paths = [f"dog/bark_{n}.wav" for n in range(9)] + ["dog/yard_1.wav", "dog/yard_2.wav"]
    keys = recordings_of([*paths, "dog/park_1.wav", "dog/.wav", None], [0] * 14)
    assert keys == [None] * 9 + ["yard", "yard", None, None, None]
