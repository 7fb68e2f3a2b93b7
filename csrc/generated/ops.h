// Generated from ops.yaml by tools/generate.py. Do not edit.
// clang-format off
#pragma once

#include "core/op.h"

namespace pmo {

extern const OpDef kMoeGateDispatch;
extern const OpDef kMoeGateDispatchBackward;
extern const OpDef kMoeGateDispatchGrad;
extern const OpDef kMoeGateDispatchPermute;
extern const OpDef kMoeGateDispatchPermuteBackward;
extern const OpDef kMoeGateDispatchPermuteGrad;
extern const OpDef kMoeGateDispatchPartialNosoftmaxtopk;
extern const OpDef kMoeGateDispatchPartialBackward;
extern const OpDef kMoeGateDispatchPartialNosoftmaxtopkGrad;
extern const OpDef kMoeCombine;
extern const OpDef kMoeCombineBackward;
extern const OpDef kMoeCombineGrad;
extern const OpDef kMoeCombineNoWeight;
extern const OpDef kMoeCombineNoWeightGrad;
extern const OpDef kCalAuxLoss;
extern const OpDef kCalAuxLossGrad;
extern const OpDef kFusedRmsNormExt;
extern const OpDef kFusedRmsNormExtGrad;
extern const OpDef kExpandModalityExpertId;
extern const OpDef kBuildSrcRankAndLocalExpertId;
extern const OpDef kIntBincount;

}  // namespace pmo
