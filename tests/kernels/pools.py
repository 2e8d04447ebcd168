"""Thread pools for the CPU library, as helpful and as unhelpful as its interface allows."""

import copy
import ctypes
import threading

from tests.support import abi

_TASK = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int32)


def together(task, count):
    workers = [threading.Thread(target=task, args=(i,)) for i in range(count)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()


def one_by_one(task, count):
    for i in reversed(range(count)):
        task(i)


def two_at_a_time(task, count):
    together(lambda first: [task(i) for i in range(first, count, 2)], 2)


def pooled(library, threads, run=together):
    """The library with a pool that claims to have `threads`."""

    @ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int32, _TASK, ctypes.c_void_p)
    def run_tasks(_, count, task, argument):
        result.counts.append(count)
        run(lambda i: task(argument, i), count)

    result = copy.copy(library)
    result.run_tasks, result.counts = run_tasks, []
    result.runtime = abi.Runtime(ctypes.cast(run_tasks, ctypes.c_void_p), None, threads)
    return result
