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
extern const OpDef kMoeRoute;
extern const OpDef kMoeRouteBackward;
extern const OpDef kMoeSequenceAuxLoss;
extern const OpDef kMoeSequenceAuxLossBackward;
extern const OpDef kMoeUpdateBias;
extern const OpDef kMoePermute;
extern const OpDef kMoePermuteBackward;
extern const OpDef kMoeUnpermute;
extern const OpDef kMoeUnpermuteBackward;
extern const OpDef kMoeUnpermuteWeighted;
extern const OpDef kMoeUnpermuteWeightedBackward;
extern const OpDef kTokensUnzipStable;
extern const OpDef kTokensUnzip;
extern const OpDef kTokensGuidedUnzip;
extern const OpDef kProbsTopkGuidedUnzip;
extern const OpDef kTokensUnzipGather;
extern const OpDef kRegroupTokens;
extern const OpDef kTokensZip;
extern const OpDef kTokensWeightedZip;
extern const OpDef kTokensZipUniqueAdd;
extern const OpDef kTokensZipProb;
extern const OpDef kTokensZipProbSeqSubbatch;
extern const OpDef kTokensUnzipSlice;
extern const OpDef kMergeSubbatchCast;
extern const OpDef kFusedTopkToMultihot;
extern const OpDef kFusedMultihotProbBacktoTopk;
extern const OpDef kTePermuteByIndex;
extern const OpDef kTePermuteByIndexBackward;
extern const OpDef kTePermuteByMask;
extern const OpDef kTePermuteByMaskBackward;
extern const OpDef kTePermuteByMap;
extern const OpDef kTeUnpermute;
extern const OpDef kTeUnpermuteBackward;
extern const OpDef kTeUnpermuteWeighted;
extern const OpDef kTeUnpermuteWeightedBackward;
extern const OpDef kTeSortChunks;
extern const OpDef kTeSortChunksBackward;
extern const OpDef kTeTopk;
extern const OpDef kTeTopkBackward;
extern const OpDef kTeAuxScores;
extern const OpDef kTeAuxScoresBackward;
extern const OpDef kTeAuxLoss;
extern const OpDef kTeAuxLossBackward;
extern const OpDef kFp8QuantBlockwise;
extern const OpDef kFusedActDequant;
extern const OpDef kFusedWeightedSwigluActQuant;
extern const OpDef kFusedSwigluWeightedBwd;
extern const OpDef kFusedStackTransposeQuant;
extern const OpDef kTransposeSplitQuant;
extern const OpDef kMoeGateDispatchAndQuant;
extern const OpDef kSwiglu;
extern const OpDef kSwigluBackward;
extern const OpDef kWeightedSwiglu;
extern const OpDef kWeightedSwigluBackward;
extern const OpDef kFusedActQuant;
extern const OpDef kFusedActDequantTransposeActQuant;
extern const OpDef kActDequant;
extern const OpDef kFusedSpaq;
extern const OpDef kFusedSwigluActQuant;
extern const OpDef kSwigluProbsBwd;
extern const OpDef kSwigluProbsBwdInPlace;
extern const OpDef kFusedStackQuant;

}  // namespace pmo
