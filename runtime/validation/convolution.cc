#include <algorithm>

#include "runtime/program/data_type.h"
#include "runtime/program/instruction.h"
#include "runtime/support/status_macros.h"
#include "runtime/validation/checks.h"

namespace meshwright::validation {
namespace {

using program::Convolution;

// cuDNN takes ints, and the product of two of these cannot overflow.
bool fits(std::initializer_list<int64_t> numbers, int64_t lowest) {
  return std::ranges::min(numbers) >= lowest && std::ranges::max(numbers) <= INT32_MAX;
}

absl::Status checkDim(const Convolution::Dim& dim, bool needsEqualPaddings) {
  const int64_t before = dim.padding_before();
  const int64_t after = dim.padding_after();
  if (fits({dim.x_size(), dim.w_size(), dim.y_size(), dim.stride(), dim.dilation()}, 1) &&
      fits({before, after}, 0) && (before == after || !needsEqualPaddings)) {
    const int64_t room = before + dim.x_size() + after - dim.dilation() * (dim.w_size() - 1) - 1;
    if (room >= 0 && room / dim.stride() + 1 == dim.y_size()) return absl::OkStatus();
  }
  return invalidInput("this target cannot find ", dim.y_size(), " windows of ", dim.w_size(),
                      " in ", dim.x_size(), " elements with the stride ", dim.stride(),
                      ", the dilation ", dim.dilation(), " and the paddings ", before, " and ",
                      after);
}

// From 16-bit operands the CPU gives float32, and cuDNN their own type.
bool hasKnownTypes(const Convolution& convolution, bool isForCuda) {
  const program::DataType type = convolution.type();
  return (type == program::F32 || type == program::F16 || type == program::BF16) &&
         resultTypeOf(convolution) == (isForCuda ? type : program::F32);
}

}  // namespace

absl::Status checkConvolution(const program::Program& program, const Convolution& convolution) {
  const bool isForCuda = program.target().kind() == program::Target::CUDA;
  if (convolution.kind() == Convolution::KIND_UNSPECIFIED ||
      !Convolution::Kind_IsValid(convolution.kind()) || !hasKnownTypes(convolution, isForCuda)) {
    return invalidInput("the convolution of kind ", convolution.kind(), " and type ",
                        convolution.type(), " is unknown");
  }
  if (convolution.dims_size() < 1 || convolution.dims_size() > 3 ||
      !fits(
          {convolution.batch(), convolution.groups(), convolution.inputs(), convolution.outputs()},
          1)) {
    return invalidInput("a convolution cannot have ", convolution.dims_size(),
                        " dimensions, a batch of ", convolution.batch(), " and ",
                        convolution.groups(), " groups of ", convolution.inputs(), " inputs and ",
                        convolution.outputs(), " outputs");
  }
  for (const Convolution::Dim& dim : convolution.dims()) {
    MW_RETURN_IF_ERROR(checkDim(dim, isForCuda));
  }
  const auto shapes = shapesOf(convolution);
  const std::array operands = {&convolution.x(), &convolution.w(), &convolution.y()};
  for (size_t i = 0; i < shapes.size(); ++i) {
    const auto elements = checkedByteSize(1, shapes[i]);
    const uint64_t width =
        byteWidth(i == writtenBy(convolution) ? resultTypeOf(convolution) : convolution.type());
    if (!elements || *elements > INT32_MAX || *elements * width > operands[i]->bytes()) {
      return invalidInput("its ", std::array{"x", "w", "y"}[i], " has ", operands[i]->bytes(),
                          " bytes, and cannot have the shape ", formatShape(shapes[i]));
    }
  }
  return absl::OkStatus();
}

}  // namespace meshwright::validation
