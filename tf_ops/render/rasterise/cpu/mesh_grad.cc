// The gradient to vertices and colours on the CPU, for every call without antialiasing: the exact
// interior term, and an image-space estimate at boundaries (docs/rasterise-gradient.md). A lane
// takes one pixel, and finds all that moves its own face: the interior, and its side of the four
// steps.
#include "tf_ops/core/cpu/simd.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tf_ops/render/rasterise/cpu/mesh_grad.cc"
#include "hwy/foreach_target.h"
#include "tf_ops/render/rasterise/cpu/boundaries-inl.h"

HWY_BEFORE_NAMESPACE();
namespace diffops::render::rasterise::HWY_NAMESPACE {
namespace {

// Works through a band of rows in tiles. Each row of a tile, and of the halo around it, is first
// recorded for its neighbours, and its steps are added once the row below has been.
template <class T, Source kSource, int kChannels>
class BandGradient {
  using V = Lanes<T>;
  using Image = ImageLanes<T, kSource, kChannels>;
  static constexpr bool kHasColors = kSource == Source::kColors;
  static constexpr int kCount = V::kCount, kTileWidth = 256;
  // A tile's columns count from kMargin to its left: a vector of the halo, and room beyond it.
  static constexpr int kMargin = 2 * kCount, kPitch = kTileWidth + 2 * kMargin;
  static constexpr int kOutside = -2;  // In place of a face.
  static constexpr int kPlanes = kHasColors && kChannels ? kChannels : 1;

 public:
  explicit BandGradient(const Image& image) : image_(image), boundaries_(image) {
    if (kHasColors && !kChannels) colors_.resize(3 * ColorColumns() * image.channels());
  }

  void AddRows(int top, int end) {
    const bool has_steps = kSource != Source::kSlopes && image_.io.edges;
    for (left_ = 0, top_ = top; left_ < image_.scene.width; left_ += kTileWidth) {
      width_ = std::min(kTileWidth, image_.scene.width - left_);
      ReadFaces(end);
      for (int y = top - has_steps; y < end + has_steps; ++y) {
        RecordRow(y, y >= top && y < end, has_steps);
        if constexpr (kSource != Source::kSlopes) {
          if (has_steps && y > top) AddSteps(y - 1);
        }
      }
    }
  }

  void Finish() {
    if constexpr (kSource != Source::kSlopes) boundaries_.Flush();
  }

 private:
  // A vector of a row's pixels.
  struct Pixels {
    int column;
    FaceLanes<T> faces;
    Surface<V> surface;
    FragmentGrad<V> grad;

    Pixels() = default;
    DIFFOPS_INLINE Pixels(const BandGradient& band, const int* ids, int column, int y)
        : column(column),
          faces(band.image_.mesh, ids),
          surface(band.image_.centres.SurfaceAt(faces.corners, band.X(column), y)) {}
  };

  // What the neighbours need to know, by column. It is written only where some step may read it.
  struct Row {
    int index[3][kPitch];
    T depth[3][kPitch];  // And its two slopes.
    T reach[kDirections][kPitch], thin[kPitch];
    T color[kPlanes][kPitch], grad[kPlanes][kPitch];
  };

  // The vectors of a row that wait for AddSteps.
  struct Waiting {
    int count;
    Pixels pixels[kTileWidth / kCount + 1];
  };

  DIFFOPS_INLINE int X(int column) const { return left_ + column - kMargin; }
  DIFFOPS_INLINE int* FacesOf(int y) { return faces_[y - top_ + 2]; }
  DIFFOPS_INLINE Row& RowAt(int y) { return rows_[(y + 3) % 3]; }
  DIFFOPS_INLINE int64_t ColorColumns() const {
    return std::min(image_.scene.width, kTileWidth) + 2;
  }

  // For any number of channels.
  DIFFOPS_INLINE T* ColorAt(int column, int y) {
    return colors_.data() +
           ((y + 3) % 3 * ColorColumns() + column - kMargin + 1) * image_.channels();
  }

  void ReadFaces(int end) {
    const Scene<T> scene = image_.scene;
    const int first = std::max(left_ - kMargin, 0), columns = RoundUp(width_, kCount) + 2 * kMargin;
    const int last = std::min(left_ - kMargin + columns, scene.width);
    for (int y = top_ - 2; y < end + 2; ++y) {
      int* __restrict faces = FacesOf(y);
      std::fill_n(faces, columns, kOutside);
      if (y < 0 || y >= scene.height) continue;
      const FaceId* __restrict from = image_.io.face_ids + image_.first_pixel + image_.Pixel(0, y);
      for (int x = first; x < last; ++x) faces[x - left_ + kMargin] = scene.Checked(from[x]);
    }
  }

