// Finds a model's layers, between which a pipeline may be cut. docs/pipelines.md has the rules.
#pragma once

#include "dialects/mlir.h"
#include "passes/pipeline/segments.h"

namespace meshwright::pipeline {

struct Scope {
  StringRef path;
  StringRef className;
};

/// An op, and the layers that were being called when it was made, outermost first.
struct LayerCall {
  Operation* op;
  SmallVector<Scope, 4> scopes;
};

/// Leaves out constants, which simplification moves and merges.
SmallVector<LayerCall> callsOf(Block& body);

struct Layers {
  std::vector<Layer> list;                  // In the order of their first calls.
  DenseMap<Operation*, int64_t> positions;  // For the ops that lie in one.
};

/// Looks inside the layers if there would be fewer than `atLeast`, and where that brings out one
/// whose class is `wanted`.
Layers findLayers(Block& body, int64_t atLeast,
                  function_ref<bool(StringRef className)> wanted = nullptr);

/// Whether `op` computes with a parameter or a buffer, or with a view of one.
bool readsState(Operation* op);

}  // namespace meshwright::pipeline
