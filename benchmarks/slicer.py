"""Large images through d2kit's tiles, and through supervision's InferenceSlicer on the same model.

python -m benchmarks.slicer RUN DATA
"""

import sys
import time
from typing import Any

import cv2
import numpy as np
import supervision

from d2kit import Predictor
from d2kit.data.folders import Folder
from d2kit.evaluation.scoring import Result, detection_limit, score
from d2kit.utils.process import tune_process


def main(run: str, data: str) -> None:
    tune_process()
    predictor = Predictor(run)
    split = Folder(data).read(["val"])["val"].with_classes(predictor.classes)

    def detect(image: np.ndarray) -> Any:
        return predictor.to_supervision(predictor(image), masks=False)

    slicer: Any = supervision.InferenceSlicer(detect)
    images: list[Any] = [cv2.imread(file) for file in split.files]
    for name, find in (("d2kit", detect), ("slicer", slicer)):
        start = time.process_time()
        found = [find(image) for image in images]
        seconds = (time.process_time() - start) / len(images)
        results: list[Result] = [
            {"image_id": i, "category_id": int(label), "score": float(confidence), "bbox": box}
            for i, own in enumerate(found)
            for box, label, confidence in zip(
                supervision.xyxy_to_xywh(own.xyxy).tolist(),
                own.class_id,
                own.confidence,
                strict=True,
            )
        ]
        metrics = score(split, results, "bbox", detection_limit(split)).average_precision()
        print(f"{name}: AP {metrics['AP']:.1f}, {seconds:.2f} s an image")


if __name__ == "__main__":
    main(*sys.argv[1:])