  // Whether one face, which then cannot be thin, fills a vector and all its neighbours.
  DIFFOPS_INLINE bool IsDeep(int column, int y) {
    const auto filled = [face = FacesOf(y)[column]](const int* faces)
                            HWY_ATTR { return LanesHolding<T>(faces, face) == kEveryLane<T>; };
    return filled(FacesOf(y) + column - 1) && filled(FacesOf(y) + column + 1) &&
           filled(FacesOf(y - 1) + column) && filled(FacesOf(y + 1) + column) &&
           !image_.io.all_thin;
  }

  HWY_NOINLINE void RecordRow(int y, bool is_own_row, bool has_steps) {
    Waiting& waiting = waiting_[y & 1];
    waiting.count = 0;
    const int halo = is_own_row && has_steps ? kCount : 0, end = kMargin + width_;
    for (int column = kMargin - halo; column < end + halo; column += kCount) {
      const IntTag<T> d;
      const auto ids = hn::Max(hn::LoadU(d, FacesOf(y) + column), hn::Set(d, kNoFace));
      if (hn::AllTrue(d, hn::Eq(ids, hn::Set(d, kNoFace)))) continue;
      const bool is_own = is_own_row && column >= kMargin && column < end;
      const bool is_alone = !has_steps || IsDeep(column, y);
      int faces[kCount];
      hn::StoreU(ids, d, faces);
      if (is_alone) {
        V(0).Store(RowAt(y).thin + column);
        if (is_own && kSource != Source::kShaded) AddAlone(faces, column, y);
      } else if constexpr (kSource != Source::kSlopes) {
        Pixels& pixels = *new (waiting.pixels + waiting.count) Pixels(*this, faces, column, y);
        ReadGrad(pixels, y, is_own, true);
        Record(pixels, y);
        waiting.count += is_own;
      }
    }
  }

  // For pixels without steps.
  DIFFOPS_INLINE void AddAlone(const int* faces, int column, int y) {
    Pixels pixels(*this, faces, column, y);
    if constexpr (kSource == Source::kSlopes) {
      V g[6];
      image_.LoadGrad(X(column), y, g);
      image_.AddToVertices(pixels.faces,
                           SlopesGradient(pixels.surface, {g[0], g[1], g[2]}, {g[3], g[4], g[5]}));
    } else {
      ReadGrad(pixels, y, true, false);
      const PixelGradient<kSource, V> gradient(pixels.surface, pixels.grad);
      image_.AddToVertices(pixels.faces, gradient.template Total<false>());
    }
  }

  // Finds the gradient to the fragments. With colours, it also adds to theirs if the pixels are the
  // tile's own, and leaves them for the neighbours if it `records`.
  DIFFOPS_INLINE void ReadGrad(Pixels& pixels, int y, bool is_own, bool records) {
    const int x = X(pixels.column);
    const FaceLanes<T>& faces = pixels.faces;
    FragmentGrad<V>& to = pixels.grad;
    if constexpr (kSource == Source::kFragments) {
      image_.LoadGrad(x, y, to.weights);
      to.depth =
          LoadSome(typename V::Tag(), image_.io.depths + image_.first_pixel + image_.Pixel(x, y),
                   image_.scene.width - x);
    } else if constexpr (kHasColors) {
      const Weights<V> weights = Weights<V>::Of(pixels.surface.beta);
      if (is_own) image_.AddToColors(faces, weights, x, y);
      if constexpr (kChannels > 0) {
        V g[kChannels], colors[kChannels][3];
        image_.LoadGrad(x, y, g), image_.LoadColors(faces, colors);
        to.weights[0] = to.weights[1] = to.weights[2] = V(0);
        for (int c = 0; c < kChannels; ++c) {
          for (int i = 0; i < 3; ++i) to.weights[i] = MulAdd(g[c], colors[c][i], to.weights[i]);
          if (!records) continue;
          weights.Blend(colors[c][0], colors[c][1], colors[c][2])
              .Store(RowAt(y).color[c] + pixels.column);
          g[c].Store(RowAt(y).grad[c] + pixels.column);
        }
      } else {
        const auto dot = [&](int lane, const T* color)
                             HWY_ATTR { return image_.DotGrad(image_.Pixel(x + lane, y), color); };
        image_.CornerLosses(faces, is_own ? faces.valid : 0, dot, to.weights);
        if (records) RecordColors(pixels, weights, y);
      }
    }
  }

