#include <algorithm>

#include "runtime/program/data_type.h"
#include "runtime/program/instruction.h"
#include "runtime/support/limits.h"
#include "runtime/support/status_macros.h"
#include "runtime/validation/checks.h"
#include "runtime/validation/strides.h"

namespace meshwright::validation {
namespace {

absl::Status checkFactorOrResult(std::string_view name, const program::Matmul& matmul,
                                 const program::Matmul::Matrix& matrix, int64_t rows,
                                 int64_t columns) {
  const bool isResult = &matrix == &matmul.result();
  const bool columnMajor = matrix.row_stride() == 1 && matrix.column_stride() >= rows;
  if (!isRowMajor(matrix, columns) && (isResult || !columnMajor)) {
    return invalidInput("its ", name, " is ", rows, " by ", columns, " with the strides ",
                        matrix.row_stride(), " and ", matrix.column_stride());
  }
  if (matrix.batch_strides_size() != matmul.batch_size()) {
    return invalidInput("its ", name, " has ", matrix.batch_strides_size(), " strides for ",
                        matmul.batch_size(), " batch dimensions");
  }
  const StridedDims dims = stridedDims(matrix, matmul.batch(), rows, columns);
  if (!haveUsableStrides(dims) || (isResult && !haveDistinctElements(dims))) {
    return impossibleStrides(name, matrix);
  }
  if (isResult && matmul.epilogue().transient()) return absl::OkStatus();
  return checkHolds(name, matrix.data(), extentOf(dims),
                    isResult ? resultTypeOf(matmul) : matmul.type());
}

absl::Status checkProduct(const program::Matmul& matmul) {
  MW_RETURN_IF_ERROR(checkType(matmul.type()));
  const bool takesHalves = matmul.type() == program::F16 || matmul.type() == program::BF16;
  const bool isPrecise = matmul.type() == program::F32 && matmul.result_type() == program::F64 &&
                         matmul.batch().empty();
  if (resultTypeOf(matmul) != matmul.type() && !isPrecise &&
      (!takesHalves || matmul.result_type() != program::F32)) {
    return invalidInput("a matmul of ", dataTypeName(matmul.type()), " cannot give the type ",
                        matmul.result_type());
  }
  std::vector<int64_t> sizes(matmul.batch().begin(), matmul.batch().end());
  sizes.insert(sizes.end(), {matmul.m(), matmul.n(), matmul.k()});
  // With a product that fits in 64 bits, no extent overflows 128.
  if (std::ranges::min(sizes) < 1 || sizes.size() > kMostDimensions || !checkedByteSize(1, sizes)) {
    return invalidInput("a matmul cannot have the sizes ", formatShape(sizes));
  }
  MW_RETURN_IF_ERROR(checkFactorOrResult("lhs", matmul, matmul.lhs(), matmul.m(), matmul.k()));
  MW_RETURN_IF_ERROR(checkFactorOrResult("rhs", matmul, matmul.rhs(), matmul.k(), matmul.n()));
  return checkFactorOrResult("result", matmul, matmul.result(), matmul.m(), matmul.n());
}

absl::Status checkEpilogue(const program::Program& program, const program::Matmul& matmul) {
  if (!matmul.has_epilogue()) return absl::OkStatus();
  const program::Matmul::Epilogue& epilogue = matmul.epilogue();
  const program::Launch& launch = epilogue.launch();
  MW_RETURN_IF_ERROR(checkIndex("kernel", launch.kernel(), program.kernels_size()));
  MW_RETURN_IF_ERROR(checkIndex("operand", epilogue.position(), launch.operands_size()));
  constexpr int64_t kMostColumns = 64;
  constexpr int64_t kMostTransientDepth = 512;
  const int64_t columns = epilogue.columns();
  if (program.target().kind() == program::Target::CUDA || !matmul.batch().empty() ||
      resultTypeOf(matmul) != program::F32 || matmul.result().row_stride() != matmul.n() ||
      columns < 1 || kMostColumns % columns != 0 ||
      (epilogue.transient() && matmul.k() > kMostTransientDepth) ||
      program.kernels(launch.kernel()).work_items() !=
          matmul.m() * ((matmul.n() - 1) / columns + 1)) {
    return invalidInput("its epilogue does not fit its target, its type, its sizes or its kernel");
  }
  return absl::OkStatus();
}

absl::Status checkCudaFields(const program::Program& program, const program::Matmul& matmul) {
  if (needsCuda(matmul) && program.target().kind() != program::Target::CUDA) {
    return invalidInput("only on CUDA can a matmul have a bias, an activation or a fallback");
  }
  if (matmul.type() == program::F32 && matmul.result_type() == program::F64 &&
      program.target().kind() == program::Target::CUDA) {
    return invalidInput("only on the CPU can a matmul of float32 give float64");
  }
  if (!program::Matmul::Activation_IsValid(matmul.activation())) {
    return invalidInput("the activation ", matmul.activation(), " is unknown");
  }
  if (matmul.has_fallback_kernel()) {
    MW_RETURN_IF_ERROR(checkIndex("kernel", matmul.fallback_kernel(), program.kernels_size()));
  }
  if (!matmul.has_bias()) return absl::OkStatus();
  return checkHolds("bias", matmul.bias(), matmul.n(), resultTypeOf(matmul));
}

}  // namespace

absl::Status checkMatmul(const program::Program& program, const program::Matmul& matmul) {
  MW_RETURN_IF_ERROR(checkProduct(matmul));
  MW_RETURN_IF_ERROR(checkEpilogue(program, matmul));
  return checkCudaFields(program, matmul);
}

}  // namespace meshwright::validation
