"""Exporters write programs for inference that run without ln-layers, so they get stock ops."""

import contextlib
import importlib
import threading
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import wrapt

LOOP = "ln_layers_steps"  # the name of our loop in a TensorFlow graph


class _Thread(threading.local):
    exports = False
    traces_its_own = False  # and not a function that the user gave


_thread = _Thread()


@contextlib.contextmanager
def exporting(traces_its_own: bool = True) -> Iterator[None]:
    """Within this, the calling thread traces such a program."""
    before = _thread.exports, _thread.traces_its_own
    _thread.exports, _thread.traces_its_own = True, traces_its_own or before[1]
    try:
        yield
    finally:
        _thread.exports, _thread.traces_its_own = before


def is_exporting() -> bool:
    return _thread.exports


def is_in_the_exporters_own_graph() -> bool:
    """Only there may a weight become a constant. A user's `tf.function` would keep that trace."""
    if not _thread.traces_its_own:
        return False
    graph = importlib.import_module("tensorflow").compat.v1.get_default_graph()
    return graph.building_function and not graph.outer_graph.building_function


def _as_an_export(function: Callable, _: Any, args: tuple, kwargs: dict) -> Any:
    with exporting(traces_its_own=function.__name__ != "from_function"):
        return function(*args, **kwargs)


def prepare_litert(tf: ModuleType) -> None:
    def for_a_model(make: Callable, _: Any, args: tuple, kwargs: dict) -> Any:
        converter = make(*args, **kwargs)
        converter.convert = wrapt.FunctionWrapper(converter.convert, _as_an_export)
        return converter

    with contextlib.suppress(AttributeError):  # TensorFlow has announced the removal of `lite`.
        wrapt.wrap_function_wrapper(tf.lite.TFLiteConverter, "from_keras_model", for_a_model)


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
    import onnx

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


def prepare_tf2onnx(convert: ModuleType) -> None:
    def without_our_ops(process: Callable, _: Any, args: tuple, kwargs: dict) -> Any:
        """tf2onnx would only log an op that it does not know, and write it into the file."""
        if (graph := args[0] if args else kwargs.get("tf_graph")) is not None:
            stored = graph.as_graph_def()
            nodes = [*stored.node, *(n for f in stored.library.function for n in f.node_def)]
            if ours := {node.op for node in nodes if node.op.startswith("LnLayers")}:
                raise ValueError(
                    f"ONNX has no {min(ours)}, and this graph was traced with it. Use "
                    "model.export(path, format='onnx'), or trace a new tf.function inside "
                    "`with ln_layers.standard_ops():`"
                )
        return process(*args, **kwargs)

    def with_scans(make: Callable, _: Any, args: tuple, kwargs: dict) -> Any:
        graph = (model := make(*args, **kwargs)).graph
        if loops := [node for node in graph.node if node.op_type == "Loop" and LOOP in node.name]:
            for loop in loops:
                _loop_to_scan(loop, _used(graph))
                _drop_unused_constants(loop.attribute[0].g)
            _drop_unused_constants(graph)
        return model

    wrapt.wrap_function_wrapper("tf2onnx.graph", "Graph.make_model", with_scans)
    wrappers = {"from_keras": _as_an_export, "from_function": _as_an_export}
    for name, wrapper in (wrappers | {"process_tf_graph": without_our_ops}).items():
        if hasattr(convert, name):
            wrapt.wrap_function_wrapper(convert, name, wrapper)
