import pytest
from helpers import val, write_dataset

from d2kit.data.levels import Levels
from d2kit.evaluation.coco import RecordsEvaluator
from d2kit.evaluation.scoring import detection_limit, score
from d2kit.report.analysis import analyse


@pytest.fixture
def analysed(tmp_path_factory):
    """Images map a name to (class, XYXY box) pairs; detections are (image, class, box, score)."""

    def make(images, detections, classes=("cat", "dog"), size=(200, 200), kinds=None):
        root = tmp_path_factory.mktemp("data")
        split = val(write_dataset(root, "coco", images, classes, ["val"], size))
        if kinds:
            split.kinds[:] = kinds
        evaluator = RecordsEvaluator(split)
        evaluator.results = [
            {
                "image_id": image,
                "category_id": split.classes.index(name),
                "bbox": [x0, y0, x1 - x0, y1 - y0],
                "score": value,
            }
            for image, name, (x0, y0, x1, y1), value in detections
        ]
        evaluator.scores["bbox"] = score(split, evaluator.results, "bbox", detection_limit(split))
        return analyse(evaluator, Levels()), evaluator

    return make
