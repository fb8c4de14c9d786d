// Places an item's taps on the CPU, and writes their gradients. Vectors run along the points.
#if defined(DIFFOPS_SAMPLING_CPU_ITEM_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef DIFFOPS_SAMPLING_CPU_ITEM_INL_H_
#undef DIFFOPS_SAMPLING_CPU_ITEM_INL_H_
#else
#define DIFFOPS_SAMPLING_CPU_ITEM_INL_H_
#endif

#include <algorithm>
#include <limits>

#include "tf_ops/core/cpu/buffer.h"
#include "tf_ops/core/cpu/floats-inl.h"
#include "tf_ops/sampling/cpu/slice_part.h"
#include "tf_ops/sampling/levels.h"
#include "tf_ops/sampling/taps-inl.h"

HWY_BEFORE_NAMESPACE();
namespace diffops::sampling::HWY_NAMESPACE {

template <class T>
DIFFOPS_INLINE void Read(Numbers numbers, int64_t first, int count, Wide<T>* to) {
  if (sizeof(T) == 2 && numbers.narrow)
    return Convert(static_cast<const T*>(numbers.data) + first, count, to);
  Convert(static_cast<const Wide<T>*>(numbers.data) + first, count, to);
}

template <class T>
DIFFOPS_INLINE void Write(const Wide<T>* from, int count, Numbers numbers, int64_t first) {
  if (sizeof(T) == 2 && numbers.narrow)
    return Convert(from, count, static_cast<T*>(numbers.data) + first);
  Convert(from, count, static_cast<Wide<T>*>(numbers.data) + first);
}

DIFFOPS_INLINE void PrefetchRow(const void* table, int64_t row, int64_t row_bytes) {
  for (int at = 0; at < std::min<int64_t>(row_bytes, 256); at += 64) {
    __builtin_prefetch(static_cast<const char*>(table) + row * row_bytes + at);
  }
}

// `logits` has room for a vector past the end.
template <class A>
DIFFOPS_INLINE void Softmax(A* logits, int count) {
  using V = Lanes<A>;
  V greatest(-std::numeric_limits<A>::infinity()), total(0);
  if (count % V::kCount) greatest.Store(logits + count);
  for (int i = 0; i < count; i += V::kCount) greatest = Max(greatest, V::Load(logits + i));
  greatest = hn::MaxOfLanes(typename V::Tag(), greatest.raw);
  for (int i = 0; i < count; i += V::kCount) {
    const V term = ExpOfNegative(V::Load(logits + i) - greatest);
    term.Store(logits + i);
    total = total + term;
  }
  const V scale(1 / total.Sum());
  for (int i = 0; i < count; i += V::kCount) (V::Load(logits + i) * scale).Store(logits + i);
}

// The taps of one item at a time, placed a vector of points at once.
template <class T>
class Item {
  using A = Wide<T>;
  using V = Lanes<A>;
  using IntTag = hn::Rebind<int32_t, typename V::Tag>;

 public:
  const Sampling& s;
  const int padded;  // Points, up to whole vectors.
  int64_t index;
  PrivateVector<A> weights;

  Item(const Sampling& s, const Level* levels, SamplingInputs<T> in, SlicePart part = {})
      : s(s),
        padded(CeilDiv(s.points, V::kCount) * V::kCount),
        weights(padded + V::kCount),
        levels_(levels),
        in_(in),
        positions_(2 * padded),
        blocks_(padded / V::kCount) {
    for (int p = 0, level = 0; p < s.points; ++p) {
      const Frames<A> frames(s, levels[level = LevelOf(levels, p, level)], p);
      Block& block = blocks_[p / V::kCount];
      const int i = p % V::kCount;
      for (int axis = 0; axis < 2; ++axis) {
        const Frame<A>& frame = axis ? frames.y : frames.x;
        block.scale[axis][i] = frame.scale, block.shift[axis][i] = frame.shift,
        block.size[axis][i] = frame.size;
      }
      block.start[i] = frames.start, block.width[i] = frames.width;
      const auto [first, end] = part.Of(levels[level].end() - levels[level].start);
      block.first[i] = frames.start + first, block.end[i] = frames.start + end;
    }
  }

  // `outputs` is the output or its gradient.
  DIFFOPS_INLINE void Load(const Slice& slice, int rank, const T* outputs) {
    const int64_t soon = Soon(slice, rank);
    PrefetchRow(in_.positions.data, soon, 2 * s.points * (in_.positions.narrow ? 2 : sizeof(A)));
    PrefetchRow(in_.weights.data, soon, s.points * (in_.weights.narrow ? 2 : sizeof(A)));
    PrefetchRow(outputs, soon, s.channels * sizeof(T));
    const Query query = QueryAt(s, levels_, rank);
    index = slice.Item(s, query.index);
    Read<T>(in_.positions, 2 * index * s.points, 2 * s.points, positions_.data());
    Read<T>(in_.weights, index * s.points, s.points, weights.data());
    if (s.softmax) Softmax(weights.data(), s.points);
    for (int p = 0; p < s.points; p += V::kCount) {
      Block& block = blocks_[p / V::kCount];
      V x, y;
      hn::LoadInterleaved2(typename V::Tag(), &positions_[2 * p], x.raw, y.raw);
      const Tap<V> tap = {{block.FrameOf(0), x, V(query.x), s.discrete},
                          {block.FrameOf(1), y, V(query.y), s.discrete}};
      tap.x.fraction.Store(block.right), tap.y.fraction.Store(block.down);
      const IntTag d;
      DIFFOPS_UNROLL
      for (int k = 0; k < 4; ++k) {
        const auto row = hn::MulAdd(ToInts(tap.y.pixel[k / 2]), hn::LoadU(d, block.width),
                                    hn::LoadU(d, block.start));
        hn::StoreU(hn::Add(row, ToInts(tap.x.pixel[k % 2])), d, block.pixel[k]);
        tap.Share(k, V::Load(&weights[p])).Store(block.share[k]);
        block.inside[k] = tap.Inside(k).Bits();
      }
    }
  }

