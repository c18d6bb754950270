// One step of a reshard, as the ranks of one class take it.
#pragma once

#include "dialects/dist/step.h"
#include "dialects/exec/ops.h"

namespace meshwright {

class Routing;

/// Numbers that are equal for ranks on which a step is the same ops. Use one at a time.
class ExchangeSignatures {
 public:
  ExchangeSignatures(const dist::Interned& from, const dist::Interned& to);

  /// `rank` is in one of the meshes.
  void append(int64_t rank, std::vector<int64_t>& signature) const;

 private:
  const dist::Interned& from_;
  const dist::Interned& to_;
  const dist::Step& step_;
  const Routing* routing_;  // Null for a step within groups.
};

/// Builds the step for `ranks`, which are one class, in its order. `local` is null if they are
/// outside the first mesh, and the result is if they are outside the second. `element` is the
/// tensor's element type, which ranks that only receive cannot take from `local`. `coordinates`
/// are the ranks' in the first mesh.
Value buildExchange(nn::Builder& builder, Value local, const dist::Interned& from,
                    const dist::Interned& to, ArrayRef<int64_t> ranks, ArrayRef<Shape> coordinates,
                    Type element);

}  // namespace meshwright
