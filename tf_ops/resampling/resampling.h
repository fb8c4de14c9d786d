// Samples of an image or a volume, each kept apart: the one problem behind grid_sample and the
// columns of DCNv2, and its kernels. docs/grid-sample.md and docs/dcnv2.md state the conventions.
//
// A *site* is a pixel of the output. It has a *point* for each tap of each group of channels, which
// for grid_sample makes one. Sites and points are counted through the batch.
#pragma once

#include <cstdint>
#include <functional>

#include "tf_ops/core/device.h"
#include "tf_ops/core/fast_divmod.h"
#include "tf_ops/core/half.h"

namespace diffops::resampling {

constexpr int kMaxSide = 1 << 23;  // float32 counts half pixels exactly up to here.
constexpr int kMaxChannels = 1 << 27;
constexpr int kMaxCount = 1 << 30;  // An example's pixels, a site's numbers, all rows of sites.

enum class Mode { kBilinear, kNearest, kBicubic };
enum class Padding { kZeros, kBorder, kReflection };
// What -1 and 1 stand for, unless positions are in pixels.
enum class Units { kPixels, kOuterEdges, kOuterCentres };

// A position p is at (p + lead) * scale + shift pixels. Reflections repeat [low, low + span].
template <class A>
struct Frame {
  A lead, scale, shift, last, low, span;

  Frame() = default;
  Frame(int size, Units units) {
    const bool pixels = units == Units::kPixels, edges = units == Units::kOuterEdges;
    last = size - 1, shift = low = edges ? -0.5 : 0, span = size - !edges;
    lead = !pixels, scale = pixels ? 1 : span / 2;
  }
};

// Along one axis, a tap lies at site * stride + tap * dilation - padding.
struct Window {
  int taps = 1, stride = 1, dilation = 1, padding = 0;

  DIFFOPS_INLINE int Centre(int site, int tap) const {
    return site * stride + tap * dilation - padding;
  }
};

struct Resampling {
  int64_t batch;
  int axes, sizes[3], channels;  // Sizes are in the order x, y, z.
  int rows, columns;             // Of an example's sites.
  Mode mode = Mode::kBilinear;
  Padding padding = Padding::kZeros;
  Units units = Units::kPixels;

  // With windows, positions are offsets in the order y, x. A site's samples then lie as
  // [groups of the product, taps, their channels].
  bool windowed = false;
  Window windows[2];
  int groups = 1, product_channels = 1;

  DIFFOPS_INLINE int taps() const { return windows[0].taps * windows[1].taps; }
  DIFFOPS_INLINE int pixels() const { return sizes[0] * sizes[1] * sizes[2]; }
  DIFFOPS_INLINE int site_size() const { return taps() * channels; }
  int64_t sites() const { return batch * rows * columns; }
  int64_t image_size() const { return batch * pixels() * channels; }
};

// Where a tap's sample of a channel lies among its site's.
class SampleOrder {
 public:
  explicit SampleOrder(const Resampling& s) : by_run_(s.product_channels), taps_(s.taps()) {}

  DIFFOPS_INLINE int operator()(int tap, int channel) const {
    const int within = by_run_.Divmod(channel);
    return (channel * taps_ + tap) * by_run_.value() + within;
  }

 private:
  FastDivmod by_run_;
  int taps_;
};

// The sites from `first` on.
struct Part {
  int64_t first, count;
};

template <class T>
struct Inputs {
  const T* images;
  const Wide<T>*positions, *mask;  // The mask may be null.
};

// Any may be null.
template <class T>
struct Gradients {
  T* images;
  Wide<T>*positions, *mask;
};

// The gradient to the samples, in parts of `part_size` sites. `find` may be called twice for a
// part. If there is a `use`, the samples themselves overwrite their gradient, and are passed to it.
template <class T>
struct SamplesGrad {
  int64_t part_size;
  std::function<T*(Part)> find;
  std::function<void(Part)> use;
};

template <class Body>
void ForEachPart(const Resampling& s, int64_t size, Body body) {
  for (int64_t first = 0; first < s.sites(); first += size) {
    body(Part{first, std::min(size, s.sites() - first)});
  }
}

// Calls body(axes, pixels along each axis, windowed), all as constants.
template <class Body>
void WithStencil(const Resampling& s, Body body) {
  const std::integral_constant<int, 2> two;
  if (s.windowed) return body(two, two, std::true_type());
  if (s.axes == 3) return body(std::integral_constant<int, 3>(), two, std::false_type());
  if (s.mode == Mode::kBicubic)
    return body(two, std::integral_constant<int, 4>(), std::false_type());
  body(two, two, std::false_type());
}

// Each is defined for every floating-point type. `samples` are the part's own.
#define DIFFOPS_DECLARE_KERNELS(Device)                                               \
  template <class T>                                                                  \
  void Sample(const Device&, const Resampling&, Inputs<T>, Part, T* samples);         \
  template <class T>                                                                  \
  int64_t ImageGradScratch(const Device&, const Resampling&);                         \
  template <class T>                                                                  \
  void SampleGrad(const Device&, const Resampling&, Inputs<T>, const SamplesGrad<T>&, \
                  Gradients<T>);
DIFFOPS_DECLARE_KERNELS(Cpu)
DIFFOPS_DECLARE_KERNELS(Gpu)
#undef DIFFOPS_DECLARE_KERNELS

}  // namespace diffops::resampling
