"""Runs work in a thread of its own, which is in none of the caller's traces, tapes or scopes."""

import threading
from collections.abc import Callable
from typing import Any


def start(function: Callable, *arguments: Any) -> Callable[[], Any]:
    """Returns what waits for the result. `concurrent.futures` stops when the main thread ends."""
    outcome: dict[str, Any] = {}

    def run() -> None:
        try:
            outcome["result"] = function(*arguments)
        except BaseException as error:
            outcome["error"] = error

    def wait() -> Any:
        if thread.ident is not None:
            thread.join()
        if "error" in outcome:
            raise outcome.pop("error")
        return outcome["result"]

    thread = threading.Thread(target=run)
    try:
        thread.start()
    except RuntimeError:  # Some releases of Python start none while they shut down.
        run()
    return wait
