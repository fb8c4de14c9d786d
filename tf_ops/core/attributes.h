// An op's attributes, held as text so that they pass unchanged through XLA.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace diffops {

class Attributes {
 public:
  Attributes() = default;
  // `text` is "name=value;" for each attribute. A list is "1,2,", and a boolean 0 or 1.
  explicit Attributes(std::string text) : text_(std::move(text)) {}
  const std::string& text() const { return text_; }

  void AddString(std::string_view name, std::string_view value);
  void AddInts(std::string_view name, const std::vector<int64_t>& values);
  void AddFloat(std::string_view name, float value);

  std::string_view String(std::string_view name) const;
  std::vector<int64_t> Ints(std::string_view name) const;
  int64_t Int(std::string_view name) const { return Ints(name).at(0); }
  bool Bool(std::string_view name) const { return Int(name) != 0; }
  // The shortest decimal that rounds to the float32, so that 0.1 is exact in float64 too.
  double Float(std::string_view name) const;

 private:
  std::string text_;
};

}  // namespace diffops
