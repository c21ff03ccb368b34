// Strided views that the tape has saved, copied just before their elements are overwritten.
//
// Most of Paddle's ops copy an argument that is not contiguous, and save the copy. So its programs
// may say `x[:, :1] = norm(x[:, :1])`. Here that copy waits until a write calls for it.
#pragma once

#include <memory>

#include "sculler/tensor.h"

namespace sculler {

class SavedPart {
 public:
  // `snapshot` is the tape's own alias of `view`. Null unless that is a strided view.
  static std::shared_ptr<SavedPart> watch(const Tensor& view, const Tensor& snapshot);
  // The same for any tensor with storage.
  static std::shared_ptr<SavedPart> watch_any(const Tensor& x, const Tensor& snapshot);
  // Gives memory of their own to the snapshots in the family of `target`.
  static void copy_before_write(const Tensor& target);

  SavedPart(Storage& root, Tensor snapshot);
  SavedPart(const SavedPart&) = delete;
  SavedPart& operator=(const SavedPart&) = delete;
  ~SavedPart();

  bool is_copied() const { return is_copied_; }

 private:
  Ref<Storage> root_;
  uint64_t version_;
  Tensor snapshot_;
  bool is_copied_ = false;
};

}  // namespace sculler
