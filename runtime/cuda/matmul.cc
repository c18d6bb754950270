// cuBLASLt's epilogues need a column-major result, and ours is row-major. Those are the same bytes
// as the column-major transpose, so the library computes transpose(rhs) x transpose(lhs): its A is
// our rhs and its B our lhs. Its bias, one value for each row, then runs along our columns.
#include "runtime/cuda/matmul.h"

#include <array>
#include <map>
#include <optional>

#include "runtime/cuda/aligned_parts.h"
#include "runtime/cuda/cublas_api.h"
#include "runtime/program/data_type.h"
#include "runtime/program/instruction.h"
#include "runtime/support/status_macros.h"

namespace meshwright::cuda {
namespace {

using program::Matmul;

enum OperandIndex { kLhs, kRhs, kResult, kBias };

struct Destroy {
  void operator()(cublasLtMatmulDesc_t desc) const { cublas().cublasLtMatmulDescDestroy(desc); }
  void operator()(cublasLtMatrixLayout_t layout) const {
    cublas().cublasLtMatrixLayoutDestroy(layout);
  }
  void operator()(cublasLtMatmulPreference_t preference) const {
    cublas().cublasLtMatmulPreferenceDestroy(preference);
  }
};

using Description = std::unique_ptr<cublasLtMatmulDescOpaque_t, Destroy>;
using Layout = std::unique_ptr<cublasLtMatrixLayoutOpaque_t, Destroy>;
using Preference = std::unique_ptr<cublasLtMatmulPreferenceOpaque_t, Destroy>;

template <typename T>
absl::Status set(const Description& description, cublasLtMatmulDescAttributes_t name, T value) {
  return MW_CUBLAS_CALL(cublasLtMatmulDescSetAttribute, description.get(), name,
                        static_cast<const void*>(&value), sizeof(T));
}

template <typename T>
absl::Status set(const Layout& layout, cublasLtMatrixLayoutAttribute_t name, T value) {
  return MW_CUBLAS_CALL(cublasLtMatrixLayoutSetAttribute, layout.get(), name, &value, sizeof(T));
}

template <typename T>
absl::Status set(const Preference& preference, cublasLtMatmulPreferenceAttributes_t name, T value) {
  return MW_CUBLAS_CALL(cublasLtMatmulPreferenceSetAttribute, preference.get(), name, &value,
                        sizeof(T));
}

cudaDataType_t cublasType(program::DataType type) {
  if (type == program::F16) return CUDA_R_16F;
  if (type == program::BF16) return CUDA_R_16BF;
  return type == program::F64 ? CUDA_R_64F : CUDA_R_32F;
}

program::DataType typeOf(const Matmul& matmul, OperandIndex index) {
  return index < kResult ? matmul.type() : resultTypeOf(matmul);
}

cublasLtEpilogue_t epilogueOf(const Matmul& matmul) {
  switch (matmul.activation()) {
    case Matmul::RELU:
      return matmul.has_bias() ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_RELU;
    case Matmul::GELU_TANH:
      return matmul.has_bias() ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_GELU;
    default:
      return matmul.has_bias() ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
  }
}

absl::StatusOr<Description> describe(const Matmul& matmul, bool tf32) {
  cublasComputeType_t compute =
      tf32 && matmul.type() == program::F32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
  if (matmul.type() == program::F64) compute = CUBLAS_COMPUTE_64F;
  cublasLtMatmulDesc_t created = nullptr;
  MW_RETURN_IF_ERROR(MW_CUBLAS_CALL(cublasLtMatmulDescCreate, &created, compute,
                                    matmul.type() == program::F64 ? CUDA_R_64F : CUDA_R_32F));
  Description description(created);
  const auto operation = [](const Matmul::Matrix& matrix, int64_t columns) -> int32_t {
    return isRowMajor(matrix, columns) ? CUBLAS_OP_N : CUBLAS_OP_T;
  };
  MW_RETURN_IF_ERROR(
      set(description, CUBLASLT_MATMUL_DESC_TRANSA, operation(matmul.rhs(), matmul.n())));
  MW_RETURN_IF_ERROR(
      set(description, CUBLASLT_MATMUL_DESC_TRANSB, operation(matmul.lhs(), matmul.k())));
  MW_RETURN_IF_ERROR(set<uint32_t>(description, CUBLASLT_MATMUL_DESC_EPILOGUE, epilogueOf(matmul)));
  return description;
}

// The library takes wider numbers, but promises nothing for them.
bool fitsInts(const Matmul& matmul, const BatchDimension& batch) {
  int64_t largest = std::max({matmul.m(), matmul.n(), matmul.k(), batch.size});
  for (const Matmul::Matrix* matrix : {&matmul.lhs(), &matmul.rhs(), &matmul.result()}) {
    largest = std::max({largest, matrix->row_stride(), matrix->column_stride()});
  }
  return largest <= INT32_MAX;
}

// The matrix as it is stored, seen as column-major.
absl::StatusOr<Layout> layOut(const Matmul& matmul, OperandIndex index,
                              const BatchDimension& batch) {
  const Matmul::Matrix& matrix = *std::array{&matmul.lhs(), &matmul.rhs(), &matmul.result()}[index];
  const int64_t rows = index == kRhs ? matmul.k() : matmul.m();
  const int64_t columns = index == kLhs ? matmul.k() : matmul.n();
  const auto [along, across, leading] = isRowMajor(matrix, columns)
                                            ? std::array{columns, rows, matrix.row_stride()}
                                            : std::array{rows, columns, matrix.column_stride()};
  cublasLtMatrixLayout_t created = nullptr;
  MW_RETURN_IF_ERROR(MW_CUBLAS_CALL(cublasLtMatrixLayoutCreate, &created,
                                    cublasType(typeOf(matmul, index)), along, across, leading));
  Layout layout(created);
  if (batch.size == 1) return layout;
  MW_RETURN_IF_ERROR(set<int32_t>(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, batch.size));
  MW_RETURN_IF_ERROR(
      set<int64_t>(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, batch.strides[index]));
  return layout;
}

}  // namespace

// What the library does of a matmul with one algorithm.
class Blas::Call {
 public:
  Call(const Blas& blas, const MatmulPart& part)
      : blas_(blas),
        batching_(planBatches(part.matmul)),
        widths_{byteWidth(part.matmul.type()), byteWidth(part.matmul.type()),
                byteWidth(resultTypeOf(part.matmul))},
        starts_{part.offsets[kLhs] * widths_[kLhs], part.offsets[kRhs] * widths_[kRhs],
                part.offsets[kResult] * widths_[kResult], part.biasOffset * widths_[kResult]},
        biasBytes_(part.matmul.n() * widths_[kResult]),
        hasBias_(part.matmul.has_bias()),
        accumulates_(part.accumulates) {}

