// State in files, which Python hands to a running program without reading it whole.
#pragma once

#include "frontend/python/native/binding.h"
#include "runtime/checkpoint/reader.h"

namespace meshwright::python {

/// Name, shape, element type and role, as `_State` in _native.pyi.
nb::tuple describeState(const std::string& name, std::span<const int64_t> shape,
                        program::DataType type, program::Tensor::Role role);

/// NumPy has no bfloat16, so that becomes float32.
program::DataType typeInNumpy(program::DataType type);
HostTensor forNumpy(HostTensor tensor);

struct Weights {
  TensorSet tensors;
};

const Manifest::Tensor& savedTensor(const CheckpointReader& reader, const std::string& name);

void bindSaved(nb::module_& module);

}  // namespace meshwright::python
