// The emulated card's limits and faults, which tests change, and a record of what it was asked.
#ifndef LN_TESTS_CUDA_EMULATOR_SETTINGS_H_
#define LN_TESTS_CUDA_EMULATOR_SETTINGS_H_

#include <cuda_runtime.h>

#include <functional>

#define EXPORT extern "C" __attribute__((visibility("default")))

// Mirrored in tests/cuda/emulated.py.
struct Settings {
  int order = 0;  // see InOrder
  int multiprocessors = 2;
  int max_shared_bytes = 227 << 10;
  int architecture = 80;   // of the code that the card runs
  int cooperative = 1;     // 0: it says that it has no such launch. -1: it refuses without warning
  int failing_launch = 0;  // counts down; the launch that takes it to 0 fails
  unsigned last_blocks = 0;  // if not 0, only this many blocks at the end of each grid run
  int capturing = 0;         // 1: `stream` is being captured. 2: another thread's is
  int cooperative_cost = 1;  // in microseconds. Any other launch takes one
  int crowded = 0;  // a cooperative launch's last block starts only after the others' n-th poll

  int launches = 0, cooperative_launches = 0;  // the first includes the second
  unsigned blocks = 0, threads = 0;            // the most in any launch
  int waits = 0;
  int microseconds = 0;

  cudaStream_t stream = nullptr;  // work on any other stream is refused
};

EXPORT Settings emulator_settings;

namespace emulator {

// Does the work now, or adds it to the graph that is being captured.
cudaError_t Enqueue(cudaStream_t stream, std::function<void()> work);

}  // namespace emulator

#endif  // LN_TESTS_CUDA_EMULATOR_SETTINGS_H_
