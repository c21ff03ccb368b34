// The tracer that turns calls of Sculler's ops into the operations of a Paddle program.
#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "core/function_ref.h"
#include "formats/paddle/export/draft.h"
#include "ops/tracer.h"

namespace sculler::formats::paddle {

struct Entry;

class Writer final : public Tracer {
 public:
  // For entries.

  bool is_pir() const { return program_.dialect == Dialect::kPir; }
  Draft op(std::string_view type) { return {*this, type}; }
  // With the type that the entry gives the op that is being written.
  Draft op() { return op(calls_.back().type); }
  // Of that op's results.
  Spec spec(int result = 0) const { return Spec::of((*calls_.back().results)[result]); }
  Specs specs() const;
  // Sizes as int64 tensors, 0-D and 1-D.
  Tensor size(Dim value);
  Tensor sizes(const Dims& values);
  // Says that a 0-D tensor holds the size.
  void define_size(Dim size, const Tensor& value);
  // The value of a tensor that is one number, which may be symbolic.
  static std::optional<Scalar> known_number(const Tensor& x);

  // For the exporter and for drafts.

  explicit Writer(Dialect dialect);
  Program& program() { return program_; }

  // A variable of the current block.
  VariableId declare(const Spec& spec);
  VariableId declare_list(const Specs& specs);
  Tensor tensor_for(VariableId id, const Spec& spec);
  VariableId variable_of(const Tensor& x);
  void append(Operation operation);
  // Makes `x` stand for the same variable as `value`.
  static void bind(const Tensor& x, const Tensor& value) { x.impl().traced = value.impl().traced; }

  // Sizes that have no source yet are read from this tensor's shape from now on.
  void learn_sizes(const Tensor& x);
  // A new block within the current one, with what `write` writes.
  int write_block(FunctionRef<void(int block)> write);
  // Binds those of `results` that `is_wanted` picks, and perhaps others.
  void write(const Op& op, Args args, const TensorList& results, FunctionRef<bool(int)> is_wanted);

  Tensor resolve(const Tensor& x) override;
  Tensor number(const Scalar& value, DType dtype, bool is_weak) override;
  Tensor constant(const Tensor& data) override;
  void record(const Op& op, Args args, const TensorList& results, bool is_differentiated) override;
  Tensor with_history_of(const Tensor& value, const Tensor& old) override;
  Tensor read(const Tensor& x) override;
  Dims sizes_in(const Tensor& x) override;
  Dim index_in(const Tensor& x, Dim length) override;

 private:
  struct OpenCall {
    std::string_view type;
    const TensorList* results;
  };
  // A size is the value of `tensor` or, with an axis, its length there.
  struct SizeSource {
    Tensor tensor;
    std::optional<int> axis;
  };
  // What a block and those around it have computed.
  struct Known {
    std::unordered_map<int64_t, SizeSource> sizes;  // by Dim::bits
    std::unordered_map<VariableId, Tensor> shapes;
  };

  TensorList run_entry(const Entry& entry, const Op& op, Args args, const TensorList& results);
  Tensor shape_of(const Tensor& x);
  Tensor compute_size(Dim value);
  bool is_known(Dim size) const;

  Program program_;
  int block_ = 0;
  Known known_;
  std::vector<OpenCall> calls_;
};

// Whether the program itself can hold the elements of a constant exactly, in both dialects.
bool fits_in_program(const Tensor& data);

}  // namespace sculler::formats::paddle