  // False if the library cannot be asked.
  absl::StatusOr<bool> describeToLibrary(const Matmul& matmul) {
    if (!isFloatingPoint(matmul.type()) || !fitsInts(matmul, batching_.inner)) return false;
    for (OperandIndex index : {kLhs, kRhs, kResult}) {
      MW_ASSIGN_OR_RETURN(layouts_[index], layOut(matmul, index, batching_.inner));
    }
    MW_ASSIGN_OR_RETURN(description_, describe(matmul, blas_.tf32_));
    return true;
  }

  // False if the library declines.
  absl::StatusOr<bool> enqueue(void* const* whole) {
    if (description_ == nullptr) return false;
    void* operands[4] = {};
    for (int index = 0; index < (hasBias_ ? 4 : 3); ++index) {
      operands[index] = static_cast<std::byte*>(whole[index]) + starts_[index];
    }
    if (hasBias_) {
      MW_ASSIGN_OR_RETURN(operands[kBias], blas_.alignedBias(operands[kBias], biasBytes_));
      MW_RETURN_IF_ERROR(set(description_, CUBLASLT_MATMUL_DESC_BIAS_POINTER, operands[kBias]));
    }
    const Alignments alignments = alignmentsOf(operands);
    if (!algorithms_.contains(alignments)) {
      MW_ASSIGN_OR_RETURN(const Algorithm chosen, choose(alignments));
      algorithms_[alignments] = chosen;
    }
    Algorithm& algorithm = algorithms_[alignments];
    for (int64_t call = 0; algorithm && call < batching_.calls(); ++call) {
      const cublasStatus_t result = multiply(operands, batching_.offsets(call), *algorithm);
      if (result == CUBLAS_STATUS_NOT_SUPPORTED) {
        algorithm.reset();
      } else {
        MW_RETURN_IF_ERROR(cublasStatus("cublasLtMatmul", result));
      }
    }
    return algorithm.has_value();
  }

