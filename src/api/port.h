// What an input or an output of a paddle_infer::Predictor holds between runs.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <unordered_map>
#include <vector>

#include "sculler/predictor.h"

namespace sculler::api {

// A tensor over memory that `owner`, or else the caller, keeps alive. It is never taken for an
// earlier one, so nothing derived from the memory's old contents is used again.
Tensor borrowed(const void* elements, const Ints& shape, DType dtype, Ref<RefCounted> owner = {});

// Every method takes the lock, which a predictor's ports share and which its run holds.
//
// Paddle's calls pass memory without its size: the caller goes by the shape that it last gave or
// saw. Another thread may have changed that since, so the port remembers it for each thread.
class Port {
 public:
  using Lock = std::recursive_mutex;  // a hook may use handles during a run
  enum class Side : uint8_t { kInput, kOutput };
  static constexpr int64_t kUnstated = -1;  // as a count: the caller gave none

  Port(PortInfo declared, Side side, std::shared_ptr<Lock> lock);

  const PortInfo& declared() const { return declared_; }
  Ints shape();
  DType dtype() const;
  std::vector<Ints> lod() const;
  void set_lod(std::vector<Ints> lod);

  // If one of these fails, an input is left without data, so that no run uses the previous one.
  void reshape(const Ints& shape);
  void copy_from(const void* elements, DType dtype, int64_t count);
  void* writable(DType dtype);
  void share(const void* elements, DType dtype, const Ints& shape);

  void copy_to(void* elements, DType dtype, int64_t count);
  // The memory lasts at least until this thread's next call.
  Tensor lend(DType dtype);

  LodTensor input() const;
  void set_output(LodTensor result);
  void clear();

 private:
  struct Caller {
    int64_t count = 0;
    Tensor lent;
  };

  std::string label() const;
  void require_input() const;
  int64_t count() const;
  void tell_caller();
  void check_memory(const void* elements, int64_t stated) const;
  void check_count(int64_t stated) const;
  Tensor value() const;
  Tensor value_as(DType dtype) const;
  void allocate(DType dtype);

  const PortInfo declared_;
  const Side side_;
  const std::shared_ptr<Lock> lock_;
  std::optional<Ints> shape_;
  std::vector<Ints> lod_;
  Tensor elements_;     // at least count() of them, unless the shape has grown since
  Tensor buffer_;       // an input's own bytes, kept from one write to the next
  Tensor destination_;  // the caller's memory for an output
  std::unordered_map<std::thread::id, Caller> callers_;
};

}  // namespace sculler::api
