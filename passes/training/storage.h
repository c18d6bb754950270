// Parameters that are stored in 16 bits, and the optimizer's state that goes with a parameter.
#pragma once

#include "dialects/dist/ops.h"

namespace meshwright {

/// Has `uses` of a parameter read `stored` instead, which is its value in the same or a narrower
/// type. `stored` has a sharding, and comes before them all.
void useStored(Value stored, ArrayRef<OpOperand*> uses);

/// Replaces a parameter by one of the type that its `nn.storage` asks for, if it has that. No
/// `nn.gradient` may name it.
nn::ParameterOp narrowParameter(nn::ParameterOp parameter);

/// How a parameter's gradient and optimizer state lie. Null before shardings are propagated.
dist::ShardingAttr partOf(nn::ParameterOp parameter);

/// Float32 state, or float64, named by the parameter and `suffix`. It starts as zeros.
nn::Tensor declareStateFor(nn::Builder& builder, nn::ParameterOp parameter, StringRef suffix);
/// The same, but it starts as the parameter does.
nn::Tensor declareMasterOf(nn::Builder& builder, nn::ParameterOp parameter);

}  // namespace meshwright
