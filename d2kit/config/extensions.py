"""What a project of the user's own adds: config keys, mappers and hooks.

Heads, backbones and whole models go into Detectron2's registries.
"""

from collections.abc import Callable
from typing import Any

from detectron2.config import CfgNode
from detectron2.utils.registry import Registry

from ..utils.errors import UserError, nearest

# Each is called with the config and ``is_train``, and gives a function of one dataset dict.
MAPPER_REGISTRY = Registry("MAPPER")
# Each is called, with the config if it takes an argument, and gives a ``HookBase``.
HOOK_REGISTRY = Registry("HOOK")

KeyAdder = Callable[[CfgNode], None]
_KEY_ADDERS: list[KeyAdder] = []


def register_config(add_keys: KeyAdder) -> KeyAdder:
    """Have every config take the keys that ``add_keys(cfg)`` adds. It may serve as a decorator."""
    if add_keys not in _KEY_ADDERS:
        _KEY_ADDERS.append(add_keys)
    return add_keys


def add_registered_keys(cfg: CfgNode) -> None:
    for add_keys in _KEY_ADDERS:
        add_keys(cfg)


def registered(registry: Registry, key: str, name: str) -> Any:
    """The entry ``name``, which the config gives as ``key``."""
    if name not in registry:
        hint = nearest(str(name), (known for known, _ in registry))
        raise UserError(
            f"{key} names {name}, which is not registered.{hint or ' Run the script that has it.'}"
        )
    return registry.get(name)
