// The tracer that turns calls of Sculler's ops into a format's operations: through the format's
// entry, a shared one, or the op's decomposition. It also computes symbolic sizes from tensors'
// shapes.
#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "core/function_ref.h"
#include "formats/export/entry.h"
#include "ops/tracer.h"

namespace sculler::formats {

class OpWriter : public Tracer {
 public:
  // For entries.

  // Of the results of the op that is being written.
  Spec spec(int result = 0) const { return Spec::of((*calls_.back().results)[result]); }
  Specs specs() const;
  // Sizes as int64 tensors, 0-D and 1-D.
  Tensor size(Dim value);
  virtual Tensor sizes(const Dims& values);
  // Says that a 0-D tensor holds the size.
  void define_size(Dim size, const Tensor& value);
  // The value of a tensor that is one number, which may be symbolic.
  static std::optional<Scalar> known_number(const Tensor& x);
  // The same if it is real and not symbolic.
  static std::optional<double> fixed_real(const Tensor& x);

  // For exporters and drafts. A format numbers its variables as it likes.

  static Tensor tensor_for(int variable, const Spec& spec);
  static int variable_of(const Tensor& x);
  // A new variable.
  virtual Tensor fresh(const Spec& spec) = 0;
  // Makes `x` stand for the same variable as `value`.
  static void bind(const Tensor& x, const Tensor& value) { x.impl().traced = value.impl().traced; }

  // Sizes that have no source yet are read from this tensor's shape from now on.
  void learn_sizes(const Tensor& x);
  // Binds those of `results` that `is_wanted` picks, and perhaps others.
  void write(const Op& op, Args args, const TensorList& results, FunctionRef<bool(int)> is_wanted);

  Tensor resolve(const Tensor& x) override;
  Tensor number(const Scalar& value, DType dtype, bool is_weak) override;
  void record(const Op& op, Args args, const TensorList& results, bool is_differentiated) override;
  Tensor with_history_of(const Tensor& value, const Tensor& old) override;
  Tensor read(const Tensor& x) override;
  Dims sizes_in(const Tensor& x) override;
  Dim index_in(const Tensor& x, Dim length) override;

 protected:
  // Calls `restore` when the scope ends, by an exception too.
  template <class Function>
  struct AtExit {
    explicit AtExit(Function function) : restore(std::move(function)) {}
    ~AtExit() { restore(); }
    Function restore;
  };

  // `format` is a literal, for messages.
  explicit OpWriter(std::string_view format) : format_(format) {}

  // As an entry's results; none where the format has no way of its own.
  virtual TensorList write_natively(const Op& op, Args args, const TensorList& results) = 0;
  // A 1-D tensor of integers.
  virtual Tensor write_shape(const Tensor& x) = 0;
  // Of sizes that are not negative, so the format may round either way.
  virtual Tensor write_quotient(const Tensor& left, const Tensor& right) = 0;

  template <class Writer>
  static TensorList write_by_entry(Writer& writer, const Op& op, Args args,
                                   const TensorList& results) {
    const EntryFor<Writer>* entry = EntryTableFor<Writer>::instance().find(op.name());
    if (entry == nullptr) return {};
    return writer.run_entry({entry->ops, &results}, entry->dtypes, op, args,
                            [&](Args plain) { return entry->write(writer, plain); });
  }
  // The type that its entry gives the op that is being written.
  std::string_view entry_type() const { return calls_.back().type; }
  // Runs `write`, and then forgets the sizes that it computed.
  void in_inner_scope(FunctionRef<void()> write);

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
    std::unordered_map<int, Tensor> shapes;         // by variable
  };

  TensorList run_entry(const OpenCall& open, DTypeSet dtypes, const Op& op, Args args,
                       FunctionRef<TensorList(Args)> write);
  Tensor shape_of(const Tensor& x);
  Tensor compute_size(Dim value);
  bool is_known(Dim size) const;

  std::string_view format_;
  Known known_;
  std::vector<OpenCall> calls_;
};

}  // namespace sculler::formats
