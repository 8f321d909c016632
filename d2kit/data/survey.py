"""One or more datasets, read whole and merged, with everything that is wrong with them.

`check`, `train` and `convert` all start here, so they find the same problems.
"""

import logging
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from ..utils.errors import UserError
from ..utils.files import valid_text
from .account import Account, make_account
from .cleaning import clean
from .copies import group_copies
from .fingerprints import Fingerprints
from .folders import KEY_SEPARATOR, Folder
from .formats.split_names import SPLITS, is_split_name, split_of
from .made_split import choose_val, divide
from .records import Problem, Split, concatenate, raise_errors, unify
from .slips import class_slips, leaks

_LOGGED = 5  # warnings of one kind

logger = logging.getLogger(__name__)


@dataclass
class Source:
    """One of the datasets."""

    folder: Folder
    splits: dict[str, Split]
    account: Account
    problems: list[Problem]  # those of no one split
    makes_val: bool = False


@dataclass
class Survey:
    sources: list[Source]
    splits: dict[str, Split]  # with their classes numbered alike
    general: list[Problem]  # those of no one split
    of_splits: list[Problem] = field(default_factory=list)

    @property
    def problems(self) -> list[Problem]:
        return [*self.of_splits, *self.general]

    @property
    def held_out(self) -> list[str] | None:
        """The record of the validation images that were chosen; None if none were."""
        paths = [source.folder.path for source in self.sources]
        keys = [
            _prefix(paths, position) + source.folder.key(file)
            for position, source in enumerate(self.sources)
            if source.makes_val
            for file in source.splits["val"].files
        ]
        return keys or None

    def announce(self) -> None:
        """Raise the errors, or else log the warnings."""
        raise_errors(self.problems)
        log_warnings(self.of_splits)
        for problem in self.general:
            logger.warning(problem)


def log_warnings(problems: Sequence[Problem]) -> None:
    """The first few of each kind."""
    kinds: Counter[str] = Counter()
    for problem in problems:
        kinds[kind := re.sub(r"[\d,]+|\(.*", "", problem.message)] += 1
        if kinds[kind] <= _LOGGED:
            logger.warning(problem)
    if more := sum(max(count - _LOGGED, 0) for count in kinds.values()):
        logger.warning(f"... and {more:,} more like those, which `d2kit check` lists.")


def survey(
    paths: Sequence[str | Path],
    needed: Collection[str] | None = ("train", "val"),
    held_out: Collection[str] | None = None,
) -> Survey:
    """
    Args:
        needed: the splits that are about to be used. Errors in the others are only warnings.
            None means all that there are, which then need not be fit to train on.
        held_out: an earlier run's record of the validation images that it chose.
    """
    folders = [Folder(path) for path in paths]
    for path, count in Counter(folder.path.resolve() for folder in folders).items():
        if count > 1:
            raise UserError(f"{path} is given {count} times; give each dataset once")
    used = SPLITS if needed is None else needed
    prints = Fingerprints()
    sources = [_read(folder, used, prints) for folder in folders]
    _assign_roles(sources)
    files = list(prints)
    groups = dict(zip(files, group_copies(files, prints).tolist(), strict=True))
    _make_val(sources, groups, held_out)

    where = ", ".join(str(folder.path) for folder in folders)
    general = [problem for source in sources for problem in source.problems]
    splits = _merge(sources, general)
    general += class_slips(where, splits)
    general += leaks(where, splits, groups, {file: own.digest for file, own in prints.items()})
    general += _unusable(where, splits, needed or ())
    own = dict.fromkeys(p for name in used if name in splits for p in splits[name].problems)
    for name in [name for name in splits if name not in used]:
        own |= dict.fromkeys(_as_warning(p, name) for p in splits[name].problems if p not in own)
    return Survey(sources, splits, general, list(own))


def _as_warning(problem: Problem, split: str) -> Problem:
    if problem.severity != "error":
        return problem
    message = f"{problem.message} (an error once the {split} split is used)"
    return replace(problem, message=message, severity="warning")


