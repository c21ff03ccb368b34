// Which values of a graph hold a batch's samples side by side, each computed from its own alone.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace sculler::runtime {

// Follows the samples from node to node by the ops' axis roles. They stay on the first axis.
class SampleFlow {
 public:
  // They start in the parameters whose first size is `batch`.
  SampleFlow(const ir::Block& block, Dim batch);

  bool holds_samples(const ir::Var* var) const { return holders_.contains(var); }
  // Takes the next node. False if it must see the whole batch, which ends the flow.
  bool pass(ir::Node& node);
  // Rewrites all that has passed for another number of samples.
  void resize(Dim count);

 private:
  bool pass_region(const ir::Node& node, const ir::Block& region);
  bool pass_decomposition(const ir::Node& node);
  bool pass_roles(ir::Node& node);
  void hold(ir::Var* var);

  Dim batch_;
  ir::Set<const ir::Var*> holders_;
  std::vector<ir::Var*> vars_;
  std::vector<std::pair<ir::Node*, int>> shape_arguments_;
};

}  // namespace sculler::runtime
