"""annotations/instances_SPLIT.json and images/SPLIT/, as CVAT lays COCO out."""

from typing import Any

import msgspec

from ..keypoints import Skeleton, to_coco
from ..records import Kind, Split, category_ids
from .files import Files
from .outlines import outlines


def write(files: Files, splits: dict[str, Split], polygons: bool) -> None:
    ids = _numbers(category_ids(list(splits.values())), lowest=1)
    for name, split in splits.items():
        names = files.add_images(f"images/{name}", split.files)
        image_ids = _numbers(split.image_ids, lowest=0)
        content: dict[str, Any] = {
            "info": {},
            "licenses": [],
            "categories": [
                {"id": key, "name": own, "supercategory": "", **_skeleton(split)}
                for key, own in zip(ids, split.classes, strict=True)
            ],
            "images": [
                {"id": key, "file_name": file, "height": height, "width": width}
                for key, file, (height, width) in zip(
                    image_ids, names, split.sizes.tolist(), strict=True
                )
            ],
        }
        if split.skeleton.mirrored != Skeleton.named(split.skeleton.names).mirrored:
            files.losses["splits no longer say which keypoints a mirror exchanges"] += 1
        if split.labelled:
            content["annotations"] = _annotations(split, image_ids, ids, polygons)
        files.contents[f"annotations/instances_{name}.json"] = msgspec.json.encode(content)


def _skeleton(split: Split) -> dict[str, Any]:
    limbs = [[a + 1, b + 1] for a, b in split.skeleton.limbs]
    return {"keypoints": split.skeleton.names, "skeleton": limbs} if split.skeleton else {}


def _numbers(ids: list[Any], lowest: int) -> list[int]:
    """The data's own ids, if they are numbers that other tools take."""
    are_usable = all(isinstance(key, int) and key >= lowest for key in ids)
    return ids if are_usable and len(set(ids)) == len(ids) else list(range(1, len(ids) + 1))


def _annotations(split: Split, image_ids: list[int], ids: list[int], polygons: bool) -> list[Any]:
    annotations: list[Any] = []
    rows = zip(split.owners.tolist(), split.boxes.tolist(), split.kinds.tolist(), strict=True)
    for j, (owner, (x0, y0, x1, y1), kind) in enumerate(rows):
        mask: Any = msgspec.Raw(split.masks[j] or b"[]")
        if polygons and split.masks[j] and kind < Kind.CROWD:
            mask = [outline.ravel().tolist() for outline in outlines(split.masks[j])]
        common = {
            "image_id": image_ids[owner],
            "bbox": [round(value, 4) for value in (x0, y0, x1 - x0, y1 - y0)],
            "area": round(float(split.areas[j]), 4),
            "iscrowd": int(kind >= Kind.CROWD),
            "segmentation": mask,
        }
        if split.skeleton:
            common |= to_coco(split.keypoints[j])
        if kind == Kind.DIFFICULT:
            common["attributes"] = {"difficult": True}
        # An ignore region is a crowd of every class.
        for key in ids if kind == Kind.IGNORE else [ids[split.labels[j]]]:
            annotations.append({"id": len(annotations) + 1, "category_id": key, **common})
    return annotations
