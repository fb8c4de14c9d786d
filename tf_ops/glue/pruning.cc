// Spares a running graph the inputs that only a gradient needs.
//
// An op that passes on its first input keeps further images as inputs, so that its gradient can be
// built at any time, from a SavedModel too. By the time a graph is placed, any gradient has edges
// of its own to them. Cutting the op's edges then lets TensorFlow prune what made them, as XLA
// does.
#include "tensorflow/core/common_runtime/optimization_registry.h"
#include "tensorflow/core/graph/graph.h"
#include "tf_ops/all_ops.h"

namespace diffops::glue {
namespace {
namespace tf = tensorflow;

class CutGradientInputs : public tf::GraphOptimizationPass {
 public:
  absl::Status Run(const tf::GraphOptimizationPassOptions& options) override {
    if (!options.graph) return absl::OkStatus();
    tf::Graph& graph = **options.graph;
    for (tf::Node* node : graph.op_nodes()) {
      const std::string& name = node->type_string();
      if (name.rfind("Diffops>", 0) != 0 || FindOp(name).run) continue;
      const tf::Edge* first;
      TF_RETURN_IF_ERROR(node->input_edge(0, &first));
      for (int i = 1; i < node->num_inputs(); ++i) {
        if (node->input_type(i) != node->input_type(0)) continue;
        TF_RETURN_IF_ERROR(graph.UpdateEdge(first->src(), first->src_output(), node, i));
      }
    }
    return absl::OkStatus();
  }
};

// After function calls have been inlined, which is phase 9.
REGISTER_OPTIMIZATION(tf::OptimizationPassRegistry::PRE_PLACEMENT, 50, CutGradientInputs);

}  // namespace
}  // namespace diffops::glue
