"""Which images are copies of one picture, in time that is about linear in their number.

Copies are the same bytes; or the same detail after resizing, recompressing, brightening, flipping
or turning by right angles; or have names that an augmenting tool gives to one picture's copies.
"""

import re
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from .components import components
from .fingerprints import SIDE, Fingerprints
from .formats.listing import stem_of

_ALIKE = 0.7  # the cosine of two images' signs; unrelated photographs reach about 0.55
_MIN_DETAIL = 24  # an image with fewer signs is like too many others
_ROUNDS, _CHUNK = 80, 8192
_AUGMENTED = re.compile(r"(.+)\.rf\.[0-9a-zA-Z]{20,32}|(.+?)[_-]aug(?:mented)?[_-]?\d*")
_BITS = np.array([bin(byte).count("1") for byte in range(256)], np.uint8)


def group_copies(files: Sequence[str], prints: Fingerprints) -> np.ndarray:
    """(I,) a number for each image, which its copies share."""
    identical = _equal(prints[file].digest or file for file in files)
    distinct = np.setdiff1d(np.arange(len(files)), identical[:, 1])
    signs = np.frombuffer(b"".join(prints[files[i]].signs for i in distinct.tolist()), np.uint8)
    alike = distinct[_alike(signs.reshape(-1, 2 * SIDE * SIDE // 8))]
    return components(len(files), np.concatenate([identical, _named_alike(files), alike]))


def _equal(keys: Iterable[Hashable]) -> np.ndarray:
    """(P, 2) the first position of a key, and each later one."""
    first: dict[Hashable, int] = {}
    pairs = [(first[key], i) for i, key in enumerate(keys) if first.setdefault(key, i) != i]
    return np.array(pairs, np.int64).reshape(-1, 2)


def _named_alike(files: Sequence[str]) -> np.ndarray:
    stems = list(map(stem_of, files))
    origins = [match and (match[1] or match[2]) for match in map(_AUGMENTED.fullmatch, stems)]
    augmented = set(filter(None, origins))
    keys = (
        o or (s if s in augmented else i)
        for i, (o, s) in enumerate(zip(origins, stems, strict=True))
    )
    return _equal(keys)


def _maps(signs: np.ndarray) -> np.ndarray:
    """(N, SIDE, SIDE) of -1, 0 and 1."""
    bits = np.unpackbits(signs, axis=1).view(np.int8).reshape(-1, 2, SIDE, SIDE)
    return bits[:, 0] - bits[:, 1]


def _poses(maps: np.ndarray) -> list[np.ndarray]:
    """The eight flips and turns of (N, SIDE, SIDE)."""
    return [np.rot90(side, turns, (1, 2)) for side in (maps, maps[:, ::-1]) for turns in range(4)]


def _alike(signs: np.ndarray) -> np.ndarray:
    """(P, 2) pairs of like images."""
    detailed = np.flatnonzero(_BITS[signs].sum(1) >= _MIN_DETAIL)
    pairs = detailed[_candidates(signs[detailed])]
    keep = np.zeros(len(pairs), bool)
    for start in range(0, len(pairs), _CHUNK):
        ours, theirs = (_maps(signs[side]) for side in pairs[start : start + _CHUNK].T)
        best = np.max([(ours * pose).sum((1, 2), np.int32) for pose in _poses(theirs)], axis=0)
        norms = np.count_nonzero(ours, (1, 2)) * np.count_nonzero(theirs, (1, 2))
        keep[start : start + _CHUNK] = best >= _ALIKE * np.sqrt(norms)
    return pairs[keep]


def _candidates(signs: np.ndarray) -> np.ndarray:
    """(P, 2) pairs that may be alike: neighbours when sorted by many random hashes.

    The hashes are of each image's sum over its poses, which no flip or turn changes.
    """
    cells = np.min(_poses(np.arange(SIDE * SIDE).reshape(1, SIDE, SIDE)), axis=0).ravel()
    orbits = (cells[:, None] == np.unique(cells)).astype(np.float32)
    sums = np.zeros((len(signs), orbits.shape[1]), np.float32)
    for start in range(0, len(signs), _CHUNK):
        maps = _maps(signs[start : start + _CHUNK]).reshape(-1, SIDE * SIDE)
        sums[start : start + _CHUNK] = maps.astype(np.float32) @ orbits
    sums /= np.linalg.norm(sums, axis=1, keepdims=True) + 1e-9
    rng, found = np.random.default_rng(0), [np.zeros(0, np.int64)]
    for _ in range(_ROUNDS):
        planes = rng.standard_normal((sums.shape[1], 32), np.float32)
        order = np.argsort(np.packbits(sums @ planes > 0).view(np.uint32))
        ranked = sums.take(order, axis=0)
        close = np.einsum("ij,ij->i", ranked[1:], ranked[:-1]) >= _ALIKE - 0.05
        low, high = np.sort([order[:-1][close], order[1:][close]], axis=0)
        found.append(low * len(signs) + high)
    return np.stack(np.divmod(np.unique(np.concatenate(found)), max(len(signs), 1)), axis=1)
