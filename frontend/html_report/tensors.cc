#include "frontend/html_report/tensors.h"

#include "passes/model.h"
#include "runtime/program/data_type.h"
#include "runtime/program/portion.h"

namespace meshwright::html {
namespace {

/// Lists each value once.
class Distinct {
 public:
  int add(json::Value value) {
    const auto [entry, isNew] =
        positions_.try_emplace(llvm::formatv("{0}", value).str(), static_cast<int>(list_.size()));
    if (isNew) list_.push_back(std::move(value));
    return entry->second;
  }
  json::Array take() { return std::move(list_); }

 private:
  llvm::StringMap<int> positions_;
  json::Array list_;
};

json::Object describeMesh(dist::MeshAttr mesh) {
  json::Array names;
  for (const StringAttr name : mesh.getNames()) names.push_back(json::fixUTF8(name.getValue()));
  json::Array ranks;
  for (const int64_t position : llvm::seq(mesh.getRankCount())) {
    ranks.push_back(mesh.getRankAt(position));
  }
  return json::Object{{"names", std::move(names)},
                      {"sizes", json::Array(mesh.getSizes())},
                      {"ranks", std::move(ranks)}};
}

json::Array describeLayout(const dist::Sharding& sharding) {
  json::Array dims;
  for (const dist::DimLayout& dim : sharding.dims) {
    json::Array factors;
    for (const dist::Factor& factor : dim) {
      factors.push_back(
          json::Object{{"size", factor.size}, {"axes", factor.axes}, {"blocks", factor.blocks}});
    }
    dims.push_back(std::move(factors));
  }
  return dims;
}

class TensorList {
 public:
  void add(exec::TensorOp op, const program::Tensor& tensor) {
    json::Object& entry =
        addEntry(tensor.name(), StringRef(program::Tensor::Role_Name(tensor.role())).lower(),
                 dist::Sharding::from(op.getSharding(), op.getType().getShape()));
    entry["type"] = std::string(dataTypeName(tensor.type()));
    entry["width"] = byteWidth(tensor.type());
    if (!isPartitioned(tensor)) return;
    entry["partition"] = partitions_.add(json::Object{{"axes", json::Array(tensor.flat().axes())},
                                                      {"cuts", json::Array(tensor.flat().cuts())}});
    entry["position"] = tensor.flat().position();
  }

  /// It has no type, because fusion decides later whether it is stored at all, and how wide.
  void add(const Activation& activation) {
    json::Object& entry = addEntry(activation.name, "activation", activation.sharding);
    entry["location"] = json::fixUTF8(activation.place);
    entry["partial"] = activation.sharding.partial;
  }

  void moveTo(json::Object& data) {
    data["meshes"] = std::move(meshes_);
    data["layouts"] = layouts_.take();
    data["partitions"] = partitions_.take();
    data["tensors"] = std::move(tensors_);
  }

 private:
  json::Object& addEntry(StringRef name, const std::string& role, const dist::Sharding& sharding) {
    const auto [mesh, isNew] = positions_.try_emplace(sharding.mesh, meshes_.size());
    if (isNew) meshes_.push_back(describeMesh(sharding.mesh));
    tensors_.push_back(json::Object{{"name", json::fixUTF8(name)},
                                    {"role", role},
                                    {"shape", json::Array(sharding.shape)},
                                    {"spec", json::fixUTF8(sharding.attr().getDimsText())},
                                    {"mesh", mesh->second},
                                    {"layout", layouts_.add(describeLayout(sharding))}});
    return *tensors_.back().getAsObject();
  }

  DenseMap<dist::MeshAttr, int64_t> positions_;  // In `meshes_`.
  json::Array meshes_;
  Distinct layouts_;
  Distinct partitions_;
  json::Array tensors_;
};

}  // namespace

void addTensors(json::Object& data, ModuleOp lowered, const program::Program& program,
                ArrayRef<Activation> activations) {
  TensorList list;
  for (auto [op, tensor] : llvm::zip_equal(lowered.getOps<exec::TensorOp>(), program.tensors())) {
    if (tensor.role() != program::Tensor::METRIC) list.add(op, tensor);
  }
  for (const Activation& activation : activations) list.add(activation);
  list.moveTo(data);
  data["mesh"] = describeMesh(meshOf(lowered));
}

}  // namespace meshwright::html
