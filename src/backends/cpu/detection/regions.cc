// Pooling regions. Images are read channels-last, so the inner loops run over channels.
#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "backends/cpu/detection/groups.h"
#include "core/element.h"

namespace sculler::cpu {
namespace {

using In = const Tensor&;

// A whole number as an index from 0 to `limit`. NaN gives 0.
template <class T>
int64_t clamped(T value, int64_t limit) {
  if (value >= static_cast<T>(limit)) return limit;
  return value > 0 ? static_cast<int64_t>(value) : 0;
}

// The cells along one axis that a bin covers, and their weights.
template <class T>
struct Reach {
  int64_t begin = 0;
  std::vector<T> weights;

  int64_t end() const { return begin + std::ssize(weights); }
  void cover(int64_t from, int64_t to) {
    begin = from;
    weights.assign(std::max<int64_t>(to - from, 0), 1 / static_cast<T>(to - from));
  }
};

// One axis of a box, and of the image and the result.
template <class T>
struct Side {
  T near;
  T far;
  int64_t cells;
  int64_t bins;
};

// The samples lie on a lattice, so their mean is a product of weights along the two axes.
template <class T>
struct AlignedBins {
  static constexpr bool kOwnChannels = false;
  T scale;
  int64_t sampling_ratio;
  bool aligned;

  void operator()(const Side<T>& side, int64_t bin, Reach<T>& reach) const {
    const T shift = aligned ? 0.5 : 0, start = side.near * scale - shift;
    T length = side.far * scale - shift - start;
    if (!aligned) length = std::max(length, T(1));
    const T size = length / static_cast<T>(side.bins), edge = static_cast<T>(side.cells);
    const T samples = sampling_ratio > 0 ? static_cast<T>(sampling_ratio) : std::ceil(size);
    // Those of a huge box that miss the image are skipped unseen.
    int64_t first = 0, last = clamped(samples, INT32_MAX);
    if (sampling_ratio <= 0 && last > 1) {
      const T origin = start + size * static_cast<T>(bin);
      first = clamped(std::floor((-2 - origin) / size * samples), last);
      last = std::min(last, first + 2 * side.cells + 10);
    }
    reach.weights.clear();
    for (int64_t k = first; k < last; ++k) {
      const int64_t i = size < 0 ? last - 1 - k : k;  // so that positions rise
      const T exact = start + size * (static_cast<T>(bin) + (static_cast<T>(i) + T(0.5)) / samples);
      if (!(exact >= -1 && exact <= edge)) continue;
      const T position = std::clamp(exact, T(0), edge - 1);
      const int64_t below = clamped(position, side.cells - 1);
      const int64_t above = std::min(below + 1, side.cells - 1);
      if (reach.weights.empty()) reach.begin = below;
      reach.weights.resize(above + 1 - reach.begin);
      const T fraction = position - static_cast<T>(below);
      reach.weights[below - reach.begin] += (1 - fraction) / samples;
      reach.weights[above - reach.begin] += fraction / samples;
    }
  }
};

template <class T>
struct PositionSensitiveBins {
  static constexpr bool kOwnChannels = true;
  T scale;

  void operator()(const Side<T>& side, int64_t bin, Reach<T>& reach) const {
    const T start = std::round(side.near) * scale, end = (std::round(side.far) + 1) * scale;
    const T size = std::max(end - start, T(0.1)) / static_cast<T>(side.bins);
    reach.cover(clamped(std::floor(static_cast<T>(bin) * size + start), side.cells),
                clamped(std::ceil(static_cast<T>(bin + 1) * size + start), side.cells));
  }
};

template <class T>
struct WholeCellBins {
  T scale;

  void operator()(const Side<T>& side, int64_t bin, Reach<T>& reach) const {
    const T start = std::round(side.near * scale), end = std::round(side.far * scale);
    const T size = std::max(end - start + 1, T(1)) / static_cast<T>(side.bins);
    reach.cover(clamped(std::floor(static_cast<T>(bin) * size) + start, side.cells),
                clamped(std::ceil(static_cast<T>(bin + 1) * size) + start, side.cells));
  }
};

template <class T>
struct Bin {
  int64_t index;        // among all the bins of all boxes
  int64_t image_start;  // the first cell of its image, among all the cells of all images
  const Reach<T>& rows;
  const Reach<T>& columns;
};

// The boxes of a call, between `images` and `pooled`.
template <class T>
class Regions {
 public:
  Regions(In images, In boxes, In boxes_num, In pooled)
      : boxes_(in_c_order(in_dtype(boxes, kDTypeOf<T>))),
        starts_(group_starts(boxes_num, boxes.size(0))),
        cells_{images.size(2), images.size(3)},
        bins_{pooled.size(2), pooled.size(3)} {}

  int64_t count() const { return starts_.back(); }

  template <class Bins>
  void for_each_bin(int64_t region, const Bins& bins, FunctionRef<void(const Bin<T>&)> body) const {
    const T* box = boxes_.data<T>() + 4 * region;
    const int64_t image = std::ranges::upper_bound(starts_, region) - starts_.begin() - 1;
    std::vector<Reach<T>> columns(bins_[1]);
    for (int64_t j = 0; j < bins_[1]; ++j)
      bins({box[0], box[2], cells_[1], bins_[1]}, j, columns[j]);
    Reach<T> rows;
    for (int64_t i = 0; i < bins_[0]; ++i) {
      bins({box[1], box[3], cells_[0], bins_[0]}, i, rows);
      for (int64_t j = 0; j < bins_[1]; ++j) {
        body({(region * bins_[0] + i) * bins_[1] + j, image * cells_[0] * cells_[1], rows,
              columns[j]});
      }
    }
  }

