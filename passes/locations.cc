#include "passes/locations.h"

#include "llvm/ADT/StringExtras.h"

namespace meshwright {

std::string describeLocation(Location location) {
  if (auto place = dyn_cast<FileLineColLoc>(location)) {
    std::string text = place.getFilename().str();
    if (place.getLine() > 0) text += ":" + std::to_string(place.getLine());
    if (place.getColumn() > 0) text += ":" + std::to_string(place.getColumn());
    return text;
  }
  if (auto named = dyn_cast<NameLoc>(location)) {
    const std::string inner = describeLocation(named.getChildLoc());
    if (inner.empty() || named.getName().empty()) return named.getName().str() + inner;
    return named.getName().str() + " (" + inner + ")";
  }
  if (auto call = dyn_cast<CallSiteLoc>(location)) return describeLocation(call.getCallee());
  auto fused = dyn_cast<FusedLoc>(location);
  if (!fused) return "";
  SmallVector<std::string> parts;
  if (!fused.getLocations().empty()) parts.push_back(describeLocation(fused.getLocations()[0]));
  auto facts = dyn_cast_if_present<DictionaryAttr>(fused.getMetadata());
  if (auto node = facts ? facts.getAs<StringAttr>("node") : nullptr; node && !node.empty()) {
    parts.push_back("node '" + node.str() + "'");
  }
  llvm::erase(parts, "");
  return llvm::join(parts, ", ");
}

Location withFact(Location location, StringRef name, Attribute fact) {
  MLIRContext* context = location.getContext();
  auto fused = dyn_cast<FusedLocWith<DictionaryAttr>>(location);
  NamedAttrList facts(fused ? fused.getMetadata() : DictionaryAttr::get(context));
  facts.set(name, fact);
  return FusedLoc::get(context, fused ? fused.getLocations() : ArrayRef(location),
                       facts.getDictionary(context));
}

Attribute factOf(Location location, StringRef name) {
  auto fused = dyn_cast<FusedLocWith<DictionaryAttr>>(location);
  return fused ? fused.getMetadata().get(name) : nullptr;
}

}  // namespace meshwright
