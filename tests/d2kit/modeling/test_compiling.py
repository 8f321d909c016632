import pytest
import timm
import torch
from helpers import APN

from d2kit.config import load_config
from d2kit.modeling.building import build_model
from d2kit.modeling.speed.compiling import CompileDecision, blocks


@pytest.mark.parametrize(
    ("name", "kinds"),
    [("darknet53", {"ConvNormAct", "DarkBlock"}), ("resnet50", {"Bottleneck"})],
)
def test_the_regions_of_a_timm_network_are_its_blocks(name, kinds):
    with torch.device("meta"):
        network = timm.create_model(name, features_only=True)
    assert {type(block).__name__ for block in blocks(network)} == kinds


def test_the_regions_of_a_resnet_are_its_stem_and_blocks():
    found = blocks(build_model(load_config(APN)).pretrained_part())
    assert [type(block).__name__ for block in found] == ["BasicStem"] + ["BasicBlock"] * 8


@pytest.mark.parametrize(
    ("mode", "left", "steps"), [("always", 1, [0]), ("auto", 10**12, [60]), ("auto", 1, [])]
)
def test_a_run_compiles_once_if_it_pays(mode, left, steps):
    decision = CompileDecision(mode, may_gain=True)
    assert [step for step in range(100) if decision.is_due(step, left)] == steps
