#include "runtime/program/attention.h"

#include <algorithm>

#include "absl/numeric/int128.h"
#include "runtime/program/data_type.h"
#include "runtime/support/status_macros.h"
#include "runtime/validation/checks.h"
#include "runtime/validation/validate.h"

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

// Each stride passes all that the smaller ones reach.
bool hasDistinctElements(std::vector<std::pair<int64_t, int64_t>> stridesAndSizes) {
  std::ranges::sort(stridesAndSizes);
  absl::int128 reach = 0;
  for (const auto& [stride, size] : stridesAndSizes) {
    if (size > 1 && stride <= reach) return false;
    reach += absl::int128(size - 1) * stride;
  }
  return true;
}

absl::Status checkMatrix(const Attention& attention, const Attention::Matrix& matrix) {
  const std::string name(Attention::Role_Name(matrix.role()));
  if (!hasKnownType(matrix)) return invalidInput("its ", name, " has the type ", matrix.type());
  if (matrix.batch_strides_size() != attention.batch_size()) {
    return invalidInput("its ", name, " has ", matrix.batch_strides_size(), " strides for ",
                        attention.batch_size(), " batch dimensions");
  }
  const auto [rows, columns] = shapeOf(attention, matrix.role());
  std::vector<std::pair<int64_t, int64_t>> dims{{matrix.row_stride(), rows},
                                                {matrix.column_stride(), columns}};
  for (int dim = 0; dim < attention.batch_size(); ++dim) {
    dims.emplace_back(matrix.batch_strides(dim), attention.batch(dim));
  }
  const bool isRead = !isWritten(attention, matrix.role());
  const bool mayBeTransposed =
      isRead && matrix.role() != Attention::MASK && matrix.role() != Attention::KEPT;
  if (std::ranges::min(dims).first < 0 || (!isRead && !hasDistinctElements(dims)) ||
      (matrix.column_stride() != 1 && (!mayBeTransposed || matrix.row_stride() != 1))) {
    return invalidInput("its ", name, " cannot have the strides ", matrix.row_stride(), " and ",
                        matrix.column_stride(), ", and ", formatShape(matrix.batch_strides()),
                        " for the batch");
  }
  absl::int128 extent = 1;
  for (const auto& [stride, size] : dims) extent += absl::int128(size - 1) * stride;
  if (extent <= matrix.data().bytes() / byteWidth(matrix.type())) return absl::OkStatus();
  return invalidInput("its ", name, " has ", matrix.data().bytes(), " bytes, too few for ", extent,
                      " elements of ", dataTypeName(matrix.type()));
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
