"""Other libraries' cells: what their weights are called, and how they map to ours."""

import dataclasses
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ln_layers import _backends
from ln_layers._spec import Names
from ln_layers._spec.tables import KINDS


class Translation(NamedTuple):
    family: str
    weights: dict[str, np.ndarray]  # by role
    settled: dict[str, Any]  # layer arguments that the weights decide
    defaults: dict[str, Any]  # those that the user may change

    def arguments(self, given: Mapping[str, Any], names: Names, betas: bool = False) -> dict:
        """For a front end's constructor. With `betas`, its norms can hold the role `bias`."""
        units = self.weights["kernel"].shape[1] // KINDS[self.family].gates
        settled = {"units": units, "norm_placement": "products", "normalize_input": True}
        if self.family == "lstm":
            settled |= {"projection_units": None, "normalize_carry": True}
        defaults = {"input_offset": False} | self.defaults
        if "bias" in self.weights and not betas:
            defaults["use_bias"] = True
        settled, defaults = (
            {names.get(option, option): value for option, value in each.items()}
            for each in (settled | self.settled, defaults)
        )
        for name, value in settled.items():
            if given.get(name, value) != value:
                raise ValueError(
                    f"{name}={given[name]!r} contradicts these weights, which need {value!r}"
                )
        options = {**defaults, **given, **settled}
        needed = {"input_offset": "input_offset"} | ({} if betas else {"use_bias": "bias"})
        for option, role in needed.items():
            if role in self.weights and not options.get(name := names.get(option, option), True):
                raise ValueError(f"{name}={options[name]!r} would drop one of these weights")
        return options


def _array(name: str, value: Any) -> np.ndarray:
    """From any framework's tensor or variable."""
    value = _backends.unwrapped(value)
    try:
        # NumPy takes no PyTorch tensor that is in bfloat16, on a GPU or part of a graph.
        plain = value.detach().cpu().double() if hasattr(value, "detach") else value
        array = np.asarray(plain).astype("float64")
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(f"weights[{name!r}] must be an array of numbers: {error}") from None
    if (bad := array[~np.isfinite(array)]).size:
        raise ValueError(f"weights[{name!r}] must be finite, got {bad[0]}")
    return array


class _Weights:
    """Hands out a source's weights by name, and checks their shapes."""

    def __init__(self, source: str, given: Any, required: str, optional: str) -> None:
        if not isinstance(given, Mapping):
            raise TypeError(f"weights must map names to arrays, got a {type(given).__name__}")
        known = sorted((required + " " + optional).split(), key=len, reverse=True)
        self.arrays: dict[str, np.ndarray] = {}
        self.keys: dict[str, str] = {}
        self.bases: list[str] = []
        scopes: dict[str, str] = {}
        for key, value in given.items():
            path = re.sub(r":\d+$", "", str(key)).replace(".", "/")
            name = next((n for n in known if f"/{path}".endswith("/" + n.replace(".", "/"))), None)
            if name is None:
                raise ValueError(f"weights has {key!r}, which {source} lacks. It has {known}")
            scopes[path[: -len(name)]] = key
            if len(scopes) > 1 or name in self.keys:
                other = self.keys.get(name, next(iter(scopes.values())))
                raise ValueError(f"weights must be of one cell, got both {other!r} and {key!r}")
            self.arrays[name], self.keys[name] = _array(key, value), key
        if missing := [name for name in required.split() if name not in self.arrays]:
            raise ValueError(f"weights lacks {missing}, which {source} needs")

    def __contains__(self, name: str) -> bool:
        return name in self.arrays

    def size(self, name: str, rank: int, axis: int, less: int = 0) -> int:
        """A size that the other weights must agree with."""
        key, shape = self.keys[name], self.arrays[name].shape
        if len(shape) != rank or shape[axis] <= less:
            raise ValueError(
                f"weights[{key!r}] must have {rank} axes, with axis {axis} longer than {less}, got "
                f"shape {shape}{self._basis()}"
            )
        self.bases.append(f"{key!r} of shape {shape}")
        return shape[axis] - less

    def take(self, name: str, *shape: int) -> np.ndarray:
        if (found := self.arrays[name].shape) != shape:
            raise ValueError(
                f"weights[{self.keys[name]!r}] must have shape {shape}, got {found}{self._basis()}"
            )
        return self.arrays[name]

    def _basis(self) -> str:
        return f". The sizes come from {' and '.join(self.bases)}" if self.bases else ""


