import os

# Two devices for the sharding tests. JAX reads this at its import.
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "2")
