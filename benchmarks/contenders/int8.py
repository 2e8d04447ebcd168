"""Inference in 8 bits, from our quantiser and from those of PyTorch and ONNX Runtime."""

import tempfile
import warnings
from collections.abc import Callable

import onnxruntime
import torch
from onnxruntime.quantization import quantize_dynamic

import ln_layers.torch
from benchmarks.contenders import data


def _in_onnx_runtime(module: torch.nn.Module, x: torch.Tensor) -> Callable[[], list]:
    """It has no GRU in 8 bits, so that one stays in float32."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    with tempfile.TemporaryDirectory() as folder:
        torch.onnx.export(module, (x,), f"{folder}/float.onnx", dynamo=False, input_names=["x"])
        quantize_dynamic(f"{folder}/float.onnx", f"{folder}/int8.onnx")
        session = onnxruntime.InferenceSession(f"{folder}/int8.onnx", options)
    feed = {"x": x.numpy()}
    return lambda: session.run(None, feed)


def rnn(cell: str, shape: tuple, ours: bool, quantizer: str | None) -> Callable[[], list]:
    warnings.simplefilter("ignore")  # PyTorch's quantiser and this exporter are deprecated.
    torch.manual_seed(0)
    batch, steps, units = shape
    cls = getattr(ln_layers.torch if ours else torch.nn, "LayerNorm" * ours + cell.upper())
    module, x = cls(units, units).eval(), torch.tensor(data.normal(0, steps, batch, units))
    if quantizer == "onnxruntime":
        return _in_onnx_runtime(module, x)
    if quantizer == "torch":
        module = torch.ao.quantization.quantize_dynamic(torch.nn.Sequential(module))[0]
    if quantizer == "ours":
        module = ln_layers.torch.quantize(module)
    return torch.inference_mode()(lambda: [module(x)[0]])
