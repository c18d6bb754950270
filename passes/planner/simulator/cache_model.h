// Follows which parts of a rank's memory were touched last, as its caches would.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "absl/functional/function_ref.h"
#include "runtime/program/program.pb.h"

namespace meshwright::planner {

class CacheModel {
 public:
  /// `coldReach` is the reach of what has not been touched yet.
  explicit CacheModel(double coldReach) : coldReach_(coldReach) {}

  /// Calls `visit` for each part of the operand, with its *reach*: how many different bytes have
  /// been touched since it last was, itself included. A cache of that size would still hold it.
  void look(const program::Operand& operand,
            absl::FunctionRef<void(double bytes, double reach)> visit) const;
  /// Only `share` of the operand takes room, as for a table of which a few rows are read.
  void touch(const program::Operand& operand, double share = 1);
  /// What is touched from now on counts as later than all before it.
  void advance();

 private:
  struct Range {
    uint64_t end;
    size_t time;
    double share;
  };

  void add(size_t time, double bytes);
  double bytesUpTo(size_t time) const;
  void splitAt(uint64_t address);

  double coldReach_;
  std::map<uint64_t, Range> ranges_;  // Disjoint, by where they begin.
  std::vector<double> tree_{0, 0};    // Fenwick's, of the bytes last touched at each time from 1.
};

}  // namespace meshwright::planner
