"""The static and int8 files, in each runtime that can be had without a GPU."""

import json
from functools import partial

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from detectron2.structures import pairwise_iou
from helpers import APN, DEFAULT, train

import d2kit
from d2kit.cli import main
from d2kit.data.images import read_image
from d2kit.inference import static_graph
from d2kit.utils.runtimes import openvino_core

# Those of the operators in onnx-tensorrt's docs/operators.md (TensorRT 10.0) that a file may have.
TENSORRT = """
    Abs Add AveragePool BatchNormalization Cast Clip Concat Conv ConvTranspose Cos DequantizeLinear
    Div Equal Erf Exp Expand Floor Gather GatherElements Gemm Greater GreaterOrEqual
    LayerNormalization Less Log MatMul Max MaxPool Min Mod Mul Pad Pow QuantizeLinear ReduceL2
    ReduceMax ReduceMin ReduceSum Relu Reshape Resize Sigmoid Sin Slice Softmax Split Sqrt Sub Tanh
    TopK Transpose Where
"""


def in_onnxruntime(file):
    return partial(onnxruntime.InferenceSession(file).run, None)


def in_openvino(file):
    model = openvino_core().compile_model(file, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return lambda inputs: model(inputs).to_tuple()


def in_opencv(file):
    network, names = cv2.dnn.readNetFromONNX(file), [x.name for x in onnx.load(file).graph.output]

    def run(inputs):
        network.setInput(inputs["images"])
        return network.forward(names)

    return run


RUNTIMES = [in_onnxruntime, in_openvino, in_opencv]


def exported(run, *options):
    assert main(["export", str(run), "--output", "model.onnx", *map(str, options)]) == 0
    model = onnx.load("model.onnx")
    onnx.checker.check_model(model, full_check=True)
    if "--static" in options:
        assert_suits_tensorrt(model)
    return {entry.key: json.loads(entry.value) for entry in model.metadata_props}


def assert_suits_tensorrt(model):
    constants = {x.name: onnx.numpy_helper.to_array(x) for x in model.graph.initializer}
    assert {node.op_type for node in model.graph.node} <= set(TENSORRT.split())
    assert all(x.dtype != np.float64 for x in constants.values())
    for value in (*model.graph.input, *model.graph.output):
        assert all(axis.dim_value for axis in value.type.tensor_type.shape.dim)
    for node in model.graph.node:
        options = {x.name: onnx.helper.get_attribute_value(x) for x in node.attribute}
        if node.op_type == "TopK":
            assert constants[node.input[1]] < 3840 and options.get("sorted", 1)
        elif node.op_type == "Resize":
            assert options["mode"] in (b"nearest", b"linear") and not options.get("antialias")
        elif (
            node.op_type == "QuantizeLinear"
            or node.op_type == "DequantizeLinear"
            and node.input[2:]
        ):
            assert constants[node.input[2]].dtype == np.int8 and not constants[node.input[2]].any()


def best_overlaps(expected, actual):
    same = expected.pred_classes[:, None] == actual.pred_classes
    return (pairwise_iou(expected.pred_boxes, actual.pred_boxes) * same).amax(1)


def test_each_runtime_finds_what_the_predictor_finds(run, learned_data):
    predictor = d2kit.Predictor(run, fp32=True)
    images = [read_image(file) for file in sorted(learned_data.glob("val/*.jpg"))]
    size = predictor.detector.preprocess.whole(images[:1])[0]["images"].shape[1:3]
    steps = exported(run, "--static", "--size", *size, "--batch", 2)["steps"]
    expected = [predictor.detect([image], 0.3)[0] for image in images]
    for opened in RUNTIMES:
        graph = opened("model.onnx")
        found = [static_graph.detect(steps, graph, image) for image in images]
        overlaps = torch.cat(list(map(best_overlaps, expected, found)))
        assert len(overlaps) > 3
        if predictor.detector.cfg.MODEL.MASK_ON:
            # An R-CNN's pooling differs from the model's own, so NMS may keep a box's neighbour.
            assert overlaps.min() > steps["nms_iou"] and (overlaps > 0.9).float().mean() > 0.8
        else:
            assert overlaps.min() > 0.999

        first, second = (static_graph._inputs(steps, image)["images"] for image in images[:2])
        mixed = graph({"images": np.stack([first[0], second[0]])})[1]
        assert np.allclose(mixed[1].max(), graph({"images": second})[1][0].max(), atol=1e-5)


CASCADE = {
    "MODEL__ROI_HEADS__NAME": "CascadeROIHeads",
    "MODEL__ROI_HEADS__SCORE_THRESH_TEST": 0,
    "INPUT__FORMAT": "BGR",
}


@pytest.mark.parametrize(
    ("config", "opts"), [(APN, CASCADE), (DEFAULT, {})], ids=["cascade", "default"]
)
def test_the_runtimes_agree_on_other_models(config, opts, shapes, seeded_timm):
    assert train(config, shapes, "run", SOLVER__MAX_ITER=4, **opts) == 0
    exported("run")
    steps = exported("run", "--static")["steps"]
    inputs = {"images": np.random.default_rng(0).uniform(0, 255, steps["input_shape"]).astype("f")}
    expected, *others = (opened("model.onnx")(inputs) for opened in RUNTIMES)
    best = expected[1][0].max(1).argmax()
    assert len(expected) == 3 and expected[1].max() > 0
    for actual in others:
        for own, wanted in zip(actual, expected, strict=True):
            np.testing.assert_allclose(own[0, best], wanted[0, best], atol=0.01)


@pytest.mark.parametrize("form", [["--static"], []], ids=["static", "any size"])
def test_int8_is_smaller_and_reports_its_cost(run, form, learned_data, capsys):
    metadata = exported(run, "--int8", *form)
    cost, graph = metadata["int8"], onnx.load("model.onnx").graph
    assert f"{cost['int8_ap']['bbox']:.1f} against" in capsys.readouterr().err
    assert cost["images"] == 6 and cost["int8_ap"]["bbox"] > 0.7 * cost["float32_ap"]["bbox"] > 0
    weights = sum(x.numel() for x in d2kit.Predictor(run).detector.model.parameters())
    assert graph.ByteSize() < 1.5 * weights
    if form:
        image = read_image(next(learned_data.glob("val/*.jpg")))
        detect = partial(static_graph.detect, metadata["steps"], image=image)
        opencv_fails = "masks" in [x.name for x in graph.output] and cv2.__version__ >= "5"
        runtimes = [in_onnxruntime, in_openvino] if opencv_fails else RUNTIMES
        expected, *others = (detect(opened("model.onnx")) for opened in runtimes)
        assert all(best_overlaps(expected[:1], actual) > 0.8 for actual in others)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--size", "64", "64"], "need --static"),
        (["--static", "--size", "64", "70"], "multiples of 32"),
        (["--static", "--batch", "0"], "at least 1"),
        (["--static", "--size", "8192", "8192"], "at most"),
        (["--static", "--threshold", "0.5"], "no effect"),
        (["--threshold", "2"], "between 0 and 1"),
    ],
)
def test_wrong_options_are_refused(run, options, message, capsys):
    assert main(["export", str(run), "--output", "model.onnx", *options]) == 2
    assert message in capsys.readouterr().err


def test_a_threshold_bounds_what_the_file_returns(run, learned_data):
    image = read_image(next(learned_data.glob("val/*.jpg")))
    exported(run)
    _, every, *_ = in_onnxruntime("model.onnx")({"image": image})
    threshold = every[:2].mean()
    exported(run, "--threshold", threshold)
    _, scores, *_ = in_onnxruntime("model.onnx")({"image": image})
    np.testing.assert_allclose(scores, every[:1], atol=1e-5)