  DIFFOPS_INLINE void RecordColors(const Pixels& pixels, Weights<V> weights, int y) {
    const int64_t channels = image_.channels();
    T b1[kCount], b2[kCount];
    weights.b1.Store(b1), weights.b2.Store(b2);
    ForEachBit(pixels.faces.valid, [&](int lane) HWY_ATTR {
      const int column = pixels.column + lane;
      if (column < kMargin - 1 || column > kMargin + width_) return;
      const auto row = [&](int i) {
        return image_.mesh.colors + pixels.faces.Row(i, lane, channels);
      };
      const T *c0 = row(0), *c1 = row(1), *c2 = row(2);
      T* __restrict to = ColorAt(column, y);
      for (int c = 0; c < channels; ++c) {
        to[c] = Weights<T>{b1[lane], b2[lane]}.Blend(c0[c], c1[c], c2[c]);
      }
    });
  }

  DIFFOPS_INLINE void Record(const Pixels& pixels, int y) {
    Row& row = RowAt(y);
    const Surface<V>& s = pixels.surface;
    const int column = pixels.column;
    // A face with a bad index shows nothing.
    ForEachBit(~pixels.faces.valid & kEveryLane<T>,
               [&](int i) { FacesOf(y)[column + i] = std::min(FacesOf(y)[column + i], kNoFace); });
    for (int i = 0; i < 3; ++i) std::copy_n(pixels.faces.index[i], kCount, row.index[i] + column);
    s.depth.Store(row.depth[0] + column);
    s.depth_x.Store(row.depth[1] + column), s.depth_y.Store(row.depth[2] + column);
    DIFFOPS_UNROLL
    for (int d = 0; d < kDirections; ++d) ReachTowards(s, d).Store(row.reach[d] + column);
    Select(image_.Thin(s, pixels.faces), V(1), V(0)).Store(row.thin + column);
  }

  HWY_NOINLINE void AddSteps(int y) {
    const Waiting& waiting = waiting_[y & 1];
    for (int i = 0; i < waiting.count; ++i) {
      const Pixels& pixels = waiting.pixels[i];
      PixelGradient<kSource, V> gradient(pixels.surface, pixels.grad);
      AddStep<0>(pixels, y, gradient), AddStep<1>(pixels, y, gradient);
      AddStep<2>(pixels, y, gradient), AddStep<3>(pixels, y, gradient);
      image_.AddToVertices(pixels.faces, gradient.Total());
    }
  }

  template <int kDirection>
  DIFFOPS_INLINE void AddStep(const Pixels& pixels, int y, PixelGradient<kSource, V>& gradient) {
    const int dx = StepX(kDirection), dy = StepY(kDirection);
    const int column = pixels.column, other = column + dx, x = X(column);
    const Row &own = RowAt(y), &theirs = RowAt(y + dy);
    const int *faces = FacesOf(y) + column, *other_faces = FacesOf(y + dy) + other;
    const Mask<T> thin = V::Load(own.thin + column) > V(0);
    const uint32_t same = EqualLanes<T>(faces, other_faces);
    const uint32_t in_image = pixels.faces.valid & ~LanesHolding<T>(other_faces, kOutside);
    if (!(in_image & (~same | thin.Bits()))) return;

    const int64_t p = image_.Pixel(x, y), q = image_.Pixel(x + dx, y + dy);
    uint32_t counts = in_image;
    ForEachBit(image_.io.steps ? in_image : 0, [&](int i) {
      const int64_t first = image_.first_pixel + i;
      counts ^= uint32_t{!image_.io.Counts(first + p, first + q, dy)} << i;
    });
    const IntTag<T> d;
    const auto of = [&](const int* values) HWY_ATTR { return hn::LoadU(d, values); };
    const auto mask = [&](auto ints) HWY_ATTR { return MaskOfInts<T>(ints); };
    Neighbour<V> neighbour = {Mask<T>::FromBits(in_image), Mask<T>::FromBits(counts),
                              mask(hn::Ge(of(other_faces), hn::Zero(d))),
                              mask(hn::Eq(of(other_faces), of(faces))),
                              mask(hn::Gt(of(other_faces), of(faces)))};
    for (int i = 0; i < 3; ++i) {
      const auto is = [&](int k) HWY_ATTR {
        return hn::Eq(of(pixels.faces.index[i]), of(theirs.index[k] + other));
      };
      neighbour.shares[i] = mask(hn::Or(hn::Or(is(0), is(1)), is(2)));
    }
    const auto read = [&](const T* values) HWY_ATTR { return V::Load(values + other); };
    neighbour.profile = ProfileTowards(kDirection ^ 1, read(theirs.depth[0]), read(theirs.depth[1]),
                                       read(theirs.depth[2]), read(theirs.reach[kDirection ^ 1]),
                                       read(theirs.thin) > V(0));

    const auto jump = [&](Mask<T> lanes) HWY_ATTR {
      if constexpr (kHasColors && kChannels > 0) {
        V sum(0);
        for (int c = 0; c < kChannels; ++c) {
          sum = MulAdd(V::Load(own.grad[c] + column) + read(theirs.grad[c]),
                       V::Load(own.color[c] + column) - read(theirs.color[c]), sum);
        }
        return V(0.5f) * sum;
      } else if constexpr (kHasColors) {
        return GatherLanes<T>(lanes.Bits(), [&](int i) HWY_ATTR {
          return JumpOfColors(ColorAt(column + i, y), ColorAt(other + i, y + dy), p + i, q + i);
        });
      } else {
        return image_.ShadedJumps(p, q, kDirection, lanes.Bits());
      }
    };
    const Mask<T> hard =
        gradient.AddStep(kDirection, pixels.faces.corners.w,
                         V::Load(own.reach[kDirection] + column), thin, neighbour, jump);
    ForEachBit(hard.Bits(), [&](int i) HWY_ATTR {
      boundaries_.Add(x + i, y, kDirection, faces[i], other_faces[i]);
    });
  }

