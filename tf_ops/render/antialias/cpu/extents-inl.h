// The bounding box and least depth of each face of a call, on the CPU.
#if defined(DIFFOPS_RENDER_ANTIALIAS_CPU_EXTENTS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef DIFFOPS_RENDER_ANTIALIAS_CPU_EXTENTS_INL_H_
#undef DIFFOPS_RENDER_ANTIALIAS_CPU_EXTENTS_INL_H_
#else
#define DIFFOPS_RENDER_ANTIALIAS_CPU_EXTENTS_INL_H_
#endif

#include "tf_ops/core/cpu/buffer.h"
#include "tf_ops/render/antialias/antialias.h"
#include "tf_ops/render/antialias/clipping-inl.h"
#include "tf_ops/render/antialias/face_list-inl.h"
#include "tf_ops/render/antialias/scan_lines-inl.h"
#include "tf_ops/render/common/cpu/face_lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace diffops::render::antialias::HWY_NAMESPACE {

// The extents of a call's faces, and the rows that each group of them intervals.
class Extents {
  static constexpr int kGroup = 64;
  struct Rows {
    int16_t top, bottom;
  };

 public:
  template <class T>
  Extents(const Scene<T>& scene, Arena& arena)
      : faces_(scene.vertex_count ? scene.face_count : 0),
        groups_(CeilDiv(faces_, kGroup)),
        extents_(arena.Take<Extent>(scene.batch * faces_)),
        rows_(arena.Take<Rows>(scene.batch * groups_)) {}

  template <class T>
  void Find(const Cpu& cpu, const Scene<T>& scene) const {
    cpu.ParallelRanges(scene.batch * groups_, 64, [&](int64_t group, int64_t end) {
      for (; group < end; ++group) FindGroup(scene, group / groups_, group % groups_);
    });
  }

  // Replaces `found` with the extents that meet rows [top, bottom].
  void InRows(int64_t image, int top, int bottom, PrivateVector<Extent>& found) const {
    found.clear();
    for (int group = 0; group < groups_; ++group) {
      const Rows rows = rows_[image * groups_ + group];
      if (rows.top > bottom || rows.bottom < top) continue;
      for (int face = group * kGroup; face < std::min((group + 1) * kGroup, faces_); ++face) {
        const Extent& extent = extents_[image * faces_ + face];
        if (extent.box.top <= bottom && extent.box.bottom >= top) found.push_back(extent);
      }
    }
  }

 private:
  template <class T>
  void FindGroup(const Scene<T>& scene, int64_t image, int group) const {
    constexpr int kCount = Lanes<T>::kCount;
    const int end = std::min((group + 1) * kGroup, faces_);
    Rows rows = {INT16_MAX, -1};
    for (int first = group * kGroup; first < end; first += kCount) {
      int faces[kCount];
      for (int i = 0; i < kCount; ++i) faces[i] = first + i < end ? first + i : kNoFace;
      const FaceLanes<T> lanes(scene.MeshOf(image), faces);
      const auto bounds = BoundsOf<T>(lanes.corners, scene.height, scene.width, T(0.5));
      T left[kCount], top[kCount], right[kCount], bottom[kCount], near[kCount];
      bounds.left.Store(left), bounds.top.Store(top);
      bounds.right.Store(right), bounds.bottom.Store(bottom);
      DepthRange(lanes.corners).SafeNear().Store(near);
      const uint32_t seen = bounds.Filled().Bits() & lanes.valid;
      for (int i = 0; i < std::min(kCount, end - first); ++i) {
        Extent& extent = extents_[image * faces_ + first + i];
        extent = {{INT16_MAX, INT16_MAX, -1, -1}, 0, first + i};
        if (!(seen >> i & 1)) continue;
        extent.box = {int16_t(left[i]), int16_t(top[i]), int16_t(right[i]), int16_t(bottom[i])};
        extent.near = near[i];
        rows = {std::min(rows.top, extent.box.top), std::max(rows.bottom, extent.box.bottom)};
      }
    }
    rows_[image * groups_ + group] = rows;
  }

  int faces_, groups_;
  Extent* extents_;
  Rows* rows_;
};

}  // namespace diffops::render::antialias::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
