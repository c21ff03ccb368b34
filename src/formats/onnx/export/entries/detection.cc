// Entries for suppression and for pooling regions.
#include <cmath>

#include "formats/onnx/export/entry.h"
#include "formats/onnx/export/subgraphs.h"
#include "ops/along.h"
#include "sculler/ops/boxes.h"
#include "sculler/ops/indexing.h"
#include "sculler/ops/manipulation.h"
#include "sculler/ops/scan.h"
#include "sculler/ops/sorting.h"
#include "sculler/ops/tracing.h"

namespace sculler::formats::onnx {
namespace {

using In = const Tensor&;

// Rows of (image, class, box), for boxes [images, boxes, 4] and scores [images, classes, boxes].
Tensor survivors(NodeWriter& w, In boxes, In scores, Dim limit, double threshold,
                 double least_score) {
  const auto real = [](double value) { return full({1}, value, DType::kFloat32); };
  NodeDraft op = w.op("NonMaxSuppression",
                      {as_dtype(boxes, DType::kFloat32), as_dtype(scores, DType::kFloat32),
                       w.sizes({limit}), real(std::min(threshold, 1.0)), real(least_score)});
  Tensor rows = op.result({{Dim::fresh_symbol(), 3}, DType::kInt64});
  w.learn_sizes(rows);
  return rows;
}

Tensor write_nms(NodeWriter& w, In boxes, double threshold) {
  require(threshold >= 0, "ONNX takes no negative threshold");
  const Dim count = boxes.dim(0);
  const Tensor scores = reshape(count - iota(count), {1, 1, count});
  return select(survivors(w, unsqueeze(boxes, {0}), scores, count, threshold, 0), 1, 2);
}

// Those that are not the best `limit` of their class, or that are the background's, become -inf.
Tensor candidate_scores(Tensor scores, int64_t limit, int64_t background) {
  if (limit >= 0 && !known_at_most(scores.dim(2), limit)) {
    const auto [best, places] = topk(scores, min(scores.dim(2), limit));
    scores = put_along_axis(full(scores.shape(), -INFINITY, scores.dtype()), places, best, 2);
  }
  if (background < 0) return scores;
  return where(lying_along(equal(iota(scores.dim(1)), background), 1, 3), -INFINITY, scores);
}

Tensor corner(In boxes, int index) { return slice(boxes, -1, 2 * index, 2 * index + 2); }

// Of boxes [..., 4] that broadcast. `extra` is what sizes gain.
Tensor box_overlaps(In a, In b, int extra) {
  const auto product = [](In sides) { return select(sides, -1, 0) * select(sides, -1, 1); };
  const auto area = [&](In box) {
    const Tensor sides = corner(box, 1) - corner(box, 0);
    return product(where(sides < 0, 0, sides + extra));
  };
  const Tensor shared =
      product(minimum(corner(a, 1), corner(b, 1)) - maximum(corner(a, 0), corner(b, 0)) + extra);
  const Tensor is_apart = (corner(b, 0) > corner(a, 1)) | (corner(b, 1) < corner(a, 0));
  return where(select(is_apart, -1, 0) | select(is_apart, -1, 1), 0,
               shared / (area(a) + area(b) - shared));
}

// The edges of polygons [count, 2 * corners], along `axis` of [count, edges, edges].
struct Edges {
  Edges(In polygons, int axis) {
    const Tensor points = unsqueeze(as_dtype(polygons, DType::kFloat64), {3 - axis});
    x = slice(points, axis, 0, {}, 2);
    y = slice(points, axis, 1, {}, 2);
    const Tensor next_x = roll(x, {-1}, {axis}), next_y = roll(y, {-1}, {axis});
    const Tensor run = next_x - x;
    left = minimum(x, next_x);
    right = maximum(x, next_x);
    direction = sign(run);
    slope = (next_y - y) / where(equal(run, 0), 1, run);
    area = abs(sum(run * (y + next_y), {1, 2})) / 2;
  }

  Tensor height_at(In place) const { return y + slope * (place - x); }

