// What a name in an ONNX graph stands for.
#pragma once

#include "dialects/mlir.h"

namespace meshwright::onnx_import {

/// A tensor, or a sequence. Sequences exist only while importing.
struct Entry {
  Value tensor;
  SmallVector<Value, 0> sequence;
};

}  // namespace meshwright::onnx_import
