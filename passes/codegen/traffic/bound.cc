// The least traffic of a task's generated code, from its ops before any is fused.
//
// Library calls, collectives and reductions to one number cut the task into rounds. A round writes
// what those and the state need of it, and reads the fewest bytes from which that and its
// reductions can be computed: a minimum cut. Computing is free, and so is writing a value for a
// later round.
#include "passes/codegen/fusion/stages.h"
#include "passes/codegen/traffic/traffic.h"

namespace meshwright {
namespace {

/// On a task: the two numbers of LeastTraffic.
constexpr StringLiteral kLeastTrafficAttr = "exec.least_traffic";
constexpr int64_t kUnbounded = std::numeric_limits<int64_t>::max() / 2;

bool isAlias(Operation* op) { return isa<exec::ViewOp, exec::AgainOp>(op); }
bool isComputed(Value value) {
  return isGenerated(value.getDefiningOp()) || isAlias(value.getDefiningOp());
}

/// The fewest bytes to read for some values, as a maximum flow from them to what is in memory. The
/// graph grows only as far back as the search goes.
class Reading {
 public:
  explicit Reading(function_ref<bool(Value)> isReadable) : isReadable_(isReadable) {}

  int64_t addedBy(Value wanted) {
    const int start = nodeOf(wanted);
    int64_t total = 0;
    while (const int64_t more = augment(start)) total += more;
    return total;
  }

 private:
  /// A value is two nodes, with its size as the capacity between them. Edge `e ^ 1` undoes `e`.
  struct Node {
    Value unexpanded;  // For the second node, until its edges to the operands exist.
    bool isInMemory = false;
    bool isCutOff = false;
    int search = 0;
    int arrival = -1;
    SmallVector<int, 4> edges;
  };
  struct Edge {
    int to;
    int64_t room;
  };

  void connect(int from, int to, int64_t room) {
    nodes_[from].edges.push_back(static_cast<int>(edges_.size()));
    edges_.push_back({to, room});
    nodes_[to].edges.push_back(static_cast<int>(edges_.size()));
    edges_.push_back({from, 0});
  }

  int nodeOf(Value value) {
    const auto [entry, isNew] = numbers_.try_emplace(value, nodes_.size());
    if (!isNew) return entry->second;
    nodes_.emplace_back();
    nodes_.push_back({value, !isComputed(value)});
    connect(entry->second, entry->second + 1, isReadable_(value) ? bytesIn(value) : kUnbounded);
    return entry->second;
  }

  int64_t augment(int start) {
    SmallVector<int> reached{start};
    nodes_[start].search = ++searches_;
    for (size_t next = 0; next < reached.size(); ++next) {
      const int node = reached[next];
      if (nodes_[node].isInMemory) return sendAlong(start, node);
      if (const Value value = std::exchange(nodes_[node].unexpanded, {})) {
        for (const Value operand : value.getDefiningOp()->getOperands()) {
          connect(node, nodeOf(operand), kUnbounded);
        }
      }
      for (const int edge : nodes_[node].edges) {
        Node& target = nodes_[edges_[edge].to];
        if (edges_[edge].room == 0 || target.isCutOff || target.search == searches_) continue;
        target.search = searches_;
        target.arrival = edge;
        reached.push_back(edges_[edge].to);
      }
    }
    // No later flow can open a way out of these.
    for (const int node : reached) nodes_[node].isCutOff = true;
    return 0;
  }

  int64_t sendAlong(int start, int end) {
    SmallVector<int> path;
    int64_t amount = kUnbounded;
    for (int node = end; node != start; node = edges_[path.back() ^ 1].to) {
      path.push_back(nodes_[node].arrival);
      amount = std::min(amount, edges_[path.back()].room);
    }
    for (const int edge : path) {
      edges_[edge].room -= amount;
      edges_[edge ^ 1].room += amount;
    }
    return amount;
  }

