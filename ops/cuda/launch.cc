#include "ops/cuda/launch.h"

namespace ln {

const char* backend::Target() { return LN_CUDA_TARGET; }

namespace cuda {

static int Attribute(cudaDeviceAttr attribute) {
  int value = 0;
  Check(cudaDeviceGetAttribute(&value, attribute, CurrentDevice()), "querying the device");
  return value;
}

void Check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  throw Error(status == cudaErrorMemoryAllocation ? LN_OUT_OF_MEMORY : LN_DEVICE_ERROR,
              std::string(action) + " failed with " + cudaGetErrorName(status) + ": " +
                  cudaGetErrorString(status));
}

int CurrentDevice() {
  int device = 0;
  Check(cudaGetDevice(&device), "finding the current device");
  return device;
}

int Multiprocessors() { return Attribute(cudaDevAttrMultiProcessorCount); }

size_t MaxSharedBytes() { return Attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin); }

bool CanLaunchTogether() { return Attribute(cudaDevAttrCooperativeLaunch); }

void Zero(void* to, size_t bytes, void* stream) {
  if (bytes == 0) return;
  Check(cudaMemsetAsync(to, 0, bytes, static_cast<cudaStream_t>(stream)), "clearing a buffer");
}

void Download(void* to, const void* from, size_t bytes, void* stream) {
  const auto queue = static_cast<cudaStream_t>(stream);
  Check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, queue), "copying to the host");
  Check(cudaStreamSynchronize(queue), "waiting for the stream");
}

}  // namespace cuda
}  // namespace ln
