// Shares the CPU's backward pass among threads without atomics. The division depends on shapes
// alone, so the result is the same bit for bit on any number of threads.
#pragma once

#include <algorithm>

#include "tf_ops/core/cpu/subtotals.h"
#include "tf_ops/core/device.h"
#include "tf_ops/render/common/scene.h"

namespace diffops::render {

// An image's bands of this many rows go to its parts round-robin.
constexpr int kBandHeight = 16;

// Where a task adds the gradients of its current image.
template <class T>
class TaskSums {
 public:
  T *vertices = nullptr, *colors = nullptr;

  TaskSums(int coordinates, int64_t channels) : coordinates_(coordinates), channels_(channels) {}

  // Follows the adding of `count` items' terms. vertex_of(item, corner) is where they went.
  template <class VertexOf>
  DIFFOPS_INLINE void Added(int64_t count, VertexOf vertex_of) {
    const int64_t first = items_;
    ForEachSubtotalItem(first, items_ += count, [&](int64_t item) {
      for (int corner = 0; corner < 3; ++corner) {
        const int64_t vertex = vertex_of(item - first, corner);
        subtotals_.Take(vertices + vertex * coordinates_, coordinates_);
        subtotals_.Take(colors + vertex * channels_, channels_);
      }
    });
  }

  void Finish() { subtotals_.AddBack(); }

 private:
  const int64_t coordinates_, channels_;
  int64_t items_ = 0;
  Subtotals<T> subtotals_;
};

// A task is one part of each image in a group. It adds straight into the output where no other
// task can, and otherwise into a copy of its own. The copies are added in order at the end.
template <class T>
class PartialSums {
 public:
  PartialSums(const Scene<T>& scene, const MeshOutputs<T>& io, Arena& arena)
      : batch_(scene.batch), io_(io) {
    if (batch_ == 0) return;
    constexpr int64_t kEnoughTasks = 32, kSmallestTask = 4096;
    const int64_t vertices = std::max(scene.vertex_count, 1);
    const int64_t work = scene.batch * scene.pixels();
    const int64_t coordinates = coordinates_ = io.vertex_elements ? 4 : 0;
    const int64_t channels = channels_ = io.color_elements ? scene.channels : 0;
    const bool shared =
        (coordinates && !scene.vertices.stride) || (channels && !scene.colors.stride);

    // Copies must cost little beside the pixels' work, and fit the promised memory.
    const int64_t copy_bytes =
        std::max<int64_t>(vertices * (coordinates + channels), 1) * sizeof(T);
    const int64_t allowed =
        16 * scene.pixels() + (64 + 24 * (4 + channels)) * int64_t{scene.face_count};
    const int64_t copies = std::min(std::max<int64_t>(work / (2 * vertices), 4),
                                    std::min(batch_, kEnoughTasks) * allowed / copy_bytes + 1);
    const int64_t tasks = std::clamp<int64_t>(work / kSmallestTask, 1, kEnoughTasks);
    images_per_group_ = CeilDiv(batch_, shared ? std::min(tasks, copies) : tasks);
    groups_ = CeilDiv(batch_, images_per_group_);
    parts_ = std::clamp<int64_t>(std::min(tasks, copies) / batch_, 1,
                                 std::max(CeilDiv(scene.height, kBandHeight), 1));
    vertices_ = Output(io.vertices, coordinates * scene.vertex_count, scene.vertices.stride, arena);
    colors_ = Output(io.colors, channels * scene.vertex_count, scene.colors.stride, arena);
  }

  // Calls body(first row, end row) for each band of a part.
  template <class Body>
  void ForEachBand(int part, int height, Body body) const {
    for (int y = part * kBandHeight; y < height; y += parts_ * kBandHeight) {
      body(y, std::min(y + kBandHeight, height));
    }
  }

  // Calls add(image, part, TaskSums&) for each part of each image, then sums up.
  template <class Add>
  void Run(const Cpu& cpu, Add add) const {
    if (batch_ == 0) {
      std::fill_n(io_.vertices, io_.vertex_elements, T(0));
      std::fill_n(io_.colors, io_.color_elements, T(0));
      return;
    }
    cpu.ParallelFor(groups_ * parts_, [&](int64_t task) {
      const int64_t group = task / parts_, first = group * images_per_group_;
      const int part = task % parts_;
      TaskSums<T> own(coordinates_, channels_);
      for (int64_t image = first; image < std::min(first + images_per_group_, batch_); ++image) {
        const auto prepare = [&](const Sums& sums) {
          T* to = sums.shared ? sums.Copy(0, task) : sums.Copy(image, part);
          if (!sums.shared || image == first) std::fill_n(to, sums.size, T(0));
          return to;
        };
        own.vertices = prepare(vertices_), own.colors = prepare(colors_);
        add(image, part, own);
      }
      own.Finish();
    });
    AddCopies(cpu, vertices_), AddCopies(cpu, colors_);
  }

 private:
  struct Sums {
    T *output, *extra;
    int64_t size, copies;  // Of one mesh. The first copy is the output itself.
    bool shared;           // By all images.

    T* Copy(int64_t mesh, int64_t copy) const {
      return copy ? extra + (mesh * (copies - 1) + copy - 1) * size : output + mesh * size;
    }
  };

  void AddCopies(const Cpu& cpu, const Sums& sums) const {
    if (sums.copies <= 1) return;
    const int64_t count = (sums.shared ? 1 : batch_) * sums.size;
    cpu.ParallelRanges(count, (1 << 17) / sums.copies, [&](int64_t at, int64_t end) {
      for (int64_t length; at < end; at += length) {
        const int64_t mesh = at / sums.size, first = at % sums.size;
        length = std::min(sums.size - first, end - at);
        T* __restrict to = sums.Copy(mesh, 0) + first;
        for (int64_t copy = 1; copy < sums.copies; ++copy) {
          const T* __restrict from = sums.Copy(mesh, copy) + first;
          for (int64_t i = 0; i < length; ++i) to[i] += from[i];
        }
      }
    });
  }

  Sums Output(T* output, int64_t size, int64_t stride, Arena& arena) const {
    const bool shared = stride == 0;
    const int64_t copies = shared ? groups_ * parts_ : parts_;
    return {output, arena.Take<T>((shared ? 1 : batch_) * (copies - 1) * size), size, copies,
            shared};
  }

  int64_t batch_, images_per_group_ = 0, groups_ = 0;
  MeshOutputs<T> io_;
  int parts_ = 0, coordinates_ = 0, channels_ = 0;
  Sums vertices_ = {}, colors_ = {};
};

}  // namespace diffops::render