  function_ref<bool(Value)> isReadable_;
  DenseMap<Value, int> numbers_;
  std::vector<Node> nodes_;
  std::vector<Edge> edges_;
  int searches_ = 0;
};

class Rounds {
 public:
  explicit Rounds(Block& task) : moves_(opsThatOnlyMove(task)) {
    for (Operation& op : task) visit(&op);
  }

  LeastTraffic leastTraffic() const {
    int64_t written = 0;
    for (const Value value : written_) written += bytesIn(value);
    LeastTraffic least{written, written};
    const auto isGiven = [&](Value value) { return isReadableIn(0, value); };
    Reading once(isGiven);
    for (const auto& [round, values] : wanted_) {
      const auto isEarlier = [&](Value value) { return isReadableIn(round, value); };
      Reading reading(isEarlier);
      for (const Value value : values) {
        least.bytes += reading.addedBy(value);
        least.boundaryBytes += once.addedBy(value);
      }
    }
    return least;
  }

 private:
  struct Timing {
    int computed = 0;
    int usable = 0;
    bool isMoved = true;  // It is in memory already, but for its type or order.
  };

  void visit(Operation* op) {
    Timing timing;
    for (const Value operand : op->getOperands()) {
      timing.computed = std::max(timing.computed, timings_.at(operand).usable);
      timing.isMoved &= timings_.at(operand).isMoved;
    }
    timing.usable = timing.computed;
    if (isGenerated(op)) {
      timing.isMoved &= moves_.contains(op);
      if (!isInlinable(op)) wanted_[timing.computed].insert(op->getResult(0));
      if (isa<nn::ReduceOp>(op) && elementsIn(op->getResult(0)) == 1) ++timing.usable;
    } else if (!isAlias(op)) {
      timing.isMoved = true;
      for (const Value operand : op->getOperands()) need(operand);
      if (op->getNumOperands() > 0 && !isa<exec::WaitOp, exec::LoadOp>(op)) ++timing.usable;
    }
    for (const Value result : op->getResults()) timings_[result] = timing;
  }

  void need(Value value) {
    const auto standsForOperand = [](Operation* op) {
      return isAlias(op) ||
             (isa<nn::View>(op) && elementsIn(op->getResult(0)) >= elementsIn(op->getOperand(0)));
    };
    while (standsForOperand(value.getDefiningOp())) value = value.getDefiningOp()->getOperand(0);
    if (timings_.at(value).isMoved) return;
    written_.insert(value);
    wanted_[timings_.at(value).computed].insert(value);
  }

  bool isReadableIn(int round, Value value) const {
    if (!isComputed(value) || timings_.at(value).computed < round) return true;
    // These read just a part.
    Operation* op = value.getDefiningOp();
    return (isAlias(op) || isa<nn::View, nn::Picking>(op)) &&
           isReadableIn(round, op->getOperand(0));
  }

  const DenseSet<Operation*> moves_;
  DenseMap<Value, Timing> timings_;
  std::map<int, SetVector<Value>> wanted_;
  DenseSet<Value> written_;
};

}  // namespace

LeastTraffic LeastTraffic::of(exec::TaskOp task) {
  auto noted = task->getAttrOfType<DenseI64ArrayAttr>(kLeastTrafficAttr);
  return noted && noted.size() == 2 ? LeastTraffic{noted[0], noted[1]} : LeastTraffic();
}

LogicalResult boundTraffic(ModuleOp module) {
  if (exec::kernelModuleOf(module)) {
    return emitError(module.getLoc(), "the kernels are fused already");
  }
  for (exec::TaskOp task : exec::tasksOf(module)) {
    const LeastTraffic least = Rounds(*task.getBody()).leastTraffic();
    task->setAttr(kLeastTrafficAttr,
                  DenseI64ArrayAttr::get(module.getContext(), {least.bytes, least.boundaryBytes}));
  }
  return success();
}

}  // namespace meshwright