 private:
  using Alignments = std::array<uint32_t, 4>;  // In bytes, by OperandIndex.
  using Algorithm = std::optional<cublasLtMatmulAlgo_t>;

  // What holds for every matrix of the batch.
  Alignments alignmentsOf(void* const* operands) const {
    constexpr uint64_t kMostAlignment = 256;
    Alignments alignments{};
    for (int index = 0; index < (hasBias_ ? 4 : 3); ++index) {
      uint64_t bits = devicePointer(operands[index]) | kMostAlignment;
      if (index != kBias) {
        bits |= batching_.inner.strides[index] * widths_[index];
        for (const BatchDimension& outer : batching_.outer)
          bits |= outer.strides[index] * widths_[index];
      }
      alignments[index] = bits & -bits;
    }
    return alignments;
  }

  // The heuristic's first choice. Timing several would make the results differ from run to run.
  absl::StatusOr<Algorithm> choose(const Alignments& alignments) const {
    cublasLtMatmulPreference_t created = nullptr;
    MW_RETURN_IF_ERROR(MW_CUBLAS_CALL(cublasLtMatmulPreferenceCreate, &created));
    const Preference preference(created);
    MW_RETURN_IF_ERROR(
        set<uint64_t>(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, blas_.librarysBytes()));
    // A sum that is split along k is put together by a second pass, in a fixed order.
    MW_RETURN_IF_ERROR(set<uint32_t>(preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                                     CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE));
    for (const auto& [name, index] : {std::pair{CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, kRhs},
                                      {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, kLhs},
                                      {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, kResult},
                                      {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, kResult}}) {
      MW_RETURN_IF_ERROR(set(preference, name, alignments[index]));
    }
    cublasLtMatmulHeuristicResult_t best{};
    int found = 0;
    const cublasStatus_t result = cublas().cublasLtMatmulAlgoGetHeuristic(
        blas_.handle_, description_.get(), layouts_[kRhs].get(), layouts_[kLhs].get(),
        layouts_[kResult].get(), layouts_[kResult].get(), preference.get(), 1, &best, &found);
    // The library calls some combinations that it lacks invalid.
    if (result == CUBLAS_STATUS_NOT_SUPPORTED || result == CUBLAS_STATUS_INVALID_VALUE) {
      return Algorithm();
    }
    MW_RETURN_IF_ERROR(cublasStatus("cublasLtMatmulAlgoGetHeuristic", result));
    return found > 0 && best.state == CUBLAS_STATUS_SUCCESS ? Algorithm(best.algo) : Algorithm();
  }

  cublasStatus_t multiply(void* const* operands, const MatrixSteps& offsets,
                          const cublasLtMatmulAlgo_t& algorithm) const {
    static constexpr float kOneFloat = 1;
    static constexpr double kOneDouble = 1;
    static constexpr double kZero = 0;  // A float's zero too.
    const void* one = widths_[kResult] <= byteWidth(program::F32)
                          ? static_cast<const void*>(&kOneFloat)
                          : &kOneDouble;
    const void* kept = accumulates_ ? one : &kZero;
    const auto at = [&](OperandIndex index) {
      return static_cast<std::byte*>(operands[index]) + offsets[index] * widths_[index];
    };
    return cublas().cublasLtMatmul(blas_.handle_, description_.get(), one, at(kRhs),
                                   layouts_[kRhs].get(), at(kLhs), layouts_[kLhs].get(), kept,
                                   at(kResult), layouts_[kResult].get(), at(kResult),
                                   layouts_[kResult].get(), &algorithm, blas_.workspace_,
                                   blas_.librarysBytes(), blas_.stream_);
  }

