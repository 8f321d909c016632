"""A config as a run stores it: Detectron2's own tools then see an image as d2kit does.

They resize by ``MIN_SIZE_TEST`` and ``MAX_SIZE_TEST`` alone, and know no letterbox or scale.
``config.loading.as_planned`` takes this back when d2kit reads the config.
"""

from typing import Any

from detectron2.config import CfgNode

from ..config import with_values
from ..config.loading import REPLACED_SIZES, TEST_SIZES
from ..data.views import Preprocessor
from ..modeling.building import resizes_by_itself


def stored_config(cfg: CfgNode) -> str:
    preprocess = Preprocessor.from_config(cfg)
    own, scale = (cfg.INPUT.MIN_SIZE_TEST, cfg.INPUT.MAX_SIZE_TEST), preprocess.resizing.pixel_scale
    short, long = map(round, preprocess.resizing.limits)
    values: dict[str, Any] = {"MODEL.DIAGNET.SQUARE_TEST": preprocess.square}
    if scale == 1 or (scale and resizes_by_itself(cfg)):
        short = 0  # Detectron2 then leaves the image as it is.
        values["MODEL.DIAGNET.SCALE_TEST"] = scale
    elif scale:  # No size means one factor for all images, so this suits the typical one.
        sides = cfg.DATASETS.IMAGE_SIDES
        short = long = round(scale * sides[0]) if sides else preprocess.tile
    if short and long <= preprocess.square:
        values["MODEL.APN.SQUARE_TEST"] = preprocess.square
    if (short, long) == own and not preprocess.square and not scale:
        return cfg.dump()
    values |= dict(zip(TEST_SIZES, (short, long), strict=True))
    values[REPLACED_SIZES] = [[own[0], short], [own[1], long]]
    return with_values(cfg, values).dump()
