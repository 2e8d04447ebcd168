// The adapter for a GPU. The C API gives a stream only on a plug-in's device.
#include "ops/tensorflow/adapter_common.h"
#include "xla/stream_executor/stream.h"

namespace ln {
namespace {

void* Stream(void* context) {
  return Unwrap(context)->op_device_context()->stream()->platform_specific_handle().stream;
}

bool IsRead(void* context, int output) { return Unwrap(context)->output_required(output); }

void Lend(void* context, int64_t bytes, void (*use)(void*, void*), void* closure) {
  tf::AllocationAttributes at_once;
  at_once.retry_on_failure = false;
  tf::Tensor memory;
  const bool taken =
      bytes && Unwrap(context)->allocate_temp(tf::DT_UINT8, {bytes}, &memory, {}, at_once).ok();
  use(closure, taken ? memory.data() : nullptr);
}

}  // namespace

extern "C" LN_API const Adapter ln_adapter = {ReadSwitches, Stream, IsRead, Lend};

}  // namespace ln
