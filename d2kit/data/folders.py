"""One dataset on disk as splits: finds its format, and makes a validation split if it has none."""

import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from ..utils.errors import UserError
from ..utils.files import valid_text
from .cleaning import clean
from .copies import group_copies
from .fingerprints import Fingerprints
from .formats import coco, csv_boxes, cvat, label_studio, labelme, masks, voc, wad, yolo
from .formats.layout import Layout
from .formats.listing import Listing
from .formats.split_names import SPLITS
from .made_split import choose_val, divide
from .records import Split, unify

# In order of preference, where a folder holds several.
_FORMATS = {
    "WAD": wad,
    "COCO": coco,
    "YOLO": yolo,
    "VOC": voc,
    "CVAT": cvat,
    "Label Studio": label_studio,
    "labelme": labelme,
    "CSV": csv_boxes,
    "masks": masks,
}
_MAY_BE_SURE = ("WAD", "COCO", "YOLO", "VOC")
# In a record of held-out images, this parts a further dataset's path from an image's key.
KEY_SEPARATOR = "::"


class Folder:
    """A dataset on disk. ``path`` is its folder, or the one file that holds or describes it."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().absolute()
        if not self.path.exists():
            raise UserError(f"{path}: no such folder or file")
        if ".." in self.path.parts:
            self.path = self.path.resolve()
        self.listing = Listing(self.path)
        self.format, self.layout = self._find()
        self.readers = {
            name: self.layout.readers[name] for name in SPLITS if name in self.layout.readers
        }

    def _find(self) -> tuple[str, Layout]:
        first: tuple[str, Layout] | None = None
        for name, reader in _FORMATS.items():
            if first and name not in _MAY_BE_SURE:
                break
            layout = reader.find(self.listing)
            if layout and layout.readers:
                if layout.is_sure:
                    return name, layout
                first = first or (name, layout)
        if first:
            return first
        if self.listing.given:
            self._refuse_file()
        raise UserError(
            f"{self.path}: found no COCO JSON, VOC XML, YOLO text, CVAT XML, Label Studio or "
            f"labelme JSON, CSV of boxes, masks or WAD folders{self._hint()}. "
            "datasets/README.md shows the layouts."
        )

    def _refuse_file(self) -> None:
        if self.path.suffix.lower() == ".json" and not labelme.is_label_file(str(self.path)):
            coco.read(self.path, [])  # It names what the file lacks.

    def _hint(self) -> str:
        for suffixes, hint in (
            ((".xlsx", ".xls", ".ods"), "save {} as CSV"),
            ((".zip", ".tar", ".gz", ".rar", ".7z"), "unpack {}"),
            (csv_boxes.SUFFIXES, "{} needs the columns filename, xmin, ymin, xmax, ymax and class"),
        ):
            if files := self.listing.of(*suffixes):
                return "; " + hint.format(os.path.basename(files[0]))
        return "; for a format with a file an image, give the folder" if self.listing.given else ""

    @property
    def home(self) -> Path:
        return Path(self.listing.root)

    @property
    def makes_val(self) -> bool:
        return "train" in self.readers and "val" not in self.readers

    def read(
        self,
        names: Collection[str] = SPLITS,
        held_out: Collection[str] | None = None,
        with_images: bool = True,
    ) -> dict[str, Split]:
        """Those of the splits ``names`` that exist, with their classes numbered alike.

        Args:
            held_out: where the validation split is made, a run's record of its images.
                By default :func:`.made_split.choose_val` chooses them.
        """
        needed = {*names, "train"} if self.makes_val and "val" in names else set(names)
        splits = {
            name: clean(reader(), with_images=with_images)
            for name, reader in self.readers.items()
            if name in needed
        }
        if self.makes_val and "train" in splits:
            whole = splits.pop("train")
            if held_out is None:
                (prints := Fingerprints()).probe_all(self.home, whole.files)
                val = choose_val(whole, group_copies(whole.files, prints))
            else:
                val = self.recorded(whole, self.own_keys(held_out))
            splits = dict(zip(("train", "val"), divide(whole, val), strict=True)) | splits
        return {name: split for name, split in unify(splits).items() if name in names}

    def key(self, file: str) -> str:
        """An image's name, which stays the same when the dataset moves."""
        if file.startswith(f"{self.listing.root}/"):
            return valid_text(file[len(self.listing.root) + 1 :])
        return valid_text(os.path.relpath(file, self.home))

    def own_keys(self, held_out: Collection[str], is_first: bool = True) -> list[str]:
        """This dataset's part of a record that may be of several. The first's keys are plain."""
        entries = [key.rpartition(KEY_SEPARATOR) for key in held_out]
        path = valid_text(str(self.path))
        own = [key for dataset, _, key in entries if dataset and path.endswith(f"/{dataset}")]
        return own or [key for dataset, _, key in entries if is_first and not dataset]

    def recorded(self, whole: Split, keys: Collection[str]) -> set[int]:
        """The images of ``whole`` that have one of ``keys``."""
        wanted = set(map(os.path.normpath, keys))
        return {i for i, file in enumerate(whole.files) if self.key(file) in wanted}

    def all_files(self) -> set[str]:
        """The images of every split that can be read."""
        files: set[str] = set()
        for reader in self.readers.values():
            with suppress(UserError):
                files.update(reader().files)
        return files
