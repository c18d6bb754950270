#include "passes/sharding/explain.h"

#include "llvm/Support/GlobPattern.h"
#include "passes/locations.h"
#include "passes/model.h"
#include "passes/partition/halo.h"

namespace meshwright {
namespace {

std::string textOf(Attribute attribute) {
  auto text = dyn_cast_if_present<StringAttr>(attribute);
  return text ? text.str() : "";
}

std::string nameOf(Value value) {
  Operation* op = value.getDefiningOp();
  for (Operation* user : value.getUsers()) {
    if (isa<nn::OutputOp, nn::MetricOp>(user)) return exec::labelOf(user).str();
  }
  const std::string own = textOf(factOf(op->getLoc(), kNameFact));
  while (dist::isStep(op)) op = op->getOperand(0).getDefiningOp();
  auto source = dyn_cast<nn::Source>(op);
  return source ? source.getLabel().str() : own;
}

std::string shardingText(Value value, dist::MeshAttr mainMesh) {
  return dist::shardingOf(value).attr().describe(mainMesh);
}

std::string valueText(Operation* op, dist::MeshAttr mainMesh) {
  const Value value = op->getResult(0);
  std::string text = llvm::formatv("{0} of shape {1} is {2}\n", op->getName().getStringRef(),
                                   listText(shapeOf(value)), shardingText(value, mainMesh));
  const dist::Sharding sharding = dist::shardingOf(value);
  auto origins = dyn_cast_if_present<DictionaryAttr>(factOf(op->getLoc(), kOriginsFact));
  dist::Axes axes = sharding.splitAxes();
  llvm::append_range(axes, sharding.partial);
  for (const int axis : axes) {
    const StringAttr name = sharding.mesh.getNames()[axis];
    const std::string origin = origins ? textOf(origins.get(name)) : "";
    text += "    " + name.str() +
            (origin.empty() ? " is what its user needs\n"
                            : " comes from the annotation at " + origin + "\n");
  }
  return text;
}

std::string stepText(Operation* op, dist::MeshAttr mainMesh) {
  const Value input = op->getOperand(0);
  std::string over;
  if (auto axes = op->getAttrOfType<ArrayAttr>("axes")) {
    over = " over " + llvm::join(axes.getAsValueRange<StringAttr>(), "*");
  }
  const std::string reason = textOf(factOf(op->getLoc(), kReasonFact));
  return llvm::formatv("{0}{1} of shape {2}, from {3} to {4}\n    because {5}\n",
                       op->getName().stripDialect(), over, listText(shapeOf(input)),
                       shardingText(input, mainMesh), shardingText(op->getResult(0), mainMesh),
                       reason.empty() ? "a reshard here asks for it" : reason);
}

std::string haloText(Operation* op, const Halos::Fetch& fetch) {
  const dist::Sharding& sharding = fetch.exchange.sharding;
  return llvm::formatv(
      "halo exchange over {0} of shape {1}\n    because {2} reads dimension {3} of its operand {4} "
      "beyond a rank's own block\n",
      sharding.mesh.getAxesText(dist::axesOf(sharding.dims[fetch.exchange.dim])),
      listText(shapeOf(op->getOperand(fetch.operand))), op->getName().getStringRef(),
      fetch.exchange.dim, fetch.operand);
}

}  // namespace

Explanation::Explanation(ModuleOp module) {
  const dist::MeshAttr mesh = meshOf(module);
  for (Operation& op : *modelBody(module)) {
    if (op.getNumResults() != 1 || isa<nn::FillOp, dist::LocalSliceOp, dist::MakePartialOp>(op))
      continue;
    const std::string name = nameOf(op.getResult(0));
    std::string place = describeLocation(op.getLoc());
    if (factOf(op.getLoc(), kDerivedFact)) place += ", in a derivative";
    if (dist::isStep(&op)) {
      entries_.push_back({name, place, stepText(&op, mesh), true});
      continue;
    }
    entries_.push_back({name, place, valueText(&op, mesh)});
    if (!isa<nn::Positional>(op)) continue;
    const Halos halos(&op, cast<nn::Shardable>(op).getFactorRule());
    for (const Halos::Fetch& fetch : halos.fetches()) {
      if (fetch.traffic() > 0) entries_.push_back({name, place, haloText(&op, fetch), true});
    }
  }
}

std::string Explanation::about(StringRef pattern) const {
  const std::optional<llvm::GlobPattern> glob =
      llvm::expectedToOptional(llvm::GlobPattern::create(pattern));
  const auto isNamed = [&](const Entry& entry) {
    return entry.name == pattern || (glob && glob->match(entry.name));
  };
  // A short name such as "x" stands in many a path.
  const bool byName = llvm::any_of(entries_, isNamed);
  const auto isAt = [&](StringRef place) {
    const size_t start = place.find(pattern);
    if (start == StringRef::npos) return glob && glob->match(place);
    const StringRef rest = place.substr(start + pattern.size());
    return rest.empty() || !llvm::isAlnum(rest.front());
  };
  std::array<std::string, 2> sections;
  for (const Entry& entry : entries_) {
    if (byName ? !isNamed(entry) : !isAt(entry.place)) continue;
    std::string heading = entry.name.empty() ? entry.place : "'" + entry.name + "'";
    if (!entry.name.empty() && !entry.place.empty()) heading += " at " + entry.place;
    sections[entry.isCollective ? 1 : 0] += "  " + heading + ": " + entry.text;
  }
  return (sections[0].empty() ? "" : "Values\n" + sections[0]) +
         (sections[1].empty() ? "" : "Collectives\n" + sections[1]);
}

}  // namespace meshwright
