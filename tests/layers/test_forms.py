"""The forms' arguments, and from_weights. Their equations are tested in tests/backends."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import ln_layers
from tests.backends.support import every_form
from tests.support import docs
from tests.support.tf_helpers import LAYERS, assert_all_close, normal

LSTMS = [ln_layers.LayerNormLSTM, ln_layers.LayerNormLSTMCell, ln_layers.sonnet.LayerNormLSTM]
GRUS = [ln_layers.LayerNormGRU, ln_layers.LayerNormGRUCell, ln_layers.sonnet.UnrolledLayerNormGRU]


@pytest.mark.parametrize(
    ("classes", "options", "message"),
    [
        (LSTMS + GRUS, {"norm_placement": "both"}, "norm_placement must be .* got 'both'"),
        (GRUS, {"norm_placement": "gates"}, "norm_placement .* for the GRU, got 'gates'"),
        (
            LSTMS + GRUS,
            {"norm_placement": "sum", "normalize_input": False},
            "normalize_input=False means nothing with norm_placement='sum'",
        ),
        (LSTMS, {"cell_clip": 1, "normalize_carry": False}, "cell_clip=1 .* normalize_carry=False"),
        (LSTMS, {"cell_clip": 0}, "cell_clip .* got 0"),
        (LSTMS, {"cell_clip": float("nan")}, "cell_clip .* got nan"),
        (LSTMS, {"projection_units": 0}, "projection_units .* got 0"),
        (LSTMS, {"projection_units": 2.5}, "projection_units .* got 2.5"),
        (GRUS, {"projection_units": 2}, "projection_units"),
        (GRUS, {"cell_clip": 2}, "cell_clip"),
    ],
)
def test_bad_combinations(classes, options, message):
    for cls in classes:
        with pytest.raises((ValueError, TypeError), match=message):
            cls(4, **options)


@every_form
def test_a_form_stays_finite_on_unmasked_padding(kind, form):
    keras.utils.set_random_seed(0)
    layer = LAYERS[kind](128, max_gradient_growth=None, **form)
    x = tf.pad(normal(0, (4, 10, 256), "float32"), [[0, 0], [500, 500], [0, 0]])
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(layer(x) ** 2)
    assert tf.linalg.global_norm(tape.gradient(loss, layer.trainable_weights)) < 100


@pytest.mark.parametrize("placement", ["sum", "gates"])
def test_one_forms_file_does_not_load_into_another(placement, tmp_path):
    def model(placement):
        layer = ln_layers.LayerNormLSTM(4, norm_placement=placement)
        return keras.Sequential([keras.Input((3, 2)), layer])

    model(placement).save_weights(tmp_path / "m.weights.h5")
    for other in {"products", "sum", "gates"} - {placement}:
        with pytest.raises(ValueError, match="could not be loaded"):
            model(other).load_weights(tmp_path / "m.weights.h5")


def test_a_projection_in_keras_wrappers():
    def layer(**options):
        return ln_layers.LayerNormLSTM(6, projection_units=3, **options)

    inputs = keras.Input((5, 2))
    outputs = keras.layers.Bidirectional(layer(return_sequences=True, return_state=True))(inputs)
    actual = keras.Model(inputs, outputs)(np.ones((4, 5, 2)))
    shapes = [(5, 6), (3,), (6,), (3,), (6,)]
    assert [t.shape[1:] for t in outputs] == [t.shape[1:] for t in actual] == shapes

    stateful, x = layer(stateful=True), normal(0, (4, 6, 2), "float32")
    whole = stateful(x)
    stateful.reset_state()
    assert_all_close([stateful(part) for part in tf.split(x, 2, 1)][-1], whole, 1e-5)


def dreamer(**changes):
    rng = np.random.default_rng(0)
    shapes = {"linear.weight": (12, 9), "linear.bias": 12}
    shapes |= {"layer_norm.weight": 12, "layer_norm.bias": 12}
    weights = {name: rng.normal(size=shape) for name, shape in shapes.items()} | changes
    return {name: value for name, value in weights.items() if value is not None}


@pytest.mark.parametrize(
    ("weights", "options", "message"),
    [
        (dreamer(**{"layer_norm.bias": None}), {}, r"lacks \['layer_norm.bias'\]"),
        (dreamer(extra=np.ones(2)), {}, "has 'extra', which dreamer_gru lacks"),
        (dreamer(**{"linear.bias": np.ones(5)}), {}, r"'linear.bias'.* \(12,\), got \(5,\)"),
        (dreamer(**{"linear.weight": np.ones((9, 12))}), {}, r"'linear.weight'.*got \(9, 12\)"),
        (dreamer(**{"linear.weight": np.ones(12)}), {}, r"'linear.weight'.* 2 axes"),
        (dreamer(**{"layer_norm.weight": np.ones(13)}), {}, r"'layer_norm.weight'.*\(13,\)"),
        (dreamer(**{"linear.bias": "text"}), {}, "'linear.bias'.* numbers"),
        (dreamer(**{"other.linear.bias": np.ones(12)}), {}, "one cell.*'other.linear.bias'"),
        ([np.ones(2)], {}, "weights must map names to arrays, got a list"),
        (dreamer(), {"units": 5}, "units=5 contradicts .* need 4"),
        (dreamer(), {"norm_placement": "products"}, "norm_placement='products' contradicts"),
        (dreamer(), {"input_offset": False}, "input_offset=False would drop"),
        (dreamer(), {"use_bias": False}, "use_bias=False would drop"),
    ],
)
def test_from_weights_names_what_is_wrong(weights, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ln_layers.from_weights("dreamer_gru", weights, **options)


def test_from_weights_names_an_unknown_source():
    with pytest.raises(ValueError, match=r"source must be one of .* got 'dreamer'"):
        ln_layers.from_weights("dreamer", dreamer())


def test_from_weights_takes_a_scope_and_leaves_the_arrays_alone(tmp_path):
    weights, x = dreamer(), normal(0, (2, 3, 5), "float32")
    cell = type(
        "Cell", (), {"state_dict": lambda _: {f"rssm.0.{k}": v for k, v in weights.items()}}
    )
    scoped = docs.run("docs/migrating.md", "PyTorch", cell=cell())["layer"]
    assert_all_close(weights, dreamer(), 0)
    stateful = ln_layers.from_weights("dreamer_gru", weights, stateful=True)
    assert_all_close(
        [stateful(x[:, t : t + 1]) for t in range(3)], tf.unstack(scoped(x), axis=1), 1e-5
    )
    keras.Sequential([keras.Input((3, 5)), scoped]).save(tmp_path / "m.keras")
    assert_all_close(keras.saving.load_model(tmp_path / "m.keras")(x), scoped(x), 1e-6)
