"""Two recurrent layers, exported and then served for one row on one thread.

A whole sequence gives the outputs. A single step also takes and gives the states.
"""

import importlib
import io
import tempfile
import warnings
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.contenders import data

FEATURES, UNITS = 40, 128
_folder = tempfile.TemporaryDirectory()


def _inputs(cell: str, steps: int) -> list[np.ndarray]:
    count = 0 if steps > 1 else 4 if cell == "lstm" else 2
    return [data.normal(0, 1, steps, FEATURES), *[0.1 * data.normal(1, 1, UNITS)] * count]


def _keras_model(ours: bool, cell: str, inputs: list[np.ndarray]) -> Any:
    import keras

    from benchmarks.contenders import layers

    given = [keras.Input(batch_shape=a.shape, name=f"input{i}") for i, a in enumerate(inputs)]
    x, states, half = given[0], [], len(given) // 2
    for old in given[1 : 1 + half], given[1 + half :]:
        layer = layers.rnn(
            "LayerNorm" * ours + "{}",
            cell,
            (1, None, UNITS),
            features=x.shape[-1],
            return_state=True,
        )
        for weight in layer.trainable_weights:  # An exporter would merge the layers' equal weights.
            weight.assign(weight * (1 + x.shape[-1] / 1000))
        x, *new = layer(x, initial_state=old or None)
        states += new[: len(old)]
    model = keras.Model(given, [x, *states])
    model(inputs)
    return model


def _torch_module(ours: bool, cell: str, inputs: list[np.ndarray]) -> tuple[Any, tuple]:
    import torch

    torch.manual_seed(0)
    home = importlib.import_module("ln_layers.torch") if ours else torch.nn
    module = getattr(home, "LayerNorm" * ours + cell.upper())(FEATURES, UNITS, 2, batch_first=True)
    for parameter in module.parameters():  # As after training, no constant can be optimised away.
        parameter.data += 0.01 * torch.randn_like(parameter)
    x, *states = map(torch.tensor, inputs)
    hx = [torch.stack(states[i : i + 2]) for i in range(0, len(states), 2)]
    return module.eval(), (x, tuple(hx) if len(hx) > 1 else hx[0]) if hx else (x,)


def _onnx(front_end: str, ours: bool, cell: str, steps: int, int8: bool) -> Path:
    path, inputs = Path(_folder.name, f"{front_end}{ours}{cell}{steps}.onnx"), _inputs(cell, steps)
    if not path.exists():
        with warnings.catch_warnings(), redirect_stdout(io.StringIO()):
            warnings.simplefilter("ignore")
            if front_end == "Keras":
                _keras_model(ours, cell, inputs).export(path, "onnx")
            else:
                export = importlib.import_module("torch").onnx.export
                export(*_torch_module(ours, cell, inputs), path, external_data=False)
    if not int8:
        return path
    from onnxruntime.quantization import quantize_dynamic

    small = path.with_suffix(".int8")
    quantize_dynamic(path, small, reduce_range=True, extra_options={"EnableSubgraph": True})
    return small


def _sizes(shape: list) -> list[int]:
    """Keras leaves the batch free."""
    return [size if isinstance(size, int) else 1 for size in shape]


def onnx_runtime(front_end: str, ours: bool, cell: str, steps: int, int8: bool = False) -> Callable:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(_onnx(front_end, ours, cell, steps, int8), options)
    feed = {given.name: data.normal(0, *_sizes(given.shape)) for given in session.get_inputs()}
    return lambda: session.run(None, feed)


def _tflite(ours: bool, cell: str, steps: int, int8: bool) -> bytes:
    import tensorflow as tf

    converter = tf.lite.TFLiteConverter.from_keras_model(
        _keras_model(ours, cell, _inputs(cell, steps))
    )
    converter.optimizations = [tf.lite.Optimize.DEFAULT] * int8
    with redirect_stdout(io.StringIO()):
        return bytes(converter.convert())


def litert(ours: bool, cell: str, steps: int, int8: bool) -> Callable:
    from ai_edge_litert.interpreter import Interpreter

    content = _tflite(ours, cell, steps, int8)
    Path(_folder.name, f"LiteRT{ours}{cell}{steps}.{'int8' if int8 else 'tflite'}").write_bytes(
        content
    )
    interpreter = Interpreter(model_content=content, num_threads=1)
    interpreter.allocate_tensors()
    for given in interpreter.get_input_details():
        interpreter.set_tensor(given["index"], data.normal(0, *given["shape"]))
    return lambda: [interpreter.invoke() or 0]


def pytorch_step(ours: bool, cell: str, compiled: bool) -> Callable:
    import torch

    import ln_layers

    torch.set_num_threads(1)
    module, inputs = _torch_module(ours, cell, _inputs(cell, 1))
    if compiled:
        with ln_layers.standard_ops(), torch.no_grad():
            program = torch.export.export(module, inputs)
        path = f"{_folder.name}/AOTInductor{ours}{cell}1.pt2"
        module = torch._inductor.aoti_load_package(
            torch._inductor.aoti_compile_and_package(program, package_path=path)
        )
    return torch.inference_mode()(lambda: [module(*inputs)[0]])


def kibibytes(cell: str) -> dict[str, float]:
    """Of each file of our layers that this process has written."""
    files = sorted(Path(_folder.name).glob(f"*True{cell}*"))
    return {f.name.replace(f"True{cell}", ", steps: "): f.stat().st_size / 1024 for f in files}
