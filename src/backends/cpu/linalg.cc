// Kernels for matmul and linear: tensors with any strides, as calls of the GEMM.
#include <algorithm>

#include "backends/cpu/anchors.h"
#include "backends/cpu/gemm/gemm.h"
#include "backends/cpu/gemm/pair_gemm.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/packed_weights.h"
#include "core/element.h"

namespace sculler::cpu {
namespace {

// One side of a product, as a stack of matrices [free, contracted].
struct Stack {
  Stack(const Tensor& tensor, bool contracts_last) : tensor(tensor) {
    const bool is_vector = tensor.rank() == 1;
    batch_rank = is_vector ? 0 : tensor.rank() - 2;
    const int contracted_axis = is_vector || contracts_last ? -1 : -2;
    const int free_axis = contracts_last ? -2 : -1;
    contracted = tensor.size(contracted_axis);
    contracted_stride = contracted == 1 ? 1 : tensor.stride(contracted_axis);
    free = is_vector ? 1 : tensor.size(free_axis);
    free_stride = free == 1 ? 1 : tensor.stride(free_axis);
  }

  // Makes the whole stack one tall matrix, if its rows are evenly spaced.
  void merge_rows() {
    int64_t rows = free, stride = free_stride;
    for (int axis = batch_rank - 1; axis >= 0; --axis) {
      if (tensor.size(axis) == 1) continue;
      if (rows == 1) stride = tensor.stride(axis);
      if (tensor.stride(axis) != rows * stride) return;
      rows *= tensor.size(axis);
    }
    free = rows;
    free_stride = stride;
    batch_rank = 0;
  }

  // The matrix for element `index` of the result's batch, which has `result_rank` axes.
  template <class T>
  MatrixView<T> matrix(const Tensor& result, int result_rank, int64_t index) const {
    const T* data = tensor.data<T>();
    for (int i = 1; i <= batch_rank; ++i) {
      const int64_t size = result.size(result_rank - i);
      if (tensor.size(batch_rank - i) > 1) data += index % size * tensor.stride(batch_rank - i);
      index /= size;
    }
    return {data, free_stride, contracted_stride};
  }

  const Tensor& tensor;
  int batch_rank;
  int64_t free;
  int64_t free_stride;
  int64_t contracted;
  int64_t contracted_stride;
};

// For the types that the GEMM lacks.
template <class T>
void multiply_plainly(const Gemm<T>& p) {
  parallel_for(p.m, grain_for(p.n * p.k), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      T* row = p.c + i * p.ldc;
      std::fill_n(row, p.n, T{0});
      for (int64_t l = 0; l < p.k; ++l) {
        const T scale = *p.a.from(i, l).data;
        for (int64_t j = 0; j < p.n; ++j) row[j] += scale * *p.b.from(l, j).data;
      }
    }
  });
}

template <class T>
using Bias = std::conditional_t<kIsHalf<T>, float, T>;

template <class T>
void multiply(const Tensor& out, const Tensor& x, const Tensor& y, bool transpose_x,
              bool transpose_y, const Bias<T>* bias = nullptr, const Epilogue& epilogue = {},
              PackedMatrix<T> packed_y = {}) {
  Stack left(x, !transpose_x);
  const Stack right(y, transpose_y);
  const int batch_rank = std::max(left.batch_rank, right.batch_rank);
  if (right.batch_rank == 0) left.merge_rows();
  const int64_t m = left.free, n = right.free, count = out.numel() / (m * n);
  const auto problem_at = [&](int64_t i) {
    std::conditional_t<kIsHalf<T>, PairGemm, Gemm<T>> p{
        .m = m,
        .n = n,
        .k = left.contracted,
        .a = left.matrix<T>(out, batch_rank, i),
        .b = right.matrix<T>(out, batch_rank, i).transposed(),
        .c = out.data<T>() + i * m * n,
        .ldc = n,
        .bias = bias};
    if constexpr (!kIsHalf<T>) {
      p.packed_b = packed_y;
      p.epilogue = epilogue.from(i * m, 0);
    }
    return p;
  };
  if constexpr (kIsHalf<T>) {
    gemm_batched(count, FunctionRef<PairGemm(int64_t)>(problem_at));
  } else if constexpr (std::is_floating_point_v<T>) {
    count == 1 ? gemm(problem_at(0)) : gemm_batched<T>(count, problem_at);
  } else {
    for (int64_t i = 0; i < count; ++i) multiply_plainly(problem_at(i));
  }
}

