#include "passes/planner/search/trace.h"

#include <map>

#include "llvm/ADT/StringSet.h"
#include "passes/attention/tile.h"
#include "passes/locations.h"
#include "passes/model.h"
#include "passes/passes.h"
#include "passes/pipeline/layers.h"
#include "passes/planner/search/nodes.h"
#include "passes/planner/search/repetition.h"
#include "passes/precision/precision.h"
#include "passes/training/optimizer_options.h"

namespace meshwright::planner {
namespace {

// Facts in locations outlive the ops that the expansions replace.
constexpr StringLiteral kLayerFact = "search layer";
constexpr StringLiteral kValueFact = "search value";

void note(Operation* op, StringRef name, int64_t number) {
  op->setLoc(withFact(op->getLoc(), name, Builder(op).getI64IntegerAttr(number)));
}

int noted(Operation* op, StringRef name) {
  auto number = dyn_cast_if_present<IntegerAttr>(factOf(op->getLoc(), name));
  return number ? static_cast<int>(number.getInt()) : -1;
}

void noteLayers(Block& body, Graph& graph) {
  llvm::StringSet<> paths;
  for (const pipeline::LayerCall& call : pipeline::callsOf(body)) {
    for (const pipeline::Scope& scope : call.scopes) {
      if (paths.insert(scope.path).second) graph.layerPaths.push_back(scope.path.str());
    }
  }
  const pipeline::Layers layers = pipeline::findLayers(body, 2);
  for (const pipeline::Layer& layer : layers.list) {
    graph.layers.push_back(
        {layer.path, layer.className, 0, !layer.path.empty() && paths.contains(layer.path)});
  }
  if (graph.layers.empty()) graph.layers.emplace_back();
  for (auto [op, position] : layers.positions) note(op, kLayerFact, position);
}

double optimizerBytesOf(const plan::Optimizer& options, Type precision) {
  const int moments = options.has_sgd() ? static_cast<int>(options.sgd().momentum() != 0) : 2;
  const bool hasMaster = precision && nn::isHalf(precision) && options.master_weights();
  return static_cast<double>(sizeof(float) * (moments + static_cast<int>(hasMaster)));
}

/// The ops that follow from a source, each source just before its first user.
class NodeList {
 public:
  NodeList(Block& body, const Workload& workload) : workload_(workload) {
    const DenseSet<Value> varying =
        valuesFrom(body, llvm::IsaPred<nn::InputOp, nn::ParameterOp, nn::BufferOp>);
    const auto varies = [&](Value value) { return varying.contains(value); };
    for (Operation& op : body) {
      const bool counts = op.getNumResults() == 1 || isa<nn::OutputOp, nn::MetricOp>(op);
      if (!counts || llvm::none_of(op.getOperands(), varies)) continue;
      for (const Value operand : llvm::make_filter_range(op.getOperands(), varies)) {
        if (operand.getDefiningOp<nn::Source>() && !delivered_.contains(operand)) {
          add(operand.getDefiningOp());
        }
      }
      add(&op);
    }
    // What comes before every layer goes to its first user.
    std::vector<int> firstUse(nodes.size(), std::numeric_limits<int>::max());
    for (const size_t index : llvm::reverse(llvm::seq(nodes.size()))) {
      Node& node = nodes[index];
      if (node.layer < 0) {
        node.layer = firstUse[index] == std::numeric_limits<int>::max() ? 0 : firstUse[index];
      }
      for (const int operand : node.operands) {
        if (operand >= 0) firstUse[operand] = std::min(firstUse[operand], node.layer);
      }
    }
  }

  std::vector<Node> nodes;

 private:
  void add(Operation* op) {
    Node node;
    workload_.describe(op, node);
    node.op.fromInputs = isa<nn::InputOp>(op);
    node.fromState = isa<nn::ParameterOp, nn::BufferOp>(op);
    node.layer = noted(op, kLayerFact);
    const bool follows = node.layer < 0 || !factOf(op->getLoc(), kDerivedFact);
    for (const Value operand : op->getOperands()) {
      const int index = node.operands.emplace_back(delivered_.lookup_or(operand, -1));
      if (index < 0) continue;
      node.op.fromInputs |= nodes[index].op.fromInputs;
      node.fromState |= nodes[index].fromState;
      if (follows) node.layer = std::max(node.layer, nodes[index].layer);
    }
    nodes.push_back(std::move(node));
    if (op->getNumResults() == 0) return;
    if (op->getResult(0).hasNUsesOrMore(2)) nodes.push_back(forkOfLast());
    delivered_[op->getResult(0)] = static_cast<int>(nodes.size()) - 1;
  }

  Node forkOfLast() const {
    const Node& last = nodes.back();
    Node fork{.op = {.role = Op::Role::Fork,
                     .shape = last.op.shape,
                     .bytes = last.op.bytes,
                     .hasGradient = last.op.hasGradient,
                     .fromInputs = last.op.fromInputs},
              .operands = {static_cast<int>(nodes.size()) - 1},
              .layer = last.layer,
              .fromState = last.fromState};
    SmallVector<nn::FactorRule::Dim> dims;
    for (const int64_t size : last.op.shape) {
      dims.push_back({static_cast<int>(fork.rule.factors.size())});
      fork.rule.factors.push_back({size});
    }
    fork.rule.tensors = {dims, dims};
    return fork;
  }