def _reordered(value: np.ndarray, theirs: str, ours: str) -> np.ndarray:
    gates = dict(zip(theirs, np.split(value, len(theirs), axis=-1), strict=True))
    return np.concatenate([gates[gate] for gate in ours], axis=-1)


_TF1_GATES = "input", "forget", "transform", "output"  # in our order


def _tf1_lstm(w: _Weights) -> Translation:
    units = width = w.size("state/gamma", 1, 0)
    weights = {}
    if projected := "projection/kernel" in w:
        width = w.size("projection/kernel", 2, 1)
        weights["projection_kernel"] = w.take("projection/kernel", units, width)
    features = w.size("kernel", 2, 0, less=width)
    kernel = _reordered(w.take("kernel", features + width, 4 * units), "igfo", "ifgo")
    weights |= {"kernel": kernel[:features], "recurrent_kernel": kernel[features:]}
    if "bias" in w:  # With layer_norm=True, LayerNormLSTMCell creates it and never adds it.
        w.take("bias", 4 * units)
    for part, role in ("gamma", "gate_gamma"), ("beta", "bias"):
        weights[role] = np.concatenate([w.take(f"{gate}/{part}", units) for gate in _TF1_GATES])
        weights[f"state_{part}"] = w.take(f"state/{part}", units)
    weights["bias"][units : 2 * units] += 1  # its forget_bias
    settled = {"norm_placement": "gates", "projection_units": width if projected else None}
    return Translation("lstm", weights, settled, {"norm_epsilon": 1e-12, "use_bias": False})


def _torchaudio_lstm(w: _Weights) -> Translation:
    units, features = w.size("c_norm.weight", 1, 0), w.size("x2g.weight", 2, 1)
    weights = {
        "kernel": w.take("x2g.weight", 4 * units, features).T,
        "recurrent_kernel": w.take("p2g.weight", 4 * units, units).T,
        "gate_gamma": w.take("g_norm.weight", 4 * units),
        "bias": w.take("g_norm.bias", 4 * units),
        "state_gamma": w.take("c_norm.weight", units),
        "state_beta": w.take("c_norm.bias", units),
    }
    defaults = {"norm_epsilon": 1e-3, "use_bias": False}
    return Translation("lstm", weights, {"norm_placement": "sum"}, defaults)


