import os

# Two devices for the sharding tests. JAX reads this at its import.
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "2")
# Compiling takes most of the time. The tests of `vmap` turn the optimiser back on.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
