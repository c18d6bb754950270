// Translates a class of ranks and its tasks into the runtime's schema.
#pragma once

#include "dialects/exec/ops.h"
#include "passes/codegen/compute_writer.h"
#include "runtime/program/program.pb.h"

namespace meshwright {

/// A program being written, and where things stand in its lists.
struct ProgramTables {
  program::Program program;
  /// For a name that tasks use: each tensor that it stands for, and how many bytes further that
  /// lies.
  DenseMap<std::pair<exec::Role, StringAttr>, SmallVector<std::pair<int, int64_t>, 1>> tensors;
  KernelNumbers kernels;
  DenseMap<std::pair<Attribute, Attribute>, int> groupSets;  // By groups and pieces.
  llvm::StringMap<int> locations;
};

LogicalResult writeRankClass(exec::RankClassOp ranks, ProgramTables& tables);

}  // namespace meshwright
