// The emulated device: its limits and its launches.
#include <algorithm>
#include <climits>
#include <map>
#include <mutex>

#include "scheduler.h"
#include "settings.h"

Settings emulator_settings;

namespace emulator {
namespace {

constexpr int kDefaultSharedBytes = 48 << 10;
Settings& settings = emulator_settings;
std::mutex mutex;
std::map<void*, int> allowed_shared_bytes;
thread_local int current_device = 0;

void RunGrid(Kernel kernel, void* argument, size_t shared_bytes, bool cooperative) {
  settings.microseconds += cooperative ? settings.cooperative_cost : 1;
  if (cooperative) {
    return RunBlocks(kernel, argument, 0, gridDim.x, shared_bytes, settings.order,
                     settings.crowded);
  }
  const unsigned count =
      settings.last_blocks ? std::min(settings.last_blocks, gridDim.x) : gridDim.x;
  for (const unsigned block : InOrder(count, settings.order)) {
    RunBlocks(kernel, argument, gridDim.x - count + block, 1, shared_bytes, settings.order);
  }
}

}  // namespace

cudaError_t Launch(Kernel kernel, void* argument, unsigned blocks, unsigned threads,
                   size_t shared_bytes, cudaStream_t stream, bool cooperative) {
  const std::lock_guard lock(mutex);
  if (blocks == 0 || blocks > INT_MAX || threads == 0 || threads > kMaxThreads) {
    return cudaErrorInvalidConfiguration;
  }
  const int allowed =
      allowed_shared_bytes.emplace(kernel.function, kDefaultSharedBytes).first->second;
  if (shared_bytes > size_t(std::min(allowed, settings.max_shared_bytes))) {
    return cudaErrorInvalidValue;
  }
  // The resident kernel's registers can leave room for only one block a multiprocessor.
  if (cooperative && (settings.cooperative != 1 || blocks > unsigned(settings.multiprocessors))) {
    return cudaErrorCooperativeLaunchTooLarge;
  }
  if (settings.failing_launch && --settings.failing_launch == 0) {
    return cudaErrorNoKernelImageForDevice;
  }
  ++settings.launches;
  settings.cooperative_launches += cooperative;
  settings.blocks = std::max(settings.blocks, blocks);
  settings.threads = std::max(settings.threads, threads);
  const char* bytes = static_cast<const char*>(argument);
  return Enqueue(stream, [=, copy = std::vector(bytes, bytes + kernel.argument_bytes)]() mutable {
    gridDim.x = blocks;
    blockDim.x = threads;
    RunGrid(kernel, copy.data(), shared_bytes, cooperative);
  });
}

cudaError_t AllowShared(void* function, int bytes) {
  const std::lock_guard lock(mutex);
  if (bytes > settings.max_shared_bytes) return cudaErrorInvalidValue;
  allowed_shared_bytes[function] = bytes;
  return cudaSuccess;
}

int BlocksPerMultiprocessor(int threads, size_t shared_bytes) {
  return std::min<size_t>(kMaxThreads / threads,
                          settings.max_shared_bytes / std::max<size_t>(shared_bytes, 1));
}

int Architecture() { return settings.architecture; }

}  // namespace emulator

const char* cudaGetErrorName(cudaError_t error) {
  constexpr const char* kNames[] = {"cudaSuccess",
                                    "cudaErrorInvalidValue",
                                    "cudaErrorInvalidConfiguration",
                                    "cudaErrorInvalidResourceHandle",
                                    "cudaErrorNoKernelImageForDevice",
                                    "cudaErrorMemoryAllocation",
                                    "cudaErrorCooperativeLaunchTooLarge",
                                    "cudaErrorStreamCaptureUnsupported",
                                    "cudaErrorStreamCaptureImplicit"};
  return kNames[error];
}

const char* cudaGetErrorString(cudaError_t) { return "refused by the emulator"; }

cudaError_t cudaGetDevice(int* device) {
  *device = emulator::current_device;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  const int by_attribute[] = {emulator_settings.multiprocessors, emulator_settings.max_shared_bytes,
                              emulator_settings.cooperative != 0};
  *value = by_attribute[attribute];
  return cudaSuccess;
}

// The calling thread's device, for tests and for the emulated cuBLAS.
EXPORT int* emulator_device() { return &emulator::current_device; }

// Launches an empty kernel, so that tests can try the limits. Returns the error's name.
EXPORT const char* emulator_try_launch(unsigned blocks, unsigned threads, unsigned shared_bytes) {
  int unused = 0;
  void* arguments[] = {&unused};
  return cudaGetErrorName(cudaLaunchKernel(
      +[](int) {}, blocks, threads, arguments, shared_bytes, emulator_settings.stream));
}
