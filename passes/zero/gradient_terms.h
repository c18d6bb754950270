// Takes a gradient apart into the terms that can be reduced between ranks each by itself.
#pragma once

#include "dialects/dist/ops.h"

namespace meshwright::zero {

struct Term {
  /// Terms that are alike in all this arise in the same task, and can share a collective.
  struct Source {
    dist::MeshAttr mesh;
    /// The micro-batches over which it is summed. None if it is computed once.
    int64_t first = 0;
    int64_t count = 0;
    int64_t sweeps = 0;
    int repetition = 0;  // Tells a parameter's terms apart that are otherwise alike.

    bool operator==(const Source&) const = default;
  };

  Value value;
  Source source;
  int64_t crossings = 0;  // How often its dataflow has changed stages.
};

class GradientTerms {
 public:
  /// Without `perMicroBatch` a gradient is one term.
  GradientTerms(Block& body, bool perMicroBatch);

  /// `home` is the parameter's mesh. A term stays on its own if that has the same axes.
  SmallVector<Term> of(Value gradient, dist::MeshAttr home) const;

 private:
  bool collect(Value value, dist::MeshAttr home, SmallVector<Term>& terms) const;

  bool perMicroBatch_;
  DenseMap<Value, std::pair<int64_t, int64_t>> depths_;  // Sweeps, and crossings.
};

}  // namespace meshwright::zero
