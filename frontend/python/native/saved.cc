#include "frontend/python/native/saved.h"

#include "frontend/python/native/world.h"
#include "runtime/checkpoint/folder.h"
#include "runtime/checkpoint/load.h"
#include "runtime/checkpoint/resume.h"
#include "runtime/io/weight_files.h"
#include "runtime/program/data_type.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"

namespace meshwright::python {
namespace {

HostTensor copyOf(const HostTensor& tensor) {
  const TensorPiece piece{allOf(wholePart(tensor.shape)), tensor};
  return require(assemble({&piece, 1}, typeInNumpy(tensor.type), tensor.shape));
}

/// All the launcher's processes, which are about to load a checkpoint.
std::shared_ptr<ProcessGroup> meetToLoad(bool isForGpus, double timeout) {
  World& world = World::instance();
  if (world.launch().worldSize == 1) return std::make_shared<ProcessGroup>();
  const std::shared_ptr<ProcessGroup>& processes =
      world.join(isForGpus, toDuration(timeout)).processes;
  meet(*processes, "loads a checkpoint");
  return processes;
}

/// The processes share the work of verifying it, and all refuse it if one does.
absl::StatusOr<CheckpointReader> openVerified(const std::string& path, ProcessGroup& processes) {
  absl::StatusOr<CheckpointReader> reader = CheckpointReader::open(path);
  MW_RETURN_IF_ERROR(processes.agree(
      reader.ok() ? reader->verify(processes.index(), processes.size()) : reader.status(),
      "loading a checkpoint"));
  MW_RETURN_IF_ERROR(checkAllLoadOne(reader->manifest(), processes));
  return reader;
}

CheckpointReader openCheckpoint(const std::string& path, bool isForGpus, double timeout) {
  const nb::gil_scoped_release release;
  return require(openVerified(path, *meetToLoad(isForGpus, timeout)));
}

/// Its path, or an empty one, and then the warnings.
std::vector<std::string> findLastGood(const std::string& folder, bool isForGpus, double timeout) {
  const nb::gil_scoped_release release;
  const std::shared_ptr<ProcessGroup> processes = meetToLoad(isForGpus, timeout);
  Resumption found = require(resumeFromLastGood(folder, *processes, [&](const std::string& path) {
    return openVerified(path, *processes).status();
  }));
  found.warnings.insert(found.warnings.begin(), found.checkpoint);
  return found.warnings;
}

/// A master stands in for its parameter, and is not listed.
nb::list savedState(const CheckpointReader& reader) {
  nb::list all;
  for (const Manifest::Tensor& tensor : reader.manifest().tensors) {
    if (!tensor.masterOf.empty()) continue;
    all.append(
        describeState(tensor.name, tensor.shape, reader.mostPrecise(tensor).type, tensor.role));
  }
  return all;
}

nb::object readSaved(const CheckpointReader& reader, const std::string& name) {
  const Manifest::Tensor& saved = reader.mostPrecise(savedTensor(reader, name));
  return toArray(require(assemble(reader.pieces(saved), typeInNumpy(saved.type), saved.shape)));
}

nb::list weightState(const Weights& weights) {
  nb::list all;
  for (const auto& [name, tensor] : weights.tensors) {
    require(tensor.foreignType.empty()
                ? absl::OkStatus()
                : invalidInput("'", name, "' is ", tensor.foreignType, "; convert it to float32"));
    all.append(describeState(name, tensor.shape, tensor.type, program::Tensor::PARAMETER));
  }
  return all;
}

}  // namespace

nb::tuple describeState(const std::string& name, std::span<const int64_t> shape,
                        program::DataType type, program::Tensor::Role role) {
  return nb::make_tuple(name, Sizes(shape.begin(), shape.end()),
                        std::string(dataTypeName(typeInNumpy(type))),
                        std::string(program::Tensor::Role_Name(role)));
}

program::DataType typeInNumpy(program::DataType type) {
  return type == program::BF16 ? program::F32 : type;
}

HostTensor forNumpy(HostTensor tensor) {
  return typeInNumpy(tensor.type) == tensor.type ? std::move(tensor) : copyOf(tensor);
}

const Manifest::Tensor& savedTensor(const CheckpointReader& reader, const std::string& name) {
  const Manifest::Tensor* saved = reader.find(name);
  if (saved == nullptr) throw Error("the checkpoint has no '" + name + "'");
  return *saved;
}

void bindSaved(nb::module_& module) {
  module.def("names_checkpoint", namesCheckpoint);
  module.def("checkpoint_folder",
             [](const std::string& path) { return checkpointFolder(path).string(); });
  module.def("may_start_afresh", [](const std::string& name) { return mayStartAfresh(name); });
  module.def("open_checkpoint", openCheckpoint);
  module.def("find_last_good", findLastGood);
  module.def("open_weights",
             [](const std::string& path) { return Weights{require(readWeightFiles(path))}; });
  nb::class_<CheckpointReader>(module, "Checkpoint")
      .def("state", savedState)
      .def("read", readSaved)
      .def("generation", [](const CheckpointReader& self) { return self.manifest().generation; })
      .def("progress", [](const CheckpointReader& self) {
        return Sizes{self.manifest().steps, self.manifest().dataPosition};
      });
  nb::class_<Weights>(module, "Weights")
      .def("state", weightState)
      .def("fit_prefix",
           [](Weights& self, const std::vector<std::vector<std::string>>& names) {
             return fitPrefix(self.tensors, names);
           })
      .def("read", [](const Weights& self, const std::string& name) {
        return toArray(copyOf(self.tensors.at(name)));
      });
}

}  // namespace meshwright::python
