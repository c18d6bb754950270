// cuBLASLt's heuristic and matmul, and the rules that both apply.
#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <string_view>
#include <utility>

#include "tests/emulator/core/call.h"
#include "tests/emulator/core/handles.h"
#include "tests/emulator/core/memory.h"
#include "tests/emulator/core/settings.h"
#include "tests/emulator/core/stream.h"
#include "tests/emulator/cublas/descriptors.h"
#include "tests/emulator/cublas/gemm.h"

using namespace meshwright::emulator;

namespace {

constexpr uint64_t kAlgorithmMark = 0x616c676f;
constexpr uint64_t kWorkspaceAlignment = 256;
// The header says that the heuristic looks at the bias's address, but it is reported not to.
constexpr uint64_t kBiasAlignment = 16;
constexpr uint64_t kMostWorkspace = 1 << 20;
constexpr const char* kMatrixNames[] = {"A", "B", "C", "D"};

// What the heuristic hands out: an algorithm that needs all that the preference allowed it.
struct Algorithm {
  uint64_t mark = kAlgorithmMark;
  uint64_t workspaceBytes = 0;
  std::array<uint32_t, 4> alignments = {};
  uint32_t epilogue = 0;
};
static_assert(sizeof(Algorithm) <= sizeof(cublasLtMatmulAlgo_t));

std::array<const Matrix*, 4> matricesOf(const Gemm& gemm) {
  return {&gemm.a, &gemm.b, &gemm.c, &gemm.d};
}

void requireValidLayout(const Layout& layout, const char* name, const Layout& d) {
  require(layout.order == CUBLASLT_ORDER_COL || layout.order == CUBLASLT_ORDER_ROW, "order ",
          layout.order, " is not emulated");
  require(layout.rows > 0 && layout.columns > 0, name, " is empty");
  require(std::cmp_greater_equal(layout.leading, layout.lineLength()), "the leading dimension of ",
          name, " is ", layout.leading, "; it must be at least ", layout.lineLength());
  require(layout.lines() <= INT32_MAX && layout.leading <= INT32_MAX, "the sizes of ", name,
          " do not fit an int");
  require(layout.batches > 0 && layout.batches == d.batches, name, " has a batch count of ",
          layout.batches, " and D of ", d.batches);
}

std::pair<uint64_t, uint64_t> shapeOf(const Layout& layout, int32_t transpose) {
  require(transpose == CUBLAS_OP_N || transpose == CUBLAS_OP_T, "unknown transposition ",
          transpose);
  return transpose == CUBLAS_OP_N ? std::pair(layout.rows, layout.columns)
                                  : std::pair(layout.columns, layout.rows);
}

void requireValid(const Gemm& gemm) {
  const Operation& operation = gemm.operation;
  const Layout& d = gemm.d.layout;
  for (int i = 0; i < 4; ++i) requireValidLayout(matricesOf(gemm)[i]->layout, kMatrixNames[i], d);
  const auto [m, depthOfA] = shapeOf(gemm.a.layout, operation.transposeA);
  const auto [depthOfB, n] = shapeOf(gemm.b.layout, operation.transposeB);
  require(depthOfA == depthOfB && m == d.rows && n == d.columns, "op(A) is ", m, " x ", depthOfA,
          ", op(B) is ", depthOfB, " x ", n, " and D is ", d.rows, " x ", d.columns);
  require(gemm.c.layout.rows == m && gemm.c.layout.columns == n && gemm.c.layout.order == d.order,
          "C and D differ in shape or order");
  require(d.batches == 1 || d.batchStride != 0, "the matrices of D's batch overlap");

  const cudaDataType given = gemm.a.layout.type;
  require(gemm.b.layout.type == given && gemm.c.layout.type == d.type &&
              (d.type == given || (isHalf(given) && d.type == CUDA_R_32F)),
          "the matrices differ in type, other than as 16-bit A and B with float32 C and D");
  const cublasComputeType_t compute = operation.computeType;
  const bool computeFits =
      d.type == CUDA_R_64F
          ? compute == CUBLAS_COMPUTE_64F || compute == CUBLAS_COMPUTE_64F_PEDANTIC
          : compute == CUBLAS_COMPUTE_32F || compute == CUBLAS_COMPUTE_32F_PEDANTIC ||
                (compute == CUBLAS_COMPUTE_32F_FAST_TF32 && !isHalf(given));
  require(computeFits && operation.scaleType == (isHalf(d.type) ? CUDA_R_32F : d.type),
          "the compute type or the scale type does not go with the matrices' type");
  const uint32_t activation = operation.epilogue & ~uint32_t{CUBLASLT_EPILOGUE_BIAS};
  require(operation.epilogue == CUBLASLT_EPILOGUE_DEFAULT ||
              operation.epilogue == CUBLASLT_EPILOGUE_BIAS ||
              activation == CUBLASLT_EPILOGUE_RELU || activation == CUBLASLT_EPILOGUE_GELU,
          "epilogue ", operation.epilogue, " is not emulated");
}

bool isSupported(const Gemm& gemm) {
  return gemm.operation.epilogue == CUBLASLT_EPILOGUE_DEFAULT ||
         gemm.d.layout.order != CUBLASLT_ORDER_ROW;
}

Gemm describe(cublasLtHandle_t library, cublasLtMatmulDesc_t operation, cublasLtMatrixLayout_t a,
              cublasLtMatrixLayout_t b, cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d) {
  requireCurrent(Handles<Library>::get(library)->resource.device(), Library::kKind);
  const Gemm gemm = {*Handles<Operation>::get(operation),
                     {*Handles<Layout>::get(a)},
                     {*Handles<Layout>::get(b)},
                     {*Handles<Layout>::get(c)},
                     {*Handles<Layout>::get(d)}};
  requireValid(gemm);
  return gemm;
}

uint64_t alignmentOf(uint64_t address) { return uint64_t{1} << std::countr_zero(address | 256); }

void requireAligned(std::string_view name, uint64_t address, uint64_t alignment) {
  require(address % alignment == 0, name, " is aligned to ", alignmentOf(address),
          " bytes, but the algorithm needs ", alignment);
}

Range spanOf(const Matrix& matrix) {
  const Layout& layout = matrix.layout;
  const uint64_t elements = (layout.batches - 1) * layout.batchStride +
                            (layout.lines() - 1) * layout.leading + layout.lineLength();
  return {matrix.address, matrix.address + elements * layout.elementBytes()};
}

bool isDense(const Matrix& matrix) {
  const Layout& layout = matrix.layout;
  const Range span = spanOf(matrix);
  return span.end - span.begin ==
         layout.batches * layout.rows * layout.columns * layout.elementBytes();
}

void requireApartFromD(const Gemm& gemm, const Matrix& input, const char* name) {
  const Range read = spanOf(input);
  const Range written = spanOf(gemm.d);
  // Matrices with gaps may interleave.
  const bool overlap = isDense(input) && isDense(gemm.d)
                           ? read.begin < written.end && written.begin < read.end
                           : read.begin == written.begin;
  require(!overlap, name, " overlaps D");
}

void requireFit(const Gemm& gemm, const Algorithm& algorithm) {
  require(algorithm.mark == kAlgorithmMark && algorithm.epilogue == gemm.operation.epilogue,
          "the algorithm is not one that the heuristic gave for this epilogue");
  for (int i = 0; i < 4; ++i) {
    const Matrix& matrix = *matricesOf(gemm)[i];
    if (&matrix == &gemm.c && gemm.beta == 0 && matrix.address == 0) continue;
    requireAligned(kMatrixNames[i], matrix.address,
                   std::max<uint64_t>(algorithm.alignments[i], matrix.layout.elementBytes()));
  }
  if (gemm.operation.hasBias()) {
    require(gemm.operation.bias != 0, "the epilogue has a bias, but its pointer is not set");
    requireAligned("the bias", gemm.operation.bias, kBiasAlignment);
  }
  requireAligned("the workspace", gemm.workspace, kWorkspaceAlignment);
  require(gemm.workspaceBytes >= algorithm.workspaceBytes, "the workspace has ",
          gemm.workspaceBytes, " bytes, but the algorithm needs ", algorithm.workspaceBytes);
  requireApartFromD(gemm, gemm.a, "A");
  requireApartFromD(gemm, gemm.b, "B");
  require(gemm.c.address != gemm.d.address || gemm.c.layout == gemm.d.layout,
          "C and D are the same memory, but their layouts differ");
}

double hostScalar(const void* pointer, cudaDataType type) {
  require(pointer && !isDeviceAddress(addressOf(pointer)), "alpha and beta must be on the host");
  return type == CUDA_R_64F ? *static_cast<const double*>(pointer)
                            : *static_cast<const float*>(pointer);
}

bool isTf32Forbidden() {
  const char* setting = std::getenv("NVIDIA_TF32_OVERRIDE");
  return setting && std::string_view(setting) == "0";
}

}  // namespace

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t library, cublasLtMatmulDesc_t operation, cublasLtMatrixLayout_t a,
    cublasLtMatrixLayout_t b, cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
    cublasLtMatmulPreference_t preferenceHandle, int requested,
    cublasLtMatmulHeuristicResult_t results[], int* returned) {
  const Call call;
  const Gemm gemm = describe(library, operation, a, b, c, d);
  const Preference& preference = *Handles<Preference>::get(preferenceHandle);
  require(requested > 0, "no algorithm is requested");
  require(std::ranges::all_of(preference.alignments, std::has_single_bit<uint32_t>),
          "an alignment of the preference is not a power of two");
  output(returned) = 0;
  if (!isSupported(gemm) || strikes(Fault::kDeclineMatmul)) {
    // A caller must be ready for both ways of declining.
    static int declined = 0;
    return ++declined % 2 ? CUBLAS_STATUS_NOT_SUPPORTED : CUBLAS_STATUS_SUCCESS;
  }
  const Algorithm algorithm = {
      .workspaceBytes = std::min(preference.workspaceBytes, kMostWorkspace),
      .alignments = preference.alignments,
      .epilogue = gemm.operation.epilogue};
  output(results) = {.workspaceSize = algorithm.workspaceBytes, .wavesCount = 1};
  std::memcpy(&results->algo, &algorithm, sizeof(algorithm));
  *returned = 1;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t library, cublasLtMatmulDesc_t operation,
                              const void* alpha, const void* a, cublasLtMatrixLayout_t aLayout,
                              const void* b, cublasLtMatrixLayout_t bLayout, const void* beta,
                              const void* c, cublasLtMatrixLayout_t cLayout, void* d,
                              cublasLtMatrixLayout_t dLayout, const cublasLtMatmulAlgo_t* chosen,
                              void* workspace, size_t workspaceBytes, cudaStream_t stream) {
  const Call call;
  Gemm gemm = describe(library, operation, aLayout, bLayout, cLayout, dLayout);
  if (!isSupported(gemm)) return CUBLAS_STATUS_NOT_SUPPORTED;
  gemm.a.address = addressOf(a);
  gemm.b.address = addressOf(b);
  gemm.c.address = addressOf(c);
  gemm.d.address = addressOf(d);
  gemm.alpha = hostScalar(alpha, gemm.operation.scaleType);
  gemm.beta = hostScalar(beta, gemm.operation.scaleType);
  gemm.roundsToTf32 =
      gemm.operation.computeType == CUBLAS_COMPUTE_32F_FAST_TF32 && !isTf32Forbidden();
  gemm.workspace = addressOf(workspace);
  gemm.workspaceBytes = workspaceBytes;
  // With no algorithm given, the library asks its heuristic with the default preference.
  Algorithm algorithm = {.alignments = Preference().alignments,
                         .epilogue = gemm.operation.epilogue};
  if (chosen) std::memcpy(static_cast<void*>(&algorithm), chosen, sizeof(algorithm));
  requireFit(gemm, algorithm);
  const std::string name =
      absl::StrCat("a matmul into ", gemm.d.layout.rows, " x ", gemm.d.layout.columns);
  Stream::current(stream)->enqueue(simpleWork(name, gemm));
  return CUBLAS_STATUS_SUCCESS;
}
