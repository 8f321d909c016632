"""data.yaml, or Darknet's obj.data: the classes, and where each split's images are."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from ...utils.errors import UserError
from ...utils.files import parse_yaml, read_text
from ..images import IMAGE_SUFFIXES
from ..keypoints import Skeleton, shared_skeleton
from ..raw import class_name
from ..records import Problem
from .finding import Finders, ImageFinder
from .layout import Layout
from .listing import Listing, fold, folder_of, head, name_of, stem_of, suffix_of
from .split_lists import LIST_SUFFIXES, entries
from .split_names import UNKNOWN_SPLIT, is_split_name, name_splits, split_of
from .yolo_lines import Pose

SUFFIXES = (".yaml", ".yml", ".data")
_NO_SPLITS = ("names", "nc", "classes", "path", "download", "backup", "eval_type")
_OF_KEYPOINTS = ("kpt_shape", "kpt_names", "flip_idx")


@dataclass
class Description:
    file: str
    spec: dict[str, Any]

    def pose(self) -> Pose | None:
        """None if the labels have no keypoints."""
        match self.spec.get("kpt_shape"):
            case None:
                return None
            case [str(count), "2" | "3" as numbers] if count.isdecimal() and int(count):
                return Pose(self._skeleton(int(count)), int(numbers))
        raise UserError(f"{self.file}: 'kpt_shape' must be the number of keypoints, and 2 or 3")

    def _skeleton(self, count: int) -> Skeleton:
        names = self.spec.get("kpt_names") or []
        lists = names.values() if isinstance(names, dict) else [names]  # by class, or for all
        named = shared_skeleton(Skeleton.named(own) for own in lists if isinstance(own, list))
        skeleton = named if len(named) == count else Skeleton.numbered(count)
        if not (order := self.spec.get("flip_idx")):
            return skeleton
        if sorted(map(str, order)) != sorted(map(str, range(count))):
            raise UserError(f"{self.file}: 'flip_idx' must have each of 0 to {count - 1} once")
        return replace(skeleton, mirrored=tuple(map(int, order)))

    def classes(self) -> dict[int, str] | None:
        """None where they are left to a class list."""
        names = self.spec.get("names", "")
        if isinstance(names, str) and (not names or suffix_of(names)):
            return None
        if isinstance(names, list):
            names = {str(i): name for i, name in enumerate(names)}
        if not (isinstance(names, dict) and names and all(map(str.isdecimal, names))):
            raise UserError(f"{self.file}: 'names' must list the classes, or map numbers to them")
        if (count := str(self.spec.get("nc") or len(names))).removesuffix(".0") != str(len(names)):
            raise UserError(f"{self.file}: 'nc' is {count}, but 'names' has {len(names)} classes")
        return {int(key): class_name(names[key]) for key in sorted(names, key=int)}

    def class_list(self) -> str | None:
        """The file that Darknet's ``names`` points to."""
        names = self.spec.get("names")
        found = self._locate(names) if isinstance(names, str) and names else None
        return str(found) if found and found.is_file() else None

    def splits(self, listing: Listing, layout: Layout) -> dict[str, list[str]]:
        """The images of each split that it names."""
        sources = {
            key: [str(entry) for entry in (value if isinstance(value, list) else [value])]
            for key, value in self.spec.items()
            if key not in (*_NO_SPLITS, *_OF_KEYPOINTS)
            and not isinstance(value, dict)
            and value not in ("", "null", "~", [])
        }
        names = name_splits((key,) for key in sources)
        members: dict[str, list[str]] = {}
        for key, own in sources.items():
            name, paths = names[key,], list(map(self._locate, own))
            name = "train" if key == "default" and "train" not in names.values() else name
            missing = [path for path in paths if not path.exists()]
            if missing and is_split_name(key):
                message = f"'{key}' names {missing[0]}, which does not exist"
                # Templates name a test folder that was never made, and CVAT a validation list.
                if name == "train" or (name == "val" and suffix_of(self.file) != ".data"):
                    raise UserError(f"{self.file}: {message}")
                layout.problems.append(Problem(self.file, "", message))
            elif not missing and name:
                images = [image for path in paths for image in self._images(path, listing, layout)]
                members[name] = list(dict.fromkeys([*members.get(name, []), *images]))
            elif not missing and all(p.is_dir() or p.suffix in LIST_SUFFIXES for p in paths):
                layout.problems.append(Problem(self.file, key, f"its images are {UNKNOWN_SPLIT}"))
        if (whole := members.pop("trainval", None)) and "train" not in members:
            held_out = set(members.get("val", []))
            members["train"] = [image for image in whole if image not in held_out]
        return members

    def _locate(self, entry: str) -> Path:
        """A split's folder or list. The dataset may have moved since the paths were written."""
        home, relative = Path(self.file).parent, Path(entry.replace("\\", "/"))
        root = home / os.path.expanduser(str(self.spec.get("path", "")).replace("\\", "/"))
        tails = [Path(*relative.parts[i:]) for i in range(len(relative.parts))]
        tails = [tail for tail in tails if not tail.is_absolute() and ".." not in tail.parts]
        # A shortened path must still name the split, or it would take in the other splits' images.
        split = split_of(relative.parts[-3:])
        local = [home / tail for tail in tails if split_of(tail.parts[-3:]) == split]
        # Roboflow writes ../train/images for the folder beside the file.
        first = local[:1] if root == home else []
        found = filter(None, map(_in_any_case, [*first, root / relative, *local]))
        return Path(os.path.normpath(next(found, root / relative)))

    def _images(self, path: Path, listing: Listing, layout: Layout) -> list[str]:
        if path.is_dir():
            files = listing.include(str(_in_any_case(path / "images") or path))
            return [file for file in files if suffix_of(file) in IMAGE_SUFFIXES]
        if path.suffix.lower() in IMAGE_SUFFIXES:
            return [str(path)]
        layout.used[str(path)] = "split list"
        homes = [path.parent, self._locate("."), Path(self.file).parent]
        locate = ImageFinder(homes, Finders(listing)(str(path)).find)
        return [locate(entry) for _, entry in entries(str(path))]


