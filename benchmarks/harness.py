"""One measurement, in a process of its own: it warms up, waits for its turn, and is timed."""

import argparse
import importlib
import itertools
import json
import os
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.profiler import ProfilerActivity, profile

MARK, PROFILE = "@benchmark ", "BENCHMARK_PROFILE"
Figures = dict[str, Any]


def wait_for_turn() -> None:
    """Until no other measurement is using the machine."""
    synchronize()
    torch.cuda.empty_cache()
    print(f"\n{MARK}ready", flush=True)
    sys.stdin.readline()


def synchronize() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def elapsed(work: Callable[[], Any], times: int = 1) -> float:
    synchronize()
    start = time.perf_counter()
    for _ in range(times):
        work()
    synchronize()
    return time.perf_counter() - start


def measure(step: Callable[[], Any], warm_up: int, steps: int, rounds: int = 3) -> Figures:
    """The median over ``rounds`` of the mean time of ``steps`` calls."""
    warm_up_seconds = elapsed(step, warm_up)
    wait_for_turn()
    if torch.cuda.is_initialized():
        elapsed(step, min(steps, 30))  # to use up the batches that were loaded while waiting
    seconds = statistics.median(elapsed(step, steps) / steps for _ in range(rounds))
    figures = {"seconds": seconds, "warm_up_seconds": warm_up_seconds, **memory()}
    if os.environ.get(PROFILE):
        figures["profile"] = _profile(step)
    return figures


def measure_each(work: Callable[[Any], Any], items: Sequence[Any]) -> Figures:
    """The time of ``work`` on one of ``items``, once it has seen them all."""
    stream = itertools.cycle(items)
    return measure(lambda: work(next(stream)), len(items), len(items), 5)


def limit_to_cores(count: int) -> None:
    """For PyTorch, and for any runtime that starts later."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:count])
    torch.set_num_threads(count)


def _profile(step: Callable[[], Any], steps: int = 4) -> list[tuple[float, float, str]]:
    """Milliseconds and calls a step of each kernel, or on a CPU of each operation; worst first."""
    gpu = torch.cuda.is_initialized()
    with profile(activities=[ProfilerActivity.CUDA if gpu else ProfilerActivity.CPU]) as profiler:
        elapsed(step, steps)
    rows = [
        ((e.self_device_time_total if gpu else e.self_cpu_time_total) / 1000, e.count, e.key)
        for e in profiler.key_averages()
    ]
    return sorted(((ms / steps, calls / steps, key[:200]) for ms, calls, key in rows), reverse=True)


def memory() -> Figures:
    if not torch.cuda.is_initialized():
        return {}
    return {
        "gib": torch.cuda.max_memory_allocated() / 2**30,
        "reserved_gib": torch.cuda.max_memory_reserved() / 2**30,
    }


def count_gflops(work: Callable[[], Any]) -> float:
    from torch.utils.flop_counter import FlopCounterMode

    with FlopCounterMode(display=False) as counter, torch.no_grad():
        work()
    return counter.get_total_flops() / 1e9


if __name__ == "__main__":
    name, settings, keywords = sys.argv[1], *map(json.loads, sys.argv[2:])
    module, function = name.split(".")
    measurement = getattr(importlib.import_module(f"benchmarks.{module}"), function)
    figures = measurement(argparse.Namespace(**settings), **keywords)
    print(f"\n{MARK}{json.dumps(figures)}", flush=True)
