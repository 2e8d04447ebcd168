"""What PyTorch's switches put in a sequence's problem, and the thread that a check runs on."""

import pytest

import ln_layers
from ln_layers import _backends
from ln_layers._native import abi, checks
from tests.backends.support import framework as torch
from tests.backends.support import only_on

only_on("torch")
native = _backends.of_keras().native
cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul


@pytest.fixture
def given(monkeypatch):
    """Trains a layer for a step. Returns whether its kernels may use TF32, and their recurrence."""
    seen, plan = [], _backends.of_keras().plan
    enter, launch = plan.Plan._enter, plan.Plan.launch

    def spy(self, function, stream, size, fields, *pointers):
        problem = abi.CellProblem.from_buffer_copy(fields)
        seen.append((bool(problem.allow_tf32), abi.RECURRENCES[problem.recurrence]))
        enter(self, function, stream, size, fields, *pointers)

    monkeypatch.setattr(plan.Plan, "_enter", spy)
    monkeypatch.setattr(plan.Plan, "launch", lambda *given: launch(*given, stream=0))

    def train():
        seen.clear()
        ln_layers.LayerNormGRU(2)(torch.ones(2, 3, 4)).sum().backward()
        assert seen == [seen[0]] * 4
        return seen[0]

    before = cudnn.rnn.fp32_precision, cudnn.conv.fp32_precision, matmul.fp32_precision
    yield train
    cudnn.allow_tf32 = True  # The older switch has a state of its own.
    cudnn.rnn.fp32_precision, cudnn.conv.fp32_precision, matmul.fp32_precision = before


def test_tf32_follows_cudnns_rnn_and_not_the_matrix_product(given, monkeypatch):
    assert matmul.fp32_precision != "tf32"
    assert given() == (True, "auto")
    cudnn.rnn.fp32_precision, matmul.fp32_precision = "ieee", "tf32"
    assert given() == (False, "auto")
    monkeypatch.setattr(cudnn, "enabled", False)
    assert given() == (True, "auto")


def test_the_older_switch_and_the_self_checks_scope_turn_tf32_off(given):
    with native.without_tf32():
        assert given() == (False, "auto")
    assert given() == (True, "auto")
    cudnn.allow_tf32 = False
    assert given() == (False, "auto")


def test_either_determinism_switch_rules_out_the_trial(given, monkeypatch):
    torch.use_deterministic_algorithms(True)
    try:
        assert given() == (True, "repeatable")
    finally:
        torch.use_deterministic_algorithms(False)
    monkeypatch.setattr(cudnn, "deterministic", True)
    assert given() == (True, "repeatable")


def test_a_first_use_inside_backward_needs_none_of_autograds_threads(monkeypatch):
    """A GPU has one such thread, which is then waiting for the check. A CPU has none to block."""
    threaded, verdicts, grad = [], [], torch.autograd.grad

    def spy(*arguments, **options):
        threaded.append(torch.autograd.is_multithreading_enabled())
        return grad(*arguments, **options)

    def first_use(_):
        use = checks.Use("norm")
        verdicts.append(checks.obstacle(_backends.of_keras(), use, "float32", native.CPU))

    monkeypatch.setattr(checks, "_verdicts", {})
    monkeypatch.setattr(torch.autograd, "grad", spy)
    x = torch.ones(1, requires_grad=True)
    x.register_hook(first_use)
    x.sum().backward()
    assert (verdicts, set(threaded)) == ([None], {False})