  Tensor x, y, left, right, direction, slope, area;
};

// A polygon is the signed sum of what lies below its edges. In the product of two such sums, all
// cancels but the area between each pair of edges.
Tensor polygon_overlaps(In one, In others) {
  const Edges a(one, 1), b(others, 2);
  const Tensor left = maximum(a.left, b.left), right = maximum(minimum(a.right, b.right), left);
  const Tensor p = a.height_at(left) - b.height_at(left),
               q = a.height_at(right) - b.height_at(right);
  const Tensor gaps = where(p * q < 0, (p * p + q * q) / abs(p - q), abs(p + q));
  const Tensor shared = abs(sum(a.direction * b.direction * (right - left) * gaps, {1, 2})) / 4;
  const Tensor overlaps = where(a.area * b.area > 0, shared / (a.area + b.area - shared), 0);
  return as_dtype(overlaps, one.dtype());
}

// Gives the scores anew. For each image and class, `rescore` takes the boxes and the scores of the
// best `limit` above `least`, in order. All others get -inf.
Tensor rescored(NodeWriter& w, In boxes, In scores, double least, int64_t limit,
                FunctionRef<Tensor(In, In)> rescore) {
  const Dim classes = scores.dim(1), count = scores.dim(2), groups = scores.dim(0) * classes;
  // A spare group and a spare box keep the loop and its tensors from being empty.
  const Tensor all_boxes = pad(boxes, {0, 0, 0}, {1, 1, 0});
  const Tensor all_scores = pad(reshape(where(scores > least, scores, -INFINITY), {groups, count}),
                                {0, 0}, {1, 1}, "constant", -INFINITY);
  const auto turn = [&](In group, const TensorList&) -> TensorList {
    const Tensor own = gather(all_scores, {group});
    Tensor wanted = sum(cast(own > -INFINITY, DType::kInt64));
    if (limit >= 0) wanted = minimum(wanted, limit);
    const Dim taken = max(min(sized_by(wanted).dim(0), count), 1);
    const auto [best, places] = topk(own, taken);
    const Tensor ranked =
        gather(gather(all_boxes, {floor_divide(group, max(classes, 1))}), {places});
    return {scatter(full(own.shape(), -INFINITY, own.dtype()), {places},
                    where(iota(taken) < wanted, rescore(ranked, best), -INFINITY))};
  };
  const Tensor results = counted_loop(w, groups + 1, {}, turn)[0];
  return reshape(slice(slice(results, 0, 0, groups), 1, 0, count), scores.shape());
}

struct Suppression {
  double threshold;
  double eta;
  bool counts_pixels;
  double least_score;
  int64_t enough;  // no class needs more; negative for all
  // Inverted boxes that count pixels still overlap others, which ONNX's operator cannot say.
  bool expects_inverted = false;
};

// As `survivors`. What ONNX's operator cannot do takes a loop over the candidates.
Tensor kept_rows(NodeWriter& w, In boxes, In scores, const Suppression& how) {
  const bool adapts = how.eta < 1 && how.threshold > 0.5, has_polygons = boxes.dim(2) != 4;
  if (!adapts && !has_polygons && how.threshold >= 0 && !how.expects_inverted) {
    // ONNX would swap the corners of a box that is inside out. Here it covers nothing.
    const Tensor is_inverted = amin(corner(boxes, 1) - corner(boxes, 0), {2}, kKeepDim) < 0;
    const Tensor extents = how.counts_pixels ? boxes + cast(iota(4) > 1, boxes.dtype()) : boxes;
    return survivors(w, where(is_inverted, 0, extents), scores,
                     how.enough < 0 ? scores.dim(2) : Dim(how.enough), how.threshold,
                     how.least_score);
  }
  const auto suppress = [&](In ranked, In best) {
    // The state is each box's largest overlap with one that is kept, and the threshold.
    const auto turn = [&](In index, const TensorList& state) -> TensorList {
      const Tensor is_kept = gather(state[0], {index}) <= state[1];
      const Tensor box = unsqueeze(gather(ranked, {index}), {0});
      const Tensor overlaps = has_polygons ? polygon_overlaps(box, ranked)
                                           : box_overlaps(box, ranked, how.counts_pixels);
      const Tensor most = maximum(state[0], where(overlaps < INFINITY, overlaps, INFINITY));
      return {where(is_kept, most, state[0]),
              adapts ? where(is_kept & (state[1] > 0.5), state[1] * how.eta, state[1]) : state[1],
              is_kept};
    };
    const TensorList state = {full(best.shape(), -INFINITY, best.dtype()),
                              full({}, static_cast<float>(how.threshold), best.dtype())};
    return where(counted_loop(w, best.dim(0), state, turn)[2], best, -INFINITY);
  };
  return nonzero(rescored(w, boxes, scores, how.least_score, -1, suppress) > -INFINITY);
}

// Rows of (image, class, box), for scores [images, classes, boxes].
struct Detections {
  Tensor column(int index) const { return select(rows, 1, index); }
  Tensor own_scores() const { return gather(scores, {column(0), column(1), column(2)}, 0, false); }
  Tensor own_boxes(In boxes, int group = 0) const {
    return gather(boxes, {column(group), column(2)}, 0, false);
  }
  Tensor members() const {
    return cast(equal(unsqueeze(column(0), {1}), iota(scores.dim(0))), DType::kInt64);
  }
  Tensor counts() const { return sum(members(), {0}); }
  // It keeps the order among equals.
  void sort_by(In keys, bool descending = false) {
    rows = gather(rows, {argsort(keys, 0, descending)});
  }