  // Calls `body(cell within the image, weight)`.
  template <class Body>
  void for_each_cell(const Bin<T>& bin, const Body& body) const {
    for (int64_t y = bin.rows.begin; y < bin.rows.end(); ++y) {
      for (int64_t x = bin.columns.begin; x < bin.columns.end(); ++x) {
        body(y * cells_[1] + x,
             bin.rows.weights[y - bin.rows.begin] * bin.columns.weights[x - bin.columns.begin]);
      }
    }
  }

 private:
  Tensor boxes_;
  std::vector<int64_t> starts_;
  std::array<int64_t, 2> cells_;
  std::array<int64_t, 2> bins_;
};

// Adds weighted cells to bins or, if `kSpreads`, weighted bins to cells. Both are channels-last.
template <bool kSpreads, class T, class Bins>
void average(In images, In boxes, In boxes_num, In pooled, const Bins& bins) {
  const Regions<T> regions(images, boxes, boxes_num, pooled);
  const int64_t channels = pooled.size(1), depth = images.size(1);
  const int64_t step = Bins::kOwnChannels ? pooled.size(2) * pooled.size(3) : 1;
  const auto run = [&](int64_t region, int64_t begin, int64_t end) {
    regions.for_each_bin(region, bins, [&](const Bin<T>& bin) {
      T* __restrict sums = pooled.data<T>() + bin.index * channels;
      T* image = images.data<T>() + bin.image_start * depth + bin.index % step;
      if (!kSpreads) std::fill_n(sums, channels, T(0));
      regions.for_each_cell(bin, [=](int64_t cell, T weight) {
        T* __restrict values = image + cell * depth;
        for (int64_t c = begin; c < end; ++c) {
          T& value = values[Bins::kOwnChannels ? c * step : c];
          if constexpr (kSpreads) {
            value += weight * sums[c];
          } else {
            sums[c] += weight * value;
          }
        }
      });
    });
  };
  if constexpr (kSpreads) {
    // Boxes overlap, so threads divide the channels.
    fill(images, 0);
    parallel_for(channels, 32, [&](int64_t begin, int64_t end) {
      for (int64_t region = 0; region < regions.count(); ++region) run(region, begin, end);
    });
  } else {
    parallel_tasks(regions.count(), [&](int64_t region, int) { run(region, 0, channels); });
  }
}

// Forward, the first argument is the images; backward, it is the bins' gradient.
template <bool kSpreads, class T, class Bins>
void average_call(In result, In first, In boxes, In boxes_num, const Bins& bins) {
  const Tensor source = in_channels_last(first);
  average<kSpreads, T>(kSpreads ? result : source, boxes, boxes_num, kSpreads ? source : result,
                       bins);
}

template <class T>
T scale_in(Args args) {
  return static_cast<float>(args[4].as<double>());
}

template <bool kSpreads, class T>
void roi_align(TensorList& out, In first, In boxes, In boxes_num, Args args) {
  const AlignedBins<T> bins = {scale_in<T>(args), args[5].as<int64_t>(), args[6].as<bool>()};
  average_call<kSpreads, T>(out[0], first, boxes, boxes_num, bins);
}

template <bool kSpreads, class T>
void psroi_pool(TensorList& out, In first, In boxes, In boxes_num, Args args) {
  average_call<kSpreads, T>(out[0], first, boxes, boxes_num,
                            PositionSensitiveBins<T>{scale_in<T>(args)});
}

template <class T>
void roi_pool(TensorList& out, In x, In boxes, In boxes_num, Args args) {
  const Tensor images = in_channels_last(x);
  const Regions<T> regions(images, boxes, boxes_num, out[0]);
  const WholeCellBins<T> bins = {scale_in<T>(args)};
  const int64_t channels = x.size(1);
  parallel_tasks(regions.count(), [&](int64_t region, int) {
    regions.for_each_bin(region, bins, [&](const Bin<T>& bin) {
      T* largest = out[0].data<T>() + bin.index * channels;
      int64_t* winners = out[1].data<int64_t>() + bin.index * channels;
      std::fill_n(largest, channels, T(0));
      std::fill_n(winners, channels, -1);
      regions.for_each_cell(bin, [&](int64_t cell, T) {
        const T* values = images.data<T>() + (bin.image_start + cell) * channels;
        for (int64_t c = 0; c < channels; ++c) {
          if (winners[c] >= 0 && !(values[c] > largest[c])) continue;
          largest[c] = values[c];
          winners[c] = cell;
        }
      });
    });
  });
}

template <class T>
void register_for(KernelTable& kernels) {
  const auto add = [&](std::string_view op, Rule<void, TensorList&> run) {
    kernels.add({.op = op,
                 .dtypes = kDTypeOf<T>,
                 .strides = [](int, const Dims& shape) { return channels_last_strides(shape); },
                 .run = run});
  };
  add("roi_align", roi_align<false, T>);
  add("roi_align_backward", roi_align<true, T>);
  add("psroi_pool", psroi_pool<false, T>);
  add("psroi_pool_backward", psroi_pool<true, T>);
  add("roi_pool", roi_pool<T>);
}

void register_kernels(KernelTable& kernels) {
  register_for<float>(kernels);
  register_for<double>(kernels);
}

const KernelFamily family(register_kernels);

}  // namespace
}  // namespace sculler::cpu
