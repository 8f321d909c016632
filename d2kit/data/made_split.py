"""Choosing validation images for data that has none."""

import hashlib
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from .formats.listing import stem_of
from .records import Split

_VAL_SHARE = 0.2


def choose_val(
    whole: Split, groups: np.ndarray, in_train: Collection[int] = (), in_val: Collection[int] = ()
) -> set[int]:
    """A fifth of the images, in the order of a hash of their names.

    Copies of a picture stay together, and each class keeps an image in train, as far as that leaves
    something to validate on.

    Args:
        groups: (I,) a number that an image shares with its copies.
        in_train, in_val: the groups that have a copy on that side already.
    """
    ranks = [hashlib.sha256(ascii(stem_of(file)).encode()).digest() for file in whole.files]
    order = sorted(range(len(whole)), key=ranks.__getitem__)
    members: dict[int, list[int]] = defaultdict(list)
    for i in order:
        members[int(groups[i])].append(i)
    wanted = max(1, round(_VAL_SHARE * len(whole)))
    taken = [i for group, own in members.items() if group in in_val for i in own]
    free = [own for group, own in members.items() if group not in in_val and group not in in_train]
    attempts = [
        (free, 1.5 * wanted, True),
        (free, len(whole) / 2, True),
        (free, len(whole) / 2, False),
        ([[i] for i in order], wanted, True),
    ]
    for candidates, most, keeps_classes in attempts:
        val = _fill(whole, taken, candidates, wanted, most, keeps_classes)
        if wanted / 4 <= len(val) < len(whole):
            return val
    return set(order[:wanted])


def _fill(
    whole: Split,
    taken: list[int],
    groups: list[list[int]],
    wanted: int,
    most: float,
    keeps_classes: bool,
) -> set[int]:
    trainable = whole.trainable

    def objects_by_class(images: list[int]) -> np.ndarray:
        objects = np.concatenate([np.zeros(0, np.int64), *map(whole.objects, images)])
        return np.bincount(whole.labels[objects[trainable[objects]]], minlength=len(whole.classes))

    val = set(taken)
    left = np.bincount(whole.labels[trainable], minlength=len(whole.classes)) - objects_by_class(
        taken
    )
    for group in groups:
        if len(val) >= wanted:
            break
        own = objects_by_class(group)
        is_last = ((own > 0) & (own == left)).any()
        if len(val) + len(group) <= most and not (keeps_classes and is_last):
            val.update(group)
            left -= own
    return val


def divide(whole: Split, val: set[int]) -> tuple[Split, Split]:
    """Train keeps the warnings. One image alone has to serve as both."""
    errors = [problem for problem in whole.problems if problem.severity == "error"]
    if len(whole) < 2:
        return whole, replace(whole, problems=errors)
    return whole.subset(set(range(len(whole))) - val), replace(whole.subset(val), problems=errors)
