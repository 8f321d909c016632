"""Config keys, and reading configs without running anything in them."""

from .defaults import add_d2kit_config, get_cfg
from .loading import (
    find_config,
    flatten,
    load_config,
    packaged_configs,
    parse_config,
    parse_opts,
    set_key,
)

__all__ = [
    "add_d2kit_config",
    "find_config",
    "flatten",
    "get_cfg",
    "load_config",
    "packaged_configs",
    "parse_config",
    "parse_opts",
    "set_key",
]
