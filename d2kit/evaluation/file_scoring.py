"""Any COCO results file against a dataset."""

from pathlib import Path

from ..data.folders import Folder
from ..inference.provenance import read_provenance
from ..utils.errors import UserError
from .keypoints import score_keypoints
from .results_file import read_results
from .scored_split import read_scored_split
from .scoring import announce_limit, score


def score_file(
    data: Path, predictions: Path, split_name: str | None = None, run: Path | None = None
) -> dict[str, dict[str, float]]:
    """AP and AR for each task that the results hold.

    Args:
        split_name: by default "val", or all of ``data`` if it is a label file.
        run: the run whose validation split to take, where ``data`` has none of its own.
    """
    folder, provenance = Folder(data), read_provenance(predictions)
    split = read_scored_split(folder, split_name, predictions, provenance, run)
    results = read_results(predictions, split, folder, provenance)
    boxes = [result for result in results if "bbox" in result]
    masks = [result for result in results if "segmentation" in result]
    poses = [result for result in results if "keypoints" in result]
    has_poses = bool(poses) and split.keypoint_counts.any()
    tasks = {}
    if boxes or not (masks or poses):
        tasks["bbox"] = boxes
    if masks and split.has_masks:
        tasks["segm"] = masks
    if not tasks and not has_poses:
        held = "masks" if masks else "keypoints"
        raise UserError(f"{predictions} holds only {held}, but {data} has none. Give boxes too.")
    if has_poses and any(len(pose["keypoints"]) != 3 * len(split.skeleton) for pose in poses):
        raise UserError(
            f"{predictions}: each result needs the {len(split.skeleton)} keypoints of {data}"
        )
    limit = announce_limit(split)
    scores = {task: score(split, rows, task, limit) for task, rows in tasks.items()}
    metrics = {task: s.average_precision() | s.average_recall() for task, s in scores.items()}
    if has_poses:
        metrics["keypoints"] = score_keypoints(split, poses)
    return metrics