  // Each image's best, from the highest score down. Ties go by class, then by box.
  void keep_best(int64_t limit) {
    sort_by(column(1) * scores.dim(2) + column(2));
    sort_by(own_scores(), true);
    if (limit >= 0) {
      const Tensor is_member = members(), ranks = sum(cumsum(is_member, 0) * is_member, {1});
      rows = gather(rows, {select(nonzero(ranks <= limit), 1, 0)});
    }
    sort_by(column(0));
  }

  // `group` is the column that picks along the first axis of the boxes.
  TensorList report(In boxes, int group = 0) const {
    const Tensor heads = stack({cast(column(1), scores.dtype()), own_scores()}, 1);
    const Tensor positions =
        group == 0 ? column(0) * scores.dim(2) + column(2) : column(2) * scores.dim(1) + column(1);
    return {concat({heads, own_boxes(boxes, group)}, 1), unsqueeze(positions, {1}), counts()};
  }

  Tensor rows;
  Tensor scores;
};

TensorList write_multiclass_nms(NodeWriter& w, In boxes, In scores, In counts,
                                double score_threshold, int64_t nms_top_k, int64_t keep_top_k,
                                double threshold, bool normalized, double eta, int64_t background) {
  const Suppression how = {threshold,       eta,        !normalized,
                           score_threshold, keep_top_k, counts.defined() && !normalized};
  if (!counts.defined()) {
    Detections found = {kept_rows(w, boxes, candidate_scores(scores, nms_top_k, background), how),
                        scores};
    found.keep_best(keep_top_k);
    found.sort_by(found.column(0) * scores.dim(1) + found.column(1));
    return found.report(boxes);
  }
  // Here images share the boxes and classes do not, so the two change places.
  const Dim count = scores.dim(0);
  const Tensor is_own = equal(lying_along(iota(counts.dim(0)), 0, 3), row_owners(counts, count));
  const Tensor spread = where(is_own, swap_axes(scores, 0, 1), -INFINITY);
  const Tensor by_class = swap_axes(boxes, 0, 1);
  const Tensor rows =
      kept_rows(w, by_class, swap_axes(candidate_scores(spread, nms_top_k, background), 0, 1), how);
  Detections found = {gather(rows, {w.sizes({1, 0, 2})}, 1), spread};
  found.keep_best(keep_top_k);
  found.sort_by((found.column(0) * scores.dim(1) + found.column(1)) * count + found.column(2));
  return found.report(by_class, 1);
}

TensorList write_matrix_nms(NodeWriter& w, In boxes, In scores, double score_threshold,
                            double post_threshold, int64_t nms_top_k, int64_t keep_top_k,
                            bool use_gaussian, double sigma, int64_t background, bool normalized) {
  const auto decay = [&](In ranked, In best) {
    // A box at a time, since all pairs may not fit in memory. The state is each box's largest
    // overlap with a better one, and its factor.
    const Tensor ranks = iota(best.dim(0));
    const auto turn = [&](In index, const TensorList& state) -> TensorList {
      const Tensor overlaps = box_overlaps(gather(ranked, {index}), ranked, !normalized);
      const Tensor most = gather(state[0], {index}), is_worse = ranks > index;
      const Tensor factors = use_gaussian ? exp((most * most - overlaps * overlaps) * sigma)
                                          : (1 - overlaps) / (1 - most);
      return {where(is_worse & (overlaps > state[0]), overlaps, state[0]),
              where(is_worse & (factors < state[1]), factors, state[1])};
    };
    const TensorList state = {zeros(best.shape(), best.dtype()), ones(best.shape(), best.dtype())};
    return best * counted_loop(w, best.dim(0), state, turn)[1];
  };
  const Tensor decayed = rescored(w, boxes, candidate_scores(scores, -1, background),
                                  score_threshold, nms_top_k, decay);
  Detections found = {nonzero(decayed > post_threshold), decayed};
  found.keep_best(keep_top_k);
  return found.report(boxes);
}

TensorList write_generate_proposals(NodeWriter& w, In scores, In all_deltas, In img_size,
                                    In all_anchors, In all_variances, int64_t pre_nms_top_n,
                                    int64_t post_nms_top_n, double threshold, double min_size,
                                    double eta, bool pixel_offset) {
  const Dim images = scores.dim(0), count = scores.dim(1) * scores.dim(2) * scores.dim(3);
  const auto by_anchor = [&](In x, const Dims& shape) {
    return reshape(transpose(x, {0, 2, 3, 1}), shape);
  };
  const auto [best, places] = topk(by_anchor(scores, {images, count}),
                                   pre_nms_top_n > 0 ? min(count, pre_nms_top_n) : count);
  const Tensor anchors = gather(reshape(all_anchors, {count, 4}), {places});
  const Tensor deltas =
      gather(reshape(all_variances, {count, 4}), {places}) *
      gather(by_anchor(all_deltas, {images, count, 4}), {unsqueeze(iota(images), {1}), places});
  const int extra = pixel_offset ? 1 : 0;
  const Tensor sizes = unsqueeze(as_dtype(img_size, scores.dtype()), {1});
  const Tensor limit = flip(corner(sizes, 0), {2});
  const Tensor span = corner(anchors, 1) - corner(anchors, 0) + extra;
  const Tensor center = corner(deltas, 0) * span + (corner(anchors, 0) + span / 2);
  const Tensor half = exp(minimum(corner(deltas, 1), std::log(1000.0 / 16))) * span / 2;
  const auto clipped = [&](In x) { return maximum(minimum(x, limit - extra), 0); };
  const Tensor near = clipped(center - half), far = clipped(center + half - extra);
  const Tensor length = far - near + extra;
  Tensor fits = (sizes.dim(2) == 3 ? (far - near) / slice(sizes, 2, 2) + 1 : length) >=
                std::max(min_size, 1.0);
  if (pixel_offset) fits = fits & (near + length / 2 <= limit);
  fits = select(fits, 2, 0) & select(fits, 2, 1);

  // One more box, of zeros, is for an image without any other.
  const Tensor boxes = pad(concat({near, far}, 2), {0, 0, 0}, {0, 1, 0});
  const Tensor spare = where(sum(cast(fits, DType::kInt64), {1}, kKeepDim) > 0, -INFINITY,
                             zeros({images, 1}, scores.dtype()));
  const Tensor offered = unsqueeze(concat({where(fits, best, -INFINITY), spare}, 1), {1});
  const int64_t enough = threshold > 0 && post_nms_top_n > 0 ? post_nms_top_n : -1;
  Detections found = {threshold > 0 ? kept_rows(w, boxes, offered,
                                                {threshold, eta, pixel_offset, -INFINITY, enough})
                                    : nonzero(offered > -INFINITY),
                      offered};
  found.keep_best(enough);
  return {found.own_boxes(boxes), unsqueeze(found.own_scores(), {1}), found.counts()};
}

// Halves go away from zero.
Tensor nearest_whole(In x) { return sign(x) * floor(abs(x) + 0.5); }

// Stacks what `pool` makes of each region's image and box.
TensorList for_each_region(NodeWriter& w, In x, In boxes, In counts,
                           FunctionRef<TensorList(In, In)> pool) {
  // A spare region lets the loop turn when there are none.
  const Dim count = boxes.dim(0);
  const Tensor owners = pad(as_dtype(row_owners(counts, count), DType::kInt64), {0}, {1});
  const Tensor all_boxes = pad(as_dtype(boxes, x.dtype()), {0, 0}, {1, 0});
  TensorList results = counted_loop(w, count + 1, {}, [&](In region, const TensorList&) {
    return pool(gather(x, {gather(owners, {region})}), gather(all_boxes, {region}));
  });
  for (Tensor& result : results) result = slice(result, 0, 0, count);
  return results;
}

// [bins, cells]: whether each bin covers each cell. The edges of bins are rounded outwards.
Tensor covered_cells(In length, int64_t bins, Dim cells, In start, const Operand& shift) {
  const Tensor edges =
      cast(unsqueeze(iota(bins + 1), {1}), length.dtype()) * (length / bins) + start;
  const Tensor places = cast(iota(cells), length.dtype()) - shift;
  return (places >= floor(slice(edges, 0, 0, -1))) & (places < ceil(slice(edges, 0, 1)));
}

TensorList write_roi_pool(NodeWriter& w, In x, In boxes, In counts, const Ints& size,
                          double scale) {
  return for_each_region(w, x, boxes, counts, [&](In image, In box) -> TensorList {
    const Tensor ends = nearest_whole(box * static_cast<float>(scale));
    const auto cover = [&](int axis) {
      const Tensor start = select(ends, 0, 1 - axis);
      return covered_cells(maximum(select(ends, 0, 3 - axis) - start + 1, 1), size[axis],
                           x.dim(axis + 2), zeros({}, x.dtype()), start);
    };
    const auto largest = [](In values, In is_covered) {
      std::array<Tensor, 2> found = topk(where(is_covered, unsqueeze(values, {2}), -INFINITY), 1);
      for (Tensor& each : found) each = swap_axes(select(each, 3, 0), 1, 2);
      return found;
    };
    const auto [by_row, columns] = largest(image, cover(1));
    const auto [best, rows] = largest(by_row, cover(0));
    const Tensor cells = rows * x.dim(3) + take_along_axis(swap_axes(columns, 1, 2), rows, 1);
    const auto has_cells = [&](int axis) { return sum(cast(cover(axis), DType::kInt64), {1}) > 0; };
    const Tensor is_filled = unsqueeze(has_cells(0), {1}) & has_cells(1);
    return {where(is_filled, best, 0), where(is_filled, cells, -1)};
  });
}

TensorList write_psroi_pool(NodeWriter& w, In x, In boxes, In counts, const Ints& size,
                            double scale) {
  const Dims shape = {w.spec().shape[1], size[0], size[1], x.dim(2), x.dim(3)};
  return for_each_region(w, x, boxes, counts, [&](In image, In box) -> TensorList {
    const Tensor ends =
        (nearest_whole(box) + cast(iota(4) > 1, x.dtype())) * static_cast<float>(scale);
    const auto cover = [&](int axis) {
      const Tensor start = select(ends, 0, 1 - axis);
      return covered_cells(maximum(select(ends, 0, 3 - axis) - start, 0.1), size[axis],
                           x.dim(axis + 2), start, 0);
    };
    const Tensor is_covered =
        reshape(cover(0), {size[0], 1, x.dim(2), 1}) & unsqueeze(cover(1), {1});
    return {sum(where(is_covered, reshape(image, shape), 0), {3, 4}) /
            maximum(sum(cast(is_covered, x.dtype()), {2, 3}), 1)};
  });
}

Tensor write_roi_align(NodeWriter& w, In x, In boxes, In counts, const Ints& size, double scale,
                       int64_t sampling_ratio, bool aligned) {
  NodeDraft op = w.op(
      {x, as_dtype(boxes, x.dtype()), as_dtype(row_owners(counts, boxes.dim(0)), DType::kInt64)});
  op.integer("output_height", size[0])
      .integer("output_width", size[1])
      .real("spatial_scale", scale);
  op.integer("sampling_ratio", std::max<int64_t>(sampling_ratio, 0));
  if (aligned) w.need_opset(16);
  if (w.has_opset(16))
    op.text("coordinate_transformation_mode", aligned ? "half_pixel" : "output_half_pixel");
  return op.result();
}

void register_detection(NodeEntries& table) {
  table.add({.ops = "nms", .dtypes = kWideFloats, .write = write_nms});
  table.add({.ops = "multiclass_nms", .dtypes = kWideFloats, .write = write_multiclass_nms});
  table.add({.ops = "matrix_nms", .dtypes = kWideFloats, .write = write_matrix_nms});
  table.add(
      {.ops = "generate_proposals", .dtypes = kWideFloats, .write = write_generate_proposals});
  table.add({.ops = "roi_pool", .dtypes = kWideFloats, .write = write_roi_pool});
  table.add({.ops = "psroi_pool", .dtypes = kWideFloats, .write = write_psroi_pool});
  table.add({.ops = "roi_align = RoiAlign", .dtypes = kWideFloats, .write = write_roi_align});
}

const EntryFamily family(register_detection);

}  // namespace
}  // namespace sculler::formats::onnx
