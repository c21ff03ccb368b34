#include "api/port.h"

#include <cstring>
#include <utility>

#include "core/allocator.h"

namespace sculler::api {
namespace {

void copy_elements(void* target, const void* source, int64_t count, DType dtype) {
  if (count > 0) std::memmove(target, source, count * item_size(dtype));
}

}  // namespace

Tensor borrowed(const void* elements, const Ints& shape, DType dtype, Ref<RefCounted> owner) {
  if (!owner) owner = Ref<RefCounted>::make();
  const Dims sizes = to_dims(shape);
  Tensor tensor =
      Tensor::over(Ref<Storage>::make(cpu_device(), const_cast<void*>(elements), std::move(owner)),
                   sizes, dtype, {contiguous_strides(sizes)});
  require(elements != nullptr || tensor.numel() == 0, "the data of {} is null", tensor);
  return tensor;
}

Port::Port(PortInfo declared, Side side, std::shared_ptr<Lock> lock)
    : declared_(std::move(declared)), side_(side), lock_(std::move(lock)) {}

Ints Port::shape() {
  const std::scoped_lock guard(*lock_);
  if (!shape_) return declared_.shape;
  tell_caller();
  return *shape_;
}

DType Port::dtype() const {
  const std::scoped_lock guard(*lock_);
  return elements_.defined() ? elements_.dtype() : declared_.dtype;
}

std::vector<Ints> Port::lod() const {
  const std::scoped_lock guard(*lock_);
  return lod_;
}

void Port::set_lod(std::vector<Ints> lod) {
  const std::scoped_lock guard(*lock_);
  require_input();
  lod_ = std::move(lod);
}

void Port::reshape(const Ints& shape) {
  const std::scoped_lock guard(*lock_);
  if (side_ == Side::kOutput) return;  // some programs announce the shape that they expect
  shape_.reset();
  try {
    Tensor::storageless(to_dims(shape), declared_.dtype);  // checks the sizes
  } catch (Error& error) {
    elements_ = {};
    error.add_context(label());
    throw;
  }
  shape_ = shape;
  tell_caller();
}

void Port::copy_from(const void* elements, DType dtype, int64_t count) {
  const std::scoped_lock guard(*lock_);
  require_input();
  const Tensor previous = std::exchange(elements_, {});  // `elements` may point into it
  check_memory(elements, count);
  allocate(dtype);
  copy_elements(elements_.bytes(), elements, elements_.numel(), dtype);
}

void* Port::writable(DType dtype) {
  const std::scoped_lock guard(*lock_);
  if (side_ == Side::kOutput) return lend(dtype).bytes();
  elements_ = {};
  check_count(kUnstated);
  allocate(dtype);
  return lend(dtype).bytes();
}

void Port::share(const void* elements, DType dtype, const Ints& shape) {
  const std::scoped_lock guard(*lock_);
  Tensor& target = side_ == Side::kInput ? elements_ : destination_;
  target = {};
  try {
    target = borrowed(elements, shape, dtype);
  } catch (Error& error) {
    error.add_context(label());
    throw;
  }
  reshape(shape);
}

void Port::copy_to(void* elements, DType dtype, int64_t count) {
  const std::scoped_lock guard(*lock_);
  const Tensor source = value_as(dtype);
  check_memory(elements, count);
  copy_elements(elements, source.bytes(), source.numel(), dtype);
}

Tensor Port::lend(DType dtype) {
  const std::scoped_lock guard(*lock_);
  Tensor lent = value_as(dtype);
  callers_[std::this_thread::get_id()] = {lent.numel(), lent};
  return lent;
}

LodTensor Port::input() const {
  const std::scoped_lock guard(*lock_);
  return {value(), lod_};
}

void Port::set_output(LodTensor result) {
  const std::scoped_lock guard(*lock_);
  const Tensor& x = result.tensor;
  if (destination_.defined()) {
    require(x.dtype() == destination_.dtype() && x.numel() <= destination_.numel(),
            "{} is {}, which does not fit the {} that ShareExternalData gave", label(), x,
            destination_);
    copy_elements(destination_.bytes(), x.bytes(), x.numel(), x.dtype());
  }
  shape_ = to_ints(x.shape());
  elements_ = x;
  lod_ = std::move(result.lod);
  callers_[std::this_thread::get_id()] = {x.numel()};
}

void Port::clear() {
  const std::scoped_lock guard(*lock_);
  elements_ = {};
  shape_.reset();
  lod_.clear();
}

std::string Port::label() const {
  return format("the {} '{}'", side_ == Side::kInput ? "input" : "output", declared_.name);
}

void Port::require_input() const {
  if (side_ != Side::kInput) fail(ErrorKind::kValue, "{} cannot be written", label());
}

int64_t Port::count() const { return numel(to_dims(*shape_)).value(); }

void Port::tell_caller() { callers_[std::this_thread::get_id()].count = count(); }

void Port::check_memory(const void* elements, int64_t stated) const {
  check_count(stated);
  if (elements == nullptr && count() > 0) {
    fail(ErrorKind::kValue, "the data for {} is null", label());
  }
}

void Port::check_count(int64_t stated) const {
  if (!shape_) fail(ErrorKind::kValue, "{} has no shape; call Reshape first", label());
  const int64_t needed = count();
  if (stated >= 0) {
    if (stated >= needed) return;
    fail(ErrorKind::kValue, "{} has the shape {} of {} elements, but the data has only {}", label(),
         *shape_, needed, stated);
  }
  const auto caller = callers_.find(std::this_thread::get_id());
  if (caller == callers_.end() || caller->second.count >= needed) return;
  fail(ErrorKind::kRuntime,
       "another thread has given {} the shape {}, while this one expects {} elements; give each "
       "thread its own Clone of the predictor",
       label(), *shape_, caller->second.count);
}

Tensor Port::value() const {
  if (!shape_ || !elements_.defined()) {
    fail(ErrorKind::kValue, "{} has no data; call {} first", label(),
         side_ == Side::kInput ? "Reshape and CopyFromCpu" : "Run");
  }
  if (count() > elements_.numel()) {
    fail(ErrorKind::kValue, "{} has the shape {}, but only {} elements; write them after Reshape",
         label(), *shape_, elements_.numel());
  }
  return borrowed(elements_.bytes(), *shape_, elements_.dtype(), elements_.impl().storage);
}

Tensor Port::value_as(DType dtype) const {
  Tensor x = value();
  if (x.dtype() != dtype) {
    fail(ErrorKind::kDType, "{} holds {}, and cannot be read as {}", label(), x.dtype(), dtype);
  }
  return x;
}

void Port::allocate(DType dtype) {
  const auto bytes = static_cast<int64_t>(checked_bytes(count(), item_size(dtype)));
  if (!buffer_.defined() || buffer_.numel() < bytes) {
    buffer_ = {};
    buffer_ = Tensor::empty({bytes}, DType::kUInt8);
  }
  elements_ = borrowed(buffer_.bytes(), *shape_, dtype, buffer_.impl().storage);
}

}  // namespace sculler::api