def _read(folder: Folder, needed: Collection[str], prints: Fingerprints) -> Source:
    """Every image is decoded once, so that none stops training later."""
    folder.listing.probe_all = partial(prints.probe_all, folder.home)
    raws, problems = {}, []
    for name, reader in folder.readers.items():
        try:
            raws[name] = reader()
        except UserError as error:
            if name in needed or (name == "train" and folder.makes_val):
                raise
            problems.append(_as_warning(Problem("", "", str(error), "error"), name))
    account = make_account(folder.listing, folder.layout, raws.values(), folder.format)
    problems += [*folder.layout.problems, *account.warnings(folder.listing.root)]
    splits = {
        name: clean(replace(raw, probes=prints.probe_all(folder.home, raw.files)))
        for name, raw in raws.items()
    }
    return Source(folder, splits, account, problems, folder.makes_val)


def _assign_roles(sources: list[Source]) -> None:
    """In `--data train.json --data val.json`, the names are the user's splits."""
    if len(sources) == 1:
        return
    undivided = [source for source in sources if list(source.splits) == ["train"]]
    roles = [_role(source.folder.path) for source in undivided]
    for source, role in zip(undivided, roles, strict=True):
        if role in ("val", "test"):
            source.splits, source.makes_val = {role: source.splits["train"]}, False
    for source in sources if "val" in roles else []:
        source.makes_val = False


def _role(path: Path) -> str | None:
    folder = (path.parent if path.is_file() else path).name
    names = [folder] if is_split_name(folder) else []
    return split_of([*names, path.name] if path.is_file() else names)


def _make_val(
    sources: list[Source], groups: dict[str, int], record: Collection[str] | None
) -> None:
    """Copies stay on one side across datasets too."""
    placed: dict[str, set[int]] = {"train": set(), "val": set()}

    def place(source: Source) -> None:
        for name in placed.keys() & source.splits.keys():
            placed[name].update(groups[file] for file in source.splits[name].files)

    for source in sources:
        if not source.makes_val:
            place(source)
    for position, source in enumerate(sources):
        keys = source.folder.own_keys(record or [], is_first=position == 0)
        if source.makes_val:
            whole = source.splits.pop("train")
            own = np.array([groups[file] for file in whole.files])
            # A record that names none of the images is of another dataset.
            val = source.folder.recorded(whole, keys)
            val = val or choose_val(whole, own, placed["train"], placed["val"])
            source.splits |= zip(("train", "val"), divide(whole, val), strict=True)
            place(source)
        elif (
            keys
            and "train" in source.splits
            and source.folder.recorded(source.splits["train"], keys)
        ):
            message = (
                "the run held out other images than the data's own val split, which is used now; "
                "it may have been trained on some of those"
            )
            source.problems.append(Problem(str(source.folder.path), "", message))


def _merge(sources: list[Source], problems: list[Problem]) -> dict[str, Split]:
    parts = unify(
        {
            (name, position): source.splits[name]
            for name in SPLITS
            for position, source in enumerate(sources)
            if name in source.splits
        }
    )
    merged = {}
    for name in dict.fromkeys(name for name, _ in parts):
        own = {sources[i].folder.path: split for (key, i), split in parts.items() if key == name}
        has_labels, has_masks = (
            any(getattr(split, what) for split in own.values())
            for what in ("labelled", "has_masks")
        )
        for path, split in list(own.items()):
            if has_labels and not split.labelled and name == "test":
                problems.append(Problem(str(path), name, "it has no labels, and is left out"))
                del own[path]
            elif has_masks and split.trainable.any() and not split.has_masks:
                message = "it has no masks, though other data has; only its boxes are used"
                problems.append(Problem(str(path), name, message))
        merged[name] = concatenate(list(own.values()))
    return merged


def _unusable(where: str, splits: dict[str, Split], needed: Collection[str]) -> list[Problem]:
    problems = []
    for name in needed:
        if name not in splits:
            fault = f"has no {name} split, only {list(splits)}"
        elif not len(splits[name]):
            fault = f"the split {name} has no images"
        else:
            fault = splits[name].untrainable() if name == "train" else ""
        if fault:
            problems.append(Problem(where, "", fault, "error"))
    if "val" in splits and len(splits["val"]) and not len(splits["val"].boxes):
        problems.append(Problem(where, "val", "it has no object, so its scores will mean nothing"))
    return problems


def _prefix(paths: list[Path], position: int) -> str:
    """What marks the keys of a further dataset: the shortest ending that only its path has."""
    if position == 0:
        return ""
    parts, others = paths[position].parts, [p.parts for p in paths if p != paths[position]]
    count = next(n for n in range(1, len(parts) + 1) if all(p[-n:] != parts[-n:] for p in others))
    return valid_text("/".join(parts[-count:]).lstrip("/")) + KEY_SEPARATOR