  const Blas& blas_;
  const Batching batching_;
  const std::array<int64_t, 3> widths_;  // By OperandIndex.
  const std::array<int64_t, 4> starts_;  // Likewise: the part's first byte.
  const size_t biasBytes_;
  const bool hasBias_;
  const bool accumulates_;
  Description description_;  // Null if the library cannot be asked.
  std::array<Layout, 3> layouts_;
  // A task is called on several slots, so the addresses are known only when the work is queued.
  std::map<Alignments, Algorithm> algorithms_;
};

class Blas::MatmulOperation final : public DeviceOperation {
 public:
  MatmulOperation(const Blas& blas, const Kernel* fallback) : blas_(blas), fallback_(fallback) {}

  absl::Status describeToLibrary(const Matmul& matmul) {
    operands_ = matmul.has_bias() ? 4 : 3;
    for (const MatmulPart& part : alignedParts(matmul)) {
      MW_ASSIGN_OR_RETURN(const bool isDescribed,
                          calls_.emplace_back(blas_, part).describeToLibrary(part.matmul));
      if (!isDescribed && fallback_ == nullptr) return declined();
    }
    return absl::OkStatus();
  }

  absl::Status enqueue(void* const* operands) override {
    MW_RETURN_IF_ERROR(blas_.gpu_.enter());
    for (Call& call : calls_) {
      MW_ASSIGN_OR_RETURN(const bool queued, call.enqueue(operands));
      if (queued) continue;
      if (fallback_ == nullptr) return declined();
      return fallback_->launch({operands, operands_}, blas_.stream_);
    }
    return absl::OkStatus();
  }

 private:
  static absl::Status declined() {
    return absl::UnimplementedError(
        "cuBLASLt declines a matmul for which the program has no kernel; compile it again");
  }

  const Blas& blas_;
  const Kernel* const fallback_;
  size_t operands_ = 0;
  std::vector<Call> calls_;
};

absl::StatusOr<std::unique_ptr<Blas>> Blas::create(const Gpu& gpu, CUstream stream, bool tf32) {
  MW_RETURN_IF_ERROR(loadCublas());
  cublasLtHandle_t handle = nullptr;
  MW_RETURN_IF_ERROR(MW_CUBLAS_CALL(cublasLtCreate, &handle));
  return std::unique_ptr<Blas>(new Blas(gpu, stream, tf32, handle));
}

Blas::~Blas() {
  if (!gpusAreAbandoned()) cublas().cublasLtDestroy(handle_);
}

// The sizes that NVIDIA advises.
size_t Blas::librarysBytes() const { return size_t{gpu_.architecture() >= 90 ? 32U : 4U} << 20; }

// The heuristic is told the matrices' alignments. For the bias it has no such setting, and is
// reported to pick kernels that fault.
absl::StatusOr<void*> Blas::alignedBias(void* bias, size_t bytes) const {
  constexpr uint64_t kBiasAlignment = 16;
  if (devicePointer(bias) % kBiasAlignment == 0) return bias;
  void* copy = workspace_ + librarysBytes();
  MW_RETURN_IF_ERROR(enqueueCopy(bias, copy, bytes, stream_));
  return copy;
}

absl::StatusOr<std::unique_ptr<DeviceOperation>> Blas::prepare(const Matmul& matmul,
                                                               const Kernel* fallback) {
  if (matmul.has_bias()) {
    biasBytes_ = std::max<size_t>(biasBytes_, matmul.n() * byteWidth(resultTypeOf(matmul)));
  }
  auto operation = std::make_unique<MatmulOperation>(*this, fallback);
  MW_RETURN_IF_ERROR(operation->describeToLibrary(matmul));
  return operation;
}

}  // namespace meshwright::cuda