  const Workload& workload_;
  DenseMap<Value, int> delivered_;
};

/// Equal for nodes that have the same splits at the same costs.
std::string signatureOf(const Node& node) {
  std::string text;
  llvm::raw_string_ostream out(text);
  const Op& op = node.op;
  out << (node.source ? node.source->getName().getStringRef() : "") << listText(op.shape)
      << op.hasGradient << op.fromInputs << op.isRecomputed << op.weightGradients << op.bytes;
  for (const auto& factor : node.rule.factors) out << factor.size << ' ';
  for (const auto& dims : node.rule.tensors) {
    for (const nn::FactorRule::Dim& dim : dims)
      out << llvm::formatv("({0})", llvm::iterator_range(dim));
    out << ';';
  }
  if (op.mark) out << dist::shardingAttrOf(node.source->getResult(0)).getDimsText() << '!';
  return text;
}

/// Gives each node's op.
std::vector<int> fold(ArrayRef<Node> nodes, Graph& graph) {
  llvm::StringMap<int> kinds;
  std::vector<Symbol> sequence;
  for (const Node& node : nodes) {
    const int kind = kinds.try_emplace(signatureOf(node), kinds.size()).first->second;
    const bool appliesWeight = isa_and_present<nn::Contraction>(node.source) &&
                               !isa<nn::Composite>(node.source) &&
                               pipeline::readsState(node.source);
    sequence.push_back({kind, appliesWeight});
  }
  std::vector<int> ops = findRepetitions(sequence);
  SmallVector<const Node*> originals;
  std::vector<LayerKind> layers(graph.layers.size());
  std::map<std::array<int, 3>, int> edges;
  std::vector<int> lastUse(nodes.size());
  for (auto [index, node, op] : llvm::enumerate(nodes, ops)) {
    if (std::cmp_equal(op, index)) {
      op = static_cast<int>(originals.size());
      originals.push_back(&node);
      graph.ops.push_back(node.op);
    } else {
      op = ops[op];
      ++graph.ops[op].count;
    }
    layers[node.layer].ops.push_back(op);
    for (auto [position, operand] : llvm::enumerate(node.operands)) {
      if (operand < 0) continue;
      const Edge edge{ops[operand], op, static_cast<int>(position)};
      const auto [entry, isNew] =
          edges.try_emplace({edge.from, edge.to, edge.operand}, graph.edges.size());
      if (isNew) graph.edges.push_back(edge);
      ++graph.edges[entry->second].count;
      layers[node.layer].edges.push_back(entry->second);
      lastUse[operand] = std::max(lastUse[operand], node.layer);
    }
  }
  for (auto [node, op, last] : llvm::zip_equal(nodes, ops, lastUse)) {
    if (last <= node.layer || !node.fromState) continue;
    if (!node.op.fromInputs && node.op.role == Op::Role::Fork) {
      graph.shared.push_back({op, node.layer, last});
    } else if (node.op.fromInputs) {
      for (const int layer : llvm::seq(node.layer, last)) layers[layer + 1].entering.push_back(op);
    }
  }
  std::map<LayerKind, int> known;
  for (auto [layer, kind] : llvm::zip_equal(graph.layers, layers)) {
    const auto [entry, isNew] = known.try_emplace(kind, graph.kinds.size());
    if (isNew) graph.kinds.push_back(kind);
    layer.kind = entry->second;
  }
  findSplits(graph, originals);
  return ops;
}

bool isMarked(Value value) {
  return dist::shardingAttrOf(value) ||
         llvm::any_of(value.getUsers(), llvm::IsaPred<dist::ShardOp>);
}

}  // namespace

double Op::elements() const { return static_cast<double>(elementsIn(shape)); }

FailureOr<Graph> traceGraph(ModuleOp module, ArrayRef<std::pair<std::string, Value>> named) {
  Block& body = *modelBody(module);
  Graph graph;
  // By name: the number of the value, and its type.
  SmallVector<std::pair<int, Type>> wanted;
  for (auto [index, entry] : llvm::enumerate(named)) {
    const auto& [name, value] = entry;
    graph.names.push_back({name});
    wanted.emplace_back(-1, nullptr);
    if (!value || isMarked(value)) continue;
    Operation* op = value.getDefiningOp();
    if (noted(op, kValueFact) < 0) note(op, kValueFact, static_cast<int64_t>(index));
    wanted.back() = {noted(op, kValueFact), value.getType()};
  }
  if (failed(expandLocalMaps(module)) || failed(findAttention(module)) ||
      failed(expandRandom(module))) {
    return failure();
  }
  noteLayers(body, graph);
  const FailureOr<Type> precision = precisionOf(module);
  if (failed(precision) || failed(expandGradients(module))) return failure();
  for (auto minimize : body.getOps<nn::MinimizeOp>()) {
    const FailureOr<plan::Optimizer> options = optimizerOf(minimize);
    if (failed(options)) return failure();
    graph.trains = true;
    graph.optimizerBytes = optimizerBytesOf(*options, *precision);
  }
  // As for micro-batches, the first input that has rows is the batch.
  for (nn::InputOp input : body.getOps<nn::InputOp>()) {
    if (graph.rows <= 1 && rankOf(input) > 0 && !input->use_empty()) {
      graph.rows = std::max<int64_t>(1, shapeOf(input)[0]);
    }
  }

  const Workload workload(body, *precision, graph.trains);
  eraseDeadOps(body);
  const std::vector<Node> nodes = NodeList(body, workload).nodes;
  const std::vector<int> ops = fold(nodes, graph);
  graph.size = std::ssize(nodes);
  DenseMap<std::pair<int, Type>, int> found;
  for (auto [node, op] : llvm::zip_equal(nodes, ops)) {
    if (!node.source || node.source->getNumResults() == 0 ||
        factOf(node.source->getLoc(), kDerivedFact)) {
      continue;
    }
    const int number = noted(node.source, kValueFact);
    if (number >= 0) found[{number, node.source->getResult(0).getType()}] = op;
  }
  for (auto [name, key] : llvm::zip_equal(graph.names, wanted)) name.op = found.lookup_or(key, -1);
  return graph;
}

}  // namespace meshwright::planner
