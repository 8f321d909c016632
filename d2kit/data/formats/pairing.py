"""Finding the image that a label file is named after."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cache, partial

from ..images import IMAGE_SUFFIXES
from .layout import Layout
from .listing import Listing, fold, folder_of, name_of, stem_of, suffix_of
from .split_names import SPLITS, split_in

IMAGE_FOLDERS = {"images", "jpegimages"}
_LABEL_FOLDERS = {"labels", "annotations"}


class Neighbours:
    """Of the images that have a key, those whose folder matches a label's.

    Folders are compared by the names that the labels' and the images' trees both use, so that
    ``labels/cam1/0.txt`` goes with ``images/cam1/0.jpg``, and never with ``images/cam2/0.jpg``.
    """

    def __init__(
        self, listing: Listing, labels: Iterable[str], keyed: Sequence[tuple[Hashable, str]]
    ) -> None:
        self._listing = listing
        trees = [set(map(folder_of, labels)), {folder_of(image) for _, image in keyed}]
        in_labels, in_images = (
            {n for folder in tree for n in self._names(folder)} for tree in trees
        )
        shared = (in_labels & in_images) - IMAGE_FOLDERS - _LABEL_FOLDERS
        self._mark = cache(lambda folder: tuple(n for n in self._names(folder) if n in shared))
        self.by_key: dict[Hashable, list[str]] = defaultdict(list)
        self._by_mark: dict[tuple[Hashable, tuple[str, ...]], list[str]] = defaultdict(list)
        for key, image in keyed:
            self.by_key[key].append(image)
            self._by_mark[key, self._mark(folder_of(image))].append(image)
        self._fit = cache(self._folders_fit)

    def _names(self, folder: str) -> list[str]:
        return [split_in(part) or fold(part) for part in self._listing.parts(folder)]

    def _folders_fit(self, labels: str, images: str) -> bool:
        splits = {self._listing.split_of_folder(folder) for folder in (labels, images)}
        ours, theirs = set(self._mark(labels)), set(self._mark(images))
        return len(splits & set(SPLITS)) < 2 and (ours <= theirs or theirs <= ours)

    def __call__(self, label: str, key: Hashable) -> list[str]:
        """The images of the one folder that fits best."""
        folder = folder_of(label)
        found = self._by_mark.get((key, self._mark(folder))) or self.by_key.get(key, [])
        found = [image for image in found if self._fit(folder, folder_of(image))]
        if len(found) < 2:
            return found
        best = max(map(folder_of, found), key=lambda other: closeness(folder, other))
        return [image for image in found if folder_of(image) == best]


def closeness(labels: str, images: str) -> tuple[int, ...]:
    """How likely two folders are to belong together."""
    ours, theirs = fold(labels).split("/"), fold(images).split("/")
    mirrored = [name for name in ours if name not in _LABEL_FOLDERS] == [
        name for name in theirs if name not in IMAGE_FOLDERS
    ]
    is_usual = not IMAGE_FOLDERS.isdisjoint(theirs[-2:])
    return mirrored, ours == theirs, len({*ours} & {*theirs}), is_usual, -len(ours + theirs)


def pair_labels(
    listing: Listing,
    layout: Layout,
    labels: Sequence[str],
    images: Sequence[str],
    recorded: Callable[[str], str] | None = None,
) -> tuple[dict[str, str], list[str]]:
    """The label file of each image that has one, and the label files that have no image.

    A label is named ``a.txt`` or ``a.jpg.txt``. Where an image has two, the nearer one counts.

    Args:
        recorded: gives the image's name as a label file has it. Such a file is of one image.
    """
    near = Neighbours(listing, labels, [(fold(stem_of(image)), image) for image in images])
    claims: dict[str, list[tuple[bool, str]]] = defaultdict(list)
    lost = []
    for label in labels:
        stem = fold(stem_of(label))
        found = near(label, stem)
        if not found and suffix_of(stem) in IMAGE_SUFFIXES:
            found = [i for i in near(label, stem_of(stem)) if fold(name_of(i)) == stem]
        by_name = bool(found)
        if len(found) > 1:  # A.jpg and a.jpg may each have a label.
            found = [image for image in found if stem_of(image) == stem_of(label)] or found
        if recorded is not None:
            name = fold(name_of(recorded(label).replace("\\", "/")))
            found = found or near(label, stem_of(name))
            found = ([image for image in found if fold(name_of(image)) == name] or found)[:1]
        for image in found:
            claims[image].append((by_name, label))
        if not found:
            lost.append(label)

    paired = {}
    for image, rivals in claims.items():
        if len(rivals) > 1:
            rivals.sort(key=partial(_strength, image), reverse=True)
            text = "of an image that has another label file, which is read instead"
            layout.leave_out([label for _, label in rivals[1:]], "label file", text)
        paired[image] = rivals[0][1]
    return paired, lost


def _strength(image: str, claim: tuple[bool, str]) -> tuple[object, ...]:
    by_name, label = claim
    same_case = stem_of(label) in (stem_of(image), name_of(image))
    return by_name, closeness(folder_of(label), folder_of(image)), same_case


def images_of_labels(
    listing: Listing, layout: Layout, recorded: dict[str, str], images: Sequence[str]
) -> dict[str, str]:
    """The image of each label file that counts, given the name that each records.

    Where the image is missing, it is the path that it should have, so that it is reported.
    """
    paired, lost = pair_labels(listing, layout, list(recorded), images, recorded.__getitem__)
    found = {label: image for image, label in paired.items()}
    for label in lost:
        name = name_of(recorded[label].replace("\\", "/")) or f"{stem_of(label)}.jpg"
        found[label] = f"{folder_of(label)}/{name}"
    return dict(sorted(found.items()))
