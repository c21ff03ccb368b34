#include "backends/cpu/packed_weights.h"

#include <algorithm>
#include <cmath>

#include "backends/cpu/conv/algorithms.h"
#include "backends/cpu/gemm/microkernels.h"
#include "backends/cpu/int8/weights.h"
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

// A weight of the form "rows" or "columns", as the matrices [depth, outputs] of its groups.
struct Matrices {
  Matrices(const Tensor& weight, std::string_view form, int64_t groups)
      : has_rows(form == "rows"),
        groups(groups),
        outputs(weight.size(has_rows ? 0 : 1) / groups),
        depth(weight.numel() / (outputs * groups)) {}

  bool has_rows;
  int64_t groups;
  int64_t outputs;
  int64_t depth;
};

// The width of the panels, for whichever instruction set they were made; 0 if there are none.
int64_t panel_width_in(const Tensor& packed, const Matrices& m) {
  constexpr float kWidestPanel = 1024;
  if (!packed.is_contiguous() || packed.numel() < kHeaderSize) return 0;
  const float* header = packed.data<float>();
  const bool has_panels =
      header[0] == static_cast<float>(Form::kPanels) && header[1] >= 1 && header[1] <= kWidestPanel;
  if (!has_panels) return 0;
  const auto width = static_cast<int64_t>(header[1]);
  const int64_t size = m.groups * m.depth * round_up(m.outputs, width);
  return kHeaderSize + size <= packed.numel() ? width : 0;
}

Tensor unpack_floats(const Tensor& packed, const Tensor& like, const Matrices& m) {
  Tensor weight = Tensor::empty(like.shape(), like.dtype());
  const int64_t width = panel_width_in(packed, m), per_group = ceil_div(m.outputs, width);
  parallel_for(m.groups * per_group, grain_for(m.depth * width), [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      const float* panel = packed.data<float>() + kHeaderSize + index * m.depth * width;
      const Interval own = block_at(index % per_group, width, m.outputs);
      const int64_t first = index / per_group * m.outputs + own.begin;
      float* to = weight.data<float>();
      if (m.has_rows) {
        micro_kernels<float>().transpose(panel, width, m.depth, own.size(), to + first * m.depth,
                                         m.depth);
        continue;
      }
      for (int64_t k = 0; k < m.depth; ++k)
        std::copy_n(panel + k * width, own.size(), to + k * m.outputs + first);
    }
  });
  return weight;
}

Tensor unpack_levels(const Tensor& packed, const Tensor& like, const Matrices& m) {
  using int8::kPanelColumns, int8::kQuad, int8::kQuadBytes, int8::PackedWeights;
  Tensor weight =
      Tensor::empty(like.shape(), like.dtype(), channels_last_strides(like.shape()), cpu_device());
  const uint8_t flip = like.dtype() == DType::kUInt8 ? 0x80 : 0;
  const int64_t group_bytes = PackedWeights::bytes(m.depth, m.outputs);
  const int64_t step = m.has_rows ? 1 : m.outputs;
  parallel_for(m.groups * m.outputs, grain_for(m.depth), [&](int64_t begin, int64_t end) {
    for (int64_t output = begin; output < end; ++output) {
      const PackedWeights group(packed.bytes() + output / m.outputs * group_bytes, m.outputs);
      const int64_t j = output % m.outputs;
      const int8_t* column =
          group.panels + j / kPanelColumns * int8::panel_bytes(m.depth) + j % kPanelColumns * kQuad;
      uint8_t* to = weight.data<uint8_t>() + output * (m.has_rows ? m.depth : 1);
      for (int64_t k = 0; k < m.depth; ++k)
        to[k * step] = static_cast<uint8_t>(column[k / kQuad * kQuadBytes + k % kQuad]) ^ flip;
    }
  });
  return weight;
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

Tensor stand_in_for(const Tensor& weight) {
  const Scalar element = weight.dtype() == DType::kFloat32 ? Scalar(double{NAN}) : Scalar(0);
  return Tensor::from_scalar(element, weight.dtype()).alias(weight.shape(), Ints(weight.rank()));
}

bool can_unpack(const Tensor& packed, const Tensor& weight, std::string_view form, int64_t groups) {
  if (!packed.defined() || weight.numel() == 0 || (form != "rows" && form != "columns"))
    return false;
  return weight.dtype() != DType::kFloat32 || panel_width_in(packed, {weight, form, groups}) > 0;
}

Tensor plain_weight(const Tensor& packed, const Tensor& weight, std::string_view form,
                    int64_t groups) {
  const bool is_stand_in = std::ranges::count(weight.strides(), 0) == weight.rank();
  if (!is_stand_in || !can_unpack(packed, weight, form, groups)) return weight;
  const auto unpack = weight.dtype() == DType::kFloat32 ? unpack_floats : unpack_levels;
  return unpack(packed, weight, {weight, form, groups});
}

}  // namespace sculler::cpu
