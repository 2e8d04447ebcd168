"""A row as a Sonnet module."""

import functools

import sonnet as snt
import tensorflow as tf

import ln_layers
from tests.backends.pairs import equations
from tests.backends.pairs.case import UNITS, Case, Weight

# What the docstring says of each variable.
ROLES = {"w_i": "kernel", "w_h": "recurrent_kernel", "w_p": "projection_kernel", "b": "bias"}
ROLES |= {"scale_i": "input_gamma", "scale_h": "recurrent_gamma", "scale_g": "gate_gamma"}
ROLES |= {"scale_c": "state_gamma", "offset_c": "state_beta", "x_offset": "offset"}
ROLES |= {"scale": "gamma", "offset": "beta"}


def own_loop(core, x, state, _):
    outputs = []
    for step in tf.unstack(x):
        y, state = core(step, state)
        outputs.append(y)
    return tf.stack(outputs), state


LOOPS = {"usual": snt.dynamic_unroll, "unrolled": snt.static_unroll, "own": own_loop}


class SonnetCase(Case):
    scaled_axes = -1

    @property
    def fixed_steps(self):
        return self.row.loop != "usual"

    def build(self):
        row, cls = self.row, getattr(ln_layers.sonnet, self.row.cls)
        if self.is_norm:
            module = cls(row.axis, row.scale, row.center, row.epsilon)
        else:
            options = equations.options(row) | {"dropconnect": row.zoneout}
            options |= {"projection_units": row.projection} if row.projection else {}
            module = cls(UNITS, dtype=tf.as_dtype(row.dtype), eps=row.epsilon, **options)
        self.call(module, [tf.ones(self.shape(s, batch=1, steps=1), s.dtype) for s in self.specs])
        return module

    def call(self, module, inputs):
        if self.is_norm:
            return [module(*inputs)]
        x, states, mask, reset = self.split(inputs)
        state = module.initial_state(tf.shape(x)[0])
        state = tf.nest.pack_sequence_as(state, states) if states else state
        lengths = None if mask is None else tf.reduce_sum(tf.cast(mask, tf.int32), 1)
        given = tf.transpose(x, [1, 0, 2]), state, lengths
        if isinstance(module, snt.RNNCore):
            unroll = LOOPS[self.row.loop]
            y, last = unroll(functools.partial(module, is_training=False), *given)
        else:
            y, last = module(*given, False, None if reset is None else tf.transpose(reset))
        return [tf.transpose(y, [1, 0, 2]), *tf.nest.flatten(last)]

    def weights_of(self, module):
        found = ((getattr(module, name, None), role) for name, role in ROLES.items())
        return [Weight(v, role, trained=v.trainable) for v, role in found if v is not None]
