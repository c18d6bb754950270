#include "passes/pipeline/layers.h"

#include "llvm/ADT/StringSet.h"
#include "passes/locations.h"
#include "passes/sharding/annotations.h"

namespace meshwright::pipeline {
namespace {

/// A wider gap between the numbers of two layers is a matter of naming.
constexpr int64_t kMostIdleLayers = 16;

/// "blocks.3" is {"blocks.", 3}.
std::optional<std::pair<StringRef, int64_t>> numberOf(StringRef path) {
  const StringRef last = path.substr(path.rfind('.') + 1);
  unsigned number = 0;
  if (last.getAsInteger(10, number)) return std::nullopt;
  return std::pair(path.drop_back(last.size()), int64_t{number});
}

/// The parameter or buffer with the most dimensions that `op` reads.
nn::Source stateOf(Operation* op) {
  Value state;
  for (Value operand : llvm::make_filter_range(op->getOperands(), comesFromState)) {
    while (!isa<nn::Source>(operand.getDefiningOp())) {
      operand = operand.getDefiningOp()->getOperand(0);
    }
    if (operand.getDefiningOp<nn::OptimizerStateOp>()) continue;
    if (!state || rankOf(operand) > rankOf(state)) state = operand;
  }
  return state ? state.getDefiningOp<nn::Source>() : nullptr;
}

SmallVector<Scope, 4> recordedScopes(Location location) {
  SmallVector<Scope, 4> scopes;
  location->walk([&](Location part) {
    auto fused = dyn_cast<FusedLocWith<DictionaryAttr>>(part);
    auto paths = fused ? fused.getMetadata().getAs<ArrayAttr>("scopes") : nullptr;
    auto classes = fused ? fused.getMetadata().getAs<ArrayAttr>("classes") : nullptr;
    if (!paths || !classes) return WalkResult::advance();
    for (auto [path, qualified] : llvm::zip(paths, classes)) {
      if (!isa<StringAttr>(path) || !isa<StringAttr>(qualified)) continue;
      const StringRef name = cast<StringAttr>(qualified).getValue();
      scopes.push_back({cast<StringAttr>(path).getValue(), name.substr(name.rfind('.') + 1)});
    }
    return WalkResult::interrupt();
  });
  return scopes;
}

/// An op that reads "blocks.0.up.weight" lies in "blocks", "blocks.0" and "blocks.0.up".
SmallVector<Scope, 4> scopesOfWeight(Operation* op) {
  SmallVector<Scope, 4> scopes;
  const StringRef name = readsState(op) ? stateOf(op).getLabel() : "";
  for (auto [index, letter] : llvm::enumerate(name)) {
    if (letter == '.') scopes.push_back({name.take_front(index), ""});
  }
  return scopes;
}

llvm::StringSet<> pathsIn(ArrayRef<LayerCall> calls) {
  llvm::StringSet<> paths;
  for (const LayerCall& call : calls) {
    for (const Scope& scope : call.scopes) paths.insert(scope.path);
  }
  return paths;
}

/// Each op's layer is the outermost of its scopes that has not been opened.
class Outline {
 public:
  explicit Outline(ArrayRef<LayerCall> calls) : calls_(calls) {}

  /// Opens what lies around each op's outermost scope that is `wanted`.
  void openAround(function_ref<bool(const Scope&)> wanted) {
    llvm::StringSet<> around;
    for (const LayerCall& call : calls_) {
      const ArrayRef<Scope> scopes = closedScopes(call);
      const ArrayRef<Scope> outer = scopes.take_until(wanted);
      if (outer.size() == scopes.size()) continue;
      for (const Scope& scope : outer) around.insert(scope.path);
    }
    opened_.insert_range(around.keys());
  }

  /// Opens a layer that only wraps the model: it holds all the state, in layers of its own.
  bool openWrapper() {
    SetVector<StringRef> holders;
    bool hasInner = false;
    for (const LayerCall& call : calls_) {
      const ArrayRef<Scope> scopes = closedScopes(call);
      if (scopes.empty() || !readsState(call.op)) continue;
      holders.insert(scopes[0].path);
      hasInner |= scopes.size() > 1;
    }
    return holders.size() == 1 && hasInner && !numberOf(holders[0]) &&
           opened_.insert(holders[0]).second;
  }

  /// Returns whether any layer had others inside.
  bool openAll() {
    llvm::StringSet<> parents;
    for (const LayerCall& call : calls_) {
      if (closedScopes(call).size() > 1) parents.insert(closedScopes(call)[0].path);
    }
    opened_.insert_range(parents.keys());
    return !parents.empty();
  }

  Layers layers() const {
    const llvm::StringSet<> called = pathsIn(calls_);
    Layers found;
    llvm::StringMap<int64_t> positions;
    for (const LayerCall& call : calls_) {
      if (closedScopes(call).empty()) continue;
      const Scope& scope = closedScopes(call)[0];
      if (!positions.contains(scope.path)) {
        addIdleLayers(scope.path, called, found.list);
        positions[scope.path] = std::ssize(found.list);
        found.list.push_back({scope.path.str(), scope.className.str()});
      }
      found.positions[call.op] = positions.at(scope.path);
    }
    return found;
  }

