import contextlib
import errno
import io
import json
import os
import signal
import sys
import zipfile
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastfeat as ff
from fastfeat import storage
from tests import sounds

CLIP = sounds.clips(1, 9)[0][:1]
_WRITES = {"write", "flush", "fsync", "replace", "chmod", "close", "open"}


def members_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write_members(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def save_with_fault(model, path, step, fault):
    """Save in a child process that suffers `fault` at its step-th call into the file system."""
    child = os.fork()
    if child:
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    calls = count()

    def watch(frame, event, function):
        if event == "c_call" and function.__name__ in _WRITES and next(calls) == step:
            fault()

    try:
        sys.setprofile(watch)
        model.save(path)
        os._exit(0)
    finally:
        os._exit(1)


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def fill_disk():
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("fault", [kill, fill_disk])
def test_a_fault_at_any_step_of_saving_leaves_a_model_that_loads(fault, tmp_path):
    images = np.random.default_rng(0).random((4, 12, 12))
    old, new = (ff.PatchEncoder(n_atoms=n, patch_shape=(3, 3)).fit(images) for n in (4, 5))
    path = tmp_path / "model.ffm"
    old.save(path)
    for step in count():
        status = save_with_fault(new, path, step, fault)
        assert ff.load(path).n_atoms in (4, 5)
        assert fault is kill or os.listdir(tmp_path) == ["model.ffm"]  # noqa: PTH208
        if status == 0:
            break
    assert step > 10
    assert ff.load(path).n_atoms == 5


@pytest.mark.skipif(os.name == "nt", reason="needs symbolic links and permission bits")
def test_saving_keeps_a_symlink_and_the_permissions(model, tmp_path):
    real, link = tmp_path / "real.ffm", tmp_path / "link.ffm"
    real.touch(0o600)
    link.symlink_to(real)
    model.save(link)
    assert link.is_symlink()
    assert real.stat().st_mode & 0o777 == 0o600
    assert ff.load(real).classes_.tolist() == model.classes_.tolist()


def test_foreign_newer_and_oversized_files_are_refused_by_name(model_file, tmp_path):
    path, members = tmp_path / "odd.ffm", members_of(model_file)
    path.write_bytes(b"\x80\x04K\x01.")
    with pytest.raises(ff.ModelFileError, match=r"odd\.ffm: not a fastfeat model"):
        ff.load(path)
    newer = {**json.loads(members["model.json"]), "version": storage.FORMAT_VERSION + 1}
    with pytest.raises(ff.ModelFileError, match="upgrade fastfeat"):
        ff.load(write_members(path, {**members, "model.json": json.dumps(newer)}))
    with pytest.raises(ff.ModelFileError, match="over the limit"):
        ff.load(write_members(path, {**members, "model.json": " " * 2**25}))


@pytest.mark.parametrize(("descr", "shape"), [("<f4", (2**40,)), ("|O", (0,))])
def test_an_array_header_cannot_claim_memory_or_objects(descr, shape, model_file, tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": descr, "fortran_order": False, "shape": shape}
    )
    members = {**members_of(model_file), "0.npy": header.getvalue()}
    with pytest.raises(ff.ModelFileError, match="damaged"):
        ff.load(write_members(tmp_path / "odd.ffm", members))


def refused_or_sound(path):
    try:
        model = ff.load(path)
    except ff.ModelFileError as error:
        assert str(error).startswith(str(path)) and "\n" not in str(error)
        return
    with contextlib.suppress(ff.AudioError):
        if isinstance(model, ff.AudioDetector):
            for event in model.detect(CLIP, min_probability=0)[0]:
                assert event.start < event.end and 0 <= event.probability <= 1
            return
        shares = model.predict_proba(CLIP)
        assert 0 <= shares.min() <= shares.max() <= 1
        assert isinstance(model, ff.AudioTagger) or shares.sum() == pytest.approx(1)


def places(node):
    keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    for key in keys:
        yield node, key
        yield from places(node[key])


ODD_VALUES = [
    None,
    True,
    -1,
    0,
    1,
    3,
    10**6,
    2**62,
    0.5,
    1e300,
    float("nan"),
    "",
    "x",
    [],
    [0, 0],
    {},
]
FILES = sorted((Path(__file__).parent / "models").glob("format_*/*.ffm"))


@pytest.mark.filterwarnings("ignore::fastfeat.AudioWarning")
@settings(max_examples=int(os.environ.get("FUZZ_EXAMPLES", 300)))
@given(source=st.sampled_from(FILES), random=st.randoms(use_true_random=True))
def test_a_tampered_model_is_refused_or_still_sound(source, random, tmp_path):
    members = members_of(source)
    document = json.loads(members["model.json"])
    if random.random() < 0.7:
        node, key = random.choice(list(places(document)))
        node[key] = random.choice(ODD_VALUES)
    else:
        name = random.choice(sorted(members.keys() - {"model.json"}))
        array, changed = np.load(io.BytesIO(members[name])), io.BytesIO()
        spoiled = array.copy()
        spoiled.flat[random.randrange(array.size)] = random.choice([-2, 0, 10**9])
        np.save(changed, random.choice([spoiled, array[:-1], array.T, array[None], array > 0]))
        members[name] = changed.getvalue()
    members["model.json"] = json.dumps(document)
    refused_or_sound(write_members(tmp_path / "odd.ffm", members))


@given(place=st.floats(0, 1), noise=st.binary(max_size=8), is_cut=st.booleans())
def test_damaged_bytes_are_refused_or_harmless(place, noise, is_cut, model_file, tmp_path):
    content = model_file.read_bytes()
    at = int(place * len(content))
    rest = b"" if is_cut else content[at + len(noise) :]
    (tmp_path / "odd.ffm").write_bytes(content[:at] + noise + rest)
    refused_or_sound(tmp_path / "odd.ffm")
