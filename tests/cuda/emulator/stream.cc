// The emulated stream: its copies, events and graph capture, and the waits that capture bars.
#include <cstdlib>
#include <mutex>
#include <vector>

#include "settings.h"

struct CUevent_st {
  int microseconds;
};

namespace emulator {
namespace {

Settings& settings = emulator_settings;
std::mutex mutex;
std::vector<std::function<void()>> graph;
thread_local cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;

// For calls that CUDA counts as unsafe during a capture.
cudaError_t Unsafe(int& count) {
  const std::lock_guard lock(mutex);
  ++count;
  const bool barred = settings.capturing == 1 ||
                      (settings.capturing && capture_mode != cudaStreamCaptureModeRelaxed);
  return barred ? cudaErrorStreamCaptureUnsupported : cudaSuccess;
}

}  // namespace

cudaError_t Enqueue(cudaStream_t stream, std::function<void()> work) {
  const std::lock_guard lock(mutex);
  if (stream != settings.stream) return cudaErrorInvalidResourceHandle;
  settings.capturing == 1 ? graph.push_back(work) : work();
  return cudaSuccess;
}

}  // namespace emulator

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  return emulator::Enqueue(stream, [=] { memset(to, value, bytes); });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind,
                            cudaStream_t stream) {
  return emulator::Enqueue(stream, [=] { memcpy(to, from, bytes); });
}

cudaError_t cudaStreamSynchronize(cudaStream_t) {
  return emulator::Unsafe(emulator_settings.waits);
}

cudaError_t cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus* status) {
  *status = emulator_settings.capturing == 1 ? cudaStreamCaptureStatusActive
                                             : cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  std::swap(*mode, emulator::capture_mode);
  return cudaSuccess;
}

cudaError_t cudaEventCreate(cudaEvent_t* event) {
  *event = new CUevent_st;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return emulator::Enqueue(stream, [=] { event->microseconds = emulator_settings.microseconds; });
}

cudaError_t cudaEventSynchronize(cudaEvent_t) { return emulator::Unsafe(emulator_settings.waits); }

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  *milliseconds = (end->microseconds - start->microseconds) / 1e3f;
  return cudaSuccess;
}

// Runs what has been captured, and then forgets it unless `keep` is set.
EXPORT void emulator_replay(int keep) {
  const std::lock_guard lock(emulator::mutex);
  for (const auto& work : emulator::graph) work();
  if (!keep) emulator::graph.clear();
}
