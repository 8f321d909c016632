"""Config keys, and reading configs without running anything in them."""

from .defaults import AUTO, add_d2kit_config, get_cfg
from .loading import find_config, flatten, packaged_configs, parse_opts
from .plan import Change, Plan
from .settings import Settings, load_config, load_settings
from .values import same, to_config, with_values

__all__ = [
    "AUTO",
    "Change",
    "Plan",
    "Settings",
    "add_d2kit_config",
    "find_config",
    "flatten",
    "get_cfg",
    "load_config",
    "load_settings",
    "packaged_configs",
    "parse_opts",
    "same",
    "to_config",
    "with_values",
]
