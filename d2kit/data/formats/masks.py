"""Labels as images: one mask an object, or one image of instance numbers an image."""

from collections import Counter, defaultdict
from functools import partial
from pathlib import Path

import msgspec

from ..file_cache import cached
from ..raw import RawSplit, number_classes
from ..records import Problem
from .layout import Layout
from .listing import Listing
from .mask_pairs import Pair, Pairing, find_labels
from .mask_pixels import Label, Reading, choose_reading, index_label
from .splitting import by_image

_SAMPLE = 12  # how many labels decide what a value means


def find(listing: Listing) -> Layout | None:
    labels = [] if listing.given else sorted(find_labels(listing.root, listing.images))
    if not labels:
        return None
    images = sorted(set(listing.images) - set(labels))
    pairs = list(filter(None, map(Pairing(listing, labels, images), labels)))
    if not pairs:
        return None
    layout = Layout()
    layout.leave_out(set(labels) - {p.label for p in pairs}, "label file", "without an image")
    reading = _reading(pairs)
    jobs, work = [(pair.label,) for pair in pairs], partial(index_label, reading)
    results = cached(f"masks-1-{reading}", Path(listing.root), jobs, work, "Indexing labels")
    decode = msgspec.msgpack.Decoder(Label).decode
    by_owner: dict[str, list[tuple[Pair, Label]]] = defaultdict(list)
    for pair, result in zip(pairs, results, strict=True):
        by_owner[pair.image].append((pair, decode(result)))

    whole = RawSplit(masks_trusted=True, ids_are_paths=True)
    divided = []
    for image, own in sorted(by_owner.items()):
        own = own if reading == Reading.FILE else _one_a_class(own, layout)
        _add(whole, image, own)
        whole.more_sources[image] = [pair.label for pair, _ in own]
        divided += [pair.label for pair, label in own if label.in_pieces]
    if divided:
        message = (
            f"in {len(divided):,} labels, such as {divided[0]}, objects share a value, so each "
            "connected piece is read as one object; to keep touching objects apart, number them"
        )
        layout.problems.append(Problem(listing.root, "", message))
    number_classes([whole])
    return by_image(listing, layout, whole, labels)


def _reading(pairs: list[Pair]) -> Reading:
    parts = Counter((pair.image, pair.class_name) for pair in pairs if pair.is_part)
    if max(parts.values(), default=0) > 1:
        return Reading.FILE
    return choose_reading([pair.label for pair in pairs[:: len(pairs) // _SAMPLE + 1]])


def _one_a_class(labels: list[tuple[Pair, Label]], layout: Layout) -> list[tuple[Pair, Label]]:
    """Of two labels of one image and class, as of classes and of instances, the finer one."""
    chosen: dict[str, tuple[Pair, Label]] = {}
    for pair, label in sorted(labels, key=lambda own: (-len(own[1].regions), own[1].in_pieces)):
        if chosen.setdefault(pair.class_name, (pair, label))[0] != pair:
            text = "of an image that has another label with as many objects or more"
            layout.leave_out([pair.label], "label file", text)
    return [chosen[name] for name in sorted(chosen)]


def _add(raw: RawSplit, image: str, labels: list[tuple[Pair, Label]]) -> None:
    first, size = next(((p.label, own.size) for p, own in labels if not own.fault), ("", (0, 0)))
    raw.add_image(image, image, first or labels[0][0].label, size)
    for pair, label in labels:
        if label.fault or label.size != size:
            fault = label.fault or f"its size is not that of {first}, which is of the same image"
            raw.problems.append(Problem(pair.label, "", fault, "error"))
            continue
        index = raw.label_of(pair.class_name)
        for region in label.regions:
            record = f"value {region.value}"
            raw.add_object(record, index, region.box, mask=region.mask, area=region.area)