  DIFFOPS_INLINE T JumpOfColors(const T* own, const T* other, int64_t p, int64_t q) const {
    const int64_t channels = image_.channels();
    const T *own_grad = image_.grad + p * channels, *other_grad = image_.grad + q * channels;
    V sums(0);
    for (int64_t c = 0; c < channels; c += kCount) {
      const auto of = [&](const T* row) HWY_ATTR {
        return V(LoadSome(typename V::Tag(), row + c, channels - c));
      };
      sums = MulAdd(of(own_grad) + of(other_grad), of(own) - of(other), sums);
    }
    return T(0.5) * sums.Sum();
  }

  const Image& image_;
  Boundaries<T, kSource, kChannels> boundaries_;
  int left_, top_, width_;  // Of the tile.
  int faces_[kBandHeight + 4][kPitch];
  Row rows_[3];
  Waiting waiting_[2];
  PrivateVector<T> colors_;
};

template <class T, Source kSource, int kChannels>
void SumImages(const Cpu& cpu, const Scene<T>& scene, const MeshGradients<T>& io) {
  Arena arena(cpu.scratch);
  const PartialSums<T> sums(scene, io, arena);
  const Centres<T> centres(scene);
  sums.Run(cpu, [&](int64_t number, int part, TaskSums<T>& task) HWY_ATTR {
    const ImageLanes<T, kSource, kChannels> image = {scene, io, centres, number, task};
    BandGradient<T, kSource, kChannels> gradient(image);
    sums.ForEachBand(part, scene.height, [&](int top, int end) { gradient.AddRows(top, end); });
    gradient.Finish();
  });
}

template <class T>
void MeshGradOfImages(const Cpu& cpu, const Scene<T>& scene, const MeshGradients<T>& io) {
  switch (io.source) {
    case Source::kColors:
      return WithConstant<1, 3, 4>(scene.channels, [&](auto known) {
        SumImages<T, Source::kColors, known>(cpu, scene, io);
      });
    case Source::kFragments:
      return SumImages<T, Source::kFragments, 3>(cpu, scene, io);
    case Source::kSlopes:
      return SumImages<T, Source::kSlopes, 6>(cpu, scene, io);
    case Source::kShaded:
      return SumImages<T, Source::kShaded, 0>(cpu, scene, io);
  }
}

}  // namespace
}  // namespace diffops::render::rasterise::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace diffops::render::rasterise {

template <class T>
int64_t MeshGradScratch(const Cpu&, const Scene<T>& scene, const MeshOutputs<T>& io) {
  Arena arena(nullptr);
  PartialSums<T>(scene, io, arena);
  return arena.bytes();
}

template <class T>
void MeshGrad(const Cpu& cpu, const Scene<T>& scene, const MeshGradients<T>& io) {
  DIFFOPS_DISPATCH(MeshGradOfImages<T>)(cpu, scene, io);
}

template int64_t MeshGradScratch(const Cpu&, const Scene<float>&, const MeshOutputs<float>&);
template int64_t MeshGradScratch(const Cpu&, const Scene<double>&, const MeshOutputs<double>&);
template void MeshGrad(const Cpu&, const Scene<float>&, const MeshGradients<float>&);
template void MeshGrad(const Cpu&, const Scene<double>&, const MeshGradients<double>&);

}  // namespace diffops::render::rasterise
#endif
