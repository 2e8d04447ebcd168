// Runs a kernel as the XLA custom call "ln_layers_<name>", for both TensorFlow and JAX.
//
// Each field of the problem is an attribute of its name, an i64 or an f64. A missing one is zero,
// so stored programs outlive a new field. The i32 arrays `inputs` and `outputs` give each buffer's
// slot in the tensors struct. One more result, the last, is the workspace. Each buffer's type
// and size are checked against the problem.
#ifndef LN_OPS_XLA_HANDLER_H_
#define LN_OPS_XLA_HANDLER_H_

#include <sstream>
#include <type_traits>

#include "ops/adapter/library.h"
#include "ops/adapter/pool.h"
#include "ops/fields.h"
#include "ops/huge_pages.h"
#include "xla/ffi/api/ffi.h"

namespace ln {

namespace ffi = xla::ffi;

template <class Kernel>
class Handler {
 public:
  static XLA_FFI_Error* OnHost(XLA_FFI_CallFrame* frame) {
    static auto* const handler = Binding<ffi::ThreadPool>().To(RunOnHost).release();
    return handler->Call(frame);
  }

  // It only enqueues work, so XLA may record it in a CUDA graph.
  static XLA_FFI_Error* OnStream(XLA_FFI_CallFrame* frame) {
    static auto* const handler =
        Binding<Stream>().To(RunOnStream, {ffi::Traits::kCmdBufferCompatible}).release();
    return handler->Call(frame);
  }

  // XLA calls this before it runs or records OnStream.
  static XLA_FFI_Error* BeforeStream(XLA_FFI_CallFrame* frame) {
    static auto* const handler = Binding<Stream, ffi::ExecutionStage::kInitialize>()
                                     .template Ctx<ffi::ScratchAllocator>()
                                     .To(Prepare, {ffi::Traits::kCmdBufferCompatible})
                                     .release();
    return handler->Call(frame);
  }

 private:
  using Problem = typename Kernel::Problem;
  using Stream = ffi::PlatformStream<void*>;
  using Tensors = Slots<typename Kernel::Tensors>;

  template <class Context, ffi::ExecutionStage kStage = ffi::ExecutionStage::kExecute>
  static auto Binding() {
    return ffi::Ffi::Bind<kStage>().template Ctx<Context>().RemainingArgs().RemainingRets().Attrs();
  }

  static Problem ReadProblem(const ffi::Dictionary& attributes) {
    Problem problem{sizeof(Problem)};
    ForEachField(problem, [&](const char* name, auto& field) {
      using Field = std::remove_reference_t<decltype(field)>;
      using Stored = std::conditional_t<std::is_integral_v<Field>, int64_t, double>;
      if (const auto value = attributes.get<Stored>(name)) field = *value;
    });
    return problem;
  }

  static std::string Misfit(const Problem& problem, int slot, const ffi::AnyBuffer& buffer,
                            bool gpu) {
    constexpr ffi::DataType kTypes[] = {ffi::F32, ffi::F64, ffi::F16, ffi::BF16};  // by `dtype`
    if (problem.dtype < 0 || problem.dtype >= std::size(kTypes)) return "";  // The kernel says so.
    auto [letter, elements] = ExtentOf(Kernel{}, problem, slot);
    // On a GPU, a layer never touches what it would have saved.
    if (!letter || (letter == 'b' && gpu)) return "";
    ffi::DataType type = kTypes[problem.dtype];
    if (letter == 'b') elements *= ffi::ByteWidth(type), type = ffi::U8;
    if (letter == 'f') type = ffi::PRED;
    if (letter == 'i') type = ffi::S8;
    if (letter == 'P' && type != ffi::F64) type = ffi::F32;
    if (buffer.element_type() == type && buffer.element_count() == elements) return "";
    std::ostringstream text;
    text << "ln_layers_" << Kernel::kName << " needs " << elements << " of " << type << " in slot "
         << slot << ", got " << buffer.element_count() << " of " << buffer.element_type();
    return text.str();
  }

