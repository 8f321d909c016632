"""Check an environment, and exit with the reason if it does not work.

cpu:  PyTorch and the compiled extensions of torchvision and Detectron2 work together.
cuda: the same, and PyTorch is built for CUDA. This needs no GPU.
gpu:  PyTorch and torchvision compute on the GPU, and a Triton kernel builds and runs there.
"""

import argparse
import sys

import torch
from detectron2.layers import nms_rotated
from torchvision.ops import nms

from d2kit.ops import dispatch


def check_torchvision(device: torch.device) -> None:
    twins = torch.tensor([[0.0, 0, 4, 4], [0, 0, 4, 4]], device=device)
    scores = torch.arange(2.0, device=device)
    if nms(twins, scores, 0.5).tolist() != [1]:
        sys.exit(f"torchvision's NMS gives a wrong result on {device}.")


def check_detectron2() -> None:
    twins = torch.tensor([[2.0, 2, 4, 4, 0], [2, 2, 4, 4, 0]])
    if nms_rotated(twins, torch.arange(2.0), 0.5).tolist() != [1]:
        sys.exit("Detectron2's compiled extension gives a wrong result.")


def check_gpu() -> None:
    try:
        torch.cuda.init()
    except (AssertionError, RuntimeError) as error:
        sys.exit(f"PyTorch {torch.__version__} cannot use the GPU: {error}")
    device = torch.device("cuda")
    check_torchvision(device)
    if reason := dispatch.why_kernels_are_off(device):
        print(f"The GPU works, and will run library code in place of Triton kernels: {reason}")
    elif reason := dispatch.why_kernels_fail(device):
        sys.exit(f"Triton kernels do not work: {reason}\nTo do without: export D2KIT_KERNELS=0")
    else:
        print(f"PyTorch and Triton kernels work on {torch.cuda.get_device_name(device)}.")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("level", choices=["cpu", "cuda", "gpu"])
    level = parser.parse_args().level
    check_torchvision(torch.device("cpu"))
    check_detectron2()
    if level != "cpu" and torch.version.cuda is None:
        sys.exit(f"PyTorch {torch.__version__} is a CPU build.")
    if level == "gpu":
        check_gpu()


if __name__ == "__main__":
    main()
