"""Files are written whole, and only over files that d2kit wrote."""

import os
from pathlib import Path

import pytest

from d2kit import UserError
from d2kit.utils.files import atomic_write, check_replaceable, write_text


def test_two_writers_share_no_temporary_file():
    Path("model_1.pth.partial").write_text("mine")
    with atomic_write(Path("model_1.pth")) as first:
        first.write(b"the first writer")
        assert len(list(Path().glob("model_*.partial"))) == 2
        write_text(Path("model_1.pth"), "second")
    assert Path("model_1.pth").read_text() == "the first writer"
    assert Path("model_1.pth.partial").read_text() == "mine" and len(os.listdir()) == 2


def test_the_longest_name_can_be_written():
    path = Path("n" * 250 + ".json")
    write_text(path, "[]")
    assert path.read_text() == "[]"


def test_a_failure_names_the_file_and_leaves_nothing():
    Path("taken").mkdir()
    with pytest.raises(IsADirectoryError) as caught:
        write_text(Path("taken"), "text")
    assert caught.value.filename == "taken" and os.listdir() == ["taken"]


def test_only_a_marked_file_may_be_replaced():
    filler = bytes(200_000)
    for name, content in {"start": b"mark" + filler, "end": filler + b"mark"}.items():
        Path(name).write_bytes(content)
    Path("mine").write_bytes(filler)
    Path("folder").mkdir()
    Path("link").symlink_to("gone")
    for name in ("start", "end", "new"):
        check_replaceable(Path(name), b"mark", command="report")
    for name in ("mine", "folder", "link"):
        with pytest.raises(UserError, match=f"{name}: .*--output"):
            check_replaceable(Path(name), b"mark", command="report")
