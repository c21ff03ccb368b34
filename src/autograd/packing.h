// Hooks that keep the tape's saved tensors in a form of their own, such as on disk.
#pragma once

#include <functional>
#include <span>

#include "sculler/autograd.h"

namespace sculler::autograd {

// Takes a tensor to save, and returns a function that gives it back.
using PackHook = std::function<std::function<Tensor()>(const Tensor&)>;

// Each thread has a stack of hooks, and the newest applies.
void push_pack_hook(PackHook hook);
void pop_pack_hook();
bool is_packed_when_saved(const Tensor& x);

// A tensor that was handed to the hook. Only its history stays here.
class PackedTensor {
 public:
  explicit PackedTensor(const Tensor& x);
  // Without a hook, for a tensor that `unpack` can give.
  PackedTensor(const Tensor& x, std::function<Tensor()> unpack);

  // A placeholder that holds the tensor's place in a node.
  const Tensor& stand_in() const { return stand_in_; }
  Tensor unpacked() const;
  // Replaces the stand-in, if it is among these.
  void restore_in(std::span<Tensor> tensors) const;

 private:
  Tensor stand_in_;
  std::function<Tensor()> unpack_;
  SavedTensor watched_;  // set if the hook kept the tensor itself, which then must not change
};

}  // namespace sculler::autograd
