"""All that differs between Detectron2's 0.6 release and its main branch, and their noise."""

import logging
import warnings

import torch.distributed as dist
from detectron2.utils import comm
from detectron2.utils.file_io import PathManager

# Config keys of the main branch that 0.6 lacks. A stored config may hold them.
UPSTREAM_KEYS = frozenset(
    {
        "DATALOADER.REPEAT_SQRT",
        "FLOAT32_PRECISION",
        "MODEL.ROI_BOX_HEAD.FED_LOSS_FREQ_WEIGHT_POWER",
        "MODEL.ROI_BOX_HEAD.FED_LOSS_NUM_CLASSES",
        "MODEL.ROI_BOX_HEAD.USE_FED_LOSS",
        "MODEL.ROI_BOX_HEAD.USE_SIGMOID_CE",
        "SOLVER.NUM_DECAYS",
        "SOLVER.RESCALE_INTERVAL",
    }
)


def quiet_dependencies() -> None:
    """Silence what users cannot act on."""
    if hasattr(PathManager, "set_logging"):
        PathManager.set_logging(False)  # iopath 0.1.9's telemetry fails with a traceback.
    warnings.filterwarnings("ignore", "torch.meshgrid")
    warnings.filterwarnings("ignore", module=r"(detectron2|fvcore|pycocotools|torch\._inductor)\b")
    warnings.filterwarnings("ignore", "Grad strides do not match bucket view strides")
    for name in ("huggingface_hub", "torch.utils._sympy.interp"):
        logging.getLogger(name).setLevel(logging.ERROR)
    # The training loop logs a traceback for every error, and then raises it all the same.
    logging.getLogger("detectron2.engine.train_loop").disabled = True


def create_local_group(processes_per_machine: int) -> None:
    """Tell Detectron2 which ranks share a machine, as its own launcher would have."""
    if hasattr(comm, "create_local_process_group"):
        comm.create_local_process_group(processes_per_machine)
    else:
        comm._LOCAL_PROCESS_GROUP, _ = dist.new_subgroups(processes_per_machine)
