#include "ir/weight_ledger.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <utility>

#include "core/accelerator.h"
#include "ops/rules.h"
#include "ops/tracer.h"
#include "ops/transfer.h"

namespace sculler::ir {
namespace {

// A smaller weight is not worth the record.
constexpr int64_t kLeastElements = 4096;

thread_local WeightLedger* current_ledger = nullptr;

bool shows_all_of(const Tensor& view, const Tensor& whole) {
  return whole.defined() && view.bytes() == whole.bytes() && view.dtype() == whole.dtype() &&
         view.numel() == whole.numel() && view.numel() >= kLeastElements && view.is_dense() &&
         whole.is_dense();
}

// How contiguous float32 values differ from a guess at them, which is nearly always by at most one
// in the last place. That takes two bits each, and the few others are kept whole.
class Corrections {
 public:
  Corrections(const Tensor& guess, const Tensor& truth) : codes_((truth.numel() + 3) / 4) {
    const uint32_t *guessed = guess.data<uint32_t>(), *bits = truth.data<uint32_t>();
    each_quarter(truth.numel(), [&](int shift, int64_t first, int64_t count) {
      uint8_t* __restrict codes = codes_.data();
      uint32_t far = 0;
      for (int64_t i = 0; i < count; ++i) {
        const uint32_t step = bits[first + i] - guessed[first + i] + 1;
        codes[i] |= (step < kWhole ? step : kWhole) << shift;
        far += step >= kWhole ? 1 : 0;
      }
      for (int64_t i = 0; far > 0 && i < count; ++i) {
        if ((codes[i] >> shift & 3) == kWhole) whole_.push_back(bits[first + i]);
      }
    });
  }

  void apply_to(const Tensor& guess) const {
    uint32_t* bits = guess.data<uint32_t>();
    auto next = whole_.begin();
    each_quarter(guess.numel(), [&](int shift, int64_t first, int64_t count) {
      for (int64_t i = 0; i < count; ++i) {
        const uint32_t code = codes_[i] >> shift & 3;
        bits[first + i] = code == kWhole ? *next++ : bits[first + i] + code - 1;
      }
    });
  }

 private:
  static constexpr uint32_t kWhole = 3;

  // A byte serves one element of each quarter, so that the loops vectorise.
  template <class Body>
  void each_quarter(int64_t count, const Body& body) const {
    const int64_t quarter = std::ssize(codes_);
    for (int i = 0; i < 4; ++i) body(2 * i, i * quarter, std::min(quarter, count - i * quarter));
  }

  std::vector<uint8_t> codes_;
  std::vector<uint32_t> whole_;
};

Tensor quotient(const Tensor& product, const Tensor& factor) {
  const Tensor values = product / factor;
  return values.is_contiguous() ? values : contiguous_copy(values);
}

}  // namespace

WeightLedger::Scope::Scope(WeightLedger* ledger) : outer_(std::exchange(current_ledger, ledger)) {}

WeightLedger::Scope::~Scope() { current_ledger = outer_; }

WeightLedger* WeightLedger::current() { return current_ledger; }

WeightLedger::WeightLedger(std::vector<Tensor> weights) {
  for (Tensor& weight : weights) entries_.push_back({std::move(weight), {}});
}

std::vector<Tensor> WeightLedger::originals() const {
  std::unique_lock lock(mutex_);
  const std::vector<Entry> entries = entries_;
  lock.unlock();
  const Tracing paused(nullptr);
  const HostScope on_host;
  std::vector<Tensor> weights;
  weights.reserve(entries.size());
  for (const auto& [held, to_original] : entries)
    weights.push_back(to_original ? to_original(held) : held);
  return weights;
}

bool WeightLedger::holds(const Tensor& source) const {
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(entries_,
                             [&](const Entry& entry) { return shows_all_of(source, entry.held); });
}

void WeightLedger::exchange(const Tensor& source, const Tensor& result, const Undo& undo) {
  const std::scoped_lock lock(mutex_);
  for (Entry& entry : entries_) {
    if (!shows_all_of(source, entry.held)) continue;
    entry.to_original = [undo, earlier = entry.to_original, view = source.strides(),
                         shape = entry.held.shape(),
                         strides = entry.held.strides()](const Tensor& held) {
      Tensor values = undo(held);
      if (!values.has_strides(view)) {
        const Tensor laid_out = Tensor::empty(values.shape(), values.dtype(), view, cpu_device());
        write_elements(laid_out, values);
        values = laid_out;
      }
      values = values.alias(shape, strides);
      return earlier ? earlier(values) : values;
    };
    entry.held = result.alias();
  }
}

void WeightLedger::exchange_for_product(const Tensor& source, const Tensor& factor,
                                        const Tensor& product) {
  const bool is_scaling = source.dtype() == DType::kFloat32 && product.dtype() == source.dtype() &&
                          product.shape() == source.shape() && factor.numel() * 8 <= source.numel();
  if (!is_scaling || !holds(source)) return;
  const auto corrections = std::make_shared<const Corrections>(
      quotient(product, factor), source.is_contiguous() ? source : contiguous_copy(source));
  exchange(source, product, [factor, corrections](const Tensor& held) {
    Tensor values = quotient(held, factor);
    corrections->apply_to(values);
    return values;
  });
}

Tensor WeightLedger::shared(const Tensor& packed) {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find_if(packed_, [&](const Tensor& other) {
    return other.dtype() == packed.dtype() && other.shape() == packed.shape() &&
           std::memcmp(other.bytes(), packed.bytes(), packed.numel() * item_size(packed.dtype())) ==
               0;
  });
  return (found != packed_.end() ? *found : packed_.emplace_back(packed.alias())).alias();
}

}  // namespace sculler::ir
