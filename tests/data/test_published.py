import subprocess
import sys
from pathlib import Path

import pytest

from fastfeat import DataError
from fastfeat.data.reader import read_dataset
from tests.data import published
from tests.data.files import posix, read_as_told, shown_option

pytestmark = pytest.mark.usefixtures("in_empty_folder")
ROOT = Path("set")


@pytest.mark.parametrize("build", published.BUILDERS)
def test_a_published_data_set_reads_unedited_after_one_message_at_most(build):
    made = build(ROOT)
    try:
        message = " ".join(n for n in read_dataset(made.data).notes if "--task" in n)
        options = {"task": "events"} if "--task events" in message else {}
    except DataError as error:
        options = shown_option(error)
    data = read_dataset(made.data, **options)
    assert options == made.options
    assert (data.task, len(data)) == (made.task, len(made.labels))
    assert dict(zip(map(Path, data.clips), data.labels, strict=True)) == made.labels


@pytest.mark.parametrize("columns", [None, "path=filename,label=category,group=fold"])
def test_folds_are_kept_and_are_the_groups_too(columns):
    data = read_dataset(published.esc50(ROOT).data, columns)
    assert data.folds == data.groups == [Path(clip).name[0] for clip in data.clips]
    assert "columns used: path=filename, label=category" in data.notes[0]


def test_a_group_column_leaves_the_folds_alone():
    data = read_as_told(published.urbansound8k(ROOT).data, columns={"group": "fsID"})
    assert data.groups == [Path(clip).name.partition("-")[0] for clip in data.clips]
    assert data.folds == [Path(clip).parent.name[-1] for clip in data.clips]


def test_times_in_a_source_recording_are_refused_by_name():
    with pytest.raises(DataError, match=r"'start' and 'end' lie past.*--columns start=,end=$"):
        read_dataset(published.urbansound8k(ROOT).data)


@pytest.mark.parametrize("build", published.BUILDERS[-3:])
def test_hugging_face_folders_give_their_splits(build):
    made = build(ROOT)
    data = read_dataset(made.data, **made.options)
    assert (len(data.select(["train"])), len(data.select(["test"]))) == (12, 6)
    assert all(split in Path(c).parts for c, split in zip(data.clips, data.splits, strict=True))


def test_a_split_list_in_a_subfolder_finds_its_audio():
    made = published.dcase_scenes(ROOT)
    data = read_dataset(ROOT / "evaluation_setup/fold1_train.csv")
    assert list(map(Path, data.clips)) == list(made.labels)[:12]


@pytest.mark.parametrize("build", [published.esc50, published.fsd50k, published.desed])
def test_the_top_folder_of_a_data_set_points_to_its_manifest(build):
    made = build(ROOT)
    with pytest.raises(DataError) as caught:
        read_dataset(ROOT)
    assert posix([f"give a manifest: {made.data}"])[0] in posix([str(caught.value)])[0]


def test_reading_loads_no_slow_library():
    code = (
        "import sys; from fastfeat.data.reader import read_dataset as read; "
        "read(sys.argv[1]); read(sys.argv[2]); read(sys.argv[2], task='events'); "
        "assert not {'sklearn', 'scipy', 'pandas'} & set(sys.modules)"
    )
    paths = [Path(build(ROOT).data).resolve() for build in (published.esc50, published.desed)]
    subprocess.run([sys.executable, "-c", code, *paths], check=True, cwd=Path(__file__).parents[2])
