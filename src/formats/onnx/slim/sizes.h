// The small integer tensors that models compute shapes with.
#pragma once

#include "formats/onnx/slim/workspace.h"

namespace sculler::formats::onnx::slim {

// Whether such a tensor's elements are followed.
bool can_hold_sizes(const Facts& facts);
// Nothing for any other constant.
std::optional<Dims> sizes_in(const TensorData& data);
// The value's elements, of which some or all may be unknown. Nothing if it cannot hold sizes.
std::optional<Dims> sizes_of(const Var* var);
// The same if they are all integers.
std::optional<Ints> integers_of(const Var* var);

Constant integers_constant(const Ints& values);  // int64, with one axis
Constant integers_constant(const Ints& values, const Ints& shape, Element element);

// Sets the sizes of the results that can hold them, as far as the operands' facts tell them.
void compute_sizes(const ir::Node& node, std::vector<Facts>& results);

// What a Slice does to one axis. Bounds may be unknown.
struct Cut {
  int64_t axis;  // from the front, if the rank is known
  Dim start;
  Dim end;
  int64_t step;
};
// A bound this far out stands for the axis's end, whatever its size.
inline constexpr int64_t kFarBound = INT32_MAX;
// Nothing unless the axes and the steps are known and valid.
std::optional<std::vector<Cut>> cuts_of(const ir::Node& slice);
// The first position and the count. Nothing where they cannot be told, or where runtimes differ.
std::optional<std::pair<Dim, Dim>> range_of(const Cut& cut, Dim size);

}  // namespace sculler::formats::onnx::slim
