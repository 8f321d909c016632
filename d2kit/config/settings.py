"""What a user asks for, before the plan: every key's value, and which of them the user gave."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode

from apn_d2.convert import HIDDEN_SETTINGS

from ..utils.errors import UserError
from .defaults import AUTO, AUTO_BY_DEFAULT, AUTO_IN_VIEW, get_cfg
from .loading import Layer, Origin, file_layers, find_config, flatten, parse_opts
from .plan import Change, Plan
from .values import same, to_config, typed

CLASS_COUNTS = (
    "MODEL.DIAGNET.NUM_CLASSES",
    "MODEL.RETINANET.NUM_CLASSES",
    "MODEL.ROI_HEADS.NUM_CLASSES",
)
PROPOSALS_BEFORE_NMS, PROPOSALS_AFTER_NMS = 6, 2
# The caps on an image's detections, and how many of each a detection needs.
DETECTION_LIMITS = {
    "TEST.DETECTIONS_PER_IMAGE": 1,
    "MODEL.RPN.PRE_NMS_TOPK_TEST": PROPOSALS_BEFORE_NMS,
    "MODEL.RPN.POST_NMS_TOPK_TEST": PROPOSALS_AFTER_NMS,
}
# What a run takes from its data and its weights. In a config that it wrote, these are no wishes.
_FROM_DATA_AND_WEIGHTS = (
    *CLASS_COUNTS,
    *DETECTION_LIMITS,
    *HIDDEN_SETTINGS,
    "DATASETS.CATEGORY_IDS",
    "DATASETS.CLASSES",
    "DATASETS.KEYPOINT_NAMES",
    "MODEL.MASK_ON",
    "MODEL.TIMM.PRETRAINED",
)
NEUTRAL_VIEW = {key: flatten(get_cfg())[key] for key in AUTO_IN_VIEW}
FROM_THE_MACHINE = ("DATALOADER.NUM_WORKERS", "MODEL.DEVICE")
_SIZES = ("INPUT.MIN_SIZE", "INPUT.MAX_SIZE", "INPUT.LETTERBOX")
_LETTERBOX_KEYS = (
    "LETTERBOX",
    "TEST_ZOOM",
    "MOSAIC",
    "SCALE",
    "SHIFT",
    "WINDOW",
    "STRETCH",
    "TEST_SQUARE",
)


@dataclass
class Settings:
    values: dict[str, Any]  # of every key; some are ``auto``
    given: dict[str, Layer]  # the keys that the user set, and where
    inherited: dict[str, Any]  # the values if the user had set none
    recipe: str = ""  # the packaged config underneath
    changes: dict[str, Change] = field(default_factory=dict)
    is_continued: bool = False  # whether they start from a stored plan

    def __getitem__(self, key: str) -> Any:
        return self.values[key]

    def config(self) -> CfgNode:
        return to_config(self.values)

    def copy(self) -> "Settings":
        return replace(self, values=dict(self.values), changes=dict(self.changes))

    def is_auto(self, key: str) -> bool:
        return self.values[key] == AUTO

    def is_free(self, key: str) -> bool:
        """Whether the plan may choose the value."""
        return key not in self.given or self.is_auto(key)

    def has_new_value(self, key: str) -> bool:
        """Whether the user gave the key another value than it would have had."""
        if key not in self.given or self.is_auto(key) or key in self.changes:
            return False
        return not same(self.values[key], self.inherited[key])

    def on_command_line(self, key: str) -> bool:
        return key in self.given and self.given[key].origin == Origin.COMMAND_LINE

    def choose(self, key: str, value: Any, reason: str) -> None:
        if not same(self.values[key], value):
            asked = self.changes[key].asked if key in self.changes else self.values[key]
            self.values[key], self.changes[key] = value, Change(key, asked, value, reason)

    def choose_if_auto(self, key: str, value: Any, reason: str) -> None:
        if self.is_auto(key):
            self.choose(key, value, reason)

    def require(self, key: str, value: Any, reason: str) -> None:
        """Choose the only value that can work, and refuse any other that the user gave."""
        if not self.is_free(key) and not same(self.values[key], value):
            raise UserError(
                f"{self.given[key].source}: {key} is {self.values[key]}, but must be {value}: "
                f"{reason}. Leave the key out."
            )
        self.choose(key, value, reason)


def load_settings(name: str | Path, opts: Sequence[Any] = ()) -> Settings:
    """The defaults, under a config file, under ``KEY VALUE`` pairs."""
    return merge([*file_layers(find_config(name)), command_line(opts)])


def load_config(name: str | Path, opts: Sequence[Any] = ()) -> CfgNode:
    """A config without a plan, which is enough to build its model."""
    return load_settings(name, opts).config()


def command_line(opts: Sequence[Any], source: str = "command line") -> Layer:
    return Layer(source, Origin.COMMAND_LINE, parse_opts(opts))


def merge(layers: Sequence[Layer]) -> Settings:
    packaged = [layer for layer in layers if layer.origin == Origin.PACKAGED]
    owners = _owners(layers)
    defaults = flatten(get_cfg()) | dict.fromkeys(AUTO_BY_DEFAULT, AUTO)
    values, inherited = dict(defaults), dict(defaults)
    given: dict[str, Layer] = {}
    for layer in layers:
        own = {key: value for key, value in layer.values.items() if owners.get(key) is layer}
        own = typed(own, layer.source)
        if layer.origin == Origin.DUMP:
            own |= {key: AUTO for key in FROM_THE_MACHINE if key in own}
        values |= own
        if layer.origin == Origin.DUMP:
            given |= {key: layer for key in own if key not in _FROM_DATA_AND_WEIGHTS}
        elif layer.origin != Origin.PACKAGED:
            given |= dict.fromkeys(own, layer)
    for layer in packaged:
        # What the user has replaced need not be usable, so it is compared as it is written.
        inherited |= layer.values
    return Settings(values, given, inherited, Path(packaged[-1].source).name if packaged else "")


def _owners(layers: Sequence[Layer]) -> dict[str, Layer]:
    """The layer whose value counts, for each key that has one."""
    owners: dict[str, Layer] = {}
    for layer in layers:
        for key in _outdated_by(layer.values, has_own_sizes="INPUT.MIN_SIZE_TRAIN" in owners):
            owners.pop(key, None)
        owners |= dict.fromkeys(layer.values, layer)
    return owners


def _outdated_by(values: dict[str, Any], has_own_sizes: bool) -> list[str]:
    """The keys of earlier layers that would otherwise overrule a later layer's ``values``."""
    outdated = []
    if "SOLVER.MAX_ITER" in values or "SOLVER.EPOCHS" in values:
        outdated += ["SOLVER.EPOCHS", "SOLVER.ITER_RANGE"]
    if "DATASETS.TRAIN" in values or "DATASETS.TEST" in values:
        outdated += ["DATASETS.PATH", "DATASETS.MORE_PATHS"]
    if "DATASETS.PATH" in values:
        outdated.append("DATASETS.MORE_PATHS")
    if "INPUT.PIXEL_RANGE" in values:
        outdated.append("INPUT.PIXEL_FALLBACK")
    if "INPUT.SPAN" in values or "INPUT.PIXEL_SCALE" in values:
        outdated += ["INPUT.SPAN", "INPUT.PIXEL_SCALE"]
    if DETECTION_LIMITS.keys() & values.keys():
        outdated.append("TEST.GROW_LIMITS")
    # Detectron2's own sizes replace a letterbox, if there are such sizes to train at.
    letterbox = str(values.get("INPUT.LETTERBOX", 0))
    if letterbox == "0" and (
        "INPUT.LETTERBOX" in values or (has_own_sizes and any(k.startswith(_SIZES) for k in values))
    ):
        outdated += [f"INPUT.{name}" for name in _LETTERBOX_KEYS]
    return outdated


def continuing(stored: Plan, wishes: Settings, source: str) -> Settings:
    """A stored plan under what the user now gives. Packaged configs have no say."""
    before = flatten(stored.cfg)
    changed = {key: wishes[key] for key in wishes.given if not same(wishes[key], before[key])}
    for key in ("SEED", "MODEL.MASK_ON"):
        if changed.get(key) == AUTO:  # The stored choice cannot change.
            del changed[key]
    # These outdate one another, so one that is given counts even if it has its stored value.
    options = {key: wishes[key] for key in wishes.given if key in AUTO_IN_VIEW} | changed
    layers = [Layer(source, Origin.PACKAGED, before), Layer("options", Origin.FILE, options)]
    settings = merge(layers)
    settings.recipe, settings.is_continued = stored.recipe, True
    settings.given = {
        key: layer
        for key, layer in wishes.given.items()
        if key in changed or layer.origin != Origin.DUMP
    }
    for change in stored.changes:
        if same(settings[change.key], change.value):
            settings.changes[change.key] = change
    settings.changes |= {key: c for key, c in wishes.changes.items() if key in changed}
    return settings
