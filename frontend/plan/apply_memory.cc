// A plan's `zero`, `recompute` and `memory_gib`.
#include "frontend/plan/apply.h"
#include "llvm/ADT/StringSet.h"
#include "passes/locations.h"
#include "passes/pipeline/layers.h"
#include "passes/rematerialize/rematerialize.h"
#include "passes/zero/options.h"

namespace meshwright {
namespace {

using pipeline::LayerCall;
using pipeline::Scope;

constexpr StringLiteral kAutomatic = "auto";

/// The layers' paths, and the names of their classes.
class LayerNames {
 public:
  explicit LayerNames(ArrayRef<LayerCall> calls) {
    llvm::StringSet<> seen;
    for (const LayerCall& call : calls) {
      for (const Scope& scope : call.scopes) {
        if (scope.path.empty() || !seen.insert(scope.path).second) continue;
        paths_.push_back(scope.path.str());
        classes_.push_back(scope.className.str());
      }
    }
  }

  /// Adds the paths that `pattern` matches, or else those whose class it does.
  LogicalResult select(const std::string& pattern, Location place,
                       llvm::StringSet<>& chosen) const {
    std::vector<std::string> matches = matchNames(pattern, paths_);
    const std::vector<std::string> kinds =
        matches.empty() ? matchNames(pattern, classes_) : std::vector<std::string>();
    for (auto [path, kind] : llvm::zip_equal(paths_, classes_)) {
      if (!kind.empty() && llvm::is_contained(kinds, kind)) matches.push_back(path);
    }
    chosen.insert_range(matches);
    if (!matches.empty()) return success();
    InFlightDiagnostic error = emitError(place) << "\"" << pattern << "\" matches no layer";
    if (!paths_.empty()) return error << suggestNames(pattern, paths_);
    return error << ", since the model records none; set memory_gib to have parts chosen for you";
  }

 private:
  std::vector<std::string> paths_;
  std::vector<std::string> classes_;
};

/// Each op belongs to the outermost chosen layer that it lies in. One that lies in no layer at all
/// belongs to a chosen one if the ops around it do.
void markRegions(Block& body, ArrayRef<LayerCall> calls, const llvm::StringSet<>& chosen) {
  DenseMap<Operation*, StringRef> regions;
  for (const LayerCall& call : calls) {
    const auto* scope =
        llvm::find_if(call.scopes, [&](const Scope& each) { return chosen.contains(each.path); });
    if (!call.scopes.empty()) regions[call.op] = scope == call.scopes.end() ? "" : scope->path;
  }
  SmallVector<Operation*> between;
  StringRef previous;
  for (Operation& op : body) {
    if (op.getNumResults() == 0 || isa<nn::Source>(op)) continue;
    const auto own = regions.find(&op);
    if (own != regions.end() && own->second != previous) between.clear();
    between.push_back(&op);
    if (own == regions.end()) continue;
    previous = own->second;
    for (Operation* member : previous.empty() ? ArrayRef<Operation*>() : between) {
      const auto region = StringAttr::get(op.getContext(), previous);
      member->walk(
          [&](Operation* each) { each->setLoc(withFact(each->getLoc(), kRecomputeFact, region)); });
    }
    between.clear();
  }
}

LogicalResult applyRecompute(ModuleOp module, Block& body, const PlanFile& plan) {
  SmallVector<std::pair<std::string, Location>> patterns;
  for (auto [index, pattern] : llvm::enumerate(plan.message().recompute())) {
    patterns.emplace_back(pattern, plan.locate("recompute", static_cast<int>(index)));
  }
  if (const Attribute own = module->removeAttr(kRecomputeAttr); own && patterns.empty()) {
    auto list = dyn_cast<ArrayAttr>(own);
    if (!list || !llvm::all_of(list, llvm::IsaPred<StringAttr>)) {
      return emitError(module.getLoc()) << kRecomputeAttr << R"( must be a list like ["blocks.*"])";
    }
    for (const StringRef pattern : list.getAsValueRange<StringAttr>()) {
      patterns.emplace_back(pattern, module.getLoc());
    }
  }
  if (patterns.empty()) return success();
  const SmallVector<LayerCall> calls = pipeline::callsOf(body);
  const LayerNames names(calls);
  llvm::StringSet<> chosen;
  for (const auto& [pattern, place] : patterns) {
    if (!kAutomatic.equals_insensitive(pattern)) {
      if (failed(names.select(pattern, place, chosen))) return failure();
    } else if (!module->hasAttr(kMemoryAttr)) {
      return emitError(place, R"("auto" recomputes what a rank has no room for; add memory_gib)");
    }
  }
  markRegions(body, calls, chosen);
  return success();
}

}  // namespace

LogicalResult applyMemory(ModuleOp module, Block& body, const PlanFile& plan) {
  const plan::Plan& message = plan.message();
  if (message.has_memory_gib()) {
    module->setAttr(kMemoryAttr, Builder(module).getF64FloatAttr(message.memory_gib()));
  }
  if (message.has_zero()) {
    setZero(module, message.zero());
    module->setAttr(kZeroPlaceAttr, LocationAttr(plan.locate("zero")));
  }
  return failed(zeroOf(module)) ? failure() : applyRecompute(module, body, plan);
}

}  // namespace meshwright
