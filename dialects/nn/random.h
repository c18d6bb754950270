// Random numbers: builders of the ops in ops/random.td, and how their primitives are computed.
#pragma once

#include "dialects/nn/ops.h"

namespace meshwright::nn {

/// The module's integer attribute from which all random numbers follow. It is 0 by default.
inline constexpr StringLiteral kSeedAttr = "nn.seed";
/// Marks a random op that came out of a `dist.local_map`. Their number may depend on the layout, so
/// their streams are counted apart.
inline constexpr StringLiteral kPerRankAttr = "nn.per_rank";

/// In each of these, an empty `stream` is none.
Tensor random(Builder& builder, Distribution distribution, RankedTensorType type,
              StringRef stream = {});
Tensor dropout(Tensor x, double rate, StringRef stream = {});
/// An `init` for a parameter or a buffer: low and high, or the mean and the standard deviation.
DrawAttr draw(MLIRContext* context, Distribution distribution, double first, double second,
              StringRef stream = {}, std::optional<int64_t> seed = {});

/// `op` with the dimensions `lead` in front, and other numbers at each index of those.
Tensor batchedRandom(Builder& builder, RandomOp op, ArrayRef<int64_t> lead);

/// Fails, at `op`, unless `init` is null or can start a tensor of `type`.
LogicalResult verifyInit(Operation* op, Attribute init, RankedTensorType type);

Lanes threefry(Lanes key, Lanes counter);
Lanes sample(Distribution distribution, Lanes bits, Type elementType);

}  // namespace meshwright::nn
