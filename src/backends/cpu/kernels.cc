#include "backends/cpu/kernels.h"

#include <cstdlib>

#include "backends/cpu/balancing.h"
#include "backends/cpu/strided/traversal.h"

namespace sculler::cpu {
namespace {

// Tiles that need no buffer are as large as the division among threads allows.
constexpr int64_t kRunElements = kGrain;
constexpr int64_t kSquareElements = 4096;

bool is_broadcast(const Tensor& x, const Dims& shape) {
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (shape[axis] != 1 && (x.dim(axis) == 1 || x.stride(axis) == 0)) return true;
  }
  return false;
}

// From channels-last to a few large planes: the prefetcher follows only long runs in each.
constexpr int64_t kMostPlanes = 128, kPlaneRun = 512;

bool makes_planes(const Traversal& traversal) {
  return traversal.transposes() && traversal.rows() <= kMostPlanes &&
         traversal.cols() >= 4 * kPlaneRun;
}

int64_t copy_capacity(const Traversal& traversal) {
  if (!traversal.transposes()) return kRunElements;
  return std::max(kSquareElements, makes_planes(traversal) ? traversal.rows() * kPlaneRun : 0);
}

// Planes this large would push their own source out of the caches.
bool streams_planes(const Traversal& traversal, int64_t elements) {
  constexpr int64_t kLeastElements = 2 << 20, kLeastPlanes = 8;
  if (elements < kLeastElements || !makes_planes(traversal)) return false;
  const Tile &to = traversal.first_tiles()[0], &from = traversal.first_tiles()[1];
  return traversal.rows() >= kLeastPlanes && to.dtype == from.dtype &&
         item_size(to.dtype) == sizeof(float) && to.col_stride == 1 &&
         from.col_stride == traversal.rows();
}

}  // namespace

KernelFamily::KernelFamily(void (*register_kernels)(KernelTable&)) noexcept {
  kernel_table(cpu_device()).add_family(register_kernels);
}

void copy_into(const Tensor& target, const Tensor& source) {
  if (target.shape().contains(0)) return;
  const std::array tensors = {&target, &source};
  Traversal traversal(tensors);
  if (target.dtype() == source.dtype()) {
    traversal.cut_into_tiles(copy_capacity(traversal));
  } else {
    traversal.cut_into_tiles(
        std::min(tile_capacity(target.dtype()), tile_capacity(source.dtype())));
  }
  // Copying an element is half the work of computing one.
  const int64_t work = traversal.tile_rows() * traversal.tile_cols() / 2 + 1;
  const auto copy = streams_planes(traversal, target.numel()) ? stream_transposed_tile : copy_tile;
  balanced_stream(traversal.tile_count(), work, [&](int64_t begin, int64_t end) {
    traversal.for_each_tile(begin, end,
                            [&](const Traversal::Tiles& tiles, int64_t rows, int64_t cols) {
                              copy(tiles[0], tiles[1], rows, cols);
                            });
  });
}

void fill(const Tensor& target, const Scalar& value) {
  if (target.rank() == 0) return value.store(target.bytes(), target.dtype());
  copy_into(target, Tensor::from_scalar(value, target.dtype()));
}

Tensor in_layout(const Tensor& x, const Ints& strides) {
  if (!x.defined() || x.has_strides(strides)) return x;
  Tensor copy = Tensor::empty(x.shape(), x.dtype(), strides, x.device());
  copy_into(copy, x);
  return copy;
}

Tensor in_c_order(const Tensor& x) {
  return !x.defined() || x.is_contiguous() ? x : in_layout(x, contiguous_strides(x.shape()));
}

Tensor in_channels_last(const Tensor& x) {
  return x.defined() ? in_layout(x, channels_last_strides(x.shape())) : x;
}

Tensor in_dtype(const Tensor& x, DType dtype) {
  if (!x.defined() || x.dtype() == dtype) return x;
  Tensor copy = Tensor::empty(
      x.shape(), dtype, x.is_dense() ? x.strides() : contiguous_strides(x.shape()), x.device());
  copy_into(copy, x);
  return copy;
}

Ints memory_order(const Tensor& x) {
  Ints order;
  for (int axis = 0; axis < x.rank(); ++axis) {
    int place = axis;
    while (place > 0 && std::abs(x.stride(order[place - 1])) < std::abs(x.stride(axis))) --place;
    order.insert(place, axis);
  }
  return order;
}

Ints like_inputs(int /*result*/, const Dims& shape, Args args) {
  if (shape.size() < 2) return Ints(shape.size(), 1);
  for (const Value& value : args) {
    for (const Tensor& x : value.tensors()) {
      if (!x.defined() || x.rank() != shape.size() || is_broadcast(x, shape)) continue;
      return x.is_contiguous() ? contiguous_strides(shape)
                               : strides_in_order(shape, memory_order(x));
    }
  }
  return contiguous_strides(shape);
}

}  // namespace sculler::cpu