void float_matmul(const Tensor& out, const Epilogue& epilogue, const Tensor& x, const Tensor& y,
                  bool transpose_x, bool transpose_y) {
  visit_as<float, double>(x.dtype(), [&]<class T>(T) {
    multiply<T>(out, x, y, transpose_x, transpose_y, nullptr, epilogue);
  });
}

// Computes in the widest type of a kind. Integers are summed unsigned, so that they wrap.
template <class T, DType kWide>
void widened_matmul(TensorList& out, const Tensor& x, const Tensor& y, bool transpose_x,
                    bool transpose_y) {
  const Tensor wide = x.dtype() == kWide ? out[0] : Tensor::empty(out[0].shape(), kWide);
  multiply<T>(wide, in_dtype(x, kWide), in_dtype(y, kWide), transpose_x, transpose_y);
  if (x.dtype() != kWide) copy_into(out[0], wide);
}

bool has_row_bias(const Tensor& /*x*/, const Tensor& weight, const Tensor& bias) {
  return !bias.defined() ||
         (bias.rank() == 1 && weight.rank() > 1 && bias.dim(0) == weight.dim(-1));
}

void float_linear(const Tensor& out, const Epilogue& epilogue, const Tensor& x,
                  const Tensor& weight, const Tensor& bias) {
  const Tensor row = in_c_order(bias);
  visit_as<float, double>(x.dtype(), [&]<class T>(T) {
    multiply<T>(out, x, weight, false, false, row.defined() ? row.data<T>() : nullptr, epilogue);
  });
}

void packed_matmul(const Tensor& out, const Epilogue& epilogue, const Tensor& packed,
                   const Tensor& x, const Tensor& weight, const Tensor& bias, bool transpose_x,
                   bool transpose_y) {
  const Tensor row = in_c_order(bias);
  const auto panels = packed_matrix_in(packed, weight.size(transpose_y ? 1 : 0), out.size(-1));
  multiply<float>(
      out, x, panels.data ? weight : plain_weight(packed, weight, transpose_y ? "rows" : "columns"),
      transpose_x, transpose_y, row.defined() ? row.data<float>() : nullptr, epilogue, panels);
}

bool fits_pairs(const Tensor& x) { return uses_pair_kernels() && x.numel() > 0; }

void bfloat16_matmul(TensorList& out, const Tensor& x, const Tensor& y, bool transpose_x,
                     bool transpose_y) {
  multiply<BFloat16>(out[0], x, y, transpose_x, transpose_y);
}

void bfloat16_linear(TensorList& out, const Tensor& x, const Tensor& weight, const Tensor& bias) {
  const Tensor row = in_c_order(in_dtype(bias, DType::kFloat32));
  multiply<BFloat16>(out[0], x, weight, false, false, row.defined() ? row.data<float>() : nullptr);
}

void register_linalg(KernelTable& kernels) {
  constexpr DTypeSet kFloats = DType::kFloat32 | DTypeSet(DType::kFloat64);
  kernels.add({.op = "matmul", .dtypes = kFloats, .run = without_epilogue<float_matmul>});
  kernels.add({.op = "matmul", .dtypes = kInteger, .run = widened_matmul<uint64_t, DType::kInt64>});
  kernels.add(
      {.op = "matmul", .dtypes = kComplex, .run = widened_matmul<Complex128, DType::kComplex128>});
  kernels.add({.op = "linear",
               .dtypes = kFloats,
               .accepts = has_row_bias,
               .run = without_epilogue<float_linear>});
  kernels.add(
      {.op = "matmul", .dtypes = DType::kBFloat16, .accepts = fits_pairs, .run = bfloat16_matmul});
  kernels.add(
      {.op = "linear",
       .dtypes = DType::kBFloat16,
       .accepts = [](const Tensor& x, const Tensor& weight,
                     const Tensor& bias) { return fits_pairs(x) && has_row_bias(x, weight, bias); },
       .run = bfloat16_linear});
  kernels.add(
      {.op = "packed_matmul", .dtypes = DType::kFloat32, .run = without_epilogue<packed_matmul>});
}

const KernelFamily family(register_linalg);

}  // namespace

std::span<const Anchor> product_anchors() {
  // With a vector on the right, the result's last axis is not the product's columns.
  static const Anchor anchors[] = {
      {.op = "matmul",
       .accepts = [](const Tensor& /*x*/, const Tensor& y) { return y.rank() > 1; },
       .run = float_matmul},
      {.op = "linear",
       .accepts =
           [](const Tensor& x, const Tensor& weight, const Tensor& bias) {
             return weight.rank() > 1 && has_row_bias(x, weight, bias);
           },
       .run = float_linear},
      {.op = "packed_matmul", .run = packed_matmul},
  };
  return anchors;
}

}  // namespace sculler::cpu
