"""From a command's arguments to one process, or to many under either launcher."""

import os
import random
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from detectron2.engine import launch
from detectron2.utils import comm

from ..checkpoint.run_folder import RunFolder
from ..checkpoint.weights import read_weights
from ..config import find_config, load_config
from ..config.validation import choose_device, validate
from ..data import catalog
from ..utils import compat
from ..utils.errors import UserError
from ..utils.files import read_json
from .hooks import Stopped
from .job import Request
from .run import run
from .schedule import scale_to_batch


def train(
    config_file: str | Path,
    data: str | Path | None = None,
    opts: Sequence[Any] = (),
    *,
    resume: bool = False,
    eval_only: bool = False,
    batch_size: int | None = None,
    num_gpus: int = 1,
    num_machines: int = 1,
    machine_rank: int = 0,
    dist_url: str = "auto",
) -> dict[str, Any]:
    """Do what ``d2kit train`` does, and return the contents of results.json.

    Args:
        opts: ``KEY, VALUE`` pairs that override the config.
        batch_size: train at this batch size, with the rate and the schedule scaled to it.
    """
    by_torchrun = int(os.environ.get("WORLD_SIZE", 1)) > 1 and "LOCAL_RANK" in os.environ
    processes = int(os.environ["WORLD_SIZE"]) if by_torchrun else num_gpus * num_machines
    request = make_request(config_file, data, opts, resume, eval_only, batch_size, processes)
    cfg = request.cfg
    if not by_torchrun:
        for name in request.names:
            catalog.check_name(name)
        if num_gpus < 1 or processes > 1 and num_gpus > torch.cuda.device_count():
            raise UserError(
                f"--num-gpus is {num_gpus}, and there are {torch.cuda.device_count()}. "
                "For several processes on a CPU, use torchrun."
            )
        if num_machines > 1 and dist_url == "auto":
            raise UserError("Several machines need --dist-url tcp://FIRST_MACHINE:PORT")
    request.load_registered()

    if by_torchrun:
        if cfg.MODEL.DEVICE == "cuda":
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        dist.init_process_group("nccl" if cfg.MODEL.DEVICE == "cuda" else "gloo")
        compat.create_local_group(int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
        return _run_rank(request)
    if processes == 1:
        return run(request)
    try:
        launch(_run_rank, num_gpus, num_machines, machine_rank, dist_url, (request,))
    except torch.multiprocessing.ProcessExitedException as error:
        print(f"d2kit: {error}. Continue with --resume.", file=sys.stderr)
        sys.exit(max(error.exit_code, 1))
    return read_json(Path(cfg.OUTPUT_DIR, "results.json")) if machine_rank == 0 else {}


def make_request(
    config_file: str | Path,
    data: str | Path | None = None,
    opts: Sequence[Any] = (),
    resume: bool = False,
    eval_only: bool = False,
    batch_size: int | None = None,
    processes: int = 1,
) -> Request:
    file = find_config(config_file)
    cfg, explicit = load_config(file, opts), set(opts[::2])
    if data := data or cfg.DATASETS.PATH:
        if not Path(data).expanduser().exists():
            raise UserError(f"{data}: no such folder or file")
        cfg.DATASETS.PATH = str(Path(data).expanduser().absolute())
    if (
        "OUTPUT_DIR" not in explicit
        and file.name == "config.yaml"
        and RunFolder(file.parent).latest()
    ):
        cfg.OUTPUT_DIR = str(file.parent)  # A run's own config means that run, wherever it is now.
    if not cfg.OUTPUT_DIR:
        suffix = f"-{Path(cfg.DATASETS.PATH).resolve().stem}" if cfg.DATASETS.PATH else ""
        cfg.OUTPUT_DIR = f"output/{file.stem}{suffix}"
    cfg.OUTPUT_DIR = os.path.expanduser(cfg.OUTPUT_DIR)
    if file.name == "config.yaml" and "MODEL.DEVICE" not in explicit:
        cfg.MODEL.DEVICE = "auto"
    cfg.MODEL.DEVICE = choose_device(cfg.MODEL.DEVICE)
    validate(cfg)

    solver = cfg.SOLVER
    if solver.REFERENCE_WORLD_SIZE and not batch_size:
        batch_size = round(solver.IMS_PER_BATCH * processes / solver.REFERENCE_WORLD_SIZE)
        solver.REFERENCE_WORLD_SIZE = processes
    if batch_size is not None:
        if batch_size < 1:
            raise UserError(f"The batch size must be at least 1, not {batch_size}")
        scale_to_batch(cfg, batch_size)
    latest = RunFolder(cfg.OUTPUT_DIR).latest()
    if cfg.SEED < 0:
        stored = read_weights(str(latest)).cfg if resume and latest else None
        cfg.SEED = stored.SEED if stored else random.randrange(2**31)
    return Request(cfg, explicit, resume, eval_only)


def _run_rank(request: Request) -> dict[str, Any]:
    request.cfg.SEED = comm.all_gather(request.cfg.SEED)[0]
    try:
        results = run(request)
    except Stopped as stop:
        comm.synchronize()  # until the main process has saved
        sys.exit(128 + stop.signal_number)
    except UserError as error:
        # Most errors reach every rank. The first to exit ends the rest, so one message shows.
        time.sleep(0 if comm.is_main_process() else 5)
        print(f"d2kit: {error}", file=sys.stderr, flush=True)
        sys.exit(2)
    comm.synchronize()
    dist.destroy_process_group()
    # gloo's threads free their last tensors under the GIL, and abort if Python is exiting by then.
    time.sleep(1)
    return results
