"""The modules' derivatives, whatever a program does before, between and around the two passes."""

import pytest

from tests.backends.support import both_cells, only_on

only_on("torch")

import torch  # noqa: E402

import ln_layers  # noqa: E402
from ln_layers.torch import _direct, _weights  # noqa: E402
from tests.backends.modules import STACKS, leaves  # noqa: E402
from tests.backends.test_module_habits import results  # noqa: E402
from tests.backends.test_module_swaps import every_class, made  # noqa: E402
from tests.backends.test_modules import assert_same  # noqa: E402


@both_cells
@pytest.mark.parametrize("name", ["mask", "reset"])
def test_flags_may_be_written_over_before_backward(kind, name):
    module, x = made(STACKS[kind])
    flags = x[..., 0] > 0
    kept, overwritten = (module(x, **{name: f})[0].sin().sum() for f in (flags.clone(), flags))
    flags.logical_not_()
    assert_same(*(torch.autograd.grad(y, module.parameters()) for y in (overwritten, kept)), 0)


@every_class
@pytest.mark.parametrize("changed", [0, 1], ids=["input", "state"])
def test_an_input_that_is_written_over_before_backward_is_an_error(cls, changed):
    module, x = made(cls)
    with torch.no_grad():
        hx = module(x)[1] if cls in STACKS.values() else module(x)
    y = leaves(module(x := x.clone(), hx))[0]
    leaves((x, hx))[changed].zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


@every_class
def test_a_gradient_penalty_after_inference_mode(cls):
    module, x = made(cls)

    def penalty():
        given = x.clone().requires_grad_()
        (slope,) = torch.autograd.grad(leaves(module(given))[0].sum(), given, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), given)

    expected = penalty()
    _direct._route.cache_clear()
    _weights._descriptions.clear()
    with torch.inference_mode():
        module(x)
    assert_same(penalty(), expected, 0)


@every_class
@pytest.mark.parametrize("zoneout", [0.0, 0.1], ids=["short way", "general way"])
def test_the_results_can_be_detached_in_place(cls, zoneout):
    module, x = made(cls, zoneout=zoneout)
    assert not any(result.detach_().requires_grad for result in leaves(module(x)))


@every_class
def test_an_input_whose_memory_holds_its_negative(cls):
    module, x = made(cls)
    assert_same(module(torch._neg_view(-x)), module(x))


@both_cells
def test_a_hessian_by_forward_over_reverse(kind):
    module, x = made(STACKS[kind])

    def loss(given):
        return module(given)[0].sin().sum()

    x = x[:2, :1]
    assert_same(torch.func.hessian(loss)(x), torch.autograd.functional.hessian(loss, x), 1e-8)


@pytest.mark.parametrize(
    ("growth", "dynamic"), [(1.0, False), pytest.param("auto", True, marks=pytest.mark.slow)]
)
def test_the_guard_on_standard_ops_compiles(growth, dynamic):
    module, x = made(STACKS["gru"], max_gradient_growth=growth)
    expected = results(module, x=x)
    compiled = torch.compile(module, backend="aot_eager", fullgraph=True, dynamic=dynamic)
    with ln_layers.standard_ops():
        assert_same(results(module, compiled, x), expected, 1e-6)
    module.max_gradient_growth = None
    assert torch.allclose(results(module, x=x)[2], expected[2]) == (growth == "auto")
