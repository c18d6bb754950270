// What the parts of the native module share. meshwright/_native.pyi describes the module.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <stdexcept>

#include "runtime/program/program_file.h"

namespace meshwright::python {

namespace nb = nanobind;

/// Python sees it as `meshwright.Error`.
struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

inline void require(const absl::Status& status) {
  if (!status.ok()) throw Error(std::string(status.message()));
}

template <typename T>
T require(absl::StatusOr<T> result) {
  require(result.status());
  return *std::move(result);
}

using Sizes = std::vector<int64_t>;

/// From NumPy's name.
program::DataType dataTypeNamed(const std::string& name);
/// A view of a C-contiguous array, which the caller keeps alive.
HostTensor borrowTensor(nb::handle array);
TensorSet borrowTensors(const nb::dict& arrays);
/// Shares the tensor's data, which must be its own to give.
nb::object toArray(const HostTensor& tensor);

void bindGraph(nb::module_& module);
void bindRunner(nb::module_& module);

}  // namespace meshwright::python
