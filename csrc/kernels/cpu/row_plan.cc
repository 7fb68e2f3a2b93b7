#include "kernels/funcs/row_plan.h"

#include <algorithm>

namespace pmo {

// Serial: a few integer operations per pair, next to a whole row copied for each.
void PlanRows(const CpuContext& ctx, const RowPlan& plan) {
  int32_t* counts = ctx.Scratch<int32_t>(plan.experts);
  ExpertRows* places = ctx.Scratch<ExpertRows>(plan.experts);
  std::fill_n(counts, plan.experts, 0);
  for (int32_t turn = 0; turn < plan.pairs.total(); ++turn) {
    const int32_t pair = plan.PairAt(turn), expert = plan.QueueOf(pair);
    if (expert >= 0) plan.rows[pair] = counts[expert]++;
  }
  for (int32_t expert = 0, preceding = 0; expert < plan.experts; preceding += counts[expert++]) {
    places[expert] = plan.Place(expert, counts[expert], preceding);
    plan.WriteExpert(expert, counts[expert], preceding);
  }
  for (int32_t pair = 0; pair < plan.pairs.total(); ++pair) {
    const int32_t expert = plan.QueueOf(pair);
    if (expert >= 0) {
      plan.WritePair(pair, places[expert], plan.rows[pair]);
    } else {
      plan.WritePair(pair, {}, 0);
    }
  }
}

}  // namespace pmo
