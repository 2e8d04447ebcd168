"""`ln_layers.torch` against the float64 reference, the Keras layers and torch.nn's shapes."""

import doctest

import pytest

from tests.backends.support import LAYERS, both_cells, only_on

only_on("torch")

import torch  # noqa: E402
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence  # noqa: E402

import ln_layers.torch  # noqa: E402
from tests.backends.modules import CELLS, FEATURES, STACKS, leaves, normal, randomized  # noqa: E402
from tests.support.compare import assert_close  # noqa: E402

BATCH, STEPS = 5, 4
NOISE = {"lstm": 0.03, "gru": 0.1}


def made(kind, **options):
    return randomized(STACKS[kind](FEATURES, 6, dtype=torch.float64, **options)).eval()


def assert_same(actual, expected, tolerance=1e-10):
    for a, b in zip(leaves(actual), leaves(expected), strict=True):
        assert_close(*(t.detach().double() if torch.is_tensor(t) else t for t in (a, b)), tolerance)


def random_state(module, *batch, seed=1):
    count = module.num_layers * (1 + module.bidirectional)
    widths = module._spec.state_widths
    states = [normal(seed + i, count, *batch, width) for i, width in enumerate(widths)]
    return tuple(states) if len(states) > 1 else states[0]


@both_cells
def test_the_defaults_are_the_keras_layers(kind):
    module, layer = (
        STACKS[kind](FEATURES, 64, batch_first=True),
        LAYERS[kind](64, return_sequences=True),
    )
    layer.build((None, None, FEATURES))
    ours, theirs = module.layers[0]._cell(), layer.cell._cell()
    assert ours.spec == theirs.spec
    with torch.no_grad():
        for role, value in ours.weights.items():
            terms = theirs.weights[role]
            total = sum(term.value for term in (terms if role == "bias" else [terms]))
            if role in ("bias", "state_beta"):  # The same mean, and independent noise.
                assert (value - total).std() == pytest.approx(NOISE[kind] * 2**0.5, rel=0.25)
                assert abs((value - total).mean()) < 0.06
            elif role.endswith("kernel"):
                assert 0.9 < value.square().mean() / total.square().mean() < 1.1
            else:
                assert_same(value, total, 1e-7)
    module = ln_layers.torch.from_weights("ln_layers", layer, batch_first=True)
    x = normal(0, BATCH, STEPS, FEATURES, dtype=torch.float32)
    assert_same(module(x)[0], layer(x), 1e-6)


@pytest.mark.parametrize(
    ("kind", "options"),
    [("lstm", {}), ("gru", {"batch_first": True}), ("lstm", {"proj_size": 2, "batch_first": True})],
)
@pytest.mark.parametrize("lead", [(3, 2), (3,), (3, 0)], ids=str)
@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_the_shapes_are_torchs(kind, options, lead):
    options = {"num_layers": 2, "bidirectional": True, **options}
    x = torch.ones(*lead[:: -1 if options.get("batch_first") else 1], FEATURES)
    expected = getattr(torch.nn, kind.upper())(FEATURES, 6, **options)(x)
    actual = STACKS[kind](FEATURES, 6, **options)(x, expected[1])
    assert type(actual[1]) is type(expected[1])
    assert [t.shape for t in leaves(actual)] == [t.shape for t in leaves(expected)]


@both_cells
@pytest.mark.parametrize("lengths", [[2, 4, 1, 4, 3], [4, 3, 3, 1, 1]])
def test_a_packed_sequence_gives_each_row_what_it_gets_alone(kind, lengths):
    module = made(kind, num_layers=2, bidirectional=True, batch_first=True)
    x, hx = normal(0, BATCH, STEPS, FEATURES).requires_grad_(), random_state(module, BATCH)
    reset = normal(5, BATCH, STEPS) > 0.5

    def packed(value):
        return pack_padded_sequence(value, lengths, True, enforce_sorted=lengths[0] == 4)

    y, last = module(packed(x), hx, reset=packed(reset))
    y = pad_packed_sequence(y, batch_first=True)[0]
    for row, length in enumerate(lengths):
        own = torch.utils._pytree.tree_map(lambda state, row=row: state[:, row], (hx, last))
        alone = module(x[row, :length], own[0], reset=reset[row, :length])
        assert_same([y[row, :length], own[1]], alone)
        dx = (torch.autograd.grad(v.sum(), x, retain_graph=True) for v in (y[row], alone[0]))
        assert_same(*dx)


