// The ops that paddle.grad leaves in a model: "tanh_grad" is the pullback of an earlier "tanh".
#pragma once

#include "frontend/paddle/ops/table.h"

namespace meshwright::paddle_import {

/// The row of the op whose pullback `op` is. Null if it is none, or is not supported.
const OpRow* findForwardRow(const SavedOp& op, bool isFromProtobuf);

/// Sets the results of `op`, by differentiating that op anew. Returns a fault, or nothing.
std::string convertPullback(const SavedOp& op, const OpRow& row, Environment& environment,
                            nn::Builder& builder);

}  // namespace meshwright::paddle_import
