// The tracer that turns calls of Sculler's ops into the operations of a Paddle program.
#pragma once

#include "formats/export/op_writer.h"
#include "formats/paddle/export/draft.h"

namespace sculler::formats::paddle {

class Writer final : public OpWriter {
 public:
  // For entries.

  bool is_pir() const { return program_.dialect == Dialect::kPir; }
  Draft op(std::string_view type) { return {*this, type}; }
  // With the type that the entry gives the op that is being written.
  Draft op() { return op(entry_type()); }
  Tensor sizes(const Dims& values) override;
  Tensor constant(const Tensor& data) override;

  // For the exporter and for drafts.

  explicit Writer(Dialect dialect);
  Program& program() { return program_; }

  // A variable of the current block.
  VariableId declare(const Spec& spec);
  VariableId declare_list(const Specs& specs);
  Tensor fresh(const Spec& spec) override { return tensor_for(declare(spec), spec); }
  void append(Operation operation);
  // A new block within the current one, with what `write` writes.
  int write_block(FunctionRef<void(int block)> write);

 private:
  TensorList write_natively(const Op& op, Args args, const TensorList& results) override;
  Tensor write_shape(const Tensor& x) override;
  Tensor write_quotient(const Tensor& left, const Tensor& right) override;

  Program program_;
  int block_ = 0;
};

// Whether the program itself can hold the elements of a constant exactly, in both dialects.
bool fits_in_program(const Tensor& data);

}  // namespace sculler::formats::paddle
