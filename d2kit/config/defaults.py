"""d2kit's config keys, and the stock defaults that it changes."""

from detectron2 import config
from detectron2.config import CfgNode

from apn_d2 import add_apn_config
from diagnet_d2 import add_diagnet_config

from .extensions import add_registered_keys
from .foundation import add_foundation_config

AUTO = "auto"
# What any model sees. Where there is no training data to choose by, these take their defaults.
AUTO_IN_VIEW = (
    "DATASETS.IMAGE_SIDES",
    "INPUT.PIXEL_FALLBACK",
    "INPUT.PIXEL_RANGE",
    "INPUT.PIXEL_SCALE",
    "INPUT.SPAN",
    "TEST.GROW_LIMITS",
    "TEST.TILE",
    "TEST.TILE_OVERLAP",
)
# The keys that take ``auto``, for the plan to choose their value. The first have it by default.
AUTO_BY_DEFAULT = (
    *AUTO_IN_VIEW,
    "DATALOADER.NUM_WORKERS",
    "INPUT.WARP_FEATURES",
    "MODEL.DEVICE",
    "MODEL.DIAGNET.DIAGONAL.EPOCH_ITERS",
    "OUTPUT_DIR",
    "SOLVER.CHECKPOINT_PERIOD",
    "TEST.EVAL_PERIOD",
)
# These say what model there is and what it sees, so scoring cannot do without them.
AUTO_IN_MODEL = (
    "INPUT.LETTERBOX",
    "INPUT.WINDOW",
    "MODEL.DIAGNET.HEAD.IN_FEATURES",
    "MODEL.FOUNDATION.CHANNELS",
    "MODEL.FOUNDATION.TRUNK_FEATURES",
    "MODEL.MASK_ON",
    "MODEL.TIMM.NAME",
)
AUTO_KEYS = (
    *AUTO_BY_DEFAULT,
    *AUTO_IN_MODEL,
    "INPUT.MOSAIC",
    "INPUT.SCALE",
    "INPUT.TEST_SQUARE",
    "INPUT.TEST_ZOOM",
    "MODEL.FOUNDATION.BOXES_PER_IMAGE",
    "MODEL.FOUNDATION.MASKS_PER_IMAGE",
    "MODEL.TIMM.FROZEN",
    "MODEL.WEIGHTS",
    "SEED",
    "SOLVER.BACKBONE_LR_FACTOR",
    "SOLVER.IMS_PER_BATCH",
    "SOLVER.LAYER_DECAY",
    "SOLVER.MAX_ITER",
    "SOLVER.TUNE.BLOCKS",
    "SOLVER.TUNE.FROM",
)


