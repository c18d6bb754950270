// Finds the repeated layers of a model in the sequence of its ops, without reading any name.
#pragma once

#include <span>
#include <vector>

namespace meshwright::planner {

struct Symbol {
  int kind;            // Equal for ops that could stand in for each other.
  bool appliesWeight;  // Whether it is a product with a weight.
};

/// For each position, the first one that it repeats; or itself.
std::vector<int> findRepetitions(std::span<const Symbol> sequence);

}  // namespace meshwright::planner
