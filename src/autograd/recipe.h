// Large results of cheap ops, which the tape makes again instead of saving them.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "ops/op.h"
#include "ops/saved_part.h"
#include "sculler/autograd.h"

namespace sculler::autograd {

// A call whose first result can be had again, with the same bits, from what is saved anyway.
class Recipe final : public RefCounted {
 public:
  // Whether the op is one of those, and its result large.
  static bool suits(const Op& op, const TensorList& results);
  // For such a call; null if it is better saved. `source` is the first argument's recipe, or null,
  // and `depth` the number of terms in each of its elements, if a convolution made it.
  static Ref<Recipe> of(const Op& op, Args args, const Tensor& result, const Ref<Recipe>& source,
                        int64_t depth);
  Recipe(const Op& op, Args args, const Tensor& result, const Ref<Recipe>& source);

  // Whether `x` lies in the result, and nothing has written there.
  bool gives(const Tensor& x) const;
  // Whether it is all of that result, laid out as it was made.
  bool is_result(const Tensor& x) const { return gives(x) && x.strides() == strides_; }
  // A function that gives the elements of an `x` that it gives. Those of one recipe share one
  // computation.
  std::function<Tensor()> reader_of(const Tensor& x);

 private:
  struct Ingredient {
    SavedTensor tensor;
    std::shared_ptr<SavedPart> part;
  };
  Tensor read();
  Tensor compute() const;

  const Op& op_;
  ValueList args_;
  std::vector<Ingredient> ingredients_;
  std::function<Tensor()> read_source_;  // if set, it gives the first argument
  const Storage* storage_;               // the result's; compared only
  std::optional<uint64_t> version_;
  Ints strides_;

  std::mutex mutex_;
  int readers_ = 0;
  int reads_ = 0;
  Tensor computed_;  // from the first of the readers to the last
};

}  // namespace sculler::autograd
