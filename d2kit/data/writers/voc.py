"""Annotations/, JPEGImages/ and ImageSets/Main/, with the labelmap.txt that CVAT imports by."""

import re
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from ...utils.errors import UserError
from ..formats.listing import stem_of
from ..records import Kind, Split
from .files import Files


def write(files: Files, splits: dict[str, Split]) -> None:
    classes = next(iter(splits.values())).classes
    if odd := [name for name in classes if re.search("[\x00-\x1f\ufffe\uffff]", name)]:
        raise UserError(f"The class {odd[0]!r} has a character that XML cannot hold; rename it.")
    names = iter(files.add_images("JPEGImages", [f for s in splits.values() for f in s.files]))
    for name, split in splits.items():
        own = [next(names) for _ in split.files]
        # A line loses an image's suffix when it is read, so a stem such as a.jpg needs its own.
        lines = [
            image if re.search(r"\.\w{3,4}$", stem_of(image)) else stem_of(image) for image in own
        ]
        files.add_lines(f"ImageSets/Main/{name}.txt", lines)
        for i, image in enumerate(own if split.labelled else []):
            root = _annotation(files, split, i, image)
            ElementTree.indent(root)
            files.contents[f"Annotations/{stem_of(image)}.xml"] = (
                ElementTree.tostring(root, "utf-8") + b"\n"
            )
    # A line is name:colour:parts:actions.
    files.add_lines("labelmap.txt", [f"{name}:::" for name in classes])


def _add(parent: Element, **texts: object) -> None:
    for tag, text in texts.items():
        SubElement(parent, tag).text = str(text)


def _annotation(files: Files, split: Split, index: int, image: str) -> Element:
    root = Element("annotation")
    _add(root, folder="JPEGImages", filename=image)
    height, width = split.sizes[index]
    _add(SubElement(root, "size"), width=width, height=height, depth=3)
    for j in split.objects(index):
        if split.kinds[j] == Kind.IGNORE:
            files.losses["ignore regions are left out, as VOC has none"] += 1
            continue
        if split.kinds[j] == Kind.CROWD:
            files.losses["crowds become difficult objects, as VOC has no crowds"] += 1
        if split.masks[j]:
            files.losses["masks are left out, as VOC's XML holds boxes alone"] += 1
        if split.keypoints[j, :, 2].any():
            files.losses["objects lose their keypoints, as VOC has none"] += 1
        element = SubElement(root, "object")
        is_difficult = int(split.kinds[j] != Kind.OBJECT)
        _add(element, name=split.classes[split.labels[j]], truncated=0, difficult=is_difficult)
        corners = split.boxes[j] + [1, 1, 0, 0]  # Pixels count from 1.
        if (corners[:2] == corners[2:]).all():
            corners[2:] += 0.001  # A box of one pixel would be read as a stray click.
        xmin, ymin, xmax, ymax = (f"{value:.4f}".rstrip("0").rstrip(".") for value in corners)
        _add(SubElement(element, "bndbox"), xmin=xmin, ymin=ymin, xmax=xmax, ymax=ymax)
    return root
