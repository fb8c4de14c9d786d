// DCNv2 on either device: the samples of some sites become the columns of a product with the kernel
// (im2col). The backward pass takes the samples again, so none are kept in between.
#pragma once

#include "tf_ops/resampling/arrays.h"
#include "tf_ops/resampling/resampling.h"

namespace diffops::resampling {

template <class Device, class T>
class Convolution {
  using Product = inner_product::Product;
  static constexpr bool kOnGpu = std::is_same_v<Device, Gpu>;

 public:
  // Lays out the device's scratch, or only measures it if that is null.
  Convolution(const Device& device, const Resampling& s, int groups, int filters, bool backward)
      : device_(device), sampler_(device), s_(s), groups_(groups), filters_(filters) {
    // A part starts at a multiple of 8 sites, which keeps its outputs aligned. With groups, a
    // third of the room may go to a copy of one of them.
    const int64_t room = (kOnGpu ? 256 << 20 : 16 << 20) / sizeof(T) * 2 / (groups > 1 ? 3 : 2);
    const int64_t most = std::max<int64_t>(room / std::max({s.site_size(), filters, 1}) / 8 * 8, 8);
    parts_ = std::max<int64_t>(CeilDiv(s.sites(), most), 1);
    part_size_ = RoundUp(std::max<int64_t>(CeilDiv(s.sites(), parts_), 1), 8);
    int64_t for_products = 0;
    for (const int64_t sites : {part_size_, s.sites() % part_size_}) {
      for (const Product& p : {Forward(sites), ToColumns(sites), ToKernel(sites)}) {
        for_products = std::max(for_products, inner_product::ProductScratch<T>(device, p));
      }
    }
    Arena arena(device.scratch);
    arena.Take<char>(for_products);
    columns_ = arena.Take<T>(part_size_ * s.site_size());
    const int64_t depth = s.site_size() / groups, each = filters / groups;
    const int64_t sizes[] = {part_size_ * depth, depth * each, part_size_ * each};
    for (int i = 0; i < 3; ++i) of_a_group_[i] = arena.Take<T>(groups > 1 ? sizes[i] : 0);
    kernel_sums_ = arena.Take<Wide<T>>(backward && parts_ > 1 ? KernelSize() : 0);
    sampler_.scratch = arena.Take<char>(backward ? ImageGradScratch<T>(device, s) : 0);
    bytes_ = arena.bytes();
  }

  int64_t bytes() const { return bytes_; }

  void Run(Inputs<T> in, const T* kernel, activation::Epilogue<T> epilogue, T* output) const {
    ForEachPart(s_, part_size_, [&](Part part) {
      Sample(device_, s_, in, part, columns_);
      T* result = output + part.first * filters_;
      Multiply(Forward(part.count), {columns_, kernel, epilogue, result},
               {kColumns, kKernel, kOutput});
    });
  }

  void RunGrad(Inputs<T> in, const T* kernel, const T* grad, Gradients<T> to, T* to_kernel) const {
    const auto find = [&](Part part) {
      Multiply(ToColumns(part.count), {grad + part.first * filters_, kernel, {}, columns_},
               {kOutput, kKernel, kColumns});
      return columns_;
    };
    const auto use = [&](Part part) {
      Multiply(ToKernel(part.count), {columns_, grad + part.first * filters_, {}, to_kernel},
               {kColumns, kOutput, kKernel});
      if (parts_ > 1) Accumulate(device_, to_kernel, KernelSize(), part.first == 0, kernel_sums_);
    };
    SampleGrad<T>(sampler_, s_, in, {part_size_, find, use}, to);
    if (s_.sites() == 0) use({0, 0});
    if (parts_ > 1) Round(device_, kernel_sums_, KernelSize(), to_kernel);
  }

 private:
  enum Matrix { kColumns, kKernel, kOutput };

  int Depth() const { return s_.site_size() / groups_; }
  int64_t KernelSize() const { return int64_t{Depth()} * filters_; }

  // One group's three products.
  Product Forward(int sites) const { return {sites, filters_ / groups_, Depth(), false, false}; }
  Product ToColumns(int sites) const { return {sites, Depth(), filters_ / groups_, false, true}; }
  Product ToKernel(int sites) const { return {Depth(), filters_ / groups_, sites, true, false}; }

  // `matrices` names the left operand, the right one and the result.
  void Multiply(const Product& p, inner_product::Operands<T> all,
                const Matrix (&matrices)[3]) const {
    if (groups_ == 1) return inner_product::Multiply(device_, p, all);
    bool done = p.rows == 0 || p.columns == 0;
    if constexpr (kOnGpu)
      done = done || TryGroupsAtOnce(device_, p, groups_, all.left, all.right, all.result);
    for (int64_t g = 0; g < groups_ && !done; ++g) {
      const auto dense = [&](const T* from, int64_t rows, int64_t columns, bool transposed,
                             Matrix name) {
        if (transposed) std::swap(rows, columns);
        CopyRows(device_, rows, columns, from + g * columns, groups_ * columns, of_a_group_[name],
                 columns);
        return of_a_group_[name];
      };
      T* result = of_a_group_[matrices[2]];
      inner_product::Multiply<T>(
          device_, p,
          {dense(all.left, p.rows, p.depth, p.left_transposed, matrices[0]),
           dense(all.right, p.depth, p.columns, p.right_transposed, matrices[1]),
           {},
           result});
      CopyRows(device_, p.rows, p.columns, result, p.columns, all.result + g * p.columns,
               groups_ * p.columns);
    }
    if (all.epilogue.bias || all.epilogue.activation != activation::Activation::kLinear) {
      Activate(device_, all.epilogue, p.rows, filters_, all.result, all.result);
    }
  }

  Device device_, sampler_;
  Resampling s_;
  int groups_, filters_;
  int64_t parts_, part_size_, bytes_;
  T *columns_, *of_a_group_[3];
  Wide<T>* kernel_sums_;
};

}  // namespace diffops::resampling
