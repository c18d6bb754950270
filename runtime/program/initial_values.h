// The first values of state that a program describes rather than stores.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "runtime/program/portion.h"

namespace meshwright {

// Makes a float tensor start as UNIFORM from `first` to `second`, or as NORMAL with that mean and
// standard deviation.
void setDraw(program::Tensor& tensor, program::Tensor::Initializer distribution, double first,
             double second, int64_t seed, std::string_view stream);

// Whether generateInitialValues() has work to do for the tensor.
bool isGenerated(const program::Tensor& tensor);

// Fills `destination`, the storage of `portion`, with elements of `type`: the tensor's own, or that
// of its master. An element's value does not depend on the portion, and a 16-bit one is the float32
// one rounded.
void generateInitialValues(const program::Tensor& tensor, const Portion& portion,
                           program::DataType type, std::span<std::byte> destination);

}  // namespace meshwright
