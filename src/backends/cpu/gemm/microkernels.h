// The SIMD routines under every matrix product and convolution. All blocking, threading and
// planning is plain C++ on top of this table, so it is compiled once for all instruction sets.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "backends/cpu/gemm/gemm.h"
#include "backends/cpu/gemm/prefetcher.h"

namespace sculler::cpu {

// Where each row of a matrix starts: at regular steps, or wherever a table says.
template <class T>
struct Rows {
  T* data = nullptr;
  int64_t stride = 0;
  const int64_t* offsets = nullptr;  // replaces `stride` where given
};

// c[i][j] = alpha * sum over p of a[i][depth_offsets[p]] * b[p * b_stride + j], plus addends.
//
// `a` is read one scalar at a time, so it needs no packing, and with two offset tables it can be a
// convolution's patch matrix that exists nowhere in memory. Rows of `c` are updated one after
// another, so they may overlap when accumulating.
template <class T>
struct PanelProduct {
  int64_t rows = 0;
  int64_t cols = 0;   // at most widest_panel
  int64_t depth = 0;  // at least 1
  Rows<const T> a;
  const int64_t* depth_offsets = nullptr;
  const T* b = nullptr;  // rows are readable up to a whole number of vectors
  int64_t b_stride = 0;
  Rows<T> c;
  T alpha = 1;
  bool accumulate = false;
  const T* bias = nullptr;
  // Memory that the caller needs next, fetched into cache behind the arithmetic.
  const T* upcoming = nullptr;
  int64_t upcoming_count = 0;
  // Then even narrow tiles fetch, which have neither a register nor a load slot to spare.
  bool waits_on_memory = false;
  // Strided memory for later. Each takes one step, spread over the tiles where that pays.
  std::span<Prefetcher> later = {};
  // A promise that depth_offsets[p] is p, which spares some tiles the table.
  bool is_adjacent = false;
};

template <class T>
struct MicroKernels {
  // The width of the panels for a matrix of `cols` columns. A tile of one vector loads a scalar for
  // each multiplication, so wider panels serve where they avoid one. They also load the least,
  // which in a wide matrix outweighs a narrow last panel.
  int64_t width_for(int64_t cols) const {
    const int64_t padded = round_up(cols, lanes);
    const bool widens = padded % widest_panel == lanes
                            ? padded >= 12 * widest_panel
                            : padded >= 4 * widest_panel || padded % panel_width == lanes;
    return std::min(padded, widens ? widest_panel : panel_width);
  }

  int64_t lanes;         // elements in a vector
  int64_t panel_width;   // columns of the usual register tile
  int64_t widest_panel;  // and of the widest
  bool unrolls;          // whether tiles unroll the depth, and fetch at next to no cost

  void (*multiply_panel)(const PanelProduct<T>& product);
  // Copies a matrix into panels of `width` columns, laid out [panel][row][width]. Zeros fill the
  // last vector of each row. `width` is a multiple of `lanes`.
  void (*pack)(MatrixView<T> source, int64_t rows, int64_t cols, int64_t width, T* panels);
  // to[col * to_stride + row] = from[row * from_stride + col]
  void (*transpose)(const T* from, int64_t from_stride, int64_t rows, int64_t cols, T* to,
                    int64_t to_stride);
  // to[i] += from[i]
  void (*add)(const T* from, int64_t count, T* to);
  T (*dot)(const T* x, const T* y, int64_t count);
};

// The table for the instruction set now in force.
template <class T>
const MicroKernels<T>& micro_kernels();
template <>
const MicroKernels<float>& micro_kernels();
template <>
const MicroKernels<double>& micro_kernels();

}  // namespace sculler::cpu
