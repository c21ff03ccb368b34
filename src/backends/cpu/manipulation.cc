// Joining, padding and triangles, each in one pass over the result. Joining and padding keep a
// channels-last layout.
#include <algorithm>
#include <cstring>
#include <optional>
#include <vector>

#include "backends/cpu/indexing/offsets.h"
#include "backends/cpu/kernels.h"
#include "core/element.h"
#include "ops/modes.h"

namespace sculler::cpu {
namespace {

Ints strides_like(const Tensor& x, const Dims& shape) {
  return has_channels_innermost(x) ? channels_last_strides(shape) : contiguous_strides(shape);
}

// Each row of the result holds `width` adjacent elements of an input, whose rows are `step` apart.
struct Part {
  const std::byte* data;
  int64_t width;
  int64_t step;
};

template <class T>
void interleave(const std::vector<Part>& parts, int64_t row_width, int64_t total, T* out) {
  if (row_width < 8 * std::ssize(parts) && total > row_width) {  // too narrow for memcpy to pay
    const int64_t block = 4096 / row_width + 1;
    parallel_for(total / row_width, grain_for(row_width), [&](int64_t begin, int64_t end) {
      for (int64_t first = begin; first < end; first += block) {
        const int64_t last = std::min(first + block, end);
        T* to = out;
        for (const auto [data, width, step] : parts) {
          const T* from = reinterpret_cast<const T*>(data);
          for (const T* stop = from + width; from < stop; ++from, ++to) {
            for (int64_t row = first; row < last; ++row) to[row * row_width] = from[row * step];
          }
        }
      }
    });
    return;
  }
  parallel_for(total, 4 * kGrain, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin / row_width, at = row * row_width; at < end; ++row) {
      for (const auto [data, width, step] : parts) {
        const int64_t first = std::max(at, begin);
        const int64_t last = std::min(at + width, end);
        if (first < last) {
          std::memcpy(out + first, reinterpret_cast<const T*>(data) + row * step + (first - at),
                      (last - first) * sizeof(T));
        }
        at += width;
      }
    }
  });
}

void join(const Tensor& out, const std::vector<Part>& parts, int64_t axis) {
  visit_item_size(out.dtype(), [&]<class T>(T) {
    interleave(parts, out.stride(axis) * out.size(axis), out.numel(), out.data<T>());
  });
}

// Nothing if the input's elements lie in another order than the result's.
std::optional<Part> as_part(const Tensor& input, const Tensor& out, int64_t joined) {
  const int64_t unit = out.stride(joined), row_width = unit * out.size(joined);
  std::optional<int64_t> step;
  for (int axis = 0; axis < input.rank() && input.numel() > 0; ++axis) {
    if (input.size(axis) == 1) continue;
    if (axis == joined || out.stride(axis) < unit) {
      if (input.stride(axis) != out.stride(axis)) return std::nullopt;
      continue;
    }
    const int64_t rows = out.stride(axis) / row_width;
    if (!step) step = input.stride(axis) / rows;
    if (input.stride(axis) != *step * rows) return std::nullopt;
  }
  return Part{input.bytes(), input.size(joined) * unit, step.value_or(0)};
}

void concat(TensorList& results, const TensorList& x, int64_t axis) {
  const Tensor& out = results[0];
  std::vector<Part> parts;
  parts.reserve(x.size());
  for (const Tensor& input : x) {
    if (const auto part = as_part(input, out, axis < 0 ? axis + out.rank() : axis))
      parts.push_back(*part);
  }
  if (std::ssize(parts) == x.size()) return join(out, parts, axis);
  int64_t start = 0;
  for (const Tensor& input : x) {
    if (input.numel() == 0) continue;
    copy_into(out.alias(input.shape(), out.strides(), start * out.stride(axis)), input);
    start += input.size(axis);
  }
}

void stack(TensorList& results, const TensorList& x, int64_t axis) {
  std::vector<Part> parts;
  parts.reserve(x.size());
  const int64_t width = results[0].stride(axis);
  for (const Tensor& input : x) parts.push_back({input.bytes(), width, width});
  join(results[0], parts, axis);
}

// One axis of a padded tensor.
struct PaddedAxis {
  static constexpr int64_t kConstant = -1;

  int64_t size;  // of the input
  int64_t padded_size;
  int64_t before;
  int64_t stride;  // of the input

  // The input's offset for a position of the result.
  int64_t source(int64_t position, PadMode mode) const {
    const int64_t i = position - before;
    if (i >= 0 && i < size) return i * stride;
    switch (mode) {
      case PadMode::kReflect:
        return (i < 0 ? -i : 2 * (size - 1) - i) * stride;
      case PadMode::kReplicate:
        return (i < 0 ? 0 : size - 1) * stride;
      case PadMode::kCircular:
        return (i % size + size) % size * stride;
      case PadMode::kConstant:
        break;
    }
    return kConstant;
  }
};

