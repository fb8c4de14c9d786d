// Runs every op's real launch code on seeded ordinary shapes, in every type, within the limits of
// each kind of card (stub_cuda.h). The calls are drawn from the ops' own descriptions.
#include <iostream>
#include <map>
#include <numeric>
#include <random>
#include <regex>

#include "tests/stub_cuda.h"
#include "tf_ops/all_ops.h"

namespace diffops {
namespace {

constexpr int kCallsPerOp = 1500;
constexpr double kMaxElements = 1 << 28;
using Choices = std::vector<int64_t>;

std::mt19937 engine(0);

template <class T>
T Pick(const std::vector<T>& choices) {
  return choices[engine() % choices.size()];
}

// For an axis or an integer attribute of that name.
int64_t DrawSize(const std::string& name) {
  static const Choices channels = {1,  3,   4,   8,   9,   16,  24,   32,
                                   64, 100, 128, 256, 384, 512, 1024, 1536};
  static const Choices sides = {1, 7, 32, 56, 100, 128, 512, 1000, 4096}, few = {1, 2, 3, 4, 8, 16};
  static const std::map<std::string, Choices> pools = {{"B", {1, 2, 8, 32, 256}},
                                                       {"...", {1, 5, 16, 48, 160, 4096, 88892}},
                                                       {"K...", channels},
                                                       {"N", channels},
                                                       {"C", channels},
                                                       {"Cin", channels},
                                                       {"Cout", channels},
                                                       {"G*C", channels},
                                                       {"D", channels},
                                                       {"channels", channels},
                                                       {"K", {1, 2, 3, 5, 7, 9, 15, 30, 64, 400}},
                                                       {"V", {3, 100, 10000, 500000}},
                                                       {"F", {1, 200, 20000, 1000000}},
                                                       {"S", {3, 4, 64, 1000, 22223}},
                                                       {"Q", {1, 300, 900, 22223}},
                                                       {"M", few},
                                                       {"L", few},
                                                       {"P", few},
                                                       {"G", few},
                                                       {"strides", {1, 1, 1, 2, 3, 8, 160}},
                                                       {"dilation_rate", {1, 1, 1, 2, 8, 64}},
                                                       {"groups", {1, 1, 1, 1, 2, 8, 64, 512}},
                                                       {"kernel_size", {1, 3, 3, 5, 7}},
                                                       {"padding", {0, 1, 2}},
                                                       {"output_padding", {-1, -1, 0, 1}},
                                                       {"moves", {0, 4}},
                                                       {"max_anisotropy", {1, 1, 4, 16}},
                                                       {"textures", few},
                                                       {"Kh", {1, 3, 3, 5}},
                                                       {"Kw", {1, 3, 3, 5}},
                                                       {"largest_product", {128 * 128}}};
  return Pick(pools.count(name) ? pools.at(name) : sides);
}

// Draws each attribute. `types` gets those that name a type, and the schema's own names.
Attributes DrawAttributes(const Op& op, std::map<std::string, DType>& types) {
  types = {{"float", DType::kFloat32},     {"double", DType::kFloat64}, {"half", DType::kFloat16},
           {"bfloat16", DType::kBFloat16}, {"int32", DType::kInt32},    {"int64", DType::kInt64},
           {"int8", DType::kInt8},         {"uint8", DType::kUInt8}};
  static const std::regex word(R"(\w+)");
  Attributes attributes;
  for (const std::string& spec : op.attributes) {
    const std::string name = spec.substr(0, spec.find(':')), kind = spec.substr(name.size() + 2);
    if (kind[0] == '{') {
      const std::string list = kind.substr(0, kind.find('}'));
      const std::string choice =
          Pick<std::string>({std::sregex_token_iterator(list.begin(), list.end(), word), {}});
      if (kind[1] == '\'') attributes.AddString(name, choice);
      if (kind[1] == '\'') continue;
      const bool follows = name[0] == 'T' && name != "Tindices" && types.count("T");
      types[name] = follows ? types["T"] : types[choice];
      if (follows && list == "{float, double" && types[name] != DType::kFloat64)
        types[name] = DType::kFloat32;
    } else if (kind.rfind("list", 0) == 0) {
      attributes.AddInts(name, Choices(name == "points_per_level" ? 0 : 2, DrawSize(name)));
    } else if (kind.rfind("float", 0) == 0) {
      attributes.AddFloat(name, 1);
    } else {
      const bool is_flag = kind.rfind("bool", 0) == 0 || (kind == "int >= 0" && name != "moves");
      attributes.AddInts(name, {is_flag ? Pick<int64_t>({0, 1}) : DrawSize(name)});
    }
  }
  return attributes;
}

// Draws one input after another, each with the sizes that those before it have settled.
std::vector<Shape> DrawShapes(const Op& op, const Attributes& attributes) {
  const std::vector<const Operand*> operands = OperandsOf(op.inputs, attributes);
  std::vector<Shape> shapes(operands.size(), Shape::Unknown());
  std::map<std::string, int64_t> drawn;
  std::vector<size_t> order(operands.size());
  std::iota(order.begin(), order.end(), 0);
  // DCNv2's kernel settles the sizes of its offsets.
  if (order.size() > 2 && operands[2]->name == "kernel") std::swap(order[1], order[2]);
  for (const size_t i : order) {
    Sizes sizes(operands, shapes);
    if (op.shape_rule) op.shape_rule(attributes, sizes);
    sizes.MatchAll();
    const auto size_of = [&](const std::string& name) {
      if (name == "Cin/groups") return drawn["Cin"] / attributes.Int("groups");
      if (name == "C/groups") return drawn["C"] / attributes.Int("groups");
      if (name == "G*K*2") return Pick<int64_t>({2, 2, 4, 16}) * drawn["Kh"] * drawn["Kw"];
      if (name == "S" && drawn.count("C")) return drawn["C"];
      if (name == "C" && drawn.count("S")) return drawn["S"];
      return sizes[name] != kUnknown ? sizes[name]
                                     : drawn.emplace(name, DrawSize(name)).first->second;
    };
    const Axes& axes = operands[i]->axes;
    Shape shape;
    if (axes.batch != Axes::Batch::kNone)
      shape.sizes = {size_of(axes.batch == Axes::Batch::kLeading ? "..." : "B")};
    for (const std::string& name : axes.names) {
      if (name.back() != '.' || name == "K...") shape.sizes.push_back(size_of(name));
    }
    shapes[i] = shape;
  }
  return shapes;
}

// No kernel runs, so no tensor needs memory.
std::vector<Tensor> TensorsOf(const std::vector<Argument>& arguments, const Attributes& attributes,
                              const std::map<std::string, DType>& types,
                              const std::vector<Shape>& shapes) {
  std::vector<Tensor> tensors;
  for (const Argument& argument : arguments) {
    const DType type = types.at(argument.schema().substr(argument.schema().rfind(' ') + 1));
    for (size_t count = OperandsOf({argument}, attributes).size(); count > 0; --count) {
      const Shape& shape = shapes[tensors.size()];
      double elements = 1;
      for (const int64_t size : shape.sizes) elements *= size;
      if (elements > kMaxElements) Refuse("not ordinary");
      tensors.push_back({reinterpret_cast<void*>(int64_t{1} << 40), type, shape});
    }
  }
  return tensors;
}

// Returns how many calls failed.
int TestOp(const Op& op) {
  int made = 0, failed = 0;
  for (int tries = 0; made < kCallsPerOp && tries < 100 * kCallsPerOp; ++tries) {
    std::map<std::string, DType> types;
    const Attributes attributes = DrawAttributes(op, types);
    Call call{attributes, Gpu{reinterpret_cast<void*>(int64_t{1} << 41), nullptr, engine() % 4 == 0,
                              engine() % 2 == 0}};
    try {
      const std::vector<Shape> shapes = DrawShapes(op, attributes);
      call.inputs = TensorsOf(op.inputs, attributes, types, shapes);
      call.outputs = TensorsOf(op.outputs, attributes, types, op.OutputShapes(attributes, shapes));
    } catch (const InvalidArgument&) {
      continue;
    }
    ++made;
    for (size_t card = 0; card < stub::Cards().size(); ++card) {
      stub::UseCard(card);
      try {
        op.Run(call);
      } catch (const std::exception& error) {
        if (++failed > 5) continue;
        std::cout << "sm_" << stub::Cards()[card].arch << ", " << op.name << ", "
                  << attributes.text();
        for (const Tensor& input : call.inputs) std::cout << " " << input.shape << int(input.dtype);
        std::cout << ": " << error.what() << "\n";
      }
    }
  }
  std::cout << op.name << ": " << made << " calls on each card, " << failed << " failed.\n";
  return failed + (kCallsPerOp - made);
}

}  // namespace
}  // namespace diffops

int main() {
  int failed = 0;
  for (const diffops::Op& op : diffops::AllOps()) failed += op.run ? diffops::TestOp(op) : 0;
  std::cout << diffops::stub::Launches() << " launches.\n";
  return failed > 0 || diffops::stub::Launches() == 0;
}
