// Adding nodes by calling ops. While a builder is active, this thread's op calls are not run; they
// are checked, promoted and inserted into a block:
//
//   Builder builder(node);  // inserts before it
//   const Tracing tracing(&builder);
//   const Tensor x = builder.tensor_for(node->operand(0));
//   node->result()->replace_uses_with(builder.var_for(x * sigmoid(x)));
#pragma once

#include "ir/graph.h"
#include "ops/tracer.h"

namespace sculler::ir {

class Builder : public Tracer {
 public:
  // Appends to the block.
  explicit Builder(Block& block);
  // Inserts before the node, with its location.
  explicit Builder(Node* before);

  Tensor tensor_for(Var* var);
  // A tensor that has storage becomes a constant.
  Var* var_for(const Tensor& tensor);
  // The arguments of the call that a node stands for.
  ValueList values_of(const Node& node);
  // The integers in `x`, if they follow from constants and sizes alone.
  std::optional<Dims> known_sizes(const Tensor& x);
  Block& block() const { return *block_; }
  Node* insert(std::unique_ptr<Node> node);

  Tensor resolve(const Tensor& x) override;
  Tensor number(const Scalar& value, DType dtype, bool is_weak) override;
  Tensor constant(const Tensor& data) override;
  void record(const Op& op, Args args, const TensorList& results, bool is_differentiated) override;
  Tensor with_history_of(const Tensor& value, const Tensor& old) override;
  Tensor read(const Tensor& x) override;
  Dims sizes_in(const Tensor& x) override;
  Dim index_in(const Tensor& x, Dim length) override;

  Location location;

 protected:
  virtual Location current_location() const { return location; }
  bool owns(const Tensor& x) const;
  // Makes `x`, which has no storage, stand for `var`.
  void bind(const Tensor& x, Var* var, bool carries_gradient) const;
  // What a node uses for `x`: its value, through a `detach` if its gradient must stop here.
  Var* operand_for(const Tensor& x, bool is_differentiated);

 private:
  Dims sizes_of(Var* var);
  std::optional<Dims> derived_sizes(Var* var, int depth);

  Block* block_;
  Node* before_ = nullptr;
  uint64_t id_;
  Map<const Var*, Dims> known_sizes_;
};

}  // namespace sculler::ir