def add_d2kit_config(cfg: CfgNode) -> None:
    # A dataset's folder, COCO JSON or data.yaml. It takes the place of DATASETS.TRAIN and TEST.
    cfg.DATASETS.PATH = ""
    # Further datasets, whose splits join those of DATASETS.PATH.
    cfg.DATASETS.MORE_PATHS = []
    # The splits of DATASETS.PATH that are scored, or predicted if they have no labels.
    cfg.DATASETS.TEST_SPLITS = ["val"]
    # Filled in from the data.
    cfg.DATASETS.CLASSES = []
    cfg.DATASETS.CATEGORY_IDS = []
    cfg.DATASETS.KEYPOINT_NAMES = []
    # The median and the largest of the training images' longer sides.
    cfg.DATASETS.IMAGE_SIDES = []

    # The bands to read, from 0: one for grey, or red, green and blue. Empty is the first three.
    cfg.INPUT.BANDS = []
    # The values that become 0 and 255, unless they have 8 bits. Empty takes each image's own.
    cfg.INPUT.PIXEL_RANGE = []
    # Whether an image that lies outside that range takes its own.
    cfg.INPUT.PIXEL_FALLBACK = False

    # Fit every image into a square of this side. 0 resizes by MIN_SIZE and MAX_SIZE.
    cfg.INPUT.LETTERBOX = 0
    # Resize images to this multiple of those sizes. Above 1, they are trained on in windows.
    cfg.INPUT.SPAN = 1.0
    # Above 0, resize every image by this factor instead, and train on windows.
    cfg.INPUT.PIXEL_SCALE = 0.0
    # With LETTERBOX: test at this multiple of its side.
    cfg.INPUT.TEST_ZOOM = 1.0
    # With LETTERBOX: the chance of a mosaic, and the share of the run that has mosaics.
    cfg.INPUT.MOSAIC = 0.0
    cfg.INPUT.MOSAIC_UNTIL = 0.9
    # With LETTERBOX: zoom by 1 +- SCALE, and move by +- SHIFT of the side.
    cfg.INPUT.SCALE = 0.0
    cfg.INPUT.SHIFT = 0.0
    # With LETTERBOX: train on windows whose height and width are these shares of its side, placed
    # at random. Empty trains on the whole square.
    cfg.INPUT.WINDOW = []
    # With WINDOW: make images wider or taller by up to this share.
    cfg.INPUT.STRETCH = 0.0
    # With LETTERBOX: pad test images to the whole square, and not by their own size.
    cfg.INPUT.TEST_SQUARE = True
    # Run the frozen network under the neck once on each image, and augment its maps.
    cfg.INPUT.WARP_FEATURES = False
    # In a stored config: for MIN_SIZE_TEST and MAX_SIZE_TEST, the run's own value and the one that
    # took its place for Detectron2's tools.
    cfg.INPUT.REPLACED_SIZES_TEST = []
    # The largest change of hue, saturation and value.
    cfg.INPUT.HSV = [0.0, 0.0, 0.0]

    # Training images stay decoded in memory if all of them fit in this many GiB.
    cfg.DATALOADER.CACHE_GB = 2.0
    # The GiB on disk for all cached maps, of this run and of earlier ones.
    cfg.DATALOADER.FEATURE_CACHE_GB = 32.0
    cfg.DATALOADER.FILTER_EMPTY_ANNOTATIONS = False
    # A name in MAPPER_REGISTRY. The run then takes Detectron2's path, and not d2kit's loader.
    cfg.DATALOADER.MAPPER = ""

    # The config that MODEL.WEIGHTS was trained with, if it was not trained by d2kit.
    cfg.MODEL.WEIGHTS_CONFIG = ""

    # "SGD", "AdamW", or "Muon": that for hidden layers, and AdamW for the rest.
    cfg.SOLVER.OPTIMIZER = "SGD"
    # Above 0, the length of the run. SOLVER.STEPS then count as shares of SOLVER.MAX_ITER.
    cfg.SOLVER.EPOCHS = 0.0
    # The fewest and the most steps that EPOCHS may come to; 0 is no bound.
    cfg.SOLVER.ITER_RANGE = [0, 0]
    # The last learning rate of WarmupCosineLR and WarmupLinearLR.
    cfg.SOLVER.BASE_LR_END = 0.0
    # Multiplies the learning rate of the pretrained network under the neck.
    cfg.SOLVER.BACKBONE_LR_FACTOR = 1.0
    # Multiplies that rate once more for each block further from the neck.
    cfg.SOLVER.LAYER_DECAY = 1.0
    # The share of the run for which a cosine or linear schedule keeps its first rate.
    cfg.SOLVER.HOLD = 0.0
    # A second phase, which trains this many of a frozen network's last blocks, and the share of
    # the run that comes before it.
    cfg.SOLVER.TUNE = CfgNode()
    cfg.SOLVER.TUNE.BLOCKS = 0
    cfg.SOLVER.TUNE.FROM = 0.7
    # Compute each batch in this many parts, one after another, to save memory.
    cfg.SOLVER.ACCUMULATION = 1
    # Above 0, score and save a moving average of the weights.
    cfg.SOLVER.EMA_DECAY = 0.0
    cfg.SOLVER.CHECKPOINTS_KEPT = 2
    # Names in HOOK_REGISTRY.
    cfg.SOLVER.HOOKS = []
    # bfloat16 where the device has it. A GPU without it trains in float16.
    cfg.SOLVER.AMP.ENABLED = True
    cfg.TEST.AMP = True
    # An image that is larger than this at its scale is tested in tiles. 0 is the test size.
    cfg.TEST.TILE = 0
    cfg.TEST.TILE_OVERLAP = 64
    # For an image far larger than any in training: "scene" keeps the objects' share of the image,
    # "pixels" keeps their size, and "auto" tries both. A number resizes every image by it.
    cfg.TEST.SCALE = "auto"
    # Detect again under higher limits where an image is too crowded for them.
    cfg.TEST.GROW_LIMITS = True

    cfg.SPEED = CfgNode()
    # Batched RPN and ROI heads, channels-last and folded norms. False is Detectron2's own path.
    cfg.SPEED.FAST = True
    # "auto" compiles a GPU run that is long enough to gain from it; or "always", or "never".
    cfg.SPEED.COMPILE = "auto"
    cfg.SPEED.CUDA_GRAPHS = True
    # What runs a network that is not being trained: "pytorch", "openvino" or "auto".
    cfg.SPEED.RUNTIME = "auto"

    cfg.SEED = 0
    add_foundation_config(cfg)


def get_cfg() -> CfgNode:
    """Detectron2's defaults with the keys of all three packages, and any that are registered."""
    cfg = packaged_defaults()
    add_registered_keys(cfg)
    return cfg


def packaged_defaults() -> CfgNode:
    cfg = config.get_cfg()
    add_apn_config(cfg)
    add_diagnet_config(cfg)
    add_d2kit_config(cfg)
    return cfg
