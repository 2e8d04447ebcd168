"""What the rest of the library asks of a framework, which it takes as the argument `xp`."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

import numpy as np

from ln_layers._spec.types import (
    CellOptions,
    Int8Inputs,
    LayerInputs,
    NormOptions,
    SequenceInputs,
    SequenceOptions,
    StepInputs,
    Tensor,
)


class Device(NamedTuple):
    kind: str  # "cpu", "cuda", or the framework's word for one that has no kernels
    name: Any  # whatever the framework knows it by
    compiled: bool = False  # whether to check inside a compiled program


class Ops(Protocol):
    """The stock ops. One with no comment does what JAX's of that name does."""

    def abs(self, x: Tensor, /) -> Tensor: ...
    def broadcast_to(self, x: Tensor, shape: Sequence, /) -> Tensor: ...
    def clip(self, x: Tensor, low: float, high: float, /) -> Tensor: ...
    def concat(self, tensors: Sequence[Tensor], axis: int, /) -> Tensor: ...
    def cumsum(self, x: Tensor, axis: int, /) -> Tensor: ...
    def flip(self, x: Tensor, axis: int, /) -> Tensor: ...
    def matmul(self, a: Tensor, b: Tensor, /) -> Tensor: ...
    def maximum(self, a: Tensor, b: Tensor, /) -> Tensor: ...
    def reshape(self, x: Tensor, shape: Sequence, /) -> Tensor: ...
    def round(self, x: Tensor, /) -> Tensor: ...
    def rsqrt(self, x: Tensor, /) -> Tensor: ...
    def sigmoid(self, x: Tensor, /) -> Tensor: ...
    def stop_gradient(self, x: Tensor, /) -> Tensor: ...
    def sum(self, x: Tensor, axis: int | tuple[int, ...], /) -> Tensor: ...
    def tanh(self, x: Tensor, /) -> Tensor: ...
    def transpose(self, x: Tensor, order: Sequence[int], /) -> Tensor: ...
    def where(self, condition: Tensor, x: Tensor, otherwise: Any, /) -> Tensor: ...
    # These three keep the axes that they reduce.
    def amax(self, x: Tensor, axes: Sequence[int], /) -> Tensor: ...
    def amin(self, x: Tensor, axes: Sequence[int], /) -> Tensor: ...
    def mean(self, x: Tensor, axes: Sequence[int], /) -> Tensor: ...
    def at_least(self, x: Tensor, floor: float, /) -> Tensor: ...
    def add_n(self, tensors: Sequence[Tensor], /) -> Tensor: ...
    def add_alike(self, x: Tensor, y: Tensor, /) -> Tensor: ...  # with no broadcasting
    def split(self, x: Tensor, parts: int, /) -> Sequence[Tensor]: ...  # along the last axis
    def transposed_matmul(self, a: Tensor, b: Tensor, /) -> Tensor: ...  # aᵀ b
    # A dtype is a name, and `like` gives the device.
    def dtype(self, x: Tensor, /) -> str: ...
    def cast(self, x: Tensor, dtype: str, /) -> Tensor: ...
    def convert(self, value: Any, dtype: str | None = None, like: Tensor = None) -> Tensor: ...
    def zeros(self, shape: Sequence, dtype: str, like: Tensor) -> Tensor: ...

    def shape(self, x: Tensor, /) -> Any:
        """As much as is known before a graph runs: None for a size, or for the whole shape."""

    def size(self, x: Tensor, axis: int, /) -> Any:
        """An int if it is known, and otherwise a tensor."""

    def assert_shape(self, x: Tensor, sizes: Sequence, message: str, /) -> Tensor:
        """Checks at run time what could not be checked before."""

    def checked(self, x: Tensor, condition: Tensor, message: str, /) -> Tensor:
        """`x`, with an error unless the scalar `condition` is true, or if that cannot be tested."""

    def layer_norm(self, x: Tensor, gamma: Tensor, beta: Tensor, epsilon: float, /) -> Tensor:
        """Over the last axis, in few ops. A huge row overflows, and a large mean loses bits."""

    def missing_steps(self, x: Tensor, axis: int, /) -> Any:
        """In an export, 1 if the axis turns out empty and else 0. None if it never can."""

    def scan(
        self,
        body: Callable,
        carry: list[Tensor],
        timed: dict[str, Tensor],
        outputs: int,
        closed: Sequence[Tensor],
        /,
    ) -> tuple:
        """As `jax.lax.scan`. The body gives a list of `outputs`, like the first of the carry.

        `closed` lists every other tensor that the body reads.
        """

    def is_exporting(self) -> bool:
        """Whether a program for inference is being traced, which should be as lean as it can."""

    def alter_gradients(
        self, tensors: list[Tensor], backward: Callable, first_order_only: bool, /
    ) -> list[Tensor]:
        """The identity, with `backward(gradients, tensors[0])` for its gradients.

        Forward mode sees a plain identity. With `first_order_only` that is an error, and so is
        differentiating the gradients.
        """

    def inference_only(
        self, run: Callable[[Any], list[Tensor]], inputs: Int8Inputs, /
    ) -> list[Tensor]:
        """`run(inputs)`, with an error for any derivative."""

    def may_differentiate(self) -> bool:
        """False where no gradient can follow."""

    def uniform(self, shape: Sequence, seed: Any, stream: int, like: Tensor, /) -> Tensor:
        """Float32 values in [0, 1). One seed gives unrelated values in each stream."""

    def repeatable(self, draw: Callable[[Any], Any], /) -> Any:
        """`draw(seed)`, or what that gave before, where the framework is recomputing the call.

        The seed is from the framework's global generator if its dropout follows one, or None.
        """

    def is_fixed_in_a_loop(self, value: Tensor, /) -> bool:
        """Whether this is a loop's body that cannot change `value` from one step to the next."""