 private:
  ArrayRef<Scope> closedScopes(const LayerCall& call) const {
    return ArrayRef(call.scopes).drop_while([&](const Scope& scope) {
      return opened_.contains(scope.path);
    });
  }

  /// An identity in a list of layers leaves no op, but users count it.
  static void addIdleLayers(StringRef next, const llvm::StringSet<>& called,
                            std::vector<Layer>& list) {
    const auto own = numberOf(next);
    if (!own) return;
    const auto pathOf = [&](int64_t number) { return own->first.str() + std::to_string(number); };
    int64_t first = own->second;
    while (first > 0 && !called.contains(pathOf(first - 1))) {
      if (own->second - --first > kMostIdleLayers) return;
    }
    for (const int64_t number : llvm::seq(first, own->second)) list.push_back({pathOf(number), ""});
  }

  ArrayRef<LayerCall> calls_;
  llvm::StringSet<> opened_;
};

/// Each op that `starts` one is a layer, and the others go with their neighbours.
Layers singleOps(ArrayRef<LayerCall> calls, function_ref<bool(Operation*)> starts) {
  Layers found;
  for (const LayerCall& call : calls) {
    if (!starts(call.op)) continue;
    found.positions[call.op] = std::ssize(found.list);
    const StringRef kind = call.op->getName().stripDialect();
    found.list.push_back(
        {(readsState(call.op) ? stateOf(call.op).getLabel() : kind).str(), kind.str()});
  }
  return found;
}

/// The stages that the model's file gives its ops, each as one layer.
Layers annotatedStages(ArrayRef<LayerCall> calls) {
  std::map<int64_t, SmallVector<Operation*>> byNumber;
  for (const LayerCall& call : calls) {
    auto stage = dyn_cast_if_present<IntegerAttr>(factOf(call.op->getLoc(), kStageFact));
    if (stage) byNumber[stage.getValue().getSExtValue()].push_back(call.op);
  }
  Layers found;
  for (const auto& [number, ops] : byNumber) {
    for (Operation* op : ops) found.positions[op] = std::ssize(found.list);
    found.list.push_back({"stage " + std::to_string(number), ""});
  }
  return found;
}

}  // namespace

SmallVector<LayerCall> callsOf(Block& body) {
  SmallVector<LayerCall> calls;
  DenseSet<Value> varying;
  for (Operation& op : body) {
    if (isa<nn::InputOp, nn::ParameterOp, nn::BufferOp>(op)) varying.insert(op.getResult(0));
    if (llvm::none_of(op.getOperands(), [&](Value v) { return varying.contains(v); })) continue;
    varying.insert_range(op.getResults());
    if (op.getNumResults() == 1 && !isa<nn::Derivative>(op)) {
      calls.push_back({&op, recordedScopes(op.getLoc())});
    }
  }
  // A layer that the locations do not show, or that has been folded away, is known by its weights.
  const llvm::StringSet<> called = pathsIn(calls);
  for (LayerCall& call : calls) {
    const SmallVector<Scope, 4> owners = scopesOfWeight(call.op);
    if (owners.empty() || called.contains(owners.back().path)) continue;
    const std::string outer = call.scopes.empty() ? "" : call.scopes.back().path.str() + ".";
    llvm::copy_if(owners, std::back_inserter(call.scopes),
                  [&](const Scope& owner) { return owner.path.starts_with(outer); });
  }
  return calls;
}

bool readsState(Operation* op) {
  return op->getNumResults() == 1 && !comesFromState(op->getResult(0)) && stateOf(op);
}

Layers findLayers(Block& body, int64_t atLeast, function_ref<bool(StringRef className)> wanted) {
  const SmallVector<LayerCall> calls = callsOf(body);
  if (Layers stages = annotatedStages(calls); !wanted && std::ssize(stages.list) >= atLeast) {
    return stages;
  }
  Outline outline(calls);
  outline.openAround([](const Scope& scope) { return numberOf(scope.path).has_value(); });
  while (outline.openWrapper()) {
  }
  if (wanted) outline.openAround([&](const Scope& scope) { return wanted(scope.className); });
  Layers found = outline.layers();
  const auto isShort = [&] { return std::ssize(found.list) < atLeast; };
  while (isShort() && outline.openAll()) found = outline.layers();
  if (isShort()) {
    found = singleOps(calls, [](Operation* op) {
      return readsState(op) && rankOf(stateOf(op)->getResult(0)) > 1;
    });
  }
  if (isShort()) found = singleOps(calls, readsState);
  if (isShort()) {
    found = singleOps(calls, [](Operation* op) {
      return !comesFromState(op->getResult(0)) && !isa<dist::ShardOp, nn::WatchOp>(op);
    });
  }
  return found;
}

}  // namespace meshwright::pipeline
