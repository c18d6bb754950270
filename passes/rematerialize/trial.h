// Measures a choice by lowering a copy of the module as far as the memory plan.
#pragma once

#include "dialects/dist/ops.h"

namespace meshwright {

struct Trial {
  struct RankClass {
    int64_t rank;  // Any of them.
    int64_t bytes;
  };
  SmallVector<RankClass> classes;
  double bubbleRate = 0;

  /// The most that a rank of `mesh` needs; by default, any rank.
  int64_t mostBytes(dist::MeshAttr mesh = {}) const;

  /// Nothing if the lowering fails. It says nothing: the real one reports what is wrong.
  static std::optional<Trial> of(ModuleOp module, function_ref<void(ModuleOp)> change);
};

}  // namespace meshwright
