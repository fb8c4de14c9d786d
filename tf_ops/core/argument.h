// One input or output of an op: its entry in the schema, and its axes.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tf_ops/core/attributes.h"

namespace diffops {

// The axes of a tensor, read from text such as "[B?, V, 4]". A number is a fixed size, and a name
// is the same size wherever it stands. A name that ends in "..." is any number of axes, and leaves
// the tensor to the op's shape rule. An output may instead be "like NAME", for the input NAME.
struct Axes {
  // How the tensor holds the examples of a batch. python/diffops/_descriptions.py has the same.
  enum class Batch {
    kNone,       //        All examples share it.
    kEqual,      // B      One axis, of the same size in every tensor.
    kBroadcast,  // B?     One axis, which may be 1 or absent.
    kFull,       // B!     The axis to which those broadcast. It is absent if they all are.
    kLeading,    // ...    Any number of axes, the same in every tensor.
  };

  explicit Axes(std::string_view text);

  // Whether some name ends in "...".
  bool IsOpen() const;

  Batch batch = Batch::kNone;
  std::vector<std::string> names;  // After the batch axis.
  std::string like;
};

// One tensor of a call.
struct Operand {
  std::string name;
  std::string label;  // What messages call it: the name that users of the Python function know.
  Axes axes;
  bool is_checked = true;
  int padding = 0;  // What fills the examples beyond a size that depends on data.
};

class Argument {
 public:
  // `schema` is in the syntax of TensorFlow's REGISTER_OP, as "vertices: T" or "bias: biases * T".
  // A list is an optional argument: it holds one tensor or none.
  Argument(std::string schema, std::string_view axes, std::string_view label = {});

  // With other axes when `condition` holds.
  Argument Or(bool (*condition)(const Attributes&), std::string_view axes,
              std::string_view label = {}) const;
  // As a list that holds `length` tensors or none.
  Argument Times(int length) const;
  // As an input whose first axis after the batch, or every open one, can be padded with `value`
  // without changing any result. `value` is not 0.
  Argument PaddedWith(int value) const;
  // As an input that only the op's gradient reads, and checks.
  Argument ForGradient() const;

  const std::string& name() const { return usual_.name; }
  const std::string& schema() const { return schema_; }

  // Appends its tensors in a call with these attributes.
  void Expand(const Attributes& attributes, std::vector<const Operand*>& operands) const;

 private:
  std::string schema_, length_attribute_;
  int length_ = 1;
  bool (*condition_)(const Attributes&) = nullptr;
  Operand usual_, other_;
};

}  // namespace diffops
