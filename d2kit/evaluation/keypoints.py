"""COCO's metrics for keypoints, which match objects by keypoint similarity (OKS)."""

from collections.abc import Sequence

import numpy as np

from ..data.records import Split
from .scoring import Result, ground_truth, percent, ranked_ids, tables

# How far each of COCO's points of a person may be off, as a share of the object's size.
_PERSON_SIGMAS = [0.026, 0.025, 0.025, 0.035, 0.035, 0.079, 0.079, 0.072, 0.072]
_PERSON_SIGMAS += [0.062, 0.062, 0.107, 0.107, 0.087, 0.087, 0.089, 0.089]
_COCO_LIMIT = 20


def usual_sigmas(count: int) -> list[float]:
    """COCO's for 17 points. Any other number of points each get the mean of those."""
    if count == len(_PERSON_SIGMAS):
        return list(_PERSON_SIGMAS)
    return [round(float(np.mean(_PERSON_SIGMAS)), 3)] * count


def score_keypoints(
    split: Split, results: list[Result], sigmas: Sequence[float] = ()
) -> dict[str, float]:
    """In per cent, under Detectron2's names."""
    ids = ranked_ids(split)
    most = int(split.counts.max(initial=0))
    limit = _COCO_LIMIT if split.benchmark or most <= _COCO_LIMIT else 2 * most
    found = []
    for result in results:
        points = np.reshape(result["keypoints"], (-1, 3))[:, :2]
        corner, extent = points.min(0).tolist(), np.ptp(points, axis=0).tolist()
        found.append(
            {
                "image_id": ids[result["image_id"]],
                "category_id": result["category_id"] + 1,
                "score": result["score"],
                "keypoints": result["keypoints"],
                "bbox": result.get("bbox") or [*corner, *extent],
                "area": extent[0] * extent[1],
            }
        )
    sizes = dict(zip(ids, split.sizes.tolist(), strict=True))
    truth = ground_truth(split, ids, "keypoints")
    sigmas = list(sigmas or usual_sigmas(len(split.skeleton)))
    table = tables(
        sizes, truth, found, split.classes, "keypoints", max_dets=[limit], kpt_oks_sigmas=sigmas
    )["precision"][..., -1]
    metrics = {"AP": table[..., 0], "AP50": table[0, ..., 0], "AP75": table[5, ..., 0]}
    metrics |= {"APm": table[..., 1], "APl": table[..., 2]}
    metrics |= {f"AP-{name}": table[:, :, i, 0] for i, name in enumerate(split.classes)}
    return {name: percent(values) for name, values in metrics.items()}
