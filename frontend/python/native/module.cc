// The module itself, and tensors on their way between NumPy and the runtime.
#include <algorithm>
#include <array>

#include "frontend/python/native/binding.h"
#include "runtime/metrics/event_file.h"
#include "runtime/program/data_type.h"
#include "runtime/program/initial_values.h"
#include "runtime/program/layout.h"

namespace meshwright::python {
namespace {

using TypePair = std::pair<program::DataType, nb::dlpack::dtype>;

constexpr std::array kTypes = {
    TypePair{program::BOOL, nb::dtype<bool>()},
    TypePair{program::I8, nb::dtype<int8_t>()},
    TypePair{program::U8, nb::dtype<uint8_t>()},
    TypePair{program::I16, nb::dtype<int16_t>()},
    TypePair{program::I32, nb::dtype<int32_t>()},
    TypePair{program::I64, nb::dtype<int64_t>()},
    TypePair{program::F16, {static_cast<uint8_t>(nb::dlpack::dtype_code::Float), 16, 1}},
    TypePair{program::F32, nb::dtype<float>()},
    TypePair{program::F64, nb::dtype<double>()},
};

/// `start` is (distribution, first, second, seed, stream, the 16-bit type that it is rounded to or
/// nothing), or an array that holds the one element.
void setStart(program::Tensor& tensor, nb::handle start) {
  if (nb::isinstance<nb::tuple>(start)) {
    const bool isNormal = nb::cast<std::string>(start[0]) == "normal";
    setDraw(tensor, isNormal ? program::Tensor::NORMAL : program::Tensor::UNIFORM,
            nb::cast<double>(start[1]), nb::cast<double>(start[2]), nb::cast<int64_t>(start[3]),
            nb::cast<std::string>(start[4]));
    const auto rounding = nb::cast<std::string>(start[5]);
    if (rounding.empty()) return;
    return tensor.mutable_draw()->set_rounded_to(rounding == "float16" ? program::F16
                                                                       : program::BF16);
  }
  const std::span<const std::byte> element = borrowTensor(start).data;
  tensor.set_initializer(program::Tensor::FILLED);
  tensor.set_element(std::string(reinterpret_cast<const char*>(element.data()), element.size()));
}

nb::object initialValue(const Sizes& shape, const std::string& type, nb::handle start) {
  HostTensor value{.type = dataTypeNamed(type), .shape = shape};
  program::Tensor tensor;
  tensor.set_type(value.type);
  tensor.mutable_shape()->Assign(shape.begin(), shape.end());
  setStart(tensor, start);
  const std::span<std::byte> bytes = require(allocateTensorData(value));
  if (!bytes.empty()) generateInitialValues(tensor, allOf(wholePart(shape)), value.type, bytes);
  return toArray(value);
}

/// Weights that `starts` leaves out start as zeros, to be written before the first step.
void setStarts(ProgramFile& file, const nb::dict& starts) {
  for (program::Tensor& tensor : *file.program.mutable_tensors()) {
    const bool isWeight =
        tensor.role() == program::Tensor::PARAMETER || tensor.role() == program::Tensor::BUFFER;
    if (!isWeight || tensor.initializer() != program::Tensor::NONE) continue;
    tensor.set_initializer(program::Tensor::ZEROS);
    const nb::str name(tensor.name().data(), tensor.name().size());
    if (starts.contains(name)) setStart(tensor, nb::object(starts[name]));
  }
}

/// Of all ranks.
double arenaBytes(const ProgramFile& file) {
  double bytes = 0;
  for (const program::RankClass& each : file.program.rank_classes()) {
    bytes += static_cast<double>(each.arena_bytes()) * each.ranks_size();
  }
  return bytes;
}

/// The ranges of dimension 0 of an input that `rank` reads.
std::vector<Sizes> heldRows(const ProgramFile& file, const std::string& name, int rank) {
  std::vector<Sizes> rows;
  for (const program::Tensor& tensor : file.program.tensors()) {
    if (tensor.role() != program::Tensor::INPUT || tensor.name() != name) continue;
    const TensorPart part = heldPart(file.program, tensor, rank);
    for (const IndexRange& range : part.at(0)) rows.push_back({range.begin, range.end});
  }
  return rows;
}

/// `values` has a row for each of the steps from `first` on, with an entry for each name.
void writeEvents(EventFile& file, int64_t first, const std::vector<std::string>& names,
                 const std::vector<double>& values) {
  std::vector<Metric> row;
  for (const double value : values) {
    row.push_back({names.at(row.size()), value});
    if (row.size() < names.size()) continue;
    file.add(first++, row);
    row.clear();
  }
  require(file.flush());
}

}  // namespace

program::DataType dataTypeNamed(const std::string& name) {
  for (const auto& [type, code] : kTypes) {
    if (dataTypeName(type) == name) return type;
  }
  throw Error("there is no element type '" + name + "'");
}

HostTensor borrowTensor(nb::handle array) {
  const auto view = nb::cast<nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>>(array, false);
  const auto* known = std::ranges::find(kTypes, view.dtype(), &TypePair::second);
  if (known == kTypes.end()) throw Error("an array has an element type that Meshwright lacks");
  return {.type = known->first,
          .shape = {view.shape_ptr(), view.shape_ptr() + view.ndim()},
          .data = {static_cast<const std::byte*>(view.data()), view.nbytes()}};
}

TensorSet borrowTensors(const nb::dict& arrays) {
  TensorSet tensors;
  for (const auto [name, array] : arrays)
    tensors[nb::cast<std::string>(name)] = borrowTensor(array);
  return tensors;
}

nb::object toArray(const HostTensor& tensor) {
  const auto* known = std::ranges::find(kTypes, tensor.type, &TypePair::first);
  if (known == kTypes.end()) {
    throw Error("NumPy has no " + std::string(elementTypeName(tensor)) + "; convert to float32");
  }
  using Owner = std::shared_ptr<const void>;
  const nb::capsule owner(new Owner(tensor.owner),
                          [](void* held) noexcept { delete static_cast<Owner*>(held); });
  const std::vector<size_t> shape(tensor.shape.begin(), tensor.shape.end());
  static std::max_align_t nothing;
  void* data = tensor.data.empty() ? static_cast<void*>(&nothing)
                                   : const_cast<std::byte*>(tensor.data.data());
  return nb::ndarray<nb::numpy>(data, shape.size(), shape.data(), owner, nullptr, known->second)
      .cast();
}

NB_MODULE(_native, module) {  // NOLINT
  nb::set_leak_warnings(false);
  const nb::exception<Error> error(module, "Error", PyExc_RuntimeError);
  module.attr("version") = MESHWRIGHT_VERSION;
  module.def("initial_value", initialValue);
  nb::class_<ProgramFile>(module, "Program")
      .def("copy", [](const ProgramFile& file) { return file; })
      .def("set_starts", setStarts)
      .def("held_rows", heldRows)
      .def("arena_bytes", arenaBytes)
      .def_prop_ro("world_size", [](const ProgramFile& file) { return file.program.world_size(); });
  nb::class_<EventFile>(module, "EventFile").def("write", writeEvents);
  module.def("create_event_file", [](const std::string& folder, int64_t firstStep) {
    return require(EventFile::create(folder, firstStep));
  });
  module.def("check_event_folder",
             [](const std::string& folder) { require(EventFile::checkDestination(folder)); });
  bindGraph(module);
  bindRunner(module);
}

}  // namespace meshwright::python
