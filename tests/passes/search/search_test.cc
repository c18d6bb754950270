// The parts of the search that need no model, against plain enumeration.
#include <algorithm>
#include <limits>
#include <numeric>
#include <random>
#include <string_view>

#include "gtest/gtest.h"
#include "passes/planner/search/elimination.h"
#include "passes/planner/search/repetition.h"

namespace meshwright::planner {
namespace {

double costOf(const Problem& problem, const std::vector<int>& values) {
  double cost = 0;
  for (const Term& term : problem.terms) {
    size_t entry = 0;
    for (const int variable : term.variables) {
      entry = (entry * problem.variables[variable].size) + values[variable];
    }
    cost += term.costs[entry];
  }
  return cost;
}

double leastByEnumeration(const Problem& problem, std::vector<int> values = {}) {
  if (values.size() == problem.variables.size()) return costOf(problem, values);
  double least = std::numeric_limits<double>::infinity();
  const int size = problem.variables[values.size()].size;
  for (values.push_back(0); values.back() < size; ++values.back()) {
    least = std::min(least, leastByEnumeration(problem, values));
  }
  return least;
}

/// Its costs are whole numbers, so that sums are exact.
Problem randomProblem(unsigned seed, int variables, int terms) {
  std::mt19937 random(seed);
  Problem problem;
  for (int index = 0; index < variables; ++index) {
    problem.variables.push_back({static_cast<int>(1 + (random() % 4))});
  }
  std::vector<int> all(variables);
  std::iota(all.begin(), all.end(), 0);
  for (int index = 0; index < terms; ++index) {
    std::ranges::shuffle(all, random);
    Term term{{all.begin(), all.begin() + 1 + static_cast<int>(random() % 3)}, {0}};
    for (const int variable : term.variables) {
      term.costs.resize(term.costs.size() * problem.variables[variable].size);
    }
    std::ranges::generate(term.costs, [&] { return static_cast<double>(random() % 100); });
    problem.terms.push_back(std::move(term));
  }
  return problem;
}

TEST(Elimination, EqualsEnumeration) {
  for (unsigned seed = 0; seed < 200; ++seed) {
    const Problem problem = randomProblem(seed, 7, 2 + static_cast<int>(seed % 20));
    const Minimum minimum = minimize(problem);
    EXPECT_TRUE(minimum.isExact);
    EXPECT_EQ(costOf(problem, minimum.values), leastByEnumeration(problem)) << "seed " << seed;
  }
}

TEST(Elimination, WithTooLittleRoomIsNoWorseThanTheGuesses) {
  int inexact = 0;
  for (unsigned seed = 0; seed < 50; ++seed) {
    const Problem problem = randomProblem(seed, 8, 25);
    const Minimum minimum = minimize(problem, 4);
    inexact += minimum.isExact ? 0 : 1;
    EXPECT_LE(costOf(problem, minimum.values), costOf(problem, std::vector<int>(8)));
  }
  EXPECT_GT(inexact, 25);
}

/// A capital is a product with a weight. Gives how many ops are left to search.
int distinctOps(std::string_view head, std::string_view layer, int layers, std::string_view tail) {
  std::string text(head);
  for (int index = 0; index < layers; ++index) text += layer;
  text += tail;
  std::vector<Symbol> sequence;
  for (const char letter : text) sequence.push_back({letter, letter >= 'A' && letter <= 'Z'});
  int distinct = 0;
  for (int position = 0; const int original : findRepetitions(sequence)) {
    EXPECT_EQ(text[original], text[position]);
    distinct += original == position++ ? 1 : 0;
  }
  return distinct;
}

TEST(Repetition, DepthAddsNothing) {
  EXPECT_EQ(distinctOps("xe", "nQQQaQrnUgDr", 4, "Hl"), 2 + 12 + 2);
  EXPECT_EQ(distinctOps("xe", "nQQQaQrnUgDr", 500, "Hl"), 2 + 12 + 2);
}

TEST(Repetition, SingleProductsRepeatInPairs) {
  EXPECT_EQ(distinctOps("x", "Wbt", 40, "l"), 1 + 6 + 1);
}

TEST(Repetition, FewLayersStayApart) { EXPECT_EQ(distinctOps("x", "Wbt", 4, "l"), 1 + 12 + 1); }

}  // namespace
}  // namespace meshwright::planner
