"""A user's folder as splits: finds its format, and makes a validation split if it has none."""

import hashlib
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..utils.errors import UserError
from ..utils.files import valid_text
from .cleaning import clean
from .formats import coco, masks, voc, wad, yolo
from .formats.layout import Readers
from .records import Problem, Split, unify

_FORMATS = {"WAD": wad, "COCO": coco, "YOLO": yolo, "VOC": voc, "masks": masks}
_VAL_SHARE = 0.2


class Folder:
    """A dataset on disk. ``path`` is its folder, its COCO JSON file or its data.yaml."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().absolute()
        if not self.path.exists():
            raise UserError(f"{path}: no such folder or file")
        self.format, self.readers = self._find()

    def _find(self) -> tuple[str, Readers]:
        # A bare classes.txt is also left beside VOC files by labelling tools.
        last = ["YOLO", "VOC"] if any(self.path.glob("*.y*ml")) else ["VOC", "YOLO"]
        for name in ["WAD", "COCO", *last, "masks"]:
            if readers := _FORMATS[name].find(self.path):
                return name, readers
        raise UserError(
            f"{self.path}: found no COCO JSON, VOC XML, YOLO data.yaml, masks or WAD folders. "
            "datasets/README.md shows the layouts."
        )

    @property
    def home(self) -> Path:
        return self.path if self.path.is_dir() else self.path.parent

    @property
    def makes_val(self) -> bool:
        return "train" in self.readers and "val" not in self.readers

    def read(
        self,
        names: Collection[str] = ("train", "val", "test"),
        held_out: Collection[str] | None = None,
        with_images: bool = True,
    ) -> dict[str, Split]:
        """Those of the splits ``names`` that exist, with their classes numbered alike.

        Args:
            held_out: where the validation split is made, the :meth:`key` of its images.
                By default they are the fifth of the images whose names hash lowest.
        """
        needed = {*names, "train"} if self.makes_val and "val" in names else set(names)
        splits: dict[str, Split] = {
            name: clean(self.readers[name](), with_images=with_images)
            for name in ("train", "val", "test")
            if name in needed and name in self.readers
        }
        if self.makes_val and "train" in splits:
            train, val = self._divide(splits.pop("train"), held_out)
            splits = {"train": train, "val": val, **splits}
        elif "train" in splits and "val" in splits:
            self._report_overlap(splits["train"], splits["val"])
        return {name: split for name, split in unify(splits).items() if name in names}

    def key(self, file: str) -> str:
        """An image's name, which stays the same when the dataset moves."""
        return valid_text(Path(file).relative_to(self.home, walk_up=True).as_posix())

    def all_files(self) -> set[str]:
        """The images of every split that can be read."""
        files: set[str] = set()
        for reader in self.readers.values():
            with suppress(UserError):
                files.update(reader().files)
        return files

    def _divide(self, whole: Split, held_out: Collection[str] | None) -> tuple[Split, Split]:
        if len(whole) < 2:
            self._report_overlap(whole, whole)
            return whole, whole
        if held_out is None:
            rank = [hashlib.sha256(ascii(Path(f).stem).encode()).digest() for f in whole.files]
            order = sorted(range(len(whole)), key=rank.__getitem__)
            val = set(order[: max(1, round(_VAL_SHARE * len(whole)))])
        else:
            names = set(held_out)
            val = {i for i, file in enumerate(whole.files) if self.key(file) in names}
        train = whole.subset(set(range(len(whole))) - val)
        errors = [p for p in whole.problems if p.severity == "error"]
        return train, replace(whole.subset(val), problems=errors)

    def _report_overlap(self, train: Split, val: Split) -> None:
        if shared := sorted(set(train.files) & set(val.files)):
            message = f"{len(shared)} images are in both train and val, so scores will flatter"
            val.problems.append(Problem(str(self.path), shared[0], message))
