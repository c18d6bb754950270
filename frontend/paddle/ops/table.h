// The ops that are read. A converter only reads its node; formulas belong in frontend/functions.
#pragma once

#include "frontend/paddle/node.h"

namespace meshwright::paddle_import {

struct OpRow {
  /// Its name in a .json file, and then any others that it has in a .pdmodel.
  StringRef names;
  /// See Signature.
  StringRef signature;
  /// Returns the first result, or null after setting it.
  std::function<Result(Node&)> convert;
};

using OpRows = std::vector<OpRow>;

OpRows creationOps();
OpRows elementwiseOps();
OpRows indexingOps();
OpRows layerOps();
OpRows lossOps();
OpRows reductionOps();
OpRows shapeOps();
OpRows windowOps();

/// Null if the op is not supported.
const OpRow* findOp(StringRef type, bool isFromProtobuf);

/// Calls `layer` on `x` as [batch, channels, ...], whichever `data_format` the node has.
Result withChannelsFirst(Node& node, Tensor x, function_ref<Result(Tensor)> layer);

}  // namespace meshwright::paddle_import
