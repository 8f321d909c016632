"""All that differs between Detectron2's 0.6 release and its main branch."""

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


def local_path(address: str) -> str:
    """Download a file once, through Detectron2's own cache."""
    if hasattr(PathManager, "set_logging"):
        PathManager.set_logging(False)  # iopath 0.1.9's telemetry fails with a traceback.
    return PathManager.get_local_path(address)


def create_local_group(processes_per_machine: int) -> None:
    """Tell Detectron2 which ranks share a machine, as its own launcher would have."""
    if hasattr(comm, "create_local_process_group"):
        comm.create_local_process_group(processes_per_machine)
    else:
        comm._LOCAL_PROCESS_GROUP, _ = dist.new_subgroups(processes_per_machine)
