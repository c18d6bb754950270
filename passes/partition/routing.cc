#include "passes/partition/routing.h"

#include <map>
#include <queue>

#include "passes/sharding/refinement.h"

namespace meshwright {
namespace {

using dist::Sharding;

/// Consecutive indices of a dimension that one block holds.
struct Segment {
  Run run;
  int64_t block = 0;
  int64_t local = 0;  // Where it starts there.
};

std::vector<Segment> segmentsOf(ArrayRef<Runs> held) {
  std::vector<Segment> segments;
  for (auto [block, runs] : llvm::enumerate(held)) {
    for (int64_t local = 0; const Run& run : runs) {
      segments.push_back({run, static_cast<int64_t>(block), local});
      local += run.length;
    }
  }
  std::ranges::sort(segments, {}, &Segment::run);
  return segments;
}

Demand demandFor(ArrayRef<Run> wanted, ArrayRef<Segment> segments) {
  Demand demand;
  DenseMap<int64_t, size_t> supplyOf;
  SmallVector<std::pair<size_t, Run>> arrivals;  // Each a supply, and a run of what it brings.
  for (const Run& run : wanted) {
    const Segment* segment = llvm::partition_point(
        segments, [&](const Segment& each) { return each.run.end() <= run.begin; });
    for (int64_t next = run.begin; next < run.end(); next = (segment++)->run.end()) {
      auto [entry, isNew] = supplyOf.try_emplace(segment->block, demand.supplies.size());
      if (isNew) demand.supplies.push_back({segment->block});
      Supply& supply = demand.supplies[entry->second];
      const int64_t length = std::min(run.end(), segment->run.end()) - next;
      appendRun(supply.runs, {segment->local + next - segment->run.begin, length});
      arrivals.push_back({entry->second, {supply.length, length}});
      supply.length += length;
    }
  }
  Shape starts{0};
  for (const Supply& supply : demand.supplies) starts.push_back(starts.back() + supply.length);
  for (auto [supply, run] : arrivals) {
    appendRun(demand.order, {starts[supply] + run.begin, run.length});
  }
  return demand;
}

SmallVector<Box, 0> boxesOf(ArrayRef<const Demand*> demands) {
  SmallVector<Box, 0> boxes(1);
  for (const Demand* demand : demands) {
    SmallVector<Box, 0> longer;
    for (const Box& box : boxes) {
      for (const Supply& supply : demand->supplies) longer.emplace_back(box).push_back(&supply);
    }
    boxes = std::move(longer);
  }
  return boxes;
}

/// Where the box starts in a tile of `shape`, if its elements are consecutive there.
std::optional<int64_t> offsetIn(ArrayRef<int64_t> shape, const Box& box) {
  int64_t offset = 0;
  bool spansRows = false;
  for (auto [size, supply] : llvm::zip_equal(shape, box)) {
    if (supply->runs.size() > 1 || (spansRows && supply->length != size)) return std::nullopt;
    offset = (offset * size) + supply->runs[0].begin;
    spansRows |= supply->length > 1;
  }
  return offset;
}

/// Axes that neither sharding uses. Nothing need cross them.
dist::Axes idleAxes(const Sharding& from, const Sharding& to) {
  if (from.mesh != to.mesh) return {};
  dist::Axes axes = replicaAxes(from);
  const dist::Axes others = replicaAxes(to);
  std::erase_if(axes, [&](int axis) { return !llvm::is_contained(others, axis); });
  return axes;
}

int64_t rankBound(dist::MeshAttr mesh) {
  return mesh.getRanks().empty() ? mesh.getRankCount() : *llvm::max_element(mesh.getRanks()) + 1;
}

/// The ranks that hold one tile.
class Holders {
 public:
  void add(int64_t rank, bool keepsTile) { queue_.emplace(0, keepsTile, rank); }

  /// The one that has sent the least. At a tie, one that has no use for the tile goes first, which
  /// makes a permutation one to one.
  int64_t chooseSender(int64_t elements) {
    const auto [sent, keepsTile, rank] = queue_.top();
    queue_.pop();
    queue_.emplace(llvm::SaturatingAdd<uint64_t>(sent, elements), keepsTile, rank);
    return rank;
  }

