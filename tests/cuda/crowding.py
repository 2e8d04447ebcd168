"""A long kernel that fills all but one of a card's multiprocessors, as a slow all-reduce might.

It is PTX, launched through the driver, so that it needs no compiler.
"""

import ctypes

# Spins until that many nanoseconds have passed.
PTX = b"""
.version 6.0
.target sm_50
.address_size 64
.visible .entry spin(.param .u64 nanoseconds) {
  .reg .u64 stop, now;
  .reg .pred early;
  ld.param.u64 stop, [nanoseconds];
  mov.u64 now, %globaltimer;
  add.u64 stop, stop, now;
again:
  mov.u64 now, %globaltimer;
  setp.lt.u64 early, now, stop;
  @early bra again;
  ret;
}
"""
# From cuda.h: three of CUdevice_attribute, and one of CUfunction_attribute.
MULTIPROCESSOR_COUNT, KERNEL_EXEC_TIMEOUT, MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 16, 17, 97
MAX_DYNAMIC_SHARED_SIZE_BYTES = 8


def crowd(stream, seconds):
    """Starts the kernel on `stream`, in the current context. Returns how long it will run."""
    driver = ctypes.CDLL("libcuda.so.1")

    def call(name, *arguments):
        if status := getattr(driver, name)(*arguments):
            raise RuntimeError(f"{name} returned {status}")

    def attribute(code):
        device, value = ctypes.c_int(), ctypes.c_int()
        call("cuCtxGetDevice", ctypes.byref(device))
        call("cuDeviceGetAttribute", ctypes.byref(value), code, device)
        return value.value

    if attribute(KERNEL_EXEC_TIMEOUT):  # A card that drives a display ends long kernels.
        seconds = min(seconds, 1)
    module, function = ctypes.c_void_p(), ctypes.c_void_p()
    call("cuModuleLoadData", ctypes.byref(module), PTX)
    call("cuModuleGetFunction", ctypes.byref(function), module, b"spin")
    # With all the shared memory that a block may have, it leaves no room for a resident block.
    shared_bytes = attribute(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)
    call("cuFuncSetAttribute", function, MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_bytes)
    nanoseconds = ctypes.c_uint64(int(seconds * 1e9))
    arguments = (ctypes.c_void_p * 1)(ctypes.addressof(nanoseconds))
    grid, block = (attribute(MULTIPROCESSOR_COUNT) - 1, 1, 1), (32, 1, 1)
    queue = ctypes.c_void_p(stream)
    call("cuLaunchKernel", function, *grid, *block, shared_bytes, queue, arguments, None)
    return seconds
