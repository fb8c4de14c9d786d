// What Python asks of the library through ctypes. Each answer lasts until the thread's next query.
#include <iomanip>

#include "tf_ops/all_ops.h"
#include "tf_ops/core/cpu/simd.h"

namespace diffops {
namespace {

const char* Answer(std::string text) {
  thread_local std::string answer;
  return (answer = std::move(text)).c_str();
}

template <class Items, class Format>
std::string JsonList(const Items& items, Format format) {
  std::string text;
  for (const auto& item : items) text += (text.empty() ? "" : ", ") + format(item);
  return "[" + text + "]";
}

std::string JsonText(const std::string& text) { return Concat(std::quoted(text)); }

std::string Describe(const Op& op, const Attributes& attributes) {
  const std::vector<const Operand*> inputs = OperandsOf(op.inputs, attributes);
  const auto describe = [&](const Operand* operand) {
    const Axes* axes = &operand->axes;
    for (const Operand* input : inputs) {
      if (input->name == operand->axes.like) axes = &input->axes;
    }
    return Concat(R"({"name": )", JsonText(operand->name), R"(, "batch": )", int(axes->batch),
                  R"(, "axes": )", JsonList(axes->names, JsonText), R"(, "like": )",
                  JsonText(operand->axes.like), "}");
  };
  return Concat(R"({"inputs": )", JsonList(inputs, describe), R"(, "outputs": )",
                JsonList(OperandsOf(op.outputs, attributes), describe), "}");
}

}  // namespace

// The instruction set that the CPU kernels use.
extern "C" const char* diffops_cpu_target() try {
  const char* names[] = {"baseline", "avx2", "avx512"};
  return names[static_cast<int>(ChosenCpuTarget())];
} catch (const InvalidArgument&) {
  return "none, since DIFFOPS_CPU_TARGET is not valid";
}

extern "C" const char* diffops_op_names() {
  return Answer(JsonList(AllOps(), [](const Op& op) { return JsonText(op.name); }));
}

// The axes of each tensor in a call of `op`. `attributes` is the text of an Attributes.
extern "C" const char* diffops_describe_op(const char* op, const char* attributes) try {
  return Answer(Describe(FindOp(op), Attributes(attributes)));
} catch (const InvalidArgument& error) {
  return Answer(Concat(R"({"error": )", JsonText(error.what()), "}"));
}

}  // namespace diffops
