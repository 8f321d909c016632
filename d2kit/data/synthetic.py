"""A small generated dataset of shapes with masks, for the demo and the tests."""

import json
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

CLASSES = {"disc": 24, "square": 4, "triangle": 3}  # and their numbers of corners


def scene(rng: np.random.Generator, height: int, width: int) -> tuple[np.ndarray, list[dict]]:
    """An RGB image, and COCO annotations without ids for its one to four shapes."""
    coarse = rng.integers(20, 110, (4, 5, 3), dtype=np.uint8)
    image = cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)
    annotations: list[dict] = []
    placed: list[tuple[np.ndarray, float]] = []
    for _ in range(rng.integers(2, 6)):
        radius = rng.uniform(0.12, 0.26) * min(height, width)
        centre = rng.uniform([radius, radius], [width - radius, height - radius])
        if len(placed) == 4 or any(np.linalg.norm(centre - c) < radius + r for c, r in placed):
            continue
        placed.append((centre, radius))
        label = int(rng.integers(len(CLASSES)))
        corners = list(CLASSES.values())[label]
        angles = 2 * np.pi * (np.arange(corners) / corners + rng.random())
        points = (centre + radius * np.stack([np.cos(angles), np.sin(angles)], axis=1)).round()
        colour = rng.permutation(
            [255, int(rng.integers(130, 256)), int(rng.integers(40, 200))]
        ).tolist()
        cv2.fillPoly(image, [(16 * points - 8).astype(np.int32)], colour, cv2.LINE_AA, shift=4)
        box = [*points.min(0).tolist(), *np.ptp(points, axis=0).tolist()]
        annotations.append(
            {"category_id": label + 1, "bbox": box, "segmentation": [points.ravel().tolist()]}
        )
    return image, annotations


def write_shapes(
    root: Path, train: int = 96, val: int = 16, size: tuple[int, int] = (240, 320)
) -> Path:
    """Write train/ and val/, each with its images and a COCO JSON file."""
    rng = np.random.default_rng(0)
    for split, count in (("train", train), ("val", val)):
        (root / split).mkdir(parents=True, exist_ok=True)
        data: dict[str, list] = {"images": [], "annotations": []}
        data["categories"] = [{"id": i, "name": name} for i, name in enumerate(CLASSES, 1)]
        for number in range(1, count + 1):
            image, annotations = scene(rng, *size)
            name = f"{split}{number:04d}.jpg"
            Image.fromarray(image).save(root / split / name, quality=92)
            data["images"].append(
                {"id": number, "file_name": name, "height": size[0], "width": size[1]}
            )
            for annotation in annotations:
                ids = {"id": len(data["annotations"]) + 1, "image_id": number}
                data["annotations"].append(ids | annotation)
        (root / split / "annotations.json").write_text(json.dumps(data))
    return root
