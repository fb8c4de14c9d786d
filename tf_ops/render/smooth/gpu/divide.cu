// Divides pixels among surfaces on the GPU, for `shade(antialias=True)`. A thread takes a pixel to
// find its borders, then a face to sample, and then a pixel again. A warp walks the outline of a
// large face together.
#include "tf_ops/render/common/gpu/face.cuh"
#include "tf_ops/render/smooth/borders-inl.h"
#include "tf_ops/render/smooth/samples-inl.h"

namespace diffops::render::smooth {
namespace {

constexpr int kThreads = kWarp * kWarps;

template <class T>
struct Pixel {
  int image, x, y;
  int64_t p;  // In the batch.
  bool exists;

  __device__ __forceinline__ explicit Pixel(const TiledScene<T>& scene) {
    const auto origin = scene.BlockOrigin();
    const int lane = threadIdx.x % kWarp;
    image = origin.image, y = origin.top + lane / kWarpTileWidth;
    x = origin.left + threadIdx.x / kWarp * kWarpTileWidth + lane % kWarpTileWidth;
    p = image * scene.pixels() + y * scene.width + x, exists = x < scene.width && y < scene.height;
  }
};

static_assert(kWarpTileWidth == 8 && kWarpTileHeight == 4);

// The bits of the tile that holds a pixel.
template <class T>
__device__ __forceinline__ uint32_t& WantedAt(const Scene<T>& scene, const Fragments<T>& out,
                                              int64_t image, unsigned x, unsigned y) {
  return out.wanted[(image * ((scene.height + 3) >> 2) + y / 4) * ((scene.width + 7) >> 3) + x / 8];
}

template <class T>
__device__ __forceinline__ Shares FindBorders(const TiledScene<T>& scene, const Pixel<T>& at,
                                              const Fragments<T>& out) {
  const FaceId id = out.face_ids[at.p] = out.centre_ids[at.p];
  const int face = scene.Checked(id);
  // An id past the last face reports a bad index, whose NaN must show.
  if (face == kNoFace) return {Shares::kAlone, id < 0 ? 0 : kEverySample};
  int others[kDirections];
  bool open = false, differs = false;
  Borders<T> borders;
#pragma unroll
  for (int d = 0; d < kDirections; ++d) {
    const bool inside = unsigned(at.x + StepX(d)) < unsigned(scene.width) &&
                        unsigned(at.y + StepY(d)) < unsigned(scene.height);
    others[d] =
        inside ? scene.Checked(out.centre_ids[at.p + StepX(d) + StepY(d) * scene.width]) : kNoFace;
    open |= inside && others[d] == kNoFace, differs |= others[d] != face;
    borders.SetApart(d, others[d] == kNoFace);
  }
  const Mesh<T> mesh = scene.MeshOf(at.image);
  if (int index[3]; differs && mesh.Indices(face, index)) {
    const Corners<T> corners = LoadCorners(mesh, index);
    const Surface<T> own = scene.SurfaceAt(corners, at.x, at.y);
    const bool thin = IsThin(own, corners.w);
#pragma unroll
    for (int d = 0; d < kDirections; ++d) {
      int theirs[3];
      if (others[d] == face || others[d] == kNoFace || !mesh.Indices(others[d], theirs)) continue;
      const Corners<T> their_corners = LoadCorners(mesh, theirs);
      const Surface<T> other = scene.SurfaceAt(their_corners, at.x + StepX(d), at.y + StepY(d));
      const int common = CommonVertices(index, theirs);
      borders.Add(
          d, true, own, thin, other, IsThin(other, their_corners.w), face < others[d],
          [&](T a, T b) { return Welded(a, b, common >= 1, common >= 2); },
          [&] {
            return common || ShareAPosition(LoadCorners(mesh, index), LoadCorners(mesh, theirs));
          });
    }
  }
  T bytes[kDirections];
  borders.Bytes(bytes);
  const unsigned low = MulAdd(bytes[1], T(256), bytes[0]),
                 high = MulAdd(bytes[3], T(256), bytes[2]);
  const Shares shares = {low | high << 16, open ? 0 : kEverySample};
  out.findings[at.p].Start(shares, {borders.depth, borders.depth_x, borders.depth_y, 0});
  return shares;
}

template <class T>
__global__ void __launch_bounds__(kThreads, sizeof(T) == 4 ? 6 : 1)
    BordersKernel(const __grid_constant__ TiledScene<T> scene, Fragments<T> out) {
  const Pixel<T> at(scene);
  const bool needs = at.exists && NeedsSamples(out.shares[at.p] = FindBorders(scene, at, out));
  const unsigned wanted = __ballot_sync(kAllLanes, needs);
  if (at.exists && threadIdx.x % kWarp == 0) WantedAt(scene, out, at.image, at.x, at.y) = wanted;
}

// Goes through the pixels of a box that need samples, a tile at a time. Most boxes have none.
struct WantedPixels {
  static constexpr int kLargestBox = 256;
  PixelBox box;
  int x = (box.left & -8) - 8, y = box.top & -4;
  unsigned bits = 0;