class Native(Protocol):
    """The kernels with their gradients, and where they can run."""

    CPU: Device
    # The part that runs a sequence on each kind of device: "layer" makes x W itself, and "sequence"
    # follows the framework's own product.
    LOOP: dict[str, str]

    def norm(
        self,
        x: Tensor,
        residual: Tensor,
        gamma: Tensor,
        beta: Tensor,
        options: NormOptions,
        return_sum: bool = False,
        /,
    ) -> tuple[Tensor, Tensor]: ...
    def step(self, inputs: StepInputs, cell: CellOptions, /) -> list[Tensor]: ...
    def sequence(
        self, inputs: SequenceInputs, cell: CellOptions, options: SequenceOptions, training: bool, /
    ) -> tuple[Tensor, list[Tensor]]: ...
    def layer(
        self,
        inputs: LayerInputs | Int8Inputs,
        cell: CellOptions,
        options: SequenceOptions,
        training: bool,
        /,
    ) -> tuple[Tensor, list[Tensor]]: ...

    def obstacle(self) -> str | None:
        """Loads what the kernels need, and says why they cannot run, or None."""

    def device(self, x: Tensor, /) -> Device:
        """Where work on `x` will run, or for None, the default."""

    def evaluate(
        self, function: Callable, arrays: Sequence[np.ndarray], dtypes: Sequence[str], on: Device, /
    ) -> list[np.ndarray]:
        """The output and the gradients, for the first-use check."""

    def allows_tf32(self) -> bool: ...
    def without_tf32(self) -> AbstractContextManager: ...

    # `choice.use_native` and `choice.supports_jit` leave the answer to these two, which call
    # `has_kernel` unless the framework itself rules the kernels out. `details` is for `info`.
    def can_run(self, has_kernel: Callable, xp: "Backend", use: Any, x: Tensor, /) -> bool: ...
    def can_compile(self, has_kernel: Callable, xp: "Backend", use: Any, dtype: str, /) -> bool: ...
    def details(self, xp: "Backend", on: Device, /) -> dict[str, Any]: ...


class Backend(Ops, Protocol):
    NAME: str

    @property
    def native(self) -> Native: ...
