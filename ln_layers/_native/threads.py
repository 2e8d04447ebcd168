"""Runs work in a thread of its own, which is in none of the caller's traces, tapes or scopes."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any


def start(function: Callable, *arguments: Any) -> Callable[[], Any]:
    """Returns what waits for the result. An executor would refuse once the main thread ends."""
    outcome: Future = Future()

    def run() -> None:
        try:
            outcome.set_result(function(*arguments))
        except BaseException as error:
            outcome.set_exception(error)

    try:
        threading.Thread(target=run).start()
    except RuntimeError:  # Some releases of Python start none while they shut down.
        run()
    return outcome.result
