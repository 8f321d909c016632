"""Likely mistakes in a dataset as a whole: in its classes, and across its splits."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import combinations

import numpy as np

from .formats.listing import fold
from .records import Problem, Split

_NAMED = 20  # pairs of images in one warning


def class_slips(where: str, splits: dict[str, Split]) -> list[Problem]:
    """``splits`` have their classes numbered alike."""
    classes = next(iter(splits.values())).classes
    counts = {
        name: np.bincount(split.labels[split.trainable], minlength=len(classes))
        for name, split in splits.items()
    }
    total = {
        name: int(n) for name, n in zip(classes, np.sum([*counts.values()], 0), strict=True) if n
    }
    problems = []
    if "" in classes:
        problems.append(
            Problem(where, "class ''", f"its name is empty ({total.get('', 0):,} objects)")
        )
    for ours, theirs in _similar(total):
        message = (
            f"it is nearly {theirs!r} ({total[ours]:,} objects and {total[theirs]:,}); "
            "they are two classes unless you spell them alike"
        )
        problems.append(Problem(where, f"class {ours!r}", message))
    if "train" in counts and counts["train"].any():
        for label, name in enumerate(classes):
            if not counts["train"][label] and name in total:
                others = " and ".join(split for split, own in counts.items() if own[label])
                problems.append(
                    Problem(where, f"class {name}", f"has no object in train, only in {others}")
                )
    return problems


def _similar(counts: dict[str, int]) -> Iterator[tuple[str, str]]:
    """Pairs of names, the rarer first, that differ by case, by signs or by one letter."""
    plain = {name: "".join(c for c in fold(name) if c not in " _-") for name in counts}
    neighbours = defaultdict(list)
    for name, letters in plain.items():
        for key in {letters, *(letters[:i] + letters[i + 1 :] for i in range(len(letters)))}:
            if key == letters or len(letters) > 2:
                neighbours[key].append(name)
    pairs = {pair for names in neighbours.values() for pair in combinations(names, 2)}
    for pair in sorted(pairs):
        rare, common = sorted(pair, key=counts.__getitem__)
        is_rare = counts[rare] <= max(2, counts[common] / 50)
        if _is_slip(plain[rare], plain[common], is_rare):
            yield rare, common


def _is_slip(ours: str, theirs: str, is_rare: bool) -> bool:
    """Numbered names are meant. Short ones, such as RBC and WBC, are too, unless one is rare."""
    if ours == theirs:
        return True
    if [c for c in ours if c.isdigit()] != [c for c in theirs if c.isdigit()]:
        return False
    if len(ours) != len(theirs):
        return True
    differing = [i for i, (a, b) in enumerate(zip(ours, theirs, strict=True)) if a != b]
    if len(differing) == 1:
        return is_rare or len(ours) > 4
    first, last = differing[0], differing[-1]
    return last == first + 1 and (ours[first], ours[last]) == (theirs[last], theirs[first])


def leaks(
    where: str, splits: dict[str, Split], groups: Mapping[str, int], digests: Mapping[str, bytes]
) -> list[Problem]:
    """The images of val and test that have a copy in an earlier split.

    Args:
        groups: for each image, a number that its copies share.
    """
    problems = []
    for (name, split), (later, other) in combinations(splits.items(), 2):
        by_group = {groups[file]: file for file in reversed(split.files) if file in groups}
        by_digest = {digests[file]: file for file in reversed(split.files) if digests.get(file)}
        own = set(split.files)
        found: dict[str, list[str]] = defaultdict(list)
        for file in other.files:
            if file in own:
                found["are in both"].append(file)
            elif twin := by_digest.get(digests.get(file, b"")):
                found["have an identical copy in"].append(f"{file} = {twin}")
            elif twin := by_group.get(groups.get(file, -1)):
                found["have a near-identical or augmented copy in"].append(f"{file} ~ {twin}")
        for verb, pairs in found.items():
            sides = f"{name} and {later}" if verb == "are in both" else name
            named = ", ".join(pair.replace(f"{where}/", "") for pair in pairs[:_NAMED])
            more = f" and {len(pairs) - _NAMED:,} more" if len(pairs) > _NAMED else ""
            message = (
                f"{len(pairs):,} of the {len(other):,} {later} images {verb} {sides}, so scores "
                f"will flatter: {named}{more}"
            )
            problems.append(Problem(where, "leak", message))
    return problems