// `axes` run from the outermost in memory to the innermost that is padded. Along that one lie the
// rows, whose every position is `stride` dense elements.
template <class T>
void pad_rows(const T* x, const SmallVector<PaddedAxis, 6>& axes, PadMode mode, T value,
              int64_t total, T* out) {
  const PaddedAxis along = axes.back();
  const int outer = axes.size() - 1;
  const int64_t unit = along.stride;
  const int64_t width = along.padded_size * unit;
  const int64_t start = std::clamp<int64_t>(along.before, 0, along.padded_size);
  const int64_t stop =
      std::clamp(std::min(along.before, start) + along.size, start, along.padded_size);
  const auto write_border = [&](const T* from, int64_t first, int64_t last, T* to) {
    for (int64_t i = first; i < last; ++i) {
      const int64_t source = along.source(i, mode);
      if (unit == 1) {
        to[i] = mode == PadMode::kConstant ? value : from[source];
      } else if (mode == PadMode::kConstant) {
        std::fill_n(to + i * unit, unit, value);
      } else {
        std::copy_n(from + source, unit, to + i * unit);
      }
    }
  };
  parallel_for(total / width, grain_for(width), [&](int64_t begin, int64_t end) {
    Ints place(outer);
    for (int64_t k = outer - 1, rest = begin; k >= 0; rest /= axes[k--].padded_size) {
      place[k] = rest % axes[k].padded_size;
    }
    for (T* to = out + begin * width; to < out + end * width; to += width) {
      int64_t offset = 0;
      bool is_constant = false;
      for (int k = 0; k < outer; ++k) {
        const int64_t source = axes[k].source(place[k], mode);
        is_constant |= source == PaddedAxis::kConstant;
        offset += source;
      }
      for (int k = outer - 1; k >= 0 && ++place[k] == axes[k].padded_size; --k) place[k] = 0;
      if (is_constant) {
        std::fill_n(to, width, value);
        continue;
      }
      write_border(x + offset, 0, start, to);
      if (start < stop) {
        std::copy_n(x + offset + (start - along.before) * unit, (stop - start) * unit,
                    to + start * unit);
      }
      write_border(x + offset, stop, along.padded_size, to);
    }
  });
}

void pad(TensorList& results, const Tensor& input, const Dims& before, const Dims& after,
         const std::string& mode, const Scalar& value) {
  const Tensor& out = results[0];
  if (input.numel() == 0) return fill(out, value);
  const Ints strides = strides_like(input, input.shape());
  Ints order;
  for (int axis = 0; axis < input.rank(); ++axis) order.push_back(axis);
  if (has_channels_innermost(input)) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  while (!order.empty() && before[order.back()] == 0 && after[order.back()] == 0) order.pop_back();
  if (order.empty()) return copy_into(out, input);

  SmallVector<PaddedAxis, 6> axes;
  for (const int64_t axis : order) {
    axes.push_back({input.size(axis), out.size(axis), before[axis].value(), strides[axis]});
  }
  const Tensor x = in_layout(input, strides);
  visit_item_size(x.dtype(), [&]<class T>(T constant) {
    value.store(&constant, x.dtype());
    pad_rows(x.data<T>(), axes, pad_mode(mode), constant, out.numel(), out.data<T>());
  });
}

template <bool kIsLower>
void triangle(TensorList& results, const Tensor& input, int64_t diagonal) {
  const Tensor x = in_c_order(input);
  const int64_t rows = x.size(-2);
  const int64_t columns = x.size(-1);
  const int64_t shift = std::clamp(diagonal, -rows, columns) + (kIsLower ? 1 : 0);
  const auto item = static_cast<int64_t>(item_size(x.dtype()));
  const int64_t width = columns * item;
  parallel_for(x.numel() / columns, grain_for(columns), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const int64_t edge = std::clamp<int64_t>(row % rows + shift, 0, columns) * item;
      const int64_t start = kIsLower ? 0 : edge;
      const int64_t kept = kIsLower ? edge : width - edge;
      std::byte* to = results[0].bytes() + row * width;
      std::memcpy(to + start, x.bytes() + row * width + start, kept);
      std::memset(to + (kIsLower ? edge : 0), 0, width - kept);
    }
  });
}

void register_kernels(KernelTable& kernels) {
  kernels.add({.op = "tril", .run = triangle<true>});
  kernels.add({.op = "triu", .run = triangle<false>});
  kernels.add({.op = "concat",
               .strides =
                   [](int, const Dims& shape, const TensorList& x) {
                     return strides_like(*std::ranges::max_element(x, {}, &Tensor::numel), shape);
                   },
               .run = concat});
  kernels.add(
      {.op = "stack",
       .accepts =
           [](const TensorList& x) { return std::ranges::all_of(x, &Tensor::is_contiguous); },
       .run = stack});
  kernels.add(
      {.op = "pad",
       .strides = [](int, const Dims& shape, const Tensor& x) { return strides_like(x, shape); },
       .run = pad});
}

const KernelFamily family(register_kernels);

}  // namespace
}  // namespace sculler::cpu
