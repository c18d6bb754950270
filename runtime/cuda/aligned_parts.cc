#include "runtime/cuda/aligned_parts.h"

#include <algorithm>

#include "runtime/program/data_type.h"
#include "runtime/program/instruction.h"

namespace meshwright::cuda {
namespace {

using program::Matmul;

constexpr int64_t kAlignedBytes = 16;
constexpr int64_t kShortestSplit = 256;

bool hasAlignedStrides(const Matmul::Matrix& matrix, program::DataType type) {
  return std::max(matrix.row_stride(), matrix.column_stride()) * byteWidth(type) % kAlignedBytes ==
         0;
}

}  // namespace

std::vector<MatmulPart> alignedParts(const Matmul& matmul) {
  const Matmul::Matrix& lhs = matmul.lhs();
  const Matmul::Matrix& rhs = matmul.rhs();
  const Matmul::Matrix& result = matmul.result();
  if (!hasAlignedStrides(lhs, matmul.type()) || !hasAlignedStrides(rhs, matmul.type()) ||
      !hasAlignedStrides(result, resultTypeOf(matmul))) {
    return {{matmul}};
  }
  const auto restOf = [&](int64_t size) {
    return size < kShortestSplit ? 0 : size % (kAlignedBytes / byteWidth(matmul.type()));
  };
  const bool lhsByRows = isRowMajor(lhs, matmul.k());
  // A partial sum must be neither rounded nor activated.
  const bool maySplitSum = byteWidth(resultTypeOf(matmul)) >= byteWidth(program::F32) &&
                           matmul.activation() == Matmul::IDENTITY;
  MatmulPart main{matmul};
  MatmulPart rest{matmul};
  if (const int64_t count = restOf(matmul.n())) {
    const int64_t cut = matmul.n() - count;
    main.matmul.set_n(cut);
    rest.matmul.set_n(count);
    rest.offsets = {0, cut * rhs.column_stride(), cut};
    rest.biasOffset = cut;
  } else if (!lhsByRows && restOf(matmul.m()) != 0) {
    const int64_t cut = matmul.m() - restOf(matmul.m());
    main.matmul.set_m(cut);
    rest.matmul.set_m(matmul.m() - cut);
    rest.offsets = {cut * lhs.row_stride(), 0, cut * result.row_stride()};
  } else if ((lhsByRows || !isRowMajor(rhs, matmul.n())) && maySplitSum &&
             restOf(matmul.k()) != 0) {
    const int64_t cut = matmul.k() - restOf(matmul.k());
    main.matmul.set_k(cut);
    rest.matmul.set_k(matmul.k() - cut);
    rest.matmul.clear_bias();
    rest.offsets = {cut * lhs.column_stride(), cut * rhs.row_stride(), 0};
    rest.accumulates = true;
  } else {
    return {main};
  }
  return {main, rest};
}

}  // namespace meshwright::cuda
