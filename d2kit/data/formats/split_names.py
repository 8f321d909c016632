"""The split that a name means."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

SPLITS = ("train", "val", "test")
UNKNOWN_SPLIT = "in a split of unknown name; call it train, val or test to use it"
_WORDS = {
    "train": "train",
    "training": "train",
    "trainval": "trainval",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}
# These mean other things too, so they count only as a whole name, for a split that is lacking.
_SPARE_WORDS = {"dev": "val", "eval": "val", "evaluation": "val", "holdout": "test"}
_FILLERS = {"set", "data", "images", "labels", "annotations", "instances", "json", "txt", "csv"}


def _words(name: str) -> list[str]:
    spaced = re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()
    spaced = re.sub(r"train[\W_]val(id)?(?![a-z])", "trainval", spaced)
    return [re.sub("(?<=...)(set|data|images)$", "", w) for w in re.findall("[a-z]+", spaced)]


@lru_cache(2**16)
def split_in(name: str) -> str | None:
    """The split that a word of one name means, as in ``instances_val2017.json``."""
    return next((_WORDS[word] for word in _words(name) if word in _WORDS), None)


def _only_word(name: str) -> str:
    return "".join(word for word in _words(name) if word not in _FILLERS)


@lru_cache(2**16)
def is_split_name(name: str) -> bool:
    """True for ``valid`` and ``train2017``, but not for ``test_tubes``."""
    return _only_word(name) in _WORDS


def split_of(parts: Sequence[str]) -> str | None:
    """The split that the parts of a path name. Nothing under val or test is for training."""
    plain = [split_in(part) for part in parts if is_split_name(part)]
    held_out = [split for split in plain if split in ("val", "test")]
    return next(filter(None, [*held_out, *reversed(plain), *map(split_in, reversed(parts))]), None)


def name_splits(places: Iterable[tuple[str, ...]]) -> dict[tuple[str, ...], str | None]:
    """The split of each of a dataset's places, which are given as the parts of a path."""
    splits = {place: split_of(place) for place in places}
    lacking = set(SPLITS) - set(splits.values())
    if any(splits.values()) or len(splits) > 1:
        for place, split in splits.items():
            spare = (_SPARE_WORDS.get(_only_word(part)) for part in place)
            splits[place] = split or next((name for name in spare if name in lacking), None)
    return splits
