"""How many planted label errors `d2kit audit` ranks first.

python -m benchmarks.label_errors spoil DATA SPOILED
d2kit train --data SPOILED OUTPUT_DIR run
d2kit audit run SPOILED --json > findings.json
python -m benchmarks.label_errors score SPOILED findings.json
"""

import argparse
import json
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from d2kit.data.folders import Folder
from d2kit.data.records import Kind, Split
from d2kit.ops.neighbours import iou

KINDS = ("missing", "spurious", "wrong_class", "loose_box", "duplicate")
_SHARE = 0.05
_PLANTED = ".planted.json"


def _moved(box: np.ndarray, size: np.ndarray, ious: tuple, rng: np.random.Generator) -> np.ndarray:
    """A box within the image whose IoU with ``box`` lies between ``ious``."""
    while True:
        noise = rng.normal(0, rng.uniform(0, 0.4), 4) * np.tile(box[2:] - box[:2], 2)
        moved = (box + noise).clip(0, np.tile(size[::-1], 2))
        if ious[0] <= iou(moved, box) <= ious[1]:
            return moved


def _anywhere(split: Split, image: int, rng: np.random.Generator) -> np.ndarray:
    """A box of some object's size, that is on no object."""
    size, others = split.sizes[image, ::-1], split.boxes[split.objects(image)]
    while True:
        model = split.boxes[rng.integers(len(split.boxes))]
        extent = np.minimum(model[2:] - model[:2], size)
        corner = rng.random(2) * (size - extent)
        if iou(box := np.concatenate([corner, corner + extent]), others).max() < 0.2:
            return box


def spoil(split: Split, rng: np.random.Generator) -> tuple[list[tuple], list[dict[str, Any]]]:
    """The (image, label, box, is difficult) of each spoiled label, and the planted errors."""
    plain = np.flatnonzero(split.kinds == Kind.OBJECT)
    chosen = rng.choice(plain, round(_SHARE * len(plain)), replace=False)
    kind_of = {j: KINDS[n % len(KINDS)] for n, j in enumerate(chosen.tolist())}
    labels, planted = [], []
    for j, image in enumerate(split.owners.tolist()):
        kind, box, label = kind_of.get(j), split.boxes[j], int(split.labels[j])
        if kind in ("spurious", "duplicate"):
            labels.append((image, label, box, False))
        if kind == "spurious":
            box = _anywhere(split, image, rng)
        elif kind in ("duplicate", "loose_box"):
            ious = (0.8, 1) if kind == "duplicate" else (0.45, 0.65)
            box = _moved(box, split.sizes[image], ious, rng)
        elif kind == "wrong_class":
            label = (label + int(rng.integers(1, len(split.classes)))) % len(split.classes)
        if kind != "missing":
            labels.append((image, label, box, bool(split.kinds[j] == Kind.DIFFICULT)))
        if kind:
            planted.append({"file": split.files[image], "kind": kind, "box": box.tolist()})
    return labels, planted


def write_spoiled(data: Path, output: Path, seed: int) -> None:
    rng, planted = np.random.default_rng(seed), []
    output.mkdir(parents=True)
    for name, split in Folder(data).read().items():
        labels, errors = spoil(split, rng)
        planted += errors
        annotations = [
            {
                "image_id": image,
                "category_id": label,
                "bbox": [*box[:2], *(box[2:] - box[:2])],
                "attributes": {"difficult": is_difficult},
            }
            for image, label, box, is_difficult in labels
        ]
        content = {
            "images": [{"id": i, "file_name": file} for i, file in enumerate(split.files)],
            "categories": [{"id": i, "name": own} for i, own in enumerate(split.classes)],
            "annotations": annotations,
        }
        (output / f"instances_{name}.json").write_text(json.dumps(content))
    (output / _PLANTED).write_text(json.dumps(planted))


def score(planted: list[dict[str, Any]], findings: list[dict[str, Any]]) -> dict[str, str]:
    """How many of the n errors the first 2n findings point at, and name rightly."""
    found, named, free = Counter[str](), 0, findings[: 2 * len(planted)]
    for error in planted:
        for finding in [f for f in free if Path(f["file"]).name == Path(error["file"]).name]:
            x, y, width, height = finding["bbox"]
            if iou(np.array([x, y, x + width, y + height]), np.array(error["box"])) >= 0.5:
                found[error["kind"]] += 1
                named += finding["kind"] == error["kind"]
                free.remove(finding)
                break
    totals = Counter(error["kind"] for error in planted)
    shares = {kind: f"{found[kind]}/{totals[kind]}" for kind in KINDS}
    total = len(planted)
    return shares | {"all": f"{found.total() / total:.1%}", "named": f"{named / total:.1%}"}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=("spoil", "score"))
    parser.add_argument("paths", nargs=2, type=Path)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    first, second = args.paths
    if args.step == "spoil":
        write_spoiled(first, second, args.seed)
    else:
        errors = json.loads((first / _PLANTED).read_text())
        print(score(errors, json.loads(second.read_text())["findings"]))
