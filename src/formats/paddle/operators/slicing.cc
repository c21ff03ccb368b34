// Operators that read and write ranges of positions.
#include <algorithm>

#include "formats/paddle/operators/operands.h"
#include "sculler/indexing.h"
#include "sculler/ops/manipulation.h"

namespace sculler::formats::paddle {
namespace {

using namespace operands;

// What an operation takes of each axis of a tensor: a position that drops the axis, or a range.
class Window {
 public:
  Window(const Call& call, const Tensor& x) {
    key_.resize(x.rank());
    for (KeyItem& item : key_) item.emplace<Slice>();
    Ints axes;
    Dims lengths;
    for (const int64_t axis : call.integers("axes")) {
      require(!axes.contains(existing_axis(x, axis)), "axes names axis {} twice", axis);
      axes.push_back(existing_axis(x, axis));
      lengths.push_back(x.dim(axis));
    }
    Ints dropped;
    for (const int64_t axis : fixed_integers(call, {"decrease_axis", "decrease_axes"})) {
      dropped.push_back(existing_axis(x, axis));
      key_[dropped.back()] = Dim(0);
    }
    Ints steps = fixed_integers(
        call, {"StridesTensor", "StridesTensorList", "StepsTensorList", "strides", "steps"});
    if (steps.empty()) steps.resize(axes.size(), 1);
    // Going backwards, a bound may lie before the first element, which no symbol can express.
    const bool reverses = std::ranges::any_of(steps, [](int64_t step) { return step < 0; });
    const auto bounds = [&](Call::Names names) {
      return reverses ? to_dims(fixed_integers(call, names)) : call.positions(names, lengths);
    };
    const Dims starts = bounds({"StartsTensor", "StartsTensorList", "starts"});
    const bool has_range =
        !std::ranges::all_of(axes, [&](int64_t a) { return dropped.contains(a); });
    const Dims ends = has_range ? bounds({"EndsTensor", "EndsTensorList", "ends"}) : starts;
    require(
        starts.size() == axes.size() && ends.size() == axes.size() && steps.size() == axes.size(),
        "the starts {}, ends {} and steps {} must each have an entry for each of the axes {}",
        starts, ends, steps, axes);
    for (int i = 0; i < axes.size(); ++i) {
      const Dim start = from_front(starts[i], lengths[i]);
      if (dropped.contains(axes[i])) {
        key_[axes[i]] = start;
      } else {
        key_[axes[i]] = range(call, start, from_front(ends[i], lengths[i]), steps[i], lengths[i]);
      }
    }
  }

  Tensor read(const Tensor& x) const {
    return std::ranges::all_of(key_, is_whole) ? x : get_items(x, key_);
  }

  // `x` with `value`, which has the shape of what `read` gives, in the window.
  Tensor write(const Tensor& x, const Tensor& value, int axis = 0) const {
    while (axis < key_.size() && is_whole(key_[axis])) ++axis;
    if (axis == key_.size()) return reshaped(value, x.shape());
    Slice part;
    if (const Dim* position = std::get_if<Dim>(&key_[axis])) {
      part.start = known_at_most(*position, -1) ? *position + x.dim(axis) : *position;
      part.stop = *part.start + 1;
    } else {
      part = std::get<Slice>(key_[axis]);
    }
    const Tensor inner = write(slice(x, axis, part.start, part.stop, part.step), value, axis + 1);
    return update_slice(x, inner, axis, part.start, part.stop, part.step);
  }

  // The shape of what `read` gives, with new axes at these places among the axes of the tensor.
  Dims with_new_axes(const Dims& shape, const Ints& places) const {
    Dims result;
    const Dim* size = shape.begin();
    for (int axis = 0, place = 0; axis <= key_.size(); ++axis) {
      for (; place < places.size() && places[place] - place <= axis; ++place) result.push_back(1);
      if (axis < key_.size() && std::holds_alternative<Slice>(key_[axis]))
        result.push_back(*size++);
    }
    return result;
  }

 private:
  static bool is_whole(const KeyItem& item) {
    const Slice* part = std::get_if<Slice>(&item);
    return part != nullptr && !part->start && !part->stop && part->step == 1;
  }

  // Paddle writes the extremes of int32 for a bound that is left
  // out. Leaving it out here too keeps a free size a plain symbol.
  static Slice range(const Call& call, Dim start, Dim stop, int64_t step, Dim length) {
    constexpr int64_t kFar = INT32_MAX;
    Slice part{start, stop, step};
    if (step > 0) {
      if (start == 0) part.start = {};
      if (known_at_most(kFar, stop) || known_at_most(length, stop)) part.stop = {};
      return part;
    }
    if (known_at_most(kFar, start)) part.start = {};
    if (known_at_most(stop, -kFar)) {
      part.stop = {};
    } else if (!call.is_pir() && known_at_most(stop, -1)) {
      // In Paddle 2, only -1 lies before the first element.
      part.stop = stop == -1 ? std::optional<Dim>() : max(length + stop, 0);
    }
    return part;
  }

  Key key_;
};

Tensor sliced(const Call& call) {
  const Tensor x = call.input("Input");
  return with_declared_rank(call, Window(call, x).read(x));
}

Tensor assigned(const Call& call) {
  const Tensor x = call.input("Input");
  const Window window(call, x);
  const Dims shape = window.read(x).shape();
  Tensor value = call.has_input("ValueTensor")
                     ? as_dtype(call.input("ValueTensor"), x.dtype())
                     : reshaped(literal_values(call, x.dtype()), call.sizes({"shape"}));
  const Dims target = window.with_new_axes(shape, call.integers("none_axes", Ints()));
  Dims sizes = value.shape();
  while (sizes.size() > target.size() && sizes.contains(1)) {
    sizes.erase(std::ranges::find(sizes, Dim(1)) - sizes.begin());
  }
  value = reshaped(value, sizes);
  return window.write(x, sizes == target ? value : broadcast(value, target));
}

Tensor cropped(const Call& call, const Tensor& x) {
  const Dims sizes =
      call.has_input("Y") ? call.input("Y").shape() : call.sizes({"ShapeTensor", "Shape", "shape"});
  Dims offsets = call.sizes({"OffsetsTensor", "Offsets", "offsets"});
  if (offsets.empty()) offsets.resize(x.rank(), 0);
  require(sizes.size() == x.rank() && offsets.size() == x.rank(),
          "the shape {} and the offsets {} must each have an entry for each axis of X {}", sizes,
          offsets, x.shape());
  Tensor result = x;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Dim size = sizes[axis] == -1 ? x.dim(axis) - offsets[axis] : sizes[axis];
    if (offsets[axis] != 0 || size != x.dim(axis))
      result = narrow(result, axis, offsets[axis], size);
  }
  return result;
}

void register_slicing(OperatorTable& table) {
  table.add(
      {"slice|strided_slice",
       "slice(Input, starts, ends) -> Out; strided_slice(Input, starts, ends, strides) -> Out",
       giving(sliced)});
  table.add({"set_value",
             "set_value(Input, starts, ends, steps) -> Out;"
             "set_value_with_tensor(Input, ValueTensor, starts, ends, steps) -> Out",
             giving(assigned)});
  table.add({"crop|crop_tensor", "crop(X, shape, offsets) -> Out", giving(cropped)});
}

const OperatorFamily family(register_slicing);

}  // namespace
}  // namespace sculler::formats::paddle
