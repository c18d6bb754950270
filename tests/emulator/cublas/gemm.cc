#include "tests/emulator/cublas/gemm.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>
#include <vector>

#include "tests/emulator/core/call.h"

namespace meshwright::emulator {
namespace {

template <typename T>
T tanhGelu(T x) {
  const T scale = std::numbers::sqrt2_v<T> * std::numbers::inv_sqrtpi_v<T>;
  return x / 2 * (1 + std::tanh(scale * (x + static_cast<T>(0.044715) * x * x * x)));
}

uint64_t lineAddress(const Matrix& matrix, int batch, uint64_t line) {
  const Layout& layout = matrix.layout;
  return matrix.address +
         (batch * layout.batchStride + line * layout.leading) * layout.elementBytes();
}

// One matrix of the batch, or its transpose, packed in column order.
template <typename T>
std::vector<T> load(Execution& execution, const Matrix& matrix, int batch, bool transpose) {
  const uint64_t lines = matrix.layout.lines();
  const uint64_t length = matrix.layout.lineLength();
  const bool linesAreColumns = (matrix.layout.order == CUBLASLT_ORDER_COL) != transpose;
  std::vector<T> packed(lines * length);
  for (uint64_t line = 0; line < lines; ++line) {
    const void* data =
        execution.read(lineAddress(matrix, batch, line), length * matrix.layout.elementBytes());
    for (uint64_t i = 0; i < length; ++i) {
      packed[linesAreColumns ? line * length + i : i * lines + line] =
          static_cast<T>(readFloat(matrix.layout.type, data, i));
    }
  }
  return packed;
}

template <typename T>
void store(Execution& execution, const Matrix& matrix, int batch, const std::vector<T>& packed) {
  const uint64_t lines = matrix.layout.lines();
  const uint64_t length = matrix.layout.lineLength();
  const bool linesAreColumns = matrix.layout.order == CUBLASLT_ORDER_COL;
  for (uint64_t line = 0; line < lines; ++line) {
    void* data =
        execution.write(lineAddress(matrix, batch, line), length * matrix.layout.elementBytes());
    for (uint64_t i = 0; i < length; ++i) {
      writeFloat(matrix.layout.type, data, i,
                 packed[linesAreColumns ? line * length + i : i * lines + line]);
    }
  }
}

template <typename T>
std::vector<T> product(const std::vector<T>& a, const std::vector<T>& b, uint64_t m, uint64_t n) {
  const Unlocked unlocked;
  const uint64_t depth = a.size() / m;
  std::vector<T> result(m * n);
  for (uint64_t j = 0; j < n; ++j) {
    for (uint64_t k = 0; k < depth; ++k) {
      const T factor = b[j * depth + k];
      for (uint64_t i = 0; i < m; ++i) result[j * m + i] += a[k * m + i] * factor;
    }
  }
  return result;
}

template <typename T>
void multiply(const Gemm& gemm, Execution& execution, int batch) {
  const Operation& operation = gemm.operation;
  const uint64_t m = gemm.d.layout.rows;
  std::vector<T> a = load<T>(execution, gemm.a, batch, operation.transposeA != CUBLAS_OP_N);
  std::vector<T> b = load<T>(execution, gemm.b, batch, operation.transposeB != CUBLAS_OP_N);
  if (gemm.roundsToTf32) {
    std::ranges::transform(a, a.begin(), toTf32);
    std::ranges::transform(b, b.begin(), toTf32);
  }
  std::vector<T> d = product(a, b, m, gemm.d.layout.columns);
  const std::vector<T> c =
      gemm.beta == 0 ? std::vector<T>() : load<T>(execution, gemm.c, batch, /*transpose=*/false);
  const void* bias = nullptr;
  if (operation.hasBias()) {
    const uint64_t bytes = gemm.d.layout.elementBytes();
    bias = execution.read(operation.bias + batch * operation.biasBatchStride * bytes, m * bytes);
  }
  for (uint64_t i = 0; i < d.size(); ++i) {
    d[i] *= static_cast<T>(gemm.alpha);
    if (!c.empty()) d[i] += static_cast<T>(gemm.beta) * c[i];
    if (bias) d[i] += static_cast<T>(readFloat(gemm.d.layout.type, bias, i % m));
    if (operation.hasRelu()) d[i] = std::fmax(d[i], T{0});  // The library turns NaN into 0.
    if (operation.hasGelu()) d[i] = tanhGelu(d[i]);
  }
  store(execution, gemm.d, batch, d);
}

}  // namespace

void Gemm::operator()(Execution& execution) const {
  if (workspaceBytes > 0) {
    // All of it counts as written, but spoiling its start is enough to show that it is.
    constexpr uint64_t kSpoiledBytes = 4096;
    std::memset(execution.write(workspace, workspaceBytes), 0xff,
                std::min(workspaceBytes, kSpoiledBytes));
  }
  for (int batch = 0; batch < d.layout.batches; ++batch) {
    (d.layout.type == CUDA_R_64F ? multiply<double> : multiply<float>)(*this, execution, batch);
  }
}

}  // namespace meshwright::emulator