  // Whether an item has a corner on a row of the part. It costs a fraction of Load.
  DIFFOPS_INLINE bool NearPart(const Slice& slice, int rank) {
    PrefetchRow(in_.positions.data, Soon(slice, rank),
                2 * s.points * (in_.positions.narrow ? 2 : sizeof(A)));
    const Query query = QueryAt(s, levels_, rank);
    Read<T>(in_.positions, 2 * slice.Item(s, query.index) * s.points, 2 * s.points,
            positions_.data());
    const IntTag d;
    for (int p = 0; p < s.points; p += V::kCount) {
      const Block& block = blocks_[p / V::kCount];
      V x, y;
      hn::LoadInterleaved2(typename V::Tag(), &positions_[2 * p], x.raw, y.raw);
      const Span<V> rows = {block.FrameOf(1), y, V(query.y), s.discrete};
      const auto width = hn::LoadU(d, block.width), start = hn::LoadU(d, block.start);
      const auto top = hn::MulAdd(ToInts(rows.pixel[0]), width, start);
      const auto bottom = hn::MulAdd(ToInts(rows.pixel[1]), width, hn::Add(start, width));
      if (!hn::AllFalse(d, hn::And(hn::Lt(top, hn::LoadU(d, block.end)),
                                   hn::Gt(bottom, hn::LoadU(d, block.first)))))
        return true;
    }
    return false;
  }

  // From here on, corners on the pixels of other parts count as outside.
  DIFFOPS_INLINE void KeepToPart() {
    const IntTag d;
    for (Block& block : blocks_) {
      for (int k = 0; k < 4; ++k) {
        const auto pixel = hn::LoadU(d, block.pixel[k]);
        block.inside[k] &= LaneBits(d, hn::And(hn::Ge(pixel, hn::LoadU(d, block.first)),
                                               hn::Lt(pixel, hn::LoadU(d, block.end))));
      }
    }
  }

  struct Corner {
    int pixel;  // May be loaded even if it is outside.
    A share;
    bool inside;
  };

  // Calls body(point, corner) for each point, where corner(k) describes its corner k.
  template <class Body>
  DIFFOPS_INLINE void ForEachTap(Body body) const {
    for (int first = 0; first < s.points; first += V::kCount) {
      const Block& block = blocks_[first / V::kCount];
      for (int i = 0, count = std::min(V::kCount, s.points - first); i < count; ++i) {
        body(first + i, [&](int k) HWY_ATTR {
          return Corner{block.pixel[k][i], block.share[k][i], bool(block.inside[k] >> i & 1)};
        });
      }
    }
  }

  // Writes the gradients to positions and weights. `dots` is [4 corners, padded points, 4 parts].
  DIFFOPS_INLINE void WritePointGradients(const A* dots, A* grad_weights,
                                          const SamplingGradients<T>& out) {
    const typename V::Tag d;
    V mean(0);
    for (int p = 0; p < s.points; p += V::kCount) {
      const Block& block = blocks_[p / V::kCount];
      V dot[4], part[4];
      for (int k = 0; k < 4; ++k) {
        hn::LoadInterleaved4(d, dots + 4 * (int64_t{k} * padded + p), part[0].raw, part[1].raw,
                             part[2].raw, part[3].raw);
        dot[k] = Select(Mask<A>::FromBits(block.inside[k]),
                        (part[0] + part[1]) + (part[2] + part[3]), V(0));
      }
      const V weight = LoadWide(&weights[p], s.points - p);
      const TapGradient<V> found(dot, V::Load(block.right), V::Load(block.down),
                                 V::Load(block.scale[0]), V::Load(block.scale[1]), weight,
                                 s.discrete);
      hn::StoreInterleaved2(found.x.raw, found.y.raw, d, &positions_[2 * p]);
      found.weight.Store(grad_weights + p);
      mean = MulAdd(weight, found.weight, mean);
    }
    mean = V(mean.Sum());
    for (int p = 0; s.softmax && p < s.points; p += V::kCount) {
      (V::Load(&weights[p]) * (V::Load(grad_weights + p) - mean)).Store(grad_weights + p);
    }
    Write<T>(positions_.data(), 2 * s.points, out.positions, 2 * index * s.points);
    Write<T>(grad_weights, s.points, out.weights, index * s.points);
  }

 private:
  // A vector of points: their frames, and then their taps. Unused lanes lie on an empty level.
  struct alignas(64) Block {
    A scale[2][V::kCount], shift[2][V::kCount], size[2][V::kCount];
    int32_t start[V::kCount], width[V::kCount];
    int32_t first[V::kCount], end[V::kCount];  // The part's pixels.
    A share[4][V::kCount], right[V::kCount], down[V::kCount];
    int32_t pixel[4][V::kCount];
    uint32_t inside[4];

    DIFFOPS_INLINE Frame<V> FrameOf(int axis) const {
      return {V::Load(scale[axis]), V::Load(shift[axis]), V::Load(size[axis])};
    }
  };

  // The item to fetch ahead. The queries of levels.h jump about in memory, which the processor does
  // not foresee.
  DIFFOPS_INLINE int64_t Soon(const Slice& slice, int rank) const {
    return slice.Item(s, QueryAt(s, levels_, std::min(rank + 4, s.queries - 1)).index);
  }

  const Level* levels_;
  SamplingInputs<T> in_;
  PrivateVector<A> positions_;
  PrivateVector<Block> blocks_;
};

}  // namespace diffops::sampling::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
