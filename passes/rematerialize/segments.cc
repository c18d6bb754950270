#include "passes/rematerialize/segments.h"

#include "passes/locations.h"
#include "passes/pipeline/costs.h"
#include "passes/rematerialize/rematerialize.h"

namespace meshwright {
namespace {

constexpr int64_t kMostSegments = 512;
/// While a segment's derivative runs, its cotangents take about half as much again.
constexpr double kWorkingFactor = 1.5;

/// A stage's forward ops, in order.
struct Chain {
  Shape positions;
  Shape saved{0};  // Before each op: the bytes that derivatives need of the earlier ones.
  Shape crossing;  // After each op: the bytes that later forward ops need.
};

void collectReaders(Value value, SmallVector<Operation*>& readers) {
  for (Operation* user : value.getUsers()) {
    isGuise(user) ? collectReaders(user->getResult(0), readers) : readers.push_back(user);
  }
}

Chain chainOf(ArrayRef<std::pair<Operation*, int64_t>> ops, const DenseSet<Operation*>& backward) {
  DenseMap<Operation*, size_t> places;
  for (Operation* op : llvm::make_first_range(ops)) places.try_emplace(op, places.size());
  Chain chain;
  Shape ending(ops.size());
  int64_t crossing = 0;
  for (auto [place, entry] : llvm::enumerate(ops)) {
    const Value value = entry.first->getResult(0);
    const int64_t bytes = isGuise(entry.first) ? 0 : localBytes(value);
    SmallVector<Operation*> readers;
    if (bytes > 0) collectReaders(value, readers);
    size_t last = place;
    for (Operation* reader : readers) last = std::max(last, places.lookup(reader));
    const bool isSaved = llvm::any_of(readers, [&](auto* op) { return backward.contains(op); });
    ending[last] += bytes;
    crossing += bytes - ending[place];
    chain.positions.push_back(entry.second);
    chain.saved.push_back(chain.saved.back() + (isSaved ? bytes : 0));
    chain.crossing.push_back(crossing);
  }
  return chain;
}

/// About `count` segments that save equally much, each ending where little crosses. Gives the bytes
/// that they are likely to need too.
std::pair<double, Segmentation> cut(const Chain& chain, int64_t count, int64_t inFlight) {
  const int64_t share = std::max<int64_t>(chain.saved.back() / count, 1);
  const size_t size = chain.positions.size();
  Segmentation segments;
  int64_t kept = 0;
  int64_t largest = 0;
  for (size_t begin = 0; begin < size;) {
    const auto savedUntil = [&](size_t end) { return chain.saved[end] - chain.saved[begin]; };
    const auto costOf = [&](size_t end) {
      return std::pair(chain.crossing[end - 1], std::abs(savedUntil(end) - share));
    };
    size_t best = begin + 1;
    while (best < size && 2 * savedUntil(best) < share) ++best;
    for (size_t end = best + 1; end <= size && 2 * savedUntil(end) <= 3 * share; ++end) {
      if (costOf(end) <= costOf(best)) best = end;
    }
    kept += chain.crossing[best - 1];
    largest = std::max(largest, savedUntil(best));
    segments.emplace_back(chain.positions.begin() + begin, chain.positions.begin() + best);
    begin = best;
  }
  return {static_cast<double>(kept * inFlight) + (kWorkingFactor * static_cast<double>(largest)),
          std::move(segments)};
}

std::vector<Segmentation> choicesFor(const Chain& chain, int64_t inFlight) {
  std::vector<std::pair<double, Segmentation>> found;
  for (int64_t count = 1; count <= kMostSegments; count += (count + 1) / 2) {
    auto next = cut(chain, count, inFlight);
    if (found.empty() || next.second != found.back().second) found.push_back(std::move(next));
  }
  llvm::stable_sort(found, llvm::less_first());
  std::vector<Segmentation> choices;
  choices.reserve(found.size());
  for (auto& entry : found) choices.push_back(std::move(entry.second));
  return choices;
}

}  // namespace

std::vector<StageSegments> findSegments(Block& body, int64_t inFlight) {
  DenseSet<Operation*> backward;
  DenseSet<Operation*> fed;  // What depends on an input.
  llvm::MapVector<dist::MeshAttr, SmallVector<std::pair<Operation*, int64_t>>> forward;
  for (auto [position, op] : llvm::enumerate(body)) {
    const auto readsAny = [&](const DenseSet<Operation*>& set) {
      return llvm::any_of(op.getOperands(),
                          [&](Value operand) { return set.contains(operand.getDefiningOp()); });
    };
    if (factOf(op.getLoc(), kDerivedFact) || readsAny(backward)) {
      backward.insert(&op);
    } else if (isa<nn::InputOp>(op)) {
      fed.insert(&op);
    } else if (op.getNumResults() == 1 && readsAny(fed)) {
      fed.insert(&op);
      forward[dist::shardingAttrOf(op.getResult(0)).getMesh()].emplace_back(&op, position);
    }
  }
  std::vector<StageSegments> stages;
  for (const auto& [mesh, ops] : forward) {
    const Chain chain = chainOf(ops, backward);
    if (chain.saved.back() > 0) stages.push_back({mesh, choicesFor(chain, inFlight)});
  }
  return stages;
}

}  // namespace meshwright
