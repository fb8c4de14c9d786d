// Runs the custom call of xla_call.h.
#include "tf_ops/all_ops.h"
#include "tf_ops/glue/huge_pages.h"
#include "tf_ops/glue/xla_call.h"
#include "xla/ffi/api/ffi.h"

namespace xla::ffi {
const XLA_FFI_Api* GetXlaFfiApi();  // The one accessor that tensorflow-cpu exports too.
}

namespace diffops::glue {
namespace {
namespace ffi = xla::ffi;

DType ToDType(ffi::DataType type) {
  switch (type) {
    case ffi::F32:
      return DType::kFloat32;
    case ffi::F64:
      return DType::kFloat64;
    case ffi::F16:
      return DType::kFloat16;
    case ffi::BF16:
      return DType::kBFloat16;
    case ffi::S32:
      return DType::kInt32;
    case ffi::S64:
      return DType::kInt64;
    case ffi::S8:
      return DType::kInt8;
    case ffi::U8:
      return DType::kUInt8;
    default:
      Refuse("diffops has no kernels for ", type, ".");
  }
}

Tensor View(const ffi::AnyBuffer& buffer) {
  const auto sizes = buffer.dimensions();
  return {buffer.untyped_data(), ToDType(buffer.element_type()), {{sizes.begin(), sizes.end()}}};
}

ffi::Error Run(decltype(Call::device) device, ffi::RemainingArgs operands,
               ffi::RemainingRets results, std::string_view op, std::string_view text) try {
  const Attributes attributes{std::string(text)};
  Call call{attributes, std::move(device)};
  for (size_t i = 0; i < operands.size(); ++i) {
    call.inputs.push_back(View(*operands.get<ffi::AnyBuffer>(i)));
  }
  const size_t outputs = results.size() - 1;
  for (size_t i = 0; i < outputs; ++i)
    call.outputs.push_back(View(**results.get<ffi::AnyBuffer>(i)));
  call.SetScratch((*results.get<ffi::AnyBuffer>(outputs))->untyped_data());
  FindOp(op).Run(call);
  return ffi::Error::Success();
} catch (const InvalidArgument& error) {
  return ffi::Error::InvalidArgument(error.what());
} catch (const std::exception& error) {
  return ffi::Error::Internal(error.what());
}

auto BindCall() {
  return ffi::Ffi::Bind()
      .RemainingArgs()
      .RemainingRets()
      .Attr<std::string_view>("op")
      .Attr<std::string_view>("attributes")
      .Attr<bool>("deterministic")
      .Attr<bool>("tf32");
}

ffi::Error OnHost(ffi::RemainingArgs operands, ffi::RemainingRets results, std::string_view op,
                  std::string_view attributes, bool, bool, ffi::ThreadPool pool) {
  const Cpu cpu{nullptr, static_cast<int>(pool.num_threads()),
                [&](std::function<void()> task) { pool.Schedule(std::move(task)); }};
  for (size_t i = 0; i < results.size(); ++i) {
    const ffi::AnyBuffer result = **results.get<ffi::AnyBuffer>(i);
    AskForHugePages(result.untyped_data(), result.size_bytes());
  }
  return Run(cpu, operands, results, op, attributes);
}
XLA_FFI_DEFINE_HANDLER(kHost, OnHost, BindCall().Ctx<ffi::ThreadPool>());
XLA_FFI_REGISTER_HANDLER(ffi::GetXlaFfiApi(), kCustomCallTarget, "Host", kHost);

#if DIFFOPS_CUDA
ffi::Error OnCuda(ffi::RemainingArgs operands, ffi::RemainingRets results, std::string_view op,
                  std::string_view attributes, bool deterministic, bool tf32, void* stream) {
  return Run(Gpu{nullptr, stream, deterministic, tf32}, operands, results, op, attributes);
}
// A call only enqueues work on the stream, so a CUDA graph can capture it.
XLA_FFI_DEFINE_HANDLER(kCuda, OnCuda, BindCall().Ctx<ffi::PlatformStream<void*>>(),
                       {ffi::Traits::kCmdBufferCompatible});
XLA_FFI_REGISTER_HANDLER(ffi::GetXlaFfiApi(), kCustomCallTarget, "CUDA", kCuda);
#endif

}  // namespace
}  // namespace diffops::glue
