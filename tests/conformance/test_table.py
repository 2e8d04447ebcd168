import doctest
import inspect
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
import sonnet as snt
import tensorflow as tf

import ln_layers
from tests.conformance.table import SHAPE, TABLE, each
from tests.support.tf_helpers import (
    assert_all_close,
    normal,
    outputs_and_gradients,
    variables,
)

PUBLIC = [
    getattr(package, name)
    for package in (ln_layers, ln_layers.sonnet)
    for name in package.__all__
    if name != "__version__"
]


def test_every_public_class_is_in_the_table():
    assert set(filter(inspect.isclass, PUBLIC)) == {entry.cls for entry in TABLE}


@pytest.mark.parametrize("public", PUBLIC, ids=lambda public: public.__name__)
def test_the_docstring_examples_run(public):
    names = {
        "np": np,
        "tf": tf,
        "keras": keras,
        "snt": snt,
        "ln_layers": ln_layers,
        public.__name__: public,
    }
    examples = doctest.DocTestParser().get_doctest(public.__doc__, names, public.__name__, None, 0)
    results = doctest.DocTestRunner().run(examples)
    assert results.attempted > 0
    assert results.failed == 0


@each(TABLE)
@pytest.mark.sampled(8)
def test_calls_from_many_threads(entry):
    module, call = entry.make()
    inputs = [normal(seed, (300, *SHAPE[1:])) for seed in range(8)]

    def run(x):
        return outputs_and_gradients(call, [x], variables(module))

    for function in (run, tf.function(run)):
        expected = list(map(function, inputs))
        with ThreadPoolExecutor(8) as pool:
            assert_all_close(list(pool.map(function, inputs)), expected, 1e-12)
