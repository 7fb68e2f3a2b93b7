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
    plan.rows[pair] = expert < 0 || plan.IsSkippedRepeat(pair) ? kNoRow : counts[expert]++;
    if (plan.rows[pair] == kNoRow) plan.CheckSkipped(pair);
  }
  for (int32_t expert = 0, preceding = 0; expert < plan.experts; ++expert) {
    places[expert] = plan.Place(expert, counts[expert], preceding);
    if (plan.faults) plan.CheckRoom(expert, counts[expert], preceding);
    plan.WriteExpert(expert, counts[expert], preceding);
    preceding += plan.Span(expert, counts[expert]);
  }
  for (int32_t pair = 0; pair < plan.pairs.total(); ++pair) {
    if (plan.rows[pair] != kNoRow) {
      plan.WritePair(pair, places[plan.QueueOf(pair)], plan.rows[pair]);
    } else {
      plan.WritePair(pair, {}, 0);
    }
  }
}

}  // namespace pmo
