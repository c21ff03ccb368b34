#include "formats/paddle/operators/operands.h"

#include <algorithm>
#include <cmath>

#include "formats/paddle/program.h"

namespace sculler::formats::paddle::operands {

Tensor with_declared_rank(const Call& call, const Tensor& value, Call::Name output) {
  const Variable* declared = call.declared_output(output);
  const bool is_list =
      !call.is_pir() && declared != nullptr && declared->shape && declared->shape->size() == 1;
  return is_list && value.rank() == 0 ? reshape(value, {1}) : value;
}

Ints fixed_integers(const Call& call, Call::Names names) {
  const Dims values = call.sizes(names);
  if (!all_ints(values)) {
    fail(ErrorKind::kCapture, "{} is known only when the program runs", *(names.end() - 1));
  }
  return to_ints(values);
}

int64_t fixed_integer(const Call& call, Call::Names names, int64_t fallback) {
  const Ints values = fixed_integers(call, names);
  require(values.size() <= 1, "{} must be one number, not {}", *(names.end() - 1), values);
  return values.empty() ? fallback : values[0];
}

Operand held_as(const Operand& number, DType dtype) {
  const std::optional<Scalar> value = known(number);
  if (!value) return as_dtype(number, dtype);
  if (!kInteger.contains(dtype) || value->is_symbolic()) return number;
  const int bits = 8 * static_cast<int>(item_size(dtype));
  const int64_t most = dtype == DType::kUInt8 ? UINT8_MAX : INT64_MAX >> (64 - bits);
  const int64_t least = dtype == DType::kUInt8 ? 0 : -most - 1;
  if (kIntegral.contains(value->dtype())) return std::clamp(value->to_int(), least, most);
  if (value->real() >= static_cast<double>(most)) return most;
  if (value->real() <= static_cast<double>(least)) return least;
  return std::isnan(value->real()) ? 0 : value->to_int();
}

Tensor literal_values(const Call& call, DType dtype) {
  for (const Call::Name name : {"values", "fp32_values", "int32_values", "int64_values",
                                "bool_values", "fp64_values", "fp16_values", "int8_values"}) {
    if (!call.has(name)) continue;
    if (Tensor values = call.values(name, dtype); values.dim(0) != 0) return values;
  }
  return zeros({0}, dtype);
}

Dims batch_like_shape(const Call& call) {
  const Tensor like = call.input("Input");
  const int64_t source = existing_axis(like, call.integer("input_dim_idx", 0));
  const TensorList lod = call.lod("Input");
  // The batch of a tensor of sequences is its sequences, not its rows.
  const Dim batch = source == 0 && !lod.empty() ? lod.back().dim(0) - 1 : like.dim(source);
  return with_size(call.sizes({"shape"}), call.integer("output_dim_idx", 0), batch);
}

}  // namespace sculler::formats::paddle::operands
