#include "tf_ops/all_ops.h"

namespace diffops {

// Each family defines one of these in its ops.cc.
std::vector<Op> ActivationOps();
std::vector<Op> AntialiasOps();
std::vector<Op> Conv1DOps();
std::vector<Op> DirtOps();
std::vector<Op> InnerProductOps();
std::vector<Op> RasteriseOps();
std::vector<Op> SamplingOps();
std::vector<Op> ShadeOps();
std::vector<Op> StageOps();
std::vector<Op> TextureOps();

const std::vector<Op>& AllOps() {
  // Never freed: TensorFlow's registries point into it until the process ends.
  static const auto* const ops = [] {
    auto* all = new std::vector<Op>;
    for (const auto family : {ActivationOps, AntialiasOps, Conv1DOps, DirtOps, InnerProductOps,
                              RasteriseOps, SamplingOps, ShadeOps, StageOps, TextureOps}) {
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
