// Operators on Paddle 1.x's batches of sequences.
#include "formats/paddle/operators/sequences.h"

#include <limits>

#include "formats/paddle/operators/layers.h"
#include "sculler/ops/indexing.h"
#include "sculler/ops/linalg.h"
#include "sculler/ops/manipulation.h"
#include "sculler/ops/scan.h"
#include "sculler/ops/sorting.h"
#include "sculler/ops/tracing.h"

namespace sculler::formats::paddle::layers {
namespace {

using In = const Tensor&;

TensorList levels_of(const Call& call, Call::Name input) {
  TensorList levels = call.lod(input);
  require(!levels.empty(), "{} has no sequence offsets; give the model's input its LoD", input);
  return levels;
}

Dim row_count(In x) {
  require(x.rank() > 0, "a 0-D tensor has no rows");
  return x.dim(0);
}

Tensor lengths_of(In offsets) { return slice(offsets, 0, 1) - slice(offsets, 0, 0, -1); }

Dim largest(In lengths) { return sized_by(amax(pad(lengths, {1}, {0}))).dim(0); }

Tensor as_indices(In x) { return as_dtype(flattened(x), DType::kInt64); }

}  // namespace

Tensor offsets_of(In lengths) { return pad(cumsum(flattened(lengths), 0), {1}, {0}); }

Tensor rows_at(In x, In index) { return gather(x, {index}, 0, /*wraps=*/false); }

Tensor along_rows(In values, In x) {
  Dims shape = values.shape();
  shape.resize(x.rank(), 1);
  return reshape(values, shape);
}

Sequences::Sequences(const Call& call, Call::Name input)
    : Sequences(levels_of(call, input).back(), row_count(call.input(input))) {}

Sequences::Sequences(In all_offsets, Dim rows)
    : offsets(all_offsets),
      starts(slice(offsets, 0, 0, -1)),
      lengths(lengths_of(offsets)),
      owners(searchsorted(slice(offsets, 0, 1), iota(rows), /*right=*/true)) {
  check_that(
      equal(select(offsets, 0, 0), 0) & equal(select(offsets, 0, -1), rows) & all(lengths >= 0),
      "the sequence offsets must rise from 0 to the number of rows");
  positions = iota(rows) - rows_at(starts, owners);
}

Sequences Sequences::of_lengths(In lengths) {
  return {offsets_of(lengths), sized_by(sum(lengths)).dim(0)};
}

Dim Sequences::longest() const { return largest(lengths); }

Tensor Sequences::padded(In x, Dim steps, const Operand& fill) const {
  Dims shape = x.shape();
  shape[0] = steps;
  shape.insert(0, count());
  return scatter(broadcast(as_dtype(fill, x.dtype()), shape), {owners, positions}, x);
}

Tensor Sequences::unpadded(In x) const { return gather(x, {owners, positions}); }

Tensor Sequences::reversed(In x) const {
  return rows_at(x, rows_at(starts + lengths, owners) - 1 - positions);
}

namespace {

// A row for each sequence.
Tensor blank_rows(const Sequences& s, In x, double value) {
  Dims shape = x.shape();
  shape[0] = s.count();
  return full(shape, value, x.dtype());
}

Tensor totals(const Sequences& s, In x) {
  return scatter(blank_rows(s, x, 0), {s.owners}, x, 0, "add");
}

Tensor maxima(const Sequences& s, In x) {
  constexpr double kLeast = -std::numeric_limits<double>::infinity();
  return scatter_reduce(blank_rows(s, x, kLeast), {s.owners}, x, 0, "amax");
}

Tensor pooled(const Sequences& s, In x, const std::string& type) {
  const Tensor counts = along_rows(cast(maximum(s.lengths, 1), x.dtype()), x);
  if (type == "SUM") return totals(s, x);
  if (type == "AVERAGE") return totals(s, x) / counts;
  if (type == "SQRT") return totals(s, x) / sqrt(counts);
  if (type == "MAX") return maxima(s, x);
  require(type == "FIRST" || type == "LAST", "there is no pooltype '{}'", type);
  const Tensor place = type == "FIRST" ? zeros_like(s.owners) : rows_at(s.lengths, s.owners) - 1;
  return totals(s, where(along_rows(equal(s.positions, place), x), x, 0));
}

void pool(Call& call) {
  const Tensor x = call.input("X");
  const Sequences s(call, "X");
  call.set("Out", where(along_rows(s.lengths > 0, x),
                        pooled(s, x, call.text("pooltype", "AVERAGE")), call.real("pad_value", 0)));
  TensorList levels = call.lod("X");
  levels.pop_back();
  call.set_lod("Out", levels);
}

void normalize(Call& call) {
  const Tensor x = call.input("X");
  const Sequences s(call, "X");
  const Tensor terms = exp(x - rows_at(maxima(s, detach(x)), s.owners));
  call.set("Out", terms / rows_at(totals(s, terms), s.owners));
}

// Sets Out to the runs of rows that start at `starts`, and gives their offsets.
Tensor copy_runs(Call& call, In x, In starts, In lengths) {
  const Sequences runs = Sequences::of_lengths(lengths);
  call.set("Out", rows_at(x, rows_at(starts, runs.owners) + runs.positions));
  return runs.offsets;
}

void expand_sequences(Call& call) {
  const Tensor x = call.input("X");
  const TensorList levels = levels_of(call, "Y");
  const Tensor repeats =
      lengths_of(levels[normalize_axis(call.integer("ref_level", -1), levels.size())]);
  if (call.lod("X").empty()) return call.set("Out", repeat_by_counts(x, repeats, 0));
  const Sequences s(call, "X");
  require_shape("the counts of repeats in Y", repeats, {s.count()});
  const Tensor sources = repeat_indices(repeats);
  call.set_lod("Out",
               {copy_runs(call, x, rows_at(s.starts, sources), rows_at(s.lengths, sources))});
}

void expand_rows(Call& call) {
  const Tensor offsets = levels_of(call, "Y").front();
  call.set("Out", repeat_by_counts(call.input("X"), lengths_of(offsets), 0));
  call.set_lod("Out", {offsets});
}

void slice_sequences(Call& call) {
  const Sequences s(call, "X");
  const Tensor skipped = as_indices(call.input("Offset")),
               lengths = as_indices(call.input("Length"));
  check_that(all((skipped >= 0) & (skipped + lengths <= s.lengths)),
             "Offset and Length must lie within each sequence");
  call.set_lod("Out", {copy_runs(call, call.input("X"), s.starts + skipped, lengths)});
}

void reshape_rows(Call& call) {
  const Tensor x = call.input("X");
  const int64_t width = call.integer("new_dim");
  require_rank("X", x, 2);
  require(width > 0, "new_dim must be positive, not {}", width);
  const Tensor elements = levels_of(call, "X").back() * x.dim(1);
  check_that(all(equal(remainder(elements, width), 0)), "each sequence must fill whole rows");
  call.set("Out", reshape(x, {numel(x.shape()) / width, width}));
  call.set_lod("Out", {floor_divide(elements, width)});
}

void pad_sequences(Call& call) {
  const Sequences s(call, "X");
  const int64_t given = call.integer("padded_length", -1);
  const Tensor fill = call.input("PadValue");
  call.set("Out", s.padded(call.input("X"), given == -1 ? s.longest() : given,
                           numel(fill.shape()) == 1 ? reshape(fill, {}) : fill));
  call.set("Length", s.lengths);
}

void unpad_sequences(Call& call) {
  const Sequences s = Sequences::of_lengths(as_indices(call.input("Length")));
  const Tensor rows = s.unpadded(call.input("X"));
  call.set("Out", rows.rank() == 1 ? unsqueeze(rows, {1}) : rows);
  call.set_lod("Out", {s.offsets});
}

void mask_by_lengths(Call& call) {
  const Tensor lengths = call.input("X");
  Dim steps = call.size({"MaxLenTensor", "maxlen"}, -1);
  if (steps.is_int() && steps.value() < 0) steps = largest(as_indices(lengths));
  call.set("Y",
           cast(iota(steps) < unsqueeze(lengths, {-1}), call.dtype("out_dtype", DType::kInt64)));
}

// [rows, count, width]: the `count` rows from `first` rows after each, or 0 outside its sequence.
Tensor contexts(const Call& call, int64_t first, Dim count) {
  const Tensor x = call.input("X");
  require_rank("X", x, 2);
  const Sequences s(call, "X");
  const Tensor shifts = iota(count) + first, places = unsqueeze(s.positions, {1}) + shifts;
  const Tensor inside = (places >= 0) & (places < unsqueeze(rows_at(s.lengths, s.owners), {1}));
  const Tensor rows = rows_at(x, where(inside, unsqueeze(iota(x.dim(0)), {1}) + shifts, 0));
  return where(unsqueeze(inside, {2}), rows, 0);
}

void convolve(Call& call) {
  if (call.flag("paddingTrainable", false) || call.integer("contextStride", 1) != 1) {
    fail(ErrorKind::kNotImplemented, "paddingTrainable and contextStride are not supported");
  }
  const Tensor rows =
      contexts(call, call.integer("contextStart", 0), call.integer("contextLength"));
  call.set("Out", flat_linear(rows, 1, call.input("Filter")));
}

void look_ahead(Call& call) {
  const Tensor x = call.input("X"), filter = call.input("Filter");
  require_rank("Filter", filter, 2);
  if (x.rank() != 3) return call.set("Out", sum(contexts(call, 0, filter.dim(0)) * filter, {1}));
  const Tensor steps = unsqueeze(iota(x.dim(1)), {1}) + iota(filter.dim(0));
  call.set("Out", sum(gather(pad(x, {0, 0, 0}, {0, filter.dim(0), 0}), {steps}, 1) * filter, {2}));
}

void reset_offsets(Call& call) {
  const Tensor x = call.input("X");
  TensorList given = call.has_input("Y") ? call.lod("Y") : TensorList();
  if (given.empty()) {
    const Tensor offsets = call.has_input("Y") ? as_indices(call.input("Y"))
                                               : call.values("target_lod", DType::kInt64);
    given = {Sequences(offsets, row_count(x)).offsets};
  }
  TensorList levels = call.flag("append", false) ? call.lod("X") : TensorList();
  levels.append(given.begin(), given.end());
  call.set("Out", x);
  call.set_lod("Out", levels);
}

void register_sequences(OperatorTable& table) {
  table.add({.desc = "sequence_pool", .run = pool});
  table.add({.desc = "sequence_softmax", .run = normalize});
  table.add({.desc = "sequence_expand", .run = expand_sequences});
  table.add({.desc = "sequence_expand_as", .run = expand_rows});
  table.add({.desc = "sequence_slice", .run = slice_sequences});
  table.add({.desc = "sequence_reshape", .run = reshape_rows});
  table.add({.desc = "sequence_reverse", .run = [](Call& call) {
               call.set("Y", Sequences(call, "X").reversed(call.input("X")));
             }});
  table.add({.desc = "sequence_pad", .run = pad_sequences});
  table.add({.desc = "sequence_unpad", .run = unpad_sequences});
  table.add({.desc = "sequence_mask",
             .pir = "sequence_mask(X, MaxLenTensor) -> Y",
             .run = mask_by_lengths});
  table.add({.desc = "sequence_conv", .run = convolve});
  table.add({.desc = "row_conv", .pir = "row_conv(X, Filter) -> Out", .run = look_ahead});
  table.add({.desc = "lod_reset", .run = reset_offsets});
}

const OperatorFamily family(register_sequences);

}  // namespace
}  // namespace sculler::formats::paddle::layers