 private:
  using Holder = std::tuple<uint64_t, bool, int64_t>;
  std::priority_queue<Holder, std::vector<Holder>, std::greater<>> queue_;
};

}  // namespace

struct Routing::Message {
  int64_t receiver;
  const Box* box;
  int64_t destination;
};

Shape shapeOfBox(const Box& box) {
  Shape shape;
  for (const Supply* supply : box) shape.push_back(supply->length);
  return shape;
}

Routing::Routing(const Sharding& from, const Sharding& to,
                 const std::vector<std::vector<Runs>>& wanted)
    : shares_(std::max(rankBound(from.mesh), rankBound(to.mesh)) + 1) {
  const dist::Axes idle = idleAxes(from, to);
  const Tiling sources(from, idle);
  const Tiling targets(to, idle);
  for (auto [held, blocks] : llvm::zip_equal(sources.runs, wanted)) {
    const std::vector<Segment> segments = segmentsOf(held);
    std::vector<Demand>& demands = demands_.emplace_back();
    for (const Runs& runs : blocks) demands.push_back(demandFor(runs, segments));
  }

  std::vector<Shape> neededTiles(shares_.size());  // By rank: the tile of each incoming box.
  for (const int64_t position : llvm::seq(to.mesh.getRankCount())) {
    const int64_t rank = to.mesh.getRankAt(position);
    Share& share = shares_[rank];
    Shape blocks = targets.blocksAt(to.mesh.getCoordinatesAt(position));
    Shape& shape = share.wanted.emplace();
    for (auto [demands, block] : llvm::zip(demands_, blocks)) {
      shape.push_back(lengthOf(share.demands.emplace_back(&demands[block])->order));
    }
    share.incoming = boxesOf(share.demands);
    for (const Box& box : share.incoming) {
      for (auto [block, supply] : llvm::zip(blocks, box)) block = supply->block;
      neededTiles[rank].push_back(sources.tileOf(blocks));
    }
  }

  Shape heldTiles(shares_.size(), -1);
  std::vector<Holders> holders(sources.tileCount());
  for (const int64_t position : llvm::seq(from.mesh.getRankCount())) {
    const int64_t rank = from.mesh.getRankAt(position);
    const Shape coordinates = from.mesh.getCoordinatesAt(position);
    shares_[rank].held = from.localShape(coordinates);
    heldTiles[rank] = sources.tileOf(sources.blocksAt(coordinates));
    holders[heldTiles[rank]].add(rank, llvm::is_contained(neededTiles[rank], heldTiles[rank]));
  }

  std::vector<std::vector<Message>> outgoing(shares_.size());
  for (const int64_t rank : llvm::seq(std::ssize(shares_))) {
    Share& share = shares_[rank];
    int64_t received = 0;
    for (auto [index, box, tile] : llvm::enumerate(share.incoming, neededTiles[rank])) {
      const int64_t elements = elementsIn(shapeOfBox(box));
      // A small part of its own goes through the transfer, so that ranks differ only in offsets.
      if (tile == heldTiles[rank] && 2 * elements > elementsIn(*share.wanted)) {
        share.kept = index;
        continue;
      }
      const int64_t sender = tile == heldTiles[rank] ? rank : holders[tile].chooseSender(elements);
      outgoing[sender].push_back({rank, &box, received});
      received += elements;
      share.communicates = shares_[sender].communicates = true;
    }
  }
  for (const int64_t rank : llvm::seq(std::ssize(shares_))) placeInSource(rank, outgoing[rank]);
}

void Routing::placeInSource(int64_t sender, ArrayRef<Message> messages) {
  Share& share = shares_[sender];
  const bool packs = llvm::any_of(
      messages, [&](const Message& message) { return !offsetIn(*share.held, *message.box); });
  // A box that several ranks want is packed once.
  const auto byIndices = [](const Box& a, const Box& b) {
    return std::ranges::lexicographical_compare(
        a, b, [](const Supply* left, const Supply* right) { return left->runs < right->runs; });
  };
  std::map<Box, int64_t, decltype(byIndices)> offsets;
  for (const Message& message : messages) {
    if (packs) offsets.try_emplace(*message.box);
  }
  for (int64_t next = 0; auto& [box, offset] : offsets) {
    share.packed.push_back(box);
    offset = std::exchange(next, next + elementsIn(shapeOfBox(box)));
  }
  for (const auto& [receiver, box, destination] : messages) {
    const int64_t source = packs ? offsets.at(*box) : offsetIn(*share.held, *box).value();
    pieces_.insert(pieces_.end(),
                   {sender, receiver, source, destination, elementsIn(shapeOfBox(*box))});
  }
}

const Share& Routing::shareOf(int64_t rank) const {
  return shares_[std::min(rank, std::ssize(shares_) - 1)];
}

}  // namespace meshwright
