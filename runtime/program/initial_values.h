// The first values of state that a program describes rather than stores.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "runtime/program/layout.h"

namespace meshwright {

// Makes a float tensor start as UNIFORM from `first` to `second`, or as NORMAL with that mean and
// standard deviation.
void setDraw(program::Tensor& tensor, program::Tensor::Initializer distribution, double first,
             double second, int64_t seed, std::string_view stream);

// Whether generateInitialValues() has work to do for the tensor.
bool isGenerated(const program::Tensor& tensor);

// Fills `destination`, the storage of `part`. An element's value does not depend on the part.
void generateInitialValues(const program::Tensor& tensor, const TensorPart& part,
                           std::span<std::byte> destination);

}  // namespace meshwright
