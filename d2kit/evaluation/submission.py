"""The files that the COCO and WAD evaluation servers take."""

import csv
import io
import zipfile
from pathlib import Path

import numpy as np

from ..ops.segmentations import Rle, run_lengths
from ..utils.files import atomic_write, csv_text
from .scoring import Result


def write_coco_zip(folder: Path, results_json: bytes) -> Path:
    stem = "detections_test-dev2017_d2kit_results"
    path = folder / f"{stem}.zip"
    with atomic_write(path) as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(f"{stem}.json", results_json)
    return path


def write_wad_csv(path: Path, results: list[Result]) -> None:
    """One row for each result with a mask that is not empty. ``results`` have the original ids."""
    with atomic_write(path) as file:
        text = io.TextIOWrapper(file, "utf-8", newline="")
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow(["ImageId", "LabelId", "PixelCount", "Confidence", "EncodedPixels"])
        for result in results:
            runs = row_major_runs(Rle(**result["segmentation"]))
            if len(runs):
                image = csv_text(str(result["image_id"]))
                encoded = "".join(f"{start} {length}|" for start, length in runs.tolist())
                writer.writerow(
                    [image, result["category_id"], runs[:, 1].sum(), result["score"], encoded]
                )
        text.detach()


def row_major_runs(rle: Rle) -> np.ndarray:
    """Start and length (R, 2) of each run of a mask within a row. Only its columns are decoded."""
    (height, width), counts = rle.size, run_lengths(rle)
    counts = counts[: len(counts) // 2 * 2].copy()
    if not counts[1::2].any():
        return np.zeros((0, 2), np.int64)
    left, counts[0] = divmod(counts[0], height)
    flat = np.repeat(np.arange(len(counts)) % 2 == 1, counts)
    columns = np.pad(flat, (0, -len(flat) % height)).reshape(-1, height)
    x, y = np.diff(columns, axis=0, prepend=False, append=False).nonzero()
    edges = np.sort(y * width + left + x).reshape(-1, 2)
    return np.stack([edges[:, 0], edges[:, 1] - edges[:, 0]], axis=1)