@both_cells
@pytest.mark.parametrize("batch_first", [False, True])
def test_neither_direction_crosses_a_reset(kind, batch_first):
    module = made(kind, num_layers=2, bidirectional=True, batch_first=batch_first)
    x, axis = normal(0, 8, FEATURES), 1 - batch_first
    mask = torch.tensor([1, 1, 0, 1, 0, 1, 1, 1]).bool()
    reset = torch.tensor([0, 0, 0, 1, 1, 0, 0, 1]).bool()  # The masked one does not count.
    y = module(x.unsqueeze(axis), mask=mask.unsqueeze(axis), reset=reset.unsqueeze(axis))[0]
    for episode in ([0, 1], [3, 5, 6], [7]):
        assert_same(y.squeeze(axis)[episode], module(x[episode])[0])


@pytest.mark.parametrize(
    ("kind", "options"), [("gru", {}), ("lstm", {"zoneout": 0.2}), ("lstm", {"proj_size": 3})]
)
def test_a_cell_is_one_step_of_a_layer(kind, options):
    module = made(kind, **options)
    cell = CELLS[kind](FEATURES, 6, dtype=torch.float64, **options).eval()
    cell.load_state_dict(module.layers[0].state_dict())
    x = normal(0, STEPS, BATCH, FEATURES).requires_grad_()
    state, alone = None, None
    for step in x:
        state, alone = cell(step, state), cell(step[1], alone)
    last = [value[0] for value in leaves(module(x)[1])]
    assert_same([state, alone], [last, [value[1] for value in last]])
    assert_same(*(torch.autograd.grad(leaves(s)[0].sum(), x) for s in (state, last)))


X = torch.ones(STEPS, BATCH, FEATURES)
PACKED = pack_padded_sequence(X, [4, 3, 2, 1, 1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m(X[..., :3]), r"input_size=5, got shape \(4, 5, 3\)"),
        (lambda m: m(X[None]), "input must have 2 or 3 axes"),
        (lambda m: m(X[:0]), r"at least one step, got shape \(0, 5, 5\)"),
        (lambda m: m(X.numpy()), "input must be a tensor, got a ndarray"),
        (lambda m: m(X.double()), "input must be torch.float32, .* got torch.float64"),
        (lambda m: m(X.long()), "input must be float32, .* got int64"),
        (lambda m: m(X, torch.ones(2, BATCH, 6)), r"hx must be a pair of tensors"),
        (
            lambda m: m(X, [torch.ones(1, 1, 6)] * 2),
            r"h of hx must have shape \(1, 5, 6\), got \(1, 1",
        ),
        (
            lambda m: m(X, mask=torch.ones(BATCH, STEPS)),
            r"mask must have shape \(4, 5\), got \(5, 4",
        ),
        (lambda m: m(X, reset=PACKED), "reset is a PackedSequence, and input is not"),
        (lambda m: m(PACKED, mask=torch.ones(STEPS, BATCH)), "mask must be packed .* got a Tensor"),
        (
            lambda m: m(PACKED, reset=pack_padded_sequence(X[..., 0], [3, 3, 2, 2, 1])),
            "same lengths",
        ),
        (lambda _: STACKS["gru"](3, 4, proj_size=2), "proj_size=2 is for the LSTM"),
        (lambda _: STACKS["lstm"](3, 4, normalize_carry=False, cell_clip=1), "cell_clip=1 means"),
        (lambda _: STACKS["gru"](3, 0), "hidden_size must be .* got 0"),
        (lambda _: STACKS["gru"](3, 4, 0), "num_layers must be .* got 0"),
        (lambda _: STACKS["gru"](3, 4, 2, dropout=1.5), "dropout must be .* got 1.5"),
        (lambda _: STACKS["gru"](3, 4, dtype=torch.int32), "dtype must be .* got int32"),
        (lambda _: STACKS["gru"](3, 4, zone_out=0.1), "zone_out"),
        (lambda _: CELLS["gru"](3, 4, dropconnect=0.1), "dropconnect"),
        (lambda _: CELLS["gru"](5, 4)(X[0], X[0]), r"h of hx must have shape \(5, 4\), got \(5, 5"),
        (lambda _: CELLS["lstm"](5, 5)(X[0], X[0]), "hx must be a pair"),
        (lambda _: CELLS["gru"](5, 5)(X[0], X[0, :1]), r"h of hx must have shape \(5, 5\)"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(STACKS["lstm"](FEATURES, 6))


@pytest.mark.parametrize("name", ln_layers.torch.__all__)
def test_the_docstring_examples_run(name):
    cls = getattr(ln_layers.torch, name)
    test = doctest.DocTestParser().get_doctest(
        cls.__doc__, {"torch": torch, name: cls}, name, None, 0
    )
    results = doctest.DocTestRunner().run(test)
    assert (results.failed, results.attempted > 0) == (0, True)
