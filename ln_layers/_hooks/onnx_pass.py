"""One pass over the ONNX model that tf2onnx has made of a graph with our layers."""

from collections.abc import Iterator
from typing import Any

import onnx

from ln_layers._standard.exporting import LOOP, RESHAPE


def finish(model: onnx.ModelProto) -> None:
    graph = model.graph
    # tf2onnx only logs an op that it does not know, and writes it into the file.
    if ours := {node.op_type for node in _nodes(graph) if node.op_type.startswith("LnLayers")}:
        raise ValueError(
            f"ONNX has no {min(ours)}, and this graph was traced with it. Use "
            "model.export(path, format='onnx'), or trace a new tf.function inside "
            "`with ln_layers.standard_ops():`"
        )
    if loops := [node for node in graph.node if node.op_type == "Loop" and LOOP in node.name]:
        for loop in loops:
            _loop_to_scan(loop, _used(graph))
            _drop_unused_constants(loop.attribute[0].g)
        _drop_unused_constants(graph)
        _type_the_slices(model)
    _allow_empty_axes(model)


def _type_the_slices(model: onnx.ModelProto) -> None:
    """OpenVINO needs a type on each input of a `Scan`'s body."""
    inferred = onnx.shape_inference.infer_shapes(model, data_prop=True)
    for node, typed in zip(model.graph.node, inferred.graph.node, strict=True):
        if node.op_type == "Scan" and LOOP in node.name:
            bodies = node.attribute[0].g, typed.attribute[0].g
            for value, found in zip(*(body.input for body in bodies), strict=True):
                if not value.HasField("type"):
                    value.CopyFrom(found)


def _allow_empty_axes(model: onnx.ModelProto) -> None:
    """By default, a 0 in the shape that `Reshape` is given stands for the input's size."""
    if any(not opset.domain and opset.version >= 14 for opset in model.opset_import):
        # A constant shape is one that tf2onnx has worked out, with such zeros on purpose.
        constants = {value.name for value in model.graph.initializer}
        for node in model.graph.node:
            if (
                node.op_type == "Reshape"
                and RESHAPE in node.name
                and node.input[1] not in constants
            ):
                node.attribute.append(onnx.helper.make_attribute("allowzero", 1))


def _nodes(graph: Any) -> Iterator[Any]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _nodes(attribute.g)


def _used(graph: Any) -> set[str]:
    return {name for node in _nodes(graph) for name in node.input} | {o.name for o in graph.output}


def _drop_unused_constants(graph: Any) -> None:
    """ONNX Runtime would warn of each."""
    used = _used(graph)
    for unused in [value for value in graph.initializer if value.name not in used]:
        graph.initializer.remove(unused)


def _loop_to_scan(loop: Any, used: set[str]) -> None:
    """Makes one of our loops, in an ONNX graph, a `Scan`, which counts and slices for itself.

    tf2onnx also carries the weights from step to step, where a quantiser cannot see that they are
    constant.
    """
    body = loop.attribute[0].g
    # A `Loop` starts with a count and a condition. Our own counter is the first that it carries.
    counter = body.input[2].name
    del loop.input[:3], loop.output[0], body.input[:3], body.output[:2]
    copies = {node.output[0]: node.input[0] for node in body.node if node.op_type == "Identity"}
    for i in reversed(range(len(loop.input))):
        entering, leaving = body.input[i].name, body.output[i].name
        if copies.get(leaving, leaving) == entering and loop.output[i] not in used:
            for node in body.node:
                node.input[:] = [loop.input[i] if n == entering else n for n in node.input]
            del body.input[i], body.output[i], loop.input[i], loop.output[i]
    needed, carried = {output.name for output in body.output}, len(loop.input)
    for i, node in reversed(list(enumerate(body.node))):
        if needed.isdisjoint(node.output):
            del body.node[i]
        elif node.op_type == "Gather" and node.input[1] == counter:
            loop.input.append(node.input[0])
            body.input.add(name=node.output[0])
            del body.node[i]
        else:
            needed.update(node.input)
    loop.op_type = "Scan"
    loop.attribute.append(onnx.helper.make_attribute("num_scan_inputs", len(loop.input) - carried))
