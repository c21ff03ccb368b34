// A model's weights, each held in one form only: the last that a compilation turned it into.
#pragma once

#include <functional>
#include <mutex>
#include <vector>

#include "sculler/tensor.h"

namespace sculler::ir {

// Passes tell it how to undo what they did to a weight, and it then lets the earlier form go.
// Threads may share one.
class WeightLedger {
 public:
  // Gives back, bit for bit, what a tensor was made from.
  using Undo = std::function<Tensor(const Tensor&)>;

  // While it lives, this thread's passes report to the ledger, which may be null.
  class Scope {
   public:
    explicit Scope(WeightLedger* ledger);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    WeightLedger* outer_;
  };
  static WeightLedger* current();

  explicit WeightLedger(std::vector<Tensor> weights);

  // As they were given. Those that are held in another form are made again.
  std::vector<Tensor> originals() const;

  // These do nothing unless `source` is a view of all of a tensor that is held.
  void exchange(const Tensor& source, const Tensor& result, const Undo& undo);
  void exchange_for_product(const Tensor& source, const Tensor& factor, const Tensor& product);

  // An equal tensor from an earlier call, so that a model's graphs share it; or else this one.
  Tensor shared(const Tensor& packed);

 private:
  struct Entry {
    Tensor held;
    Undo to_original;  // empty if it is the original
  };
  bool holds(const Tensor& source) const;

  mutable std::mutex mutex_;
  std::vector<Entry> entries_;
  std::vector<Tensor> packed_;
};

}  // namespace sculler::ir