def _in_any_case(path: Path) -> Path | None:
    if path.exists():
        return path
    parent = _in_any_case(path.parent) if path.parent != path else None
    if parent is None or not parent.is_dir():
        return None
    return next((own for own in parent.iterdir() if fold(own.name) == fold(path.name)), None)


def is_description(file: str) -> bool:
    """Trainers and their runs leave other YAML files about, and some have a key 'train' too."""
    start = head(file)
    has_names = re.search(rb"""(^|[\r\n{,])\s*["']?names["']?\s*[:=]""", start)
    has_train = re.search(rb"""(?i)(^|[\r\n])["']?train["']?[ \t]*[:=][ \t]*[^\s#]""", start)
    return bool(has_names or (has_train and (b"nc:" in start or _is_usual(file))))


def _is_usual(file: str) -> bool:
    return fold(stem_of(file)) in ("data", "dataset", "obj")


def find_description(listing: Listing) -> Description | None:
    files = [f for f in listing.of(*SUFFIXES) if f == listing.given or is_description(f)]
    files = files or [
        f for f in listing.of(*SUFFIXES[:2]) if name_of(f) == "data.yaml" and not head(f)
    ]
    if not files:
        return None

    def rank(file: str) -> tuple[int, bool, bool]:
        return file.count("/"), suffix_of(file) == ".data", fold(stem_of(file)) != "data"

    first, *rivals = [file for file in files if rank(file) == min(map(rank, files))]
    if rivals:
        remedy = "give one" if folder_of(first) == folder_of(rivals[0]) else "give each to --data"
        raise UserError(f"{first} and {rivals[0]} both describe a dataset; {remedy}")
    text = read_text(Path(first))
    if suffix_of(first) == ".data":
        return Description(first, dict(re.findall(r"(?m)^\s*(\w+)[ \t]*=[ \t]*(.*?)\s*$", text)))
    # Every value stays text: a class called "no" or "007" keeps its name.
    spec = parse_yaml(text, first, yaml.BaseLoader)
    if not isinstance(spec, dict):
        raise UserError(f"{first}: must hold the keys 'names', 'train' and 'val'")
    return Description(first, {str(key).lower(): value for key, value in spec.items()})
