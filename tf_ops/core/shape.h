// Shapes that may be partly unknown, and the matching of them that shape rules are written in.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <ostream>
#include <string_view>
#include <vector>

namespace diffops {

constexpr int64_t kUnknown = -1;

struct Shape {
  std::vector<int64_t> sizes;
  bool has_rank = true;

  static Shape Unknown() { return {{}, false}; }
  int rank() const { return has_rank ? static_cast<int>(sizes.size()) : -1; }
  // Negative axes count from the end.
  int64_t operator[](int axis) const { return sizes[axis < 0 ? rank() + axis : axis]; }
  int64_t elements() const;
};

std::ostream& operator<<(std::ostream& out, const Shape& shape);

// Throws InvalidArgument if `shape` differs from `needed` in anything that is known.
void RequireShape(std::string_view argument, const Shape& shape, const Shape& needed);

// Binds names to sizes, and throws InvalidArgument when two arguments disagree:
//
//   sizes.Match("vertices", shape, {"V", "4"});
//   const int64_t vertex_count = sizes["V"];
//
// Names are not copied, so they must be literals.
class Sizes {
 public:
  using Pattern = std::initializer_list<std::string_view>;

  void Match(std::string_view argument, const Shape& shape, Pattern pattern);

  // As Match, after a batch axis that may be absent or 1.
  void MatchBroadcast(std::string_view argument, const Shape& shape, Pattern pattern);

  // Binds a size that comes from an attribute or from arithmetic.
  void Bind(std::string_view name, int64_t size, std::string_view source);

  void RequireAtMost(std::string_view name, int64_t limit, std::string_view meaning) const;

  // kUnknown if nothing has told.
  int64_t operator[](std::string_view name) const;

  // `sizes`, after the batch axis to which the arguments of MatchBroadcast broadcast.
  Shape Broadcast(std::vector<int64_t> sizes) const;

 private:
  struct Binding {
    std::string_view name, source;
    int64_t size;
  };

  const Binding* Find(std::string_view name) const;
  void MatchAxes(std::string_view argument, const Shape& shape, Pattern pattern, bool broadcast);

  std::vector<Binding> bindings_;
  bool has_batch_ = false, unknown_batch_ = false, unknown_rank_ = false;
};

}  // namespace diffops
