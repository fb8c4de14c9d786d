#include "tf_ops/all_ops.h"

namespace diffops {

// Each family defines one of these in its ops.cc.
namespace activation {
std::vector<Op> Ops();
}
namespace conv1d {
std::vector<Op> Ops();
}
namespace inner_product {
std::vector<Op> Ops();
}
namespace render::antialias {
std::vector<Op> Ops();
}
namespace render::dirt {
std::vector<Op> Ops();
}
namespace render::rasterise {
std::vector<Op> Ops();
}
namespace render::smooth {
std::vector<Op> Ops();
}
namespace render::stages {
std::vector<Op> Ops();
}
namespace render::texture {
std::vector<Op> Ops();
}
namespace resampling {
std::vector<Op> Ops();
}
namespace sampling {
std::vector<Op> Ops();
}

const std::vector<Op>& AllOps() {
  // Never freed: TensorFlow's registries point into it until the process ends.
  static const auto* const ops = [] {
    auto* all = new std::vector<Op>;
    for (const auto family :
         {activation::Ops, conv1d::Ops, inner_product::Ops, render::antialias::Ops,
          render::dirt::Ops, render::rasterise::Ops, render::smooth::Ops, render::stages::Ops,
          render::texture::Ops, resampling::Ops, sampling::Ops}) {
      for (Op& op : family()) all->push_back(std::move(op));
    }
    return all;
  }();
  return *ops;
}

const Op& FindOp(std::string_view name) {
  for (const Op& op : AllOps()) {
    if (op.name == name) return op;
  }
  Refuse("diffops has no op named ", name, ".");
}

}  // namespace diffops
