// How large a model or a plan may be. docs/limits.md states each of these.
#pragma once

#include <cstdint>

namespace meshwright::limits {

// A fuzzer should reach the limits on work, and would take too long to at their full size.
#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
constexpr int64_t kWorkDivisor = 128;
#else
constexpr int64_t kWorkDivisor = 1;
#endif

// Files. Weights do not count: they are mapped, and may be of any size.
constexpr int64_t kMostMlirBytes = int64_t{1} << 30;
constexpr int64_t kMostAliasBytes = 1 << 20;
constexpr int64_t kMostOnnxGraphBytes = (int64_t{1} << 31) - 1;
constexpr int64_t kMostInlinedBytes = (int64_t{1} << 30) / kWorkDivisor;
constexpr int64_t kMostPaddleProgramBytes = 256 << 20;
/// Plans, clusters and Paddle's .info.
constexpr int64_t kMostSettingsBytes = 32 << 20;
constexpr int64_t kDeepestBrackets = 256;
/// Subgraphs and calls of functions, and the layers that a location keeps.
constexpr int64_t kDeepestNesting = 64;

// Tensors and models.
constexpr int64_t kMostDimensions = 16;
constexpr int kElementsLog2 = 44;
constexpr int64_t kMostElements = int64_t{1} << kElementsLog2;
constexpr int64_t kMostOps = (1 << 20) / kWorkDivisor;
constexpr int64_t kMostDerivatives = 1 << 14;
constexpr int64_t kHighestDerivativeOrder = 12;
constexpr int64_t kMostEinsumOperands = 64;

// What an import unrolls and computes.
constexpr int64_t kMostRounds = (1 << 14) / kWorkDivisor;
constexpr int64_t kMostRoundsInAll = (1 << 17) / kWorkDivisor;
constexpr int64_t kLongestSequence = (1 << 16) / kWorkDivisor;
/// Each use of a tensor, alone or in a sequence.
constexpr int64_t kMostTensorUses = (1 << 26) / kWorkDivisor;
constexpr int64_t kMostEvaluatedElements = (1 << 16) / kWorkDivisor;
constexpr int64_t kDeepestEvaluation = 500;
/// A step is an element of a value on the way to a constant.
constexpr int64_t kMostEvaluationSteps = (1 << 20) / kWorkDivisor;
constexpr int64_t kMostEvaluationStepsInAll = (1 << 23) / kWorkDivisor;
constexpr int64_t kMostListedNumbers = (1 << 26) / kWorkDivisor;
/// The size that a dimension is resized to, times the elements that each result reads.
constexpr int64_t kMostResizeTaps = (1 << 22) / kWorkDivisor;

// Plans. The most ranks are dist::kMaxRanks.
constexpr int64_t kMostMeshAxes = 32;
constexpr int64_t kMostMicroBatches = 4096;
constexpr int64_t kMostVirtualStages = 256;
constexpr int64_t kMostGlobAlternatives = 1024;
constexpr int64_t kLongestLayerPattern = 1024;

}  // namespace meshwright::limits
