#include "passes/planner/simulator/cache_model.h"

#include <algorithm>

namespace meshwright::planner {
namespace {

/// Slots lie apart from each other and from the rest, wherever a call puts them.
uint64_t addressOf(const program::Operand& operand) {
  constexpr int kOffsetBits = 44;
  return (uint64_t{operand.slot()} << kOffsetBits) + operand.offset();
}

size_t lowestBit(size_t number) { return number & -number; }

}  // namespace

void CacheModel::add(size_t time, double bytes) {
  for (; time < tree_.size(); time += lowestBit(time)) tree_[time] += bytes;
}

double CacheModel::bytesUpTo(size_t time) const {
  double bytes = 0;
  for (; time > 0; time -= lowestBit(time)) bytes += tree_[time];
  return bytes;
}

void CacheModel::advance() {
  const size_t time = tree_.size();
  tree_.push_back(bytesUpTo(time - 1) - bytesUpTo(time - lowestBit(time)));
}

void CacheModel::splitAt(uint64_t address) {
  auto after = ranges_.lower_bound(address);
  if (after == ranges_.begin()) return;
  Range& before = std::prev(after)->second;
  if (before.end <= address) return;
  ranges_.emplace(address, before);
  before.end = address;
}

void CacheModel::look(const program::Operand& operand,
                      absl::FunctionRef<void(double, double)> visit) const {
  const uint64_t begin = addressOf(operand);
  const uint64_t end = begin + operand.bytes();
  const double total = bytesUpTo(tree_.size() - 1);
  uint64_t unseen = operand.bytes();
  auto range = ranges_.upper_bound(begin);
  if (range != ranges_.begin() && std::prev(range)->second.end > begin) --range;
  for (; range != ranges_.end() && range->first < end; ++range) {
    const uint64_t bytes = std::min(end, range->second.end) - std::max(begin, range->first);
    unseen -= bytes;
    visit(static_cast<double>(bytes),
          std::min(coldReach_, total - bytesUpTo(range->second.time - 1)));
  }
  if (unseen > 0) visit(static_cast<double>(unseen), coldReach_);
}

void CacheModel::touch(const program::Operand& operand, double share) {
  if (operand.bytes() == 0) return;
  const uint64_t begin = addressOf(operand);
  const uint64_t end = begin + operand.bytes();
  splitAt(begin);
  splitAt(end);
  auto range = ranges_.lower_bound(begin);
  for (; range != ranges_.end() && range->first < end; range = ranges_.erase(range)) {
    const auto& [last, time, itsShare] = range->second;
    add(time, -itsShare * static_cast<double>(last - range->first));
  }
  const size_t now = tree_.size() - 1;
  ranges_.emplace_hint(range, begin, Range{end, now, share});
  add(now, share * static_cast<double>(operand.bytes()));
}

}  // namespace meshwright::planner
