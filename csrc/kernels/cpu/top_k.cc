#include "kernels/funcs/top_k.h"

#include "kernels/cpu/loops.h"

namespace pmo {

// Insertion into a sorted list of k: most experts fail the first comparison.
void SelectTopK(const CpuContext& ctx, const TopK& top) {
  const int32_t k = top.pairs.k;
  uint32_t* all_keys = ctx.Scratch<uint32_t>(top.pairs.total());
  cpu::ParallelFor(top.pairs.tokens, top.experts, [&](int64_t token) {
    const float* scores = top.scores + token * top.experts;
    uint32_t* keys = all_keys + token * k;
    int32_t* ids = top.expert_id + token * k;
    for (int32_t expert = 0; expert < top.experts; ++expert) {
      const uint32_t key = RankingKey(top, scores, expert);
      if (expert >= k && key <= keys[k - 1]) continue;
      int32_t place = Min(expert, k - 1);
      for (; place > 0 && keys[place - 1] < key; --place) {
        keys[place] = keys[place - 1];
        ids[place] = ids[place - 1];
      }
      keys[place] = key;
      ids[place] = expert;
    }
    for (int32_t j = 0; j < k; ++j) top.weights[token * k + j] = scores[ids[j]];
  });
}

}  // namespace pmo
