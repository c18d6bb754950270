// Hand-written vector code. This folder's other sources are compiled once per instruction set, each
// time into a namespace of its own, and the rest of the runtime reaches them through this table.
#pragma once

#include <cstddef>
#include <cstdint>

namespace meshwright::cpu {

enum class Element : uint8_t { kF32, kBf16, kF16 };

// Strides count elements, and one of them is 1.
struct MatrixView {
  const void* data = nullptr;
  Element element = Element::kF32;
  int64_t rowStride = 0;
  int64_t columnStride = 0;
};

// Finished elements of a product.
struct ResultPiece {
  int64_t row = 0;
  int64_t column = 0;
  int64_t rows = 0;
  int64_t columns = 0;
  float* data = nullptr;
  int64_t stride = 0;
};

// With an epilogue, pieces begin at multiples of this.
constexpr int64_t kPieceColumns = 64;

// result[m, n] = lhs[m, k] * rhs[k, n], summed in float32 in an order that depends on k alone. So
// threads can share the result out in any way. No size is 0.
struct Product {
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  MatrixView lhs;
  MatrixView rhs;
  float* result = nullptr;
  int64_t resultStride = 0;
  bool accumulates = false;  // Adds to what the result holds.
  // Gets each piece while it is in the cache. If `isTransient`, `result` is not written, and k is
  // at most 512 and is summed in one run.
  void (*epilogue)(void* context, const ResultPiece& piece) = nullptr;
  // Hears of the elements of each piece, in row-major order, while the piece is being computed.
  void (*foresee)(void* context, int64_t row, int64_t column, int64_t count) = nullptr;
  void* context = nullptr;
  bool isTransient = false;
};

// One batch index of the program's Attention. Matrices that it lacks have no data.
struct AttentionHead {
  int64_t queries = 0;
  int64_t keys = 0;
  int64_t features = 0;
  int64_t valueFeatures = 0;
  float scale = 1;
  bool causal = false;
  bool zeroNans = false;
  bool isBackward = false;
  // The output's rows can be shared out, with no effect on their values.
  int64_t part = 0;
  int64_t parts = 1;
  MatrixView query, key, value, mask, outputGradient;
  MatrixView kept;                                               // Of bytes.
  MatrixView output, queryGradient, keyGradient, valueGradient;  // These are written.
  const AttentionHead* next =
      nullptr;  // If the thread does that one next, it fetches it meanwhile.
};

struct ConvolutionKernels;

// Each function runs on the calling thread. Scratch space is aligned to 64 bytes.
struct TileKernels {
  int64_t panelRows;  // A product is fastest in multiples of these.
  int64_t panelColumns;
  size_t (*productScratchBytes)(const Product& product);
  void (*multiply)(const Product& product, std::byte* scratch);
  const ConvolutionKernels* convolutions;
  // For float32 operands. It writes dense float64 `sums`, and not the product's result.
  size_t (*preciseScratchBytes)(const Product& product);
  void (*multiplyPrecisely)(const Product& product, double* sums, std::byte* scratch);
  size_t (*attentionScratchBytes)(const AttentionHead& head);
  void (*attend)(const AttentionHead& head, std::byte* scratch);
};

}  // namespace meshwright::cpu
