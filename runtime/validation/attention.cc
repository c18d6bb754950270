#include "runtime/program/attention.h"

#include <algorithm>

#include "runtime/program/data_type.h"
#include "runtime/support/limits.h"
#include "runtime/support/status_macros.h"
#include "runtime/validation/checks.h"
#include "runtime/validation/strides.h"

namespace meshwright::validation {
namespace {

using program::Attention;

absl::Status checkRoles(const Attention& attention, bool isForCuda) {
  for (int last = -1; const Attention::Matrix& matrix : attention.matrices()) {
    if (!Attention::Role_IsValid(matrix.role()) ||
        std::exchange(last, matrix.role()) >= matrix.role()) {
      return invalidInput("the role ", matrix.role(), " is unknown, repeated or out of order");
    }
  }
  const auto has = [&](Attention::Role role) { return positionOf(attention, role) >= 0; };
  const bool writesGradients = has(Attention::QUERY_GRADIENT) || has(Attention::KEY_GRADIENT) ||
                               has(Attention::VALUE_GRADIENT);
  if (has(Attention::QUERY) && has(Attention::KEY) && has(Attention::VALUE) &&
      writesGradients == isBackward(attention) &&
      has(Attention::OUTPUT) == (isForCuda || !writesGradients) &&
      has(Attention::STATISTICS) == (isForCuda && writesGradients)) {
    return absl::OkStatus();
  }
  return invalidInput("its matrices are neither those of attention nor those of its gradients");
}

bool hasKnownType(const Attention::Matrix& matrix) {
  const program::DataType type = matrix.type();
  if (matrix.role() == Attention::KEPT) return type == program::BOOL;
  if (matrix.role() == Attention::MASK || matrix.role() == Attention::STATISTICS) {
    return type == program::F32;
  }
  return type == program::F32 || type == program::F16 || type == program::BF16;
}

absl::Status checkMatrix(const Attention& attention, const Attention::Matrix& matrix) {
  const std::string name(Attention::Role_Name(matrix.role()));
  if (!hasKnownType(matrix)) return invalidInput("its ", name, " has the type ", matrix.type());
  if (matrix.batch_strides_size() != attention.batch_size()) {
    return invalidInput("its ", name, " has ", matrix.batch_strides_size(), " strides for ",
                        attention.batch_size(), " batch dimensions");
  }
  const auto [rows, columns] = shapeOf(attention, matrix.role());
  const StridedDims dims = stridedDims(matrix, attention.batch(), rows, columns);
  const bool isRead = !isWritten(attention, matrix.role());
  const bool mayBeTransposed =
      isRead && matrix.role() != Attention::MASK && matrix.role() != Attention::KEPT;
  if (!haveUsableStrides(dims) || (!isRead && !haveDistinctElements(dims)) ||
      (matrix.column_stride() != 1 && (!mayBeTransposed || matrix.row_stride() != 1))) {
    return impossibleStrides(name, matrix);
  }
  return checkHolds(name, matrix.data(), extentOf(dims), matrix.type());
}

}  // namespace

absl::Status checkAttention(const program::Program& program, const Attention& attention) {
  const bool isForCuda = program.target().kind() == program::Target::CUDA;
  std::vector<int64_t> sizes(attention.batch().begin(), attention.batch().end());
  sizes.insert(sizes.end(), {attention.queries(), attention.keys(), attention.features(),
                             attention.value_features()});
  std::vector<int64_t> largest(attention.batch().begin(), attention.batch().end());
  const int64_t positions = std::max(attention.queries(), attention.keys());
  largest.insert(
      largest.end(),
      {positions, std::max({positions, attention.features(), attention.value_features()})});
  // With these limits no extent overflows 128 bits, and no scratch space 64.
  if (std::ranges::min(sizes) < 1 || std::ranges::max(sizes) > INT32_MAX ||
      sizes.size() > kMostDimensions || !checkedByteSize(1024, largest)) {
    return invalidInput("attention cannot have the sizes ", formatShape(sizes));
  }
  MW_RETURN_IF_ERROR(checkRoles(attention, isForCuda));
  for (const Attention::Matrix& matrix : attention.matrices()) {
    MW_RETURN_IF_ERROR(checkMatrix(attention, matrix));
  }
  if (attention.kernels().empty() == isForCuda) {
    return invalidInput("attention needs kernels on CUDA, and has none on the CPU");
  }
  for (const int kernel : attention.kernels()) {
    MW_RETURN_IF_ERROR(checkIndex("kernel", kernel, program.kernels_size()));
  }
  return absl::OkStatus();
}

}  // namespace meshwright::validation
