// Short patterns for sets of names, as a person would write them.
#pragma once

#include "dialects/mlir.h"
#include "llvm/ADT/StringSet.h"

namespace meshwright {

/// `name` with wildcards for its numbers, the widest pattern first.
SmallVector<std::string> generalizationsOf(const std::string& name);

/// Patterns that between them match all of `wanted`, and none of `all` that is not `allowed`.
std::vector<std::string> patternsFor(ArrayRef<std::string> wanted, const llvm::StringSet<>& allowed,
                                     ArrayRef<std::string> all);

}  // namespace meshwright
