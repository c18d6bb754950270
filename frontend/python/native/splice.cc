// Puts an exported PyTorch module's ops into a graph.
#include "frontend/python/native/graph.h"
#include "passes/locations.h"
#include "passes/model.h"

namespace meshwright::python {
namespace {

/// The strings that the import or `inLayers` has put under `key`.
std::vector<std::string> listIn(Location location, StringRef key) {
  auto named = dyn_cast<NameLoc>(location);
  auto list = named ? cast_if_present<ArrayAttr>(factOf(named.getChildLoc(), key)) : nullptr;
  std::vector<std::string> items;
  if (!list) return items;
  for (const StringRef item : list.getAsValueRange<StringAttr>()) items.push_back(item.str());
  return items;
}

/// An exported op's path starts with its wrapper's name for the module, for which the caller's path
/// stands in. So does the caller's line, for one in PyTorch itself.
Location splicedLocation(Location own, Location caller) {
  auto named = dyn_cast<NameLoc>(own);
  if (!named) return caller;
  std::vector<std::string> scopes = listIn(caller, "scopes");
  std::vector<std::string> classes = listIn(caller, "classes");
  const std::string prefix = scopes.empty() ? "" : scopes.back() + ".";
  for (auto [scope, kind] : llvm::zip(listIn(own, "scopes"), listIn(own, "classes"))) {
    const StringRef inner = StringRef(scope).split('.').second;
    if (inner.empty()) continue;
    scopes.push_back(prefix + inner.str());
    classes.push_back(kind);
  }
  if (auto outer = dyn_cast<NameLoc>(caller)) caller = outer.getChildLoc();
  auto file = own->findInstanceOf<FileLineColLoc>();
  const bool isUsers = file && !file.getFilename().getValue().contains("-packages/torch/") &&
                       !file.getFilename().getValue().starts_with("<eval_with_key>") &&
                       !file.getFilename().getValue().contains("/meshwright/_torch.py");
  return inLayers(isUsers ? named.getChildLoc() : caller, scopes, classes);
}

/// Copies an ONNX model's ops to `place`, with `bound` for its inputs and its state by name.
/// Returns its outputs by name, and as further outputs the values that it assigns to buffers.
nb::dict splice(Graph& graph, const Place& place, const std::string& path, const nb::dict& bound) {
  ImportedModel model = graph.require(importOnnx(graph.context(), path, {}));
  std::vector<std::string> names;
  const std::vector<Value> values = graph.build(place, [&](nn::Builder& builder) {
    SmallVector<Value> outputs;
    IRMapping mapping;
    for (Operation& op : modelBody(*model.module)->without_terminator()) {
      if (auto output = dyn_cast<nn::OutputOp>(op)) {
        names.push_back(output.getLabel().str());
        outputs.push_back(mapping.lookup(output.getValue()));
      } else if (auto assign = dyn_cast<nn::AssignOp>(op)) {
        names.push_back(
            (kUpdatePrefix + assign.getState().getDefiningOp<nn::Source>().getLabel()).str());
        outputs.push_back(mapping.lookup(assign.getValue()));
      } else if (auto source = dyn_cast<nn::Source>(op)) {
        const std::string label = source.getLabel().str();
        const auto stored = model.weights.find(label);
        const Value value =
            bound.contains(label.c_str()) || stored == model.weights.end()
                ? nb::cast<Value>(bound[label.c_str()])
                : builder.constant(toAttribute(&graph.context(), stored->second)).value();
        if (value.getType() != op.getResult(0).getType()) {
          throw Error("the export of '" + label + "' has another type than its tensor");
        }
        mapping.map(op.getResult(0), value);
      } else {
        builder.clone(op, mapping)->setLoc(splicedLocation(op.getLoc(), place.location));
      }
    }
    return outputs;
  });
  nb::dict outputs;
  for (auto [name, value] : llvm::zip_equal(names, values)) outputs[nb::cast(name)] = value;
  return outputs;
}

}  // namespace

void bindSplice(nb::class_<Graph>& graph) { graph.def("splice", splice); }

}  // namespace meshwright::python
