"""The exported graph at every size, and the check that guards it."""

import copy
import io
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch.nn import functional as F

import d2kit
from d2kit.cli import main
from d2kit.data.images import read_image
from d2kit.inference import onnx_graph
from d2kit.inference.onnx_check import verify
from d2kit.inference.onnx_graph import RESIZED, AnySize
from diagnet_d2 import graph, neck


@pytest.fixture(scope="module")
def images(learned_data):
    return [(file.name, read_image(file)) for file in sorted(learned_data.glob("*/*.jpg"))]


@pytest.fixture(scope="module")
def exported(run):
    form = AnySize(d2kit.Predictor(run, device="cpu", fp32=True).detector)
    return form, form.trace()


class EveryLength(torch.nn.Module):
    def forward(self, x):
        return [graph.resize_nearest(x, (length, 100 - length)) for length in range(1, 100)]


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("cells", [7, 14, 20])
def test_nearest_resizing_exports_pytorchs_cells(cells):
    x, file = torch.arange(cells**2.0).view(1, 1, cells, cells), io.BytesIO()
    torch.onnx.export(EveryLength(), (x,), file, input_names=["x"], dynamo=False)
    outputs = onnxruntime.InferenceSession(file.getvalue()).run(None, {"x": x.numpy()})
    for length, found in enumerate(outputs, 1):
        assert np.array_equal(found, F.interpolate(x, (length, 100 - length))), length


def test_a_right_file_passes_on_any_images(exported, images):
    flat = np.full((70, 300, 3), 90, np.uint8)
    flat[20:50, 100:130] = 255
    assert verify(*exported, [*images, ("flat", flat), ("a pixel", flat[:1, :1])]) > len(images)


def test_the_file_resizes_to_the_predictors_size_where_it_is_a_half(exported):
    model, detector = copy.deepcopy(exported[1]), exported[0].detector
    assert RESIZED not in [output.name for output in model.graph.output]
    model.graph.output.append(onnx.ValueInfoProto(name=RESIZED))
    session = onnxruntime.InferenceSession(model.SerializeToString())
    side = detector.preprocess.limits[0]
    sizes = [(h, w) for h in range(40, 200) for w in range(h, 200)]
    halves = [(h, w) for h, w in sizes if 0.5 in (side * h / w % 1, side * w / h % 1)]
    for size in halves[:: len(halves) // 20]:
        white = np.full((*size, 3), 255, np.uint8)
        (found,) = session.run([RESIZED], {"image": white})
        assert np.array_equal(found, detector.preprocess.whole([white])[0]["images"]), size


def another_mean(patch, detector):
    """The model's input is shifted as by a pixel mean that is 3 levels lower."""
    right = detector.model.detect
    patch.setattr(
        detector.model, "detect", lambda batch: right(batch | {"images": batch["images"] + 3})
    )


def no_antialiasing(patch, detector):
    def symbolic(g, pixels, shape):
        absent = g.op("prim::Constant")
        absent.setType(torch.OptionalType.ofTensor())
        return g.op("Resize", pixels, absent, absent, shape, mode_s="linear")

    patch.setattr(onnx_graph._Resize, "symbolic", staticmethod(symbolic))


def shifted_boxes(patch, detector):
    right = onnx_graph.to_output_size

    def shifted(found, batch):
        found = right(found, batch)
        return found | {"boxes": found["boxes"] + 0.5}

    patch.setattr(onnx_graph, "to_output_size", shifted)


def onnxs_own_nearest_resize(patch, detector):
    if not any(isinstance(module, graph.GraphBlock) for module in detector.model.modules()):
        pytest.skip("only DiagNet resizes to a grid")
    for module in (graph, neck):
        patch.setattr(module, "resize_nearest", F.interpolate)


@pytest.mark.parametrize(
    "plant", [another_mean, no_antialiasing, shifted_boxes, onnxs_own_nearest_resize]
)
def test_an_export_that_differs_is_not_written(plant, run, monkeypatch, capsys):
    right = AnySize.trace

    def wrong(form):
        with pytest.MonkeyPatch.context() as patch:
            plant(patch, form.detector)
            return right(form)

    monkeypatch.setattr(AnySize, "trace", wrong)
    assert main(["export", str(run), "--output", "model.onnx"]) == 2
    assert "differs from PyTorch" in capsys.readouterr().err and not Path("model.onnx").exists()


def test_export_replaces_only_its_own_file(run, exported, capsys):
    Path("mine.onnx").write_bytes(exported[1].SerializeToString())
    assert main(["export", str(run), "--output", "mine.onnx"]) == 2
    assert "mine.onnx: would be overwritten" in capsys.readouterr().err
    assert Path("mine.onnx").read_bytes() == exported[1].SerializeToString()
    for _ in range(2):
        assert main(["export", str(run), "--output", "model.onnx"]) == 0
