// What the parts of the page's data share.
#pragma once

#include <cmath>

#include "dialects/exec/ops.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/Support/JSON.h"
#include "passes/planner/simulator/prediction.h"
#include "runtime/program/program.pb.h"

namespace meshwright::html {

namespace json = llvm::json;

/// Texts that many entries have, such as locations, are listed once and named by their position.
class Texts {
 public:
  int add(StringRef text) {
    const auto [entry, isNew] = positions_.try_emplace(text, static_cast<int>(list_.size()));
    if (isNew) list_.push_back(json::fixUTF8(text));
    return entry->second;
  }
  json::Array take() { return std::move(list_); }

 private:
  llvm::StringMap<int> positions_;
  json::Array list_;
};

/// One class of ranks, in all its forms.
struct ClassView {
  const program::Program& program;
  const program::RankClass& ranks;
  SmallVector<exec::TaskOp> tasks;            // Those from which `ranks.tasks()` were written.
  const planner::ClassPrediction* predicted;  // With its timeline; or null.
};

/// The page's unit of time, which keeps its numbers short.
inline int64_t nanoseconds(double seconds) { return std::llround(seconds * 1e9); }

}  // namespace meshwright::html