  // Fills in the `count` slots that `name` lists, with buffer(i). Returns what is wrong, or "".
  template <class Buffer>
  static std::string Place(const ffi::Dictionary& attributes, const char* name, size_t count,
                           const Problem& problem, bool gpu, Tensors& tensors, Buffer buffer) {
    constexpr char kUnknown[] = "this program was compiled by a newer ln-layers";
    const auto slots = attributes.get<ffi::Span<const int32_t>>(name);
    if (!slots || slots->size() != count) return kUnknown;
    for (size_t i = 0; i < count; ++i) {
      const int slot = (*slots)[i];
      if (slot == kNoSlot) continue;
      if (slot < 1 || slot >= Tensors::kCount) return kUnknown;
      const ffi::AnyBuffer given = buffer(i);
      if (std::string fault = Misfit(problem, slot, given, gpu); !fault.empty()) return fault;
      tensors[slot] = given.untyped_data();
    }
    return "";
  }

  static ffi::Error Result(const Function<Kernel>& function, int status) {
    if (status == LN_OK) return ffi::Error::Success();
    return {status == LN_INVALID_ARGUMENT ? ffi::ErrorCode::kInvalidArgument
            : status == LN_OUT_OF_MEMORY  ? ffi::ErrorCode::kResourceExhausted
                                          : ffi::ErrorCode::kInternal,
            function.last_error()};
  }

  static ffi::Error Run(bool gpu, LnRuntime runtime, ffi::RemainingArgs inputs,
                        ffi::RemainingRets outputs, const ffi::Dictionary& attributes) {
    const Function<Kernel>& function = Function<Kernel>::On(gpu);
    if (!function.run) return ffi::Error::Internal(function.library.obstacle);
    const auto input = [&](size_t i) { return *inputs.get<ffi::AnyBuffer>(i); };
    const auto output = [&](size_t i) {
      const ffi::AnyBuffer buffer = **outputs.get<ffi::AnyBuffer>(i);
      if (!gpu) AdviseHugePages(buffer.untyped_data(), buffer.size_bytes());
      return buffer;
    };
    Tensors tensors;
    const Problem problem = ReadProblem(attributes);
    std::string fault = Place(attributes, "inputs", inputs.size(), problem, gpu, tensors, input);
    if (fault.empty()) {
      fault = Place(attributes, "outputs", outputs.size() - 1, problem, gpu, tensors, output);
    }
    if (!fault.empty()) return ffi::Error::InvalidArgument(fault);
    const ffi::AnyBuffer workspace = **outputs.get<ffi::AnyBuffer>(outputs.size() - 1);
    runtime.workspace = workspace.untyped_data();
    runtime.workspace_bytes = workspace.size_bytes();
    return Result(function, function.run(&problem, &tensors, &runtime));
  }

  static LnRuntime RuntimeOn(void* stream) {
    LnRuntime runtime{sizeof(LnRuntime)};
    runtime.stream = stream;
    return runtime;
  }

  static ffi::Error RunOnHost(ffi::ThreadPool pool, ffi::RemainingArgs inputs,
                              ffi::RemainingRets outputs, ffi::Dictionary attributes) {
    LnRuntime runtime{sizeof(LnRuntime)};
    UsePool(&pool, pool.num_threads(), runtime);
    return Run(false, runtime, inputs, outputs, attributes);
  }

  static ffi::Error RunOnStream(void* stream, ffi::RemainingArgs inputs, ffi::RemainingRets outputs,
                                ffi::Dictionary attributes) {
    return Run(true, RuntimeOn(stream), inputs, outputs, attributes);
  }

  static ffi::Error Prepare(void* stream, ffi::RemainingArgs, ffi::RemainingRets,
                            ffi::Dictionary attributes, ffi::ScratchAllocator allocator) {
    if (!Kernel::kPrepare) return ffi::Error::Success();
    const Function<Kernel>& function = Function<Kernel>::On(true);
    const Problem problem = ReadProblem(attributes);
    LnRuntime runtime = RuntimeOn(stream);
    if (const size_t bytes = function.PreparationBytes(problem)) {
      runtime.workspace = allocator.Allocate(bytes, 16).value_or(nullptr);
      runtime.workspace_bytes = runtime.workspace ? bytes : 0;
    }
    return Result(function, function.Prepare(problem, runtime));
  }
};

// Exports ln_xla_<name>, an array of the three handlers, for a framework that registers them from
// Python.
#define LN_EXPORT_HANDLERS(name, Kernel)                                                         \
  extern "C" LN_API XLA_FFI_Handler* const ln_xla_##name[] = {ln::Handler<Kernel>::OnHost,       \
                                                              ln::Handler<Kernel>::BeforeStream, \
                                                              ln::Handler<Kernel>::OnStream}

}  // namespace ln

#endif  // LN_OPS_XLA_HANDLER_H_
