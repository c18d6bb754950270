// Minimizes a sum of tables over small discrete variables, by dynamic programming.
#pragma once

#include <cstdint>
#include <vector>

namespace meshwright::planner {

/// A cost for each combination of the values of some distinct variables, row-major.
struct Term {
  std::vector<int> variables;
  std::vector<double> costs;
};

struct Problem {
  struct Variable {
    int size = 1;
    int guess = 0;
  };
  std::vector<Variable> variables;
  std::vector<Term> terms;
};

struct Minimum {
  std::vector<int> values;
  bool isExact = true;
};

/// Eliminates one variable at a time, which takes linear time on a chain of layers. Where that
/// would need a table of more than `mostEntries`, the most entangled variables keep their guesses.
Minimum minimize(Problem problem, int64_t mostEntries = int64_t{1} << 16);

}  // namespace meshwright::planner
