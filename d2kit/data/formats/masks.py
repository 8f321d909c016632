"""Labels as images: one mask an object, or one image of instance numbers an image."""

from collections import Counter, defaultdict
from functools import cache, partial
from pathlib import Path

import msgspec

from ..cleaning import RawSplit, class_name
from ..file_cache import cached
from ..images import list_files
from ..records import Problem
from .layout import Readers, split_of, stem_of
from .mask_pairs import Pair, Pairing, find_labels
from .mask_pixels import Label, Reading, choose_reading, index_label

_SAMPLE = 12  # how many labels decide what a value means


def find(path: Path) -> Readers:
    files = list(map(str, list_files(path))) if path.is_dir() else []
    labels = find_labels(str(path), files)
    images = [file for file in files if file not in labels]
    pairs = list(filter(None, map(Pairing(str(path), images), sorted(labels))))
    if not pairs:
        return {}
    members: dict[str, dict[str, list[Pair]]] = defaultdict(lambda: defaultdict(list))
    for pair in pairs:
        name = split_of(Path(pair.image).parent.relative_to(path)) or "train"
        members[name][pair.image].append(pair)
    classes = sorted({class_name(pair.class_name) for pair in pairs})
    reading = cache(partial(_reading, pairs))
    return {
        name: partial(lambda own: _read(path, own, classes, reading()), own)
        for name, own in members.items()
    }


def _reading(pairs: list[Pair]) -> Reading:
    parts = Counter((pair.image, pair.class_name) for pair in pairs if pair.is_part)
    if max(parts.values(), default=0) > 1:
        return Reading.FILE
    return choose_reading([pair.label for pair in pairs[:: len(pairs) // _SAMPLE + 1]])


def _read(
    root: Path, by_image: dict[str, list[Pair]], classes: list[str], reading: Reading
) -> RawSplit:
    jobs = [(pair.label,) for pairs in by_image.values() for pair in pairs]
    results = cached(
        f"masks-1-{reading}", root, jobs, partial(index_label, reading), "Indexing labels"
    )
    decode = msgspec.msgpack.Decoder(Label).decode
    labels = {job[0]: decode(result) for job, result in zip(jobs, results, strict=True)}
    raw = RawSplit({name: i + 1 for i, name in enumerate(classes)}, masks_trusted=True)
    for image, pairs in by_image.items():
        sized = [pair.label for pair in pairs if not labels[pair.label].fault]
        source = sized[0] if sized else pairs[0].label
        raw.add_image(image, stem_of(image), source, labels[source].size)
        for pair in pairs:
            label = labels[pair.label]
            if label.fault:
                raw.problems.append(Problem(pair.label, "", label.fault, "error"))
            for region in label.regions:
                index = classes.index(class_name(pair.class_name))
                raw.add_object(
                    f"value {region.value}", index, region.box, mask=region.mask, area=region.area
                )
    if divided := [file for file, label in labels.items() if label.in_pieces]:
        message = (
            f"in {len(divided):,} labels such as this, objects share a value, so each connected "
            "piece is read as one object; to keep touching objects apart, number them"
        )
        raw.problems.append(Problem(divided[0], "", message))
    return raw
