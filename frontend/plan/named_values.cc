#include "frontend/plan/named_values.h"

namespace meshwright {

NamedValues NamedValues::sources(Block& body) {
  NamedValues named;
  for (auto source : body.getOps<nn::Source>()) named.add(source.getLabel(), source->getResult(0));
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

ArrayRef<Value> NamedValues::find(const std::string& name) const {
  const auto entry = values_.find(name);
  return entry == values_.end() ? ArrayRef<Value>() : entry->second;
}

void NamedValues::add(StringRef name, Value value) {
  SmallVector<Value, 1>& values = values_[name.str()];
  if (values.empty()) names_.push_back(name.str());
  if (!llvm::is_contained(values, value)) values.push_back(value);
}

}  // namespace meshwright
