"""From a command's arguments to one process, or to many under either launcher."""

import logging
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from multiprocessing.queues import SimpleQueue
from pathlib import Path
from typing import Any, NoReturn

import torch
import torch.distributed as dist
from detectron2.engine import launch
from detectron2.utils import comm

from ..data import catalog
from ..utils import compat
from ..utils.errors import SharedError, UserError
from ..utils.files import read_json
from ..utils.process import ignore_dependency_warnings, tune_process
from .hooks import Stopped
from .request import Request, make_request
from .run import run


def train(
    config_file: str | Path | None = None,
    data: str | Path | Sequence[str | Path] | None = None,
    opts: Sequence[Any] = (),
    *,
    resume: bool = False,
    eval_only: bool = False,
    backbone: str | None = None,
    batch_size: int | None = None,
    num_gpus: int = 1,
    num_machines: int = 1,
    machine_rank: int = 0,
    dist_url: str = "auto",
) -> dict[str, Any]:
    """Do what ``d2kit train`` does, and return the contents of results.json.

    Args:
        config_file: without one, the default model is trained.
        data: a dataset, or several, whose classes are merged by name.
        opts: ``KEY, VALUE`` pairs that override the config.
        backbone: a timm name, to put the config's model on that network and its weights.
        batch_size: train at this batch size, with the rate and the schedule scaled to it.
    """
    _check_processes(num_gpus, num_machines, machine_rank, dist_url)
    processes = int(os.environ["WORLD_SIZE"]) if under_torchrun() else num_gpus * num_machines
    with warnings.catch_warnings():
        ignore_dependency_warnings()
        request = make_request(
            config_file, data, opts, resume, eval_only, batch_size, processes, backbone
        )
        if not under_torchrun():
            for name in request.dataset_names(request.settings):
                catalog.check_name(name)
        request.load_registered()
        if under_torchrun():
            return _join_torchrun(request)
        if processes == 1:
            return run(request)
    return _spawn(request, num_gpus, num_machines, machine_rank, dist_url)


def under_torchrun() -> bool:
    return int(os.environ.get("WORLD_SIZE", 1)) > 1 and "LOCAL_RANK" in os.environ


def _check_processes(num_gpus: int, num_machines: int, machine_rank: int, dist_url: str) -> None:
    if under_torchrun():
        if (num_gpus, num_machines, machine_rank, dist_url) != (1, 1, 0, "auto"):
            raise UserError("torchrun starts the processes: leave out --num-gpus and its kin")
        return
    if num_gpus < 1 or (num_gpus * num_machines > 1 and num_gpus > torch.cuda.device_count()):
        raise UserError(
            f"--num-gpus is {num_gpus}, and there are {torch.cuda.device_count()}. "
            "For several processes on a CPU, use torchrun."
        )
    if not 0 <= machine_rank < num_machines:
        raise UserError(f"--machine-rank must be below --num-machines, which is {num_machines}")
    if num_machines > 1 and dist_url == "auto":
        raise UserError("Several machines need --dist-url tcp://FIRST_MACHINE:PORT")


def _join_torchrun(request: Request) -> dict[str, Any]:
    if request.device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if request.device == "cuda" else "gloo")
    compat.create_local_group(int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
    return _run_rank(request)


def _spawn(request: Request, *arguments: Any) -> dict[str, Any]:
    """Detectron2's launcher, which returns nothing: the main process names its results' file."""
    answer = torch.multiprocessing.get_context("spawn").SimpleQueue()
    try:
        launch(_spawned, *arguments, args=(request, answer))
    except torch.multiprocessing.ProcessExitedException as error:
        print(f"d2kit: {error}. Continue with --resume.", file=sys.stderr)
        sys.exit(max(error.exit_code, 1))
    return {} if answer.empty() else read_json(answer.get())


def _spawned(request: Request, answer: SimpleQueue) -> None:
    tune_process()
    _run_rank(request, answer.put)
    end_rank(0)


def _run_rank(request: Request, announce: Callable[[Path], None] | None = None) -> dict[str, Any]:
    try:
        results = run(request, announce)
    except Stopped as stop:
        comm.synchronize()  # until the main process has saved
        end_rank(128 + stop.signal_number)
    except SharedError as error:
        if comm.is_main_process():
            print(f"d2kit: {error}", file=sys.stderr, flush=True)
        comm.synchronize()  # The first process to exit ends the others.
        end_rank(2)
    except UserError as error:
        print(f"d2kit: {error}", file=sys.stderr)
        end_rank(2)
    comm.synchronize()
    dist.destroy_process_group()
    return results


def end_rank(status: int) -> NoReturn:
    """Exit without Python's shutdown, which aborts if a thread of gloo's is freeing a tensor."""
    logging.shutdown()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)
