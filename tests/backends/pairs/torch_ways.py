"""What PyTorch does with a Keras model or one of our modules, as keras_ways.py has Keras' own."""

import copy
import pickle

import keras
import onnxruntime
import torch
import torch.utils.checkpoint

from tests.backends.support import kernels_used


def _is_keras(case):
    return isinstance(case.module, keras.Model)


def _parameters(case):
    return [weight.value if _is_keras(case) else weight for weight in case.weights]


def _values(case):
    return [*case.floats, *(parameter.detach() for parameter in _parameters(case))]


def _arguments(case, inputs):
    """A Keras model takes its inputs as one list."""
    return (list(inputs),) if _is_keras(case) else tuple(inputs)


def _dot(tensors, others):
    return sum((a.double() * b.double()).sum() for a, b in zip(tensors, others, strict=True))


def _gradients(loss, sources, **options):
    return torch.autograd.grad(loss, sources, materialize_grads=True, **options)


def _differentiated(case, module, **options):
    floats = [value.requires_grad_() for value in case.floats]
    outputs = case.call(module, case.inputs)
    gradients = _gradients(_dot(outputs, case.upstream), floats + _parameters(case), **options)
    return {"outputs": outputs, "gradients": gradients}


def eager(case, _):
    with torch.inference_mode():
        return {"outputs": case(*case.inputs)}


def autograd(case, _):
    used = kernels_used(lambda *floats: case(*floats, *case.flags), *case.floats)
    assert {name.split("_")[1] for name in used} == (
        {"forward", "backward"} if case.row.native else set()
    )
    return _differentiated(case, case.module)


def compiled(case, _):
    torch.compiler.reset()
    whole = not _is_keras(case) and case.row.layout != "packed"  # Keras' own code breaks the graph.
    return _differentiated(case, torch.compile(case.module, backend="aot_eager", fullgraph=whole))


def vmap(case, _):
    def loss(values):
        outputs = case.pure(*values)
        return _dot(outputs, case.upstream), outputs

    def example(floats):
        values = floats + _values(case)[len(floats) :]
        gradients, outputs = torch.func.grad(loss, has_aux=True)(values)
        return {"outputs": outputs, "gradients": gradients}

    mapped = torch.func.vmap(example)([torch.stack([-value, value]) for value in case.floats])
    return {name: [value[1] for value in values] for name, values in mapped.items()}


def checkpoint(case, _):
    def recomputed(*arguments):
        return torch.utils.checkpoint.checkpoint(case.module, *arguments, use_reentrant=False)

    return _differentiated(case, recomputed)


def second_order(case, _):
    loss = _dot(_differentiated(case, case.module, create_graph=True)["gradients"], case.tangents)
    return {"gradient_tangents": _gradients(loss, case.floats + _parameters(case))}


def forward_mode(case, _):
    outputs, tangents = torch.func.jvp(case.pure, tuple(_values(case)), tuple(case.tangents))
    return {"outputs": outputs, "output_tangents": tangents}


def state_dict(case, folder):
    torch.save(case.module.state_dict(), folder / "state.pt")
    found = (rebuilt := case.build()).load_state_dict(torch.load(folder / "state.pt"), strict=False)
    # Keras numbers the seeds' keys by how many layers the process has made.
    assert all("seed_generator" in key for key in found.missing_keys + found.unexpected_keys)
    return {"outputs": case.call(rebuilt, case.inputs)}


def pickled(case, _):
    return {"outputs": case.call(pickle.loads(pickle.dumps(case.module)), case.inputs)}


def copied(case, _):
    return {"outputs": case.call(copy.deepcopy(case.module), case.inputs)}


def symbolic_trace(case, _):
    inputs = (torch.fx.PH,) * len(case.inputs)
    return _differentiated(case, torch.fx.symbolic_trace(case.module, inputs))


def _open_axes(case):
    return [[i for i, axis in enumerate(spec.axes) if case.is_open(axis)] for spec in case.specs]


def _dynamic_shapes(case):
    return (tuple(dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for axes in _open_axes(case)),)


def _signature(case):
    return [[keras.InputSpec(spec.dtype, case.shape(spec)) for spec in case.specs]]


def exported(case, folder):
    path = str(folder / "model.pt2")
    if _is_keras(case):
        case.module.export(path, "torch", verbose=False, input_signature=_signature(case))
    else:
        torch.export.save(torch.export.export(case.module, tuple(case.inputs)), path)
    program = torch.export.load(path)
    code = program.graph_module.print_readable(print_output=False)
    assert ("ops.ln_layers" in code) == (case.row.native and not _is_keras(case))
    return {"outputs": case.call(program.module(), case.inputs)}


def exported_with_open_sizes(case, _):
    example, sizes = tuple(case.example()), _dynamic_shapes(case)
    module = torch.export.export(case.module, example, dynamic_shapes=sizes).module()
    if case.row.native:  # Only our ops keep their gradients, and the guard.
        return _differentiated(case, module)
    return {"outputs": case.call(module, case.inputs)}


def traced(case, folder):
    example = _arguments(case, case.example())
    torch.jit.trace(case.module, example, check_trace=False).save(folder / "traced.pt")
    return {"outputs": case.call(torch.jit.load(folder / "traced.pt"), case.inputs)}


def _served(case, path):
    session = onnxruntime.InferenceSession(path)
    feed = zip(session.get_inputs(), case.inputs, strict=True)
    return {"outputs": session.run(None, {given.name: value.numpy() for given, value in feed})}


def onnx(case, folder):
    path = str(folder / "model.onnx")
    if _is_keras(case):
        case.module(case.inputs)  # Keras exports only a model that has been called.
        case.module.export(path, "onnx", verbose=False, input_signature=_signature(case))
    else:
        options = {"dynamic_shapes": _dynamic_shapes(case), "external_data": False}
        torch.onnx.export(case.module, tuple(case.example()), path, verbose=False, **options)
    return _served(case, path)


def onnx_by_torchscript(case, folder):
    axes = {f"input{index}": each for index, each in enumerate(_open_axes(case))}
    options = {"input_names": list(axes), "dynamic_axes": axes, "dynamo": False}
    torch.onnx.export(case.module, tuple(case.example()), path := folder / "model.onnx", **options)
    return _served(case, path)
