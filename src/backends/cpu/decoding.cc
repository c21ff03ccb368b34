// Viterbi decoding, and following a beam search back.
#include <algorithm>
#include <vector>

#include "backends/cpu/kernels.h"
#include "core/element.h"

namespace sculler::cpu {
namespace {

using In = const Tensor&;

// Gives the score. Of equal paths, the one through the lower tags wins.
template <class T>
T best_path(const T* potentials, const T* transitions, int64_t length, int64_t tags, bool has_ends,
            int64_t* path) {
  std::vector<T> scores(potentials, potentials + tags), next(tags);
  const auto add_row = [&](int64_t row) {
    for (int64_t tag = 0; tag < tags; ++tag) scores[tag] += transitions[row * tags + tag];
  };
  if (has_ends) add_row(tags - 1);
  std::vector<int32_t> origins(length * tags);
  for (int64_t step = 1; step < length; ++step) {
    int32_t* origin = &origins[step * tags];
    for (int64_t to = 0; to < tags; ++to) next[to] = scores[0] + transitions[to];
    for (int32_t from = 1; from < tags; ++from) {
      for (int64_t to = 0; to < tags; ++to) {
        const T score = scores[from] + transitions[from * tags + to];
        origin[to] = score > next[to] ? from : origin[to];
        next[to] = std::max(next[to], score);
      }
    }
    for (int64_t to = 0; to < tags; ++to) scores[to] = next[to] + potentials[step * tags + to];
  }
  if (has_ends && length > 0) add_row(tags - 2);

  const auto best = std::max_element(scores.begin(), scores.end());
  int64_t tag = best - scores.begin();
  for (int64_t step = length - 1; step >= 0; --step) {
    path[step] = tag;
    tag = origins[step * tags + tag];
  }
  return *best;
}

void viterbi_decode(TensorList& out, In any_potentials, In any_transitions, In any_lengths,
                    bool has_ends) {
  const Tensor potentials = in_c_order(any_potentials), transitions = in_c_order(any_transitions);
  const Tensor held_lengths = in_c_order(in_dtype(any_lengths, DType::kInt64));
  const auto* lengths = held_lengths.data<int64_t>();
  const int64_t batch = potentials.size(0), steps = potentials.size(1), tags = potentials.size(2);
  int64_t longest = 0;
  for (int64_t i = 0; i < batch; ++i) {
    require(lengths[i] >= 0 && lengths[i] <= steps, "the length {} must be from 0 to the {} steps",
            lengths[i], steps);
    longest = std::max(longest, lengths[i]);
  }
  out[1] = Tensor::empty({batch, longest}, DType::kInt64);
  fill(out[1], 0);
  visit_as<float, double>(potentials.dtype(), [&]<class T>(T) {
    parallel_for(batch, grain_for(longest * tags * tags), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        out[0].data<T>()[i] =
            best_path(potentials.data<T>() + i * steps * tags, transitions.data<T>(), lengths[i],
                      tags, has_ends, out[1].data<int64_t>() + i * longest);
      }
    });
  });
}

void gather_tree(TensorList& out, In any_ids, In any_parents) {
  const Tensor ids = in_c_order(any_ids),
               parents = in_c_order(in_dtype(any_parents, DType::kInt64));
  const int64_t steps = ids.size(0), batch = ids.size(1), beams = ids.size(2);
  visit_as<int32_t, int64_t>(ids.dtype(), [&]<class T>(T) {
    for (int64_t path = 0; path < batch * beams; ++path) {
      const int64_t sample = path / beams, end = path % beams;
      int64_t beam = end;
      for (int64_t step = steps - 1; step >= 0; --step) {
        if (beam < 0 || beam >= beams) {
          fail(ErrorKind::kOutOfRange, "the parent {} is none of the {} beams", beam, beams);
        }
        const int64_t row = (step * batch + sample) * beams;
        out[0].data<T>()[row + end] = ids.data<T>()[row + beam];
        beam = parents.data<int64_t>()[row + beam];
      }
    }
  });
}

void register_decoding(KernelTable& kernels) {
  kernels.add({.op = "viterbi_decode",
               .dtypes = DType::kFloat32 | DTypeSet(DType::kFloat64),
               .run = viterbi_decode});
  kernels.add({.op = "gather_tree", .run = gather_tree});
}

const KernelFamily family(register_decoding);

}  // namespace
}  // namespace sculler::cpu
