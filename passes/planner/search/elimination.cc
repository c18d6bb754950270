#include "passes/planner/search/elimination.h"

#include <algorithm>
#include <limits>
#include <ranges>
#include <set>
#include <utility>

namespace meshwright::planner {
namespace {

class Elimination {
 public:
  explicit Elimination(Problem problem)
      : variables_(std::move(problem.variables)),
        neighbours_(variables_.size()),
        termsOf_(variables_.size()),
        entries_(variables_.size()),
        minimum_{std::vector<int>(variables_.size(), kOpen)} {
    for (int variable = 0; variable < std::ssize(variables_); ++variable) {
      if (variables_[variable].size == 1) minimum_.values[variable] = 0;
    }
    for (Term& term : problem.terms) add(std::move(term));
    for (int variable = 0; variable < std::ssize(variables_); ++variable) {
      if (isOpen(variable)) enqueue(variable);
    }
  }

  Minimum run(int64_t mostEntries) {
    while (!queue_.empty()) {
      const auto [entries, variable] = *queue_.begin();
      if (entries <= static_cast<double>(mostEntries)) {
        eliminate(variable);
        continue;
      }
      const int entangled = queue_.rbegin()->second;
      minimum_.values[entangled] = variables_[entangled].guess;
      minimum_.isExact = false;
      withdraw(entangled);
    }
    for (const Decision& decision : std::views::reverse(decisions_)) {
      size_t entry = 0;
      for (const int other : decision.given) {
        entry = (entry * variables_[other].size) + minimum_.values[other];
      }
      minimum_.values[decision.variable] = decision.best[entry];
    }
    return std::move(minimum_);
  }

 private:
  static constexpr int kOpen = -1;

  /// A variable's best value for each combination of others, which are eliminated later.
  struct Decision {
    int variable;
    std::vector<int> given;
    std::vector<int> best;
  };

  /// A place in a term's table, and how it moves with each of some variables.
  struct Cursor {
    const double* cost;
    std::vector<int64_t> strides;
  };

  bool isOpen(int variable) const { return minimum_.values[variable] == kOpen; }

  void add(Term term) {
    for (const int variable : term.variables) {
      if (!isOpen(variable)) continue;
      termsOf_[variable].push_back(terms_.size());
      for (const int other : term.variables) {
        if (other != variable && isOpen(other)) neighbours_[variable].insert(other);
      }
    }
    terms_.push_back(std::move(term));
  }

  void enqueue(int variable) {
    queue_.erase({entries_[variable], variable});
    entries_[variable] = 1;
    for (const int other : neighbours_[variable]) entries_[variable] *= variables_[other].size;
    queue_.emplace(entries_[variable], variable);
  }

  void withdraw(int variable) {
    queue_.erase({entries_[variable], variable});
    for (const int other : neighbours_[variable]) {
      neighbours_[other].erase(variable);
      enqueue(other);
    }
  }

  Cursor cursorIn(const Term& term, const std::vector<int>& moving) const {
    Cursor cursor{term.costs.data(), std::vector<int64_t>(moving.size())};
    for (int64_t stride = 1; const int variable : std::views::reverse(term.variables)) {
      if (isOpen(variable)) {
        cursor.strides[std::ranges::find(moving, variable) - moving.begin()] = stride;
      } else {
        cursor.cost += stride * minimum_.values[variable];
      }
      stride *= variables_[variable].size;
    }
    return cursor;
  }

  /// Counts `digits` up by one, and gives whether they have not wrapped round.
  bool advance(const std::vector<int>& given, std::vector<int>& digits,
               std::vector<Cursor>& cursors) const {
    for (size_t place = given.size(); place-- > 0;) {
      const bool carries = ++digits[place] == variables_[given[place]].size;
      const int step = carries ? 1 - std::exchange(digits[place], 0) : 1;
      for (Cursor& cursor : cursors) cursor.cost += step * cursor.strides[place];
      if (!carries) return true;
    }
    return false;
  }

  void eliminate(int variable) {
    Decision decision{variable, {neighbours_[variable].begin(), neighbours_[variable].end()}, {}};
    std::vector<int> moving = decision.given;
    moving.push_back(variable);
    std::vector<Term> bucket;
    std::vector<Cursor> cursors;
    for (const size_t index : termsOf_[variable]) {
      if (!terms_[index].costs.empty()) bucket.push_back(std::exchange(terms_[index], {}));
    }
    cursors.reserve(bucket.size());
    for (const Term& term : bucket) cursors.push_back(cursorIn(term, moving));

    Term least{decision.given, {}};
    std::vector<int> digits(decision.given.size());
    do {
      double& lowest = least.costs.emplace_back(std::numeric_limits<double>::infinity());
      int& best = decision.best.emplace_back(0);
      for (int value = 0; value < variables_[variable].size; ++value) {
        double cost = 0;
        for (const Cursor& cursor : cursors) cost += cursor.cost[value * cursor.strides.back()];
        if (cost >= lowest) continue;
        lowest = cost;
        best = value;
      }
    } while (advance(decision.given, digits, cursors));
    add(std::move(least));
    withdraw(variable);
    decisions_.push_back(std::move(decision));
  }

  std::vector<Problem::Variable> variables_;
  std::vector<Term> terms_;  // One that has been used up has no costs.
  std::vector<std::set<int>> neighbours_;
  std::vector<std::vector<size_t>> termsOf_;
  std::vector<double> entries_;  // Of the table that eliminating each variable would leave.
  std::set<std::pair<double, int>> queue_;
  std::vector<Decision> decisions_;
  Minimum minimum_;
};

}  // namespace

Minimum minimize(Problem problem, int64_t mostEntries) {
  return Elimination(std::move(problem)).run(mostEntries);
}

}  // namespace meshwright::planner
