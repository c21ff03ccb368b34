#include "backends/cpu/packed_weights.h"

#include <algorithm>

#include "backends/cpu/conv/algorithms.h"
#include "backends/cpu/gemm/microkernels.h"
#include "backends/cpu/kernels.h"

namespace sculler::cpu {
namespace {

constexpr int64_t kHeaderSize = kCacheLineBytes / sizeof(float);

enum class Form : uint8_t { kUnusable, kPanels, kWinograd, kByTap };

// `groups` matrices of one size, as the current instruction set wants them.
struct Packing {
  int64_t width() const { return packed_width<float>(cols); }
  int64_t group_size() const {
    if (form == Form::kByTap) return rows * cols;
    return form == Form::kWinograd ? winograd_filters_size(rows, cols)
                                   : rows * round_up(cols, width());
  }

  bool fits(const Tensor& packed) const {
    if (rows == 0 || cols == 0 || !packed.is_contiguous()) return false;
    if (form == Form::kWinograd && rows % micro_kernels<float>().lanes != 0) return false;
    return kHeaderSize + groups * group_size() <= packed.numel();
  }

  // Where the weights go, or null if they cannot be packed so.
  float* start_in(const Tensor& packed) const {
    float* header = packed.data<float>();
    fill(packed, 0);  // on all threads, since this is the first touch of its pages
    if (!fits(packed)) return nullptr;
    header[0] = static_cast<float>(form);
    header[1] = static_cast<float>(width());
    return header + kHeaderSize;
  }

  const float* find_in(const Tensor& packed) const {
    if (!packed.defined() || !fits(packed)) return nullptr;
    const float* header = packed.data<float>();
    const bool matches =
        header[0] == static_cast<float>(form) && header[1] == static_cast<float>(width());
    return matches ? header + kHeaderSize : nullptr;
  }

  Form form;
  int64_t rows;
  int64_t cols;
  int64_t groups = 1;
};

void pack_weight(TensorList& out, const Tensor& weight, const std::string& form, int64_t groups) {
  if (weight.numel() == 0) return fill(out[0], 0);
  if (form == "columns") {
    const Packing packing{Form::kPanels, weight.size(0), weight.size(1)};
    if (float* to = packing.start_in(out[0])) {
      pack_matrix<float>({weight.data<float>(), weight.stride(0), weight.stride(1)}, packing.rows,
                         packing.cols, to);
    }
    return;
  }
  const Tensor dense = in_c_order(weight);
  const float* w = dense.data<float>();
  if (form == "winograd") {
    const Packing packing{Form::kWinograd, weight.size(1), weight.size(0)};
    if (float* to = packing.start_in(out[0])) {
      transform_winograd_filters(packing.rows, packing.cols, w, to);
    }
    return;
  }
  const int64_t depth = weight.numel() / weight.size(0), outputs = weight.size(0) / groups;
  if (form == "taps") {
    if (float* to = Packing{Form::kByTap, depth, outputs}.start_in(out[0])) {
      micro_kernels<float>().transpose(w, depth, outputs, depth, to, outputs);
    }
    return;
  }
  const Packing packing{Form::kPanels, depth, outputs, groups};
  float* to = packing.start_in(out[0]);
  for (int64_t group = 0; to != nullptr && group < groups; ++group) {
    pack_matrix<float>({w + group * outputs * depth, 1, depth}, depth, outputs,
                       to + group * packing.group_size());
  }
}

void register_packing(KernelTable& kernels) {
  kernels.add({.op = "pack_weight", .dtypes = DType::kFloat32, .run = pack_weight});
}

const KernelFamily family(register_packing);

}  // namespace

PackedMatrix<float> packed_matrix_in(const Tensor& packed, int64_t rows, int64_t cols) {
  const Packing packing{Form::kPanels, rows, cols};
  const float* panels = packing.find_in(packed);
  return panels ? PackedMatrix<float>{panels, packing.width(), rows} : PackedMatrix<float>{};
}

PackedFilters<float> packed_filters_in(const Tensor& packed, const ConvShape& s) {
  return {Packing{Form::kPanels, s.group_in() * s.taps(), s.group_out(), s.groups}.find_in(packed),
          Packing{Form::kWinograd, s.in_channels, s.out_channels}.find_in(packed),
          Packing{Form::kByTap, s.group_in() * s.taps(), s.out_channels}.find_in(packed)};
}

}  // namespace sculler::cpu