  template <class T>
  __device__ __forceinline__ bool Next(const Scene<T>& scene, const Fragments<T>& out, int image,
                                       int16_t& column, int16_t& row) {
    while (!bits) {
      if ((x += 8) > box.right) x = box.left & -8, y += 4;
      if (y > box.bottom) return y = box.bottom + 1, false;
      const unsigned columns = 0xff << max(box.left - x, 0) & 0xff >> max(x + 7 - box.right, 0);
      const unsigned rows = ~0u << 8 * max(box.top - y, 0) & ~0u >> 8 * max(y + 3 - box.bottom, 0);
      bits = WantedAt(scene, out, image, x, y) & columns * 0x01010101 & rows;
    }
    const int bit = __ffs(bits) - 1;
    bits &= bits - 1, column = x + bit % 8, row = y + bit / 8;
    return true;
  }
};

// Pixels that need a face's samples. They are few, so a warp gathers them until it has one a lane.
struct Queue {
  struct Entry {
    int face;
    int16_t x, y;
  } entries[2 * kWarp];
};

// The first `faces_per_warp` lanes of a warp have a face each.
template <class T>
__global__ void __launch_bounds__(kThreads)
    SamplesKernel(const __grid_constant__ TiledScene<T> scene, FastDivmod blocks_per_image,
                  int faces_per_warp, Fragments<T> out) {
  __shared__ Queue queues[kWarps];
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  int image = blockIdx.x;
  const int first = (blocks_per_image.Divmod(image) * kWarps + warp) * faces_per_warp;
  const Mesh<T> mesh = scene.MeshOf(image);
  const int64_t start = image * scene.pixels();
  PixelBox box = {0, 0, -1, -1};
  if (int index[3]; lane < faces_per_warp && first + lane < scene.face_count &&
                    mesh.Indices(first + lane, index)) {
    const Bounds<T> b = BoundsOf<T>(LoadCorners(mesh, index), scene.height, scene.width, 0.5);
    if (b.Filled()) box = {int16_t(b.left), int16_t(b.top), int16_t(b.right), int16_t(b.bottom)};
  }
  const int area = (box.right - box.left + 1) * (box.bottom - box.top + 1);
  unsigned large = __ballot_sync(kAllLanes, area > WantedPixels::kLargestBox);

  // The small boxes come first, all at once, and then each large face's outline.
  Queue::Entry* queue = queues[warp].entries;
  int queued = 0, face = first + lane;
  WantedPixels small = {large >> lane & 1 ? PixelBox{0, 0, -1, -1} : box};
  Outline<T> outline;
  bool walks = false;
  while (true) {
    Queue::Entry entry = {face, 0, 0};
    bool visits = !walks && small.Next(scene, out, image, entry.x, entry.y), more = true;
    if (__any_sync(kAllLanes, visits)) {
      // They are queued below.
    } else if (walks && outline.Advance(kWarp)) {
      visits = outline.At(lane, entry.x, entry.y) &&
               NeedsSamples(SharesSoFar(out, start + entry.y * scene.width + entry.x));
    } else if (large) {
      const int owner = __ffs(large) - 1;
      large &= large - 1, walks = true, face = first + owner;
      const auto side = [&](int own) { return int16_t(__shfl_sync(kAllLanes, own, owner)); };
      const PixelBox theirs = {side(box.left), side(box.top), side(box.right), side(box.bottom)};
      outline = Outline<T>(scene.SurfaceAt(LoadFace(mesh, face), theirs.left, theirs.top), theirs);
    } else {
      more = false;
    }
    const unsigned found = __ballot_sync(kAllLanes, visits);
    if (visits) queue[queued + __popc(found & ((1u << lane) - 1))] = entry;
    queued += __popc(found);
    if (queued >= kWarp || (!more && queued)) {
      __syncwarp();
      if (lane < queued) {
        const Queue::Entry own = queue[queued - 1 - lane];
        SampleFace(out, start + own.y * scene.width + own.x, own.face,
                   scene.SurfaceAt(LoadFace(mesh, own.face), own.x, own.y));
      }
      __syncwarp();
      queued = max(queued - kWarp, 0);
    }
    if (!more) return;
  }
}

// By kProbes lanes, which each load one centre's face and then take one probe.
template <class T, class SurfaceOf>
__device__ __forceinline__ void SettleCrowd(const Scene<T>& scene, const Fragments<T>& out,
                                            int64_t p, int x, int y, SurfaceOf surface) {
  const int probe = threadIdx.x % kProbes;
  const unsigned lanes = ((1u << kProbes) - 1) << (threadIdx.x % kWarp - probe);
  const uint64_t key = out.findings[p].keys[probe];
  const FacePlane<T> loaded = PlaneAtCentre(scene, out, p, x, y, probe, surface);
  FacePlane<T> centres[kCentres];
#pragma unroll
  for (int i = 0; i < kCentres; ++i) {
    const auto of = [&](auto value) { return __shfl_sync(lanes, value, i, kProbes); };
    centres[i].face = of(loaded.face), centres[i].fills = of(int{loaded.fills});
    centres[i].depth = of(loaded.depth);
    centres[i].depth_x = of(loaded.depth_x), centres[i].depth_y = of(loaded.depth_y);
  }
  Votes votes;
  votes.Add(probe, key, centres, surface);
#pragma unroll
  for (int step = 1; step < kProbes; step *= 2)
    votes.counts += __shfl_xor_sync(lanes, votes.counts, step);
  if (probe == 0) votes.Settle(out.shares[p]);
}

constexpr int kSettledRows = 4;  // Of each warp.

// Few pixels need settling, so a block first lists those of its tile: the crowded ones from the
// end.
template <class T>
__global__ void __launch_bounds__(kThreads, sizeof(T) == 4 ? 8 : 1)
    SettleKernel(const __grid_constant__ TiledScene<T> scene, Fragments<T> out) {
  constexpr int kPixels = kThreads * kSettledRows;
  __shared__ int16_t list[kPixels];
  __shared__ int counts[2];
  const auto origin = scene.BlockOrigin();
  const auto with_pixel = [&](int i, auto body) {
    const int x = origin.left + i % kWarp, y = origin.top + i / kWarp;
    body(origin.image * scene.pixels() + y * scene.width + x, x, y, [&](int face) {
      return scene.SurfaceAt(LoadFace(scene.MeshOf(origin.image), face), x, y);
    });
  };
  if (threadIdx.x < 2) counts[threadIdx.x] = 0;
  Shares shares[kSettledRows] = {};
#pragma unroll
  for (int n = 0; n < kSettledRows; ++n) {
    with_pixel(n * kThreads + threadIdx.x, [&](int64_t p, int x, int y, auto) {
      if (x < scene.width && y < scene.height) shares[n] = out.shares[p];
    });
  }
  __syncthreads();
#pragma unroll
  for (int n = 0; n < kSettledRows; ++n) {
    if (!NeedsSettling(shares[n])) continue;
    const int place =
        shares[n].IsCrowded() ? kPixels - 1 - atomicAdd(counts + 1, 1) : atomicAdd(counts, 1);
    list[place] = n * kThreads + threadIdx.x;
  }
  __syncthreads();
  // The two kinds start at opposite ends of the block, so that they overlap.
  for (int i = kThreads - 1 - threadIdx.x; i < counts[0]; i += kThreads) {
    with_pixel(list[i], [&](int64_t p, int, int, auto surface) { SettlePixel(out, p, surface); });
  }
  for (int i = threadIdx.x / kProbes; i < counts[1]; i += kThreads / kProbes) {
    with_pixel(list[kPixels - 1 - i], [&](int64_t p, int x, int y, auto surface) {
      SettleCrowd(scene, out, p, x, y, surface);
    });
  }
}

}  // namespace

template <class T>
void DividePixels(const Gpu& gpu, const Scene<T>& whole, const Fragments<T>& out) {
  const TiledScene<T> scene(whole, kWarpTileWidth * kWarps, kWarpTileHeight);
  Launch(gpu, BordersKernel<T>, {scene.tiles, kThreads}, scene, out);
  // Few faces are likely to be large, so they are spread over more warps.
  const int faces_per_warp = std::clamp<int64_t>(scene.batch * scene.face_count / 8192, 1, kWarp);
  const int64_t blocks = CeilDiv(scene.face_count, faces_per_warp * kWarps);
  Launch(gpu, SamplesKernel<T>, {scene.batch * blocks, kThreads}, scene, FastDivmod(blocks),
         faces_per_warp, out);
  const TiledScene<T> settled(whole, kWarp, kWarps * kSettledRows);
  Launch(gpu, SettleKernel<T>, {settled.tiles, kThreads}, settled, out);
}

template void DividePixels(const Gpu&, const Scene<float>&, const Fragments<float>&);
template void DividePixels(const Gpu&, const Scene<double>&, const Fragments<double>&);

}  // namespace diffops::render::smooth
