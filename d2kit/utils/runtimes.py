"""OpenVINO and ONNX Runtime, imported so that neither reports its use to its maker."""

import os
import sys
from functools import cache
from typing import Any

_OPENVINO_TELEMETRY = "openvino_telemetry"
_users: list[int] = []  # the process that made the core, once one has


def import_openvino() -> Any:
    """It sends an event as it is imported, unless it fails to import its telemetry package."""
    hides = _OPENVINO_TELEMETRY not in sys.modules
    if hides:
        sys.modules[_OPENVINO_TELEMETRY] = None  # type: ignore[assignment]
    try:
        import openvino
    finally:
        if hides:
            del sys.modules[_OPENVINO_TELEMETRY]
    return openvino


@cache
def openvino_core() -> Any:
    """The process's only one. Its CPU plugin sets the stack for signals, so that once the plugin
    has been unloaded, Ctrl-C can crash the process.
    """
    _users.append(os.getpid())
    return import_openvino().Core()


def is_in_a_fork() -> bool:
    """Whether OpenVINO was started by a parent process. Its threads do not survive a fork."""
    return bool(_users) and _users[0] != os.getpid()


def import_onnxruntime() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    return onnxruntime
