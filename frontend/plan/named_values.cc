#include "frontend/plan/named_values.h"

#include "passes/pipeline/layers.h"
#include "passes/sharding/annotations.h"

namespace meshwright {

NamedValues NamedValues::sources(Block& body) {
  NamedValues named;
  for (auto source : body.getOps<nn::Source>()) named.addSource(source);
  return named;
}

NamedValues NamedValues::parameters(Block& body) {
  NamedValues named;
  for (auto parameter : body.getOps<nn::ParameterOp>()) named.addSource(parameter);
  return named;
}

NamedValues NamedValues::buffers(Block& body) {
  NamedValues named;
  for (auto buffer : body.getOps<nn::BufferOp>()) named.addSource(buffer);
  return named;
}

NamedValues NamedValues::computed(Block& body) {
  NamedValues named;
  for (auto output : body.getOps<nn::OutputOp>()) named.add(output.getLabel(), output.getValue());
  for (Operation& op : body) {
    auto name = op.getAttrOfType<StringAttr>(nn::kNameAttr);
    if (name && op.getNumResults() == 1) named.add(name, op.getResult(0));
  }
  return named;
}

NamedValues NamedValues::layerOutputs(Block& body) {
  llvm::MapVector<StringRef, Value> last;
  for (const pipeline::LayerCall& call : pipeline::callsOf(body)) {
    if (call.op->use_empty() || comesFromState(call.op->getResult(0))) continue;
    for (const pipeline::Scope& scope : call.scopes) last[scope.path] = call.op->getResult(0);
  }
  NamedValues named;
  for (const auto& [path, value] : last) {
    if (!path.empty()) named.add((path + kLayerOutputSuffix).str(), value);
  }
  return named;
}

ArrayRef<Value> NamedValues::find(const std::string& name) const {
  const auto entry = values_.find(name);
  return entry == values_.end() ? ArrayRef<Value>() : entry->second;
}

void NamedValues::addSource(nn::Source source) {
  add(source.getLabel(), source->getResult(0));
  auto aliases = source->getAttrOfType<ArrayAttr>(kAliasesAttr);
  for (const Attribute alias : aliases ? aliases.getValue() : ArrayRef<Attribute>()) {
    if (auto name = dyn_cast<StringAttr>(alias)) add(name, source->getResult(0));
  }
}

void NamedValues::add(StringRef name, Value value) {
  SmallVector<Value, 1>& values = values_[name.str()];
  if (values.empty()) names_.push_back(name.str());
  if (!llvm::is_contained(values, value)) values.push_back(value);
}

}  // namespace meshwright
