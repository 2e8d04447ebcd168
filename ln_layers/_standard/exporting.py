"""Exporters write programs for inference that run without ln-layers, so they get stock ops."""

import contextlib
import importlib
import threading
from collections.abc import Iterator

# In a TensorFlow graph, the names of our loop and of the reshape that follows a norm of rows.
LOOP, RESHAPE = "ln_layers_steps", "ln_layers_reshape"


class _Thread(threading.local):
    exports = False
    traces_its_own = False  # and not a function that the user gave


_thread = _Thread()


@contextlib.contextmanager
def exporting(traces_its_own: bool = True) -> Iterator[None]:
    """Within this, the calling thread traces such a program."""
    before = _thread.exports, _thread.traces_its_own
    _thread.exports, _thread.traces_its_own = True, traces_its_own or before[1]
    try:
        yield
    finally:
        _thread.exports, _thread.traces_its_own = before


def is_exporting() -> bool:
    return _thread.exports


def is_in_the_exporters_own_graph() -> bool:
    """Only there may a weight become a constant. A user's `tf.function` would keep that trace."""
    if not _thread.traces_its_own:
        return False
    graph = importlib.import_module("tensorflow").compat.v1.get_default_graph()
    return graph.building_function and not graph.outer_graph.building_function
