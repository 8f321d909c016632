"""A graph of fixed shapes, rewritten in the forms that the most runtimes read correctly."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper

from ..utils.runtimes import import_onnxruntime

_RESHAPING = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")


def simplified(graph: bytes) -> onnx.ModelProto:
    model = _folded(_without_doubles(graph))
    rewriter = _Rewriter(model)
    nodes = [new for node in model.graph.node for new in rewriter(node)]
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    read = {name for node in nodes for name in node.input}
    constants = [x for x in (*model.graph.initializer, *rewriter.constants) if x.name in read]
    del model.graph.initializer[:]
    model.graph.initializer.extend(constants)
    del model.graph.value_info[:]
    return model


def _without_doubles(graph: bytes) -> bytes:
    """The exporter takes some sums of an integer and a Python float for float64."""
    model = onnx.load_from_string(graph)
    attributes = [(node, x) for node in model.graph.node for x in node.attribute]
    for tensor in (*model.graph.initializer, *(x.t for _, x in attributes if x.HasField("t"))):
        if tensor.data_type == TensorProto.DOUBLE:
            single = numpy_helper.to_array(tensor).astype(np.float32)
            tensor.CopyFrom(numpy_helper.from_array(single, tensor.name))
    for node, attribute in attributes:
        if node.op_type == "Cast" and attribute.name == "to" and attribute.i == TensorProto.DOUBLE:
            attribute.i = TensorProto.FLOAT
    for output in model.graph.output:
        output.type.tensor_type.elem_type = TensorProto.FLOAT
    return model.SerializeToString()


def _folded(graph: bytes) -> onnx.ModelProto:
    """With all that depends on shapes alone computed ahead. This level adds no foreign operator."""
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.log_severity_level = 3
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(Path(folder, "folded.onnx"))
        onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        model = onnx.load(options.optimized_model_filepath)
    standard = [opset for opset in model.opset_import if not opset.domain]
    del model.opset_import[:]
    model.opset_import.extend(standard)
    del model.graph.value_info[:]
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    return onnx.shape_inference.infer_shapes(model, strict_mode=True, data_prop=True)


class _Rewriter:
    """Each rule is for something that OpenCV 4 refuses or computes wrongly."""

    def __init__(self, model: onnx.ModelProto) -> None:
        graph = model.graph
        self.shapes = {
            value.name: [axis.dim_value for axis in value.type.tensor_type.shape.dim]
            for value in (*graph.input, *graph.value_info, *graph.output)
        }
        self.constants: list[TensorProto] = []

    def __call__(self, node: NodeProto) -> Iterator[NodeProto]:
        first, result = node.input[0], node.output[0]
        if node.op_type in _RESHAPING:
            shape = self._constant(f"{result}/shape", np.array(self.shapes[result], np.int64))
            yield helper.make_node("Reshape", [first, shape], [result], node.name)
        elif node.op_type in ("And", "Or", "Not"):
            yield from self._as_arithmetic(node)
        elif node.op_type == "Clip" and not node.input[1]:  # It misreads an integer bound.
            yield helper.make_node("Min", [first, node.input[2]], [result], node.name)
        elif node.op_type == "TopK" and self.shapes[first] == self.shapes[result]:
            yield from self._with_one_to_spare(node)
        else:
            yield node

    def _with_one_to_spare(self, node: NodeProto) -> Iterator[NodeProto]:
        """A TopK of all values along the last axis becomes one of all but a lowest one."""
        (scores, count), (values, indices) = node.input, node.output
        *rows, length = self.shapes[scores]
        lowest = self._constant(f"{values}/lowest", np.full([*rows, 1], -np.inf, np.float32))
        last = self._constant(f"{values}/last", np.array(length - 1, np.int64))
        longer, chosen = f"{values}/longer", f"{values}/chosen"
        yield helper.make_node("Concat", [scores, lowest], [longer], longer, axis=len(rows))
        yield helper.make_node("TopK", [longer, count], [values, chosen], node.name, axis=len(rows))
        yield helper.make_node("Min", [chosen, last], [indices], indices)

    def _as_arithmetic(self, node: NodeProto) -> Iterator[NodeProto]:
        (result,) = node.output
        numbers = [f"{result}/{position}" for position in range(len(node.input))]
        for name, number in zip(node.input, numbers, strict=True):
            yield helper.make_node("Cast", [name], [number], number, to=TensorProto.FLOAT)
        half = self._constant(f"{result}/half", np.array(0.5, np.float32))
        if node.op_type == "Not":
            yield helper.make_node("Less", [*numbers, half], [result], node.name)
            return
        joined = f"{result}/joined"
        yield helper.make_node("Mul" if node.op_type == "And" else "Add", numbers, [joined], joined)
        yield helper.make_node("Greater", [joined, half], [result], node.name)

    def _constant(self, name: str, value: np.ndarray) -> str:
        self.constants.append(numpy_helper.from_array(value, name))
        return name
