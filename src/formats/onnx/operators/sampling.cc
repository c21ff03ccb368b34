// Reading images on a grid of positions.
#include "sculler/ops/sampling.h"

#include "formats/onnx/operators/sliding.h"
#include "ops/sampling.h"
#include "sculler/ops/indexing.h"

namespace sculler::formats::onnx {
namespace {

using layers::In;

// A cell outside the input is mirrored at the outer cells' centres, or else at their edges.
Tensor reflected(In cells, Dim size, bool align_corners) {
  const Dim period = align_corners ? max(size * 2 - 2, 1) : size * 2;
  const Tensor phase = remainder(cells, period);
  return minimum(phase, (align_corners ? period : period - 1) - phase);
}

// For what `grid_sample` lacks: cubic filters, and any number of axes. Each sample has an axis of
// taps for each spatial axis.
Tensor sampled_by_taps(In x, In grid, const std::string& mode, Outside outside,
                       bool align_corners) {
  const Dims sizes = layers::image_sizes(x);
  const int axes = sizes.size(), rank = axes + 2;
  require(grid.rank() == rank && unify(grid.dim(0), x.dim(0)) && unify(grid.dim(-1), axes),
          "grid {} must be [batch, sizes..., {}] for X {}", grid.shape(), axes, x.shape());
  const int64_t taps = mode == "cubic" ? 4 : (mode == "nearest" ? 1 : 2);
  const Tensor points = flatten(grid, 1, -2);
  TensorList indices = {lying_along(iota(x.dim(0)), 0, rank)};
  Tensor weights = ones({}, x.dtype()), is_inside = ones({}, DType::kBool);
  Ints channels_last = {0}, tap_axes;
  for (int axis = 0; axis < axes; ++axis) {
    const Dim size = sizes[axis];
    const Tensor unit = layers::starting_at(select(points, 2, axes - 1 - axis), 0, rank) + 1;
    const Tensor position = align_corners ? unit * (size - 1) * 0.5 : (unit * size - 1) * 0.5;
    Tensor cells = round(detach(position));
    if (taps > 1) {
      const Tensor steps = cast(iota(taps) - (taps / 2 - 1), x.dtype());
      cells = floor(detach(position)) + lying_along(steps, axis + 2, rank);
      const Tensor distance = abs(cells - position);
      weights = weights * (taps == 4 ? layers::cubic_weight(distance, -0.75)
                                     : layers::linear_weight(distance));
    }
    if (outside == Outside::kZeros) is_inside = is_inside & (cells >= 0) & (cells < size);
    if (outside == Outside::kReflection) cells = reflected(cells, size, align_corners);
    indices.push_back(cast(where(isnan(cells), 0, clip(cells, 0, size - 1)), DType::kInt64));
    channels_last.push_back(axis + 2);
    tap_axes.push_back(axis + 2);
  }
  channels_last.push_back(1);
  const Tensor terms = gather(transpose(x, channels_last), indices) * unsqueeze(weights, {-1});
  const Tensor samples = sum(where(unsqueeze(is_inside, {-1}), terms, 0), tap_axes);
  Dims shape = {x.dim(0), x.dim(1)};
  shape.append(grid.shape().begin() + 1, grid.shape().end() - 1);
  return reshape(transpose(samples, {0, 2, 1}), shape);
}

Tensor sampled(const Call& call) {
  const Tensor input = call.input(0), grid = call.input(1);
  require_dtype("X", input, kReal);
  require_dtype("grid", grid, kFloating);
  std::string mode =
      layers::choice(call, "mode", {"linear", "nearest", "cubic", "bilinear", "bicubic"});
  if (mode.starts_with("bi")) mode.erase(0, 2);
  const std::string outside =
      layers::choice(call, "padding_mode", {"zeros", "border", "reflection"});
  const bool align_corners = call.flag("align_corners", false);
  const DType dtype = promote(layers::working_dtype(input.dtype()), grid.dtype());
  const Tensor x = as_dtype(input, dtype), points = as_dtype(grid, dtype);
  const Tensor y =
      mode != "cubic" && (x.rank() == 4 || x.rank() == 5)
          ? grid_sample(x, points, mode == "linear" ? "bilinear" : mode, outside, align_corners)
          : sampled_by_taps(x, points, mode, outside_mode(outside), align_corners);
  return as_dtype(y, input.dtype());
}

Tensor affine_positions(const Call& call) {
  const Tensor theta = call.input(0);
  const Dims size = call.sizes_in(1);
  require_rank("theta", theta, 3);
  require((size.size() == 4 || size.size() == 5) && unify(size[0], theta.dim(0)),
          "size {} must be the batch of theta {}, the channels and 2 or 3 sizes", size,
          theta.shape());
  return affine_grid(theta, Dims(size.begin() + 2, size.end()), call.flag("align_corners", false));
}

void register_sampling(OperatorTable& table) {
  table.add({"GridSample", layers::giving(sampled)});
  table.add({"AffineGrid", layers::giving(affine_positions)});
}

const OperatorFamily family(register_sampling);

}  // namespace
}  // namespace sculler::formats::onnx
