// The result of `pack_weight`: a header that names the layout, and then the weights.
//
// The layout depends on the instruction set, which may change while a graph keeps the tensor. So a
// kernel checks the header, and reads the plain weight if the layout is not the one that it wants.
// Where the packed one holds every value, the plain weight may be a stand-in without elements.
#pragma once

#include <cstdint>
#include <string_view>

#include "backends/cpu/conv/convolution.h"
#include "backends/cpu/gemm/gemm.h"
#include "sculler/tensor.h"

namespace sculler::cpu {

// Each gives nothing unless `packed`, which may be absent, suits the current instruction set.
PackedMatrix<float> packed_matrix_in(const Tensor& packed, int64_t rows, int64_t cols);
PackedFilters<float> packed_filters_in(const Tensor& packed, const ConvShape& shape);

// Has the shape and dtype of `weight`, and repeats one meaningless element.
Tensor stand_in_for(const Tensor& weight);
// Whether `packed`, from pack_weight or pack_levels with these arguments, can give the weight back.
bool can_unpack(const Tensor& packed, const Tensor& weight, std::string_view form, int64_t groups);
// `weight` itself, unless it is a stand-in.
Tensor plain_weight(const Tensor& packed, const Tensor& weight, std::string_view form,
                    int64_t groups = 1);

}  // namespace sculler::cpu