def _dreamer_gru(w: _Weights) -> Translation:
    units = max(w.size("layer_norm.weight", 1, 0) // 3, 1)
    features = w.size("linear.weight", 2, 1, less=units)

    def take(name: str, *shape: int) -> np.ndarray:
        return _reordered(w.take(name, 3 * units, *shape).T, "rnz", "zrn")

    gamma, bias = take("layer_norm.weight"), take("layer_norm.bias")
    gamma[:units], bias[:units] = -gamma[:units], 1 - bias[:units]  # Its z is σ(1 − u).
    kernel = take("linear.weight", units + features)
    weights = {"kernel": kernel[units:], "recurrent_kernel": kernel[:units]}
    weights |= {"gate_gamma": gamma, "bias": bias}
    defaults: dict[str, Any] = {"norm_epsilon": 1e-3}
    if "linear.bias" in w:  # Version 2 has it, and version 3 does not.
        weights["input_offset"] = take("linear.bias")
        defaults = {"norm_epsilon": 1e-5, "input_offset": True}
    return Translation("gru", weights, {"norm_placement": "sum"}, defaults)


def _haste(w: _Weights, theirs: str, ours: str) -> dict[str, np.ndarray]:
    units, features = w.size("recurrent_kernel", 2, 0), w.size("kernel", 2, 0)

    def take(name: str, *shape: int) -> np.ndarray:
        return _reordered(w.take(name, *shape, len(ours) * units), theirs, ours)

    weights = {"recurrent_kernel": take("recurrent_kernel", units), "bias": take("bias")}
    weights["input_gamma"], weights["recurrent_gamma"] = take("gamma", 2)
    return weights | {"kernel": take("kernel", features)}


def _haste_lstm(w: _Weights) -> Translation:
    weights = _haste(w, "igfo", "ifgo")
    for part in ("gamma", "beta"):
        weights[f"state_{part}"] = w.take(f"{part}_h", len(weights["recurrent_kernel"]))
    return Translation("lstm", weights, {"normalize_carry": False}, {"norm_epsilon": 1e-5})


def _haste_gru(w: _Weights) -> Translation:
    weights = _haste(w, "zrn", "zrn")
    weights["bias"] = np.stack([weights["bias"], w.take("recurrent_bias", len(weights["bias"]))])
    return Translation("gru", weights, {}, {"norm_epsilon": 1e-5})


def _addons_lstm(w: _Weights) -> Translation:
    units, features = w.size("recurrent_kernel", 2, 0), w.size("kernel", 2, 0)
    gates = 4 * units
    terms = [name for name in ("bias", "kernel_norm/beta", "recurrent_norm/beta") if name in w]
    weights = {
        "kernel": w.take("kernel", features, gates),
        "recurrent_kernel": w.take("recurrent_kernel", units, gates),
        "bias": np.sum([w.take(name, gates) for name in terms], 0),
        "input_gamma": w.take("kernel_norm/gamma", gates),
        "recurrent_gamma": w.take("recurrent_norm/gamma", gates),
        "state_gamma": w.take("state_norm/gamma", units),
        "state_beta": w.take("state_norm/beta", units),
    }
    return Translation("lstm", weights, {}, {"use_bias": "bias" in w})


def _our_own(given: Any) -> Translation:
    """From a layer, cell or module of any front end."""
    holder, kind = getattr(given, "cell", given), type(given).__qualname__
    if hasattr(given, "reverse_layers"):
        holder, *others = list(given.layers) + list(given.reverse_layers)
        if others:
            raise ValueError(
                f"weights must be one layer in one direction, got a {kind} of {1 + len(others)}. "
                "Pass each of its `layers` and `reverse_layers`"
            )
    if not hasattr(holder, "_cell"):
        raise TypeError(f"weights must be a recurrent layer or cell of ln_layers, got a {kind}")
    if (
        not getattr(holder, "built", True)
        or (cell := holder._cell()).weights.get("kernel", 0) is None
    ):
        raise ValueError(f"weights must be built, got a {kind} that has never been called")
    if cell.is_int8:
        raise ValueError(f"weights must be in floating point, got a quantised {kind}")
    if cell.activations:
        raise ValueError(f"weights must have the default activations, got {cell.activations}")
    spec, weights = cell.spec, {}
    for role, value in cell.weights.items():
        if value is not None:
            terms = value if isinstance(value, list) else [value]
            weights[role] = np.sum([_array(role, term) for term in terms], 0)
    settled = ["norm_placement", "normalize_input"]
    if spec.family == "lstm":
        settled += "projection_units", "normalize_carry", "cell_clip"
        if weights.pop("carry", 0) > 0.5:
            spec = dataclasses.replace(spec, normalize_carry=True)
    defaults = "use_bias norm_epsilon input_offset zoneout dropconnect recurrent_dropout".split()  # noqa: SIM905
    options = ({name: getattr(spec, name) for name in names} for names in (settled, defaults))
    return Translation(spec.family, weights, *options)


_ADDONS_NORMS = " ".join(f"{n}_norm/gamma {n}_norm/beta" for n in ("kernel", "recurrent", "state"))
_TF1_NORMS = " ".join(f"{norm}/gamma {norm}/beta" for norm in (*_TF1_GATES, "state"))
_HASTE = "kernel recurrent_kernel bias gamma"
# Each with the names that it needs, and those that it may have.
_SOURCES: dict[str, tuple[Callable[[_Weights], Translation], str, str]] = {
    "addons_lstm": (_addons_lstm, f"kernel recurrent_kernel {_ADDONS_NORMS}", "bias"),
    "tf1_lstm": (_tf1_lstm, f"kernel {_TF1_NORMS}", "bias projection/kernel"),
    "torchaudio_lstm": (
        _torchaudio_lstm,
        "x2g.weight p2g.weight g_norm.weight g_norm.bias c_norm.weight c_norm.bias",
        "",
    ),
    "dreamer_gru": (_dreamer_gru, "linear.weight layer_norm.weight layer_norm.bias", "linear.bias"),
    "haste_lstm": (_haste_lstm, f"{_HASTE} gamma_h beta_h", ""),
    "haste_gru": (_haste_gru, f"{_HASTE} recurrent_bias", ""),
}


def translate(source: str, weights: Any) -> Translation:
    if not isinstance(source, str) or source not in ("ln_layers", *_SOURCES):
        raise ValueError(f"source must be one of {['ln_layers', *_SOURCES]}, got {source!r}")
    if source == "ln_layers":
        return _our_own(weights)
    function, required, optional = _SOURCES[source]
    if source == "addons_lstm" and isinstance(weights, list) and len(weights) in (8, 9):
        names = f"kernel recurrent_kernel {'bias' * (len(weights) == 9)} {_ADDONS_NORMS}".split()
        weights = dict(zip(names, weights, strict=True))  # as `get_weights` gives them
    return function(_Weights(source, weights, required, optional))
