#include "runtime/cpu/gemm.h"

#include <algorithm>
#include <vector>

#include "runtime/cpu/epilogue.h"
#include "runtime/cpu/instruction_set.h"
#include "runtime/cpu/onednn.h"
#include "runtime/cpu/scratch.h"
#include "runtime/program/data_type.h"
#include "runtime/support/status_macros.h"

namespace meshwright::cpu {
namespace {

using onednn::check;
using onednn::MemoryDescriptor;

MatrixView viewOf(GemmShape::Storage storage, program::DataType type) {
  return {.element = elementOf(type),
          .rowStride = storage.transposed ? 1 : storage.stride,
          .columnStride = storage.transposed ? storage.stride : 1};
}

// Each thread takes a rectangle of the result.
class TiledGemm final : public Gemm {
 public:
  TiledGemm(const GemmShape& shape, ThreadPool* pool) : pool_(pool), width_(byteWidth(shape.type)) {
    const Product whole{.k = shape.k,
                        .lhs = viewOf(shape.lhs, shape.type),
                        .rhs = viewOf(shape.rhs, shape.type),
                        .resultStride = shape.resultStride,
                        .epilogue = shape.epilogue == nullptr ? nullptr : finishPiece,
                        .foresee = shape.epilogue && shape.epilogue->streams() ? foresee : nullptr,
                        .isTransient = shape.isTransient};
    const auto [rows, columns] = rectangleFor(shape, pool == nullptr ? 1 : pool->size());
    for (int64_t row = 0; row < shape.m; row += rows) {
      for (int64_t column = 0; column < shape.n; column += columns) {
        Share share{whole, row, column, shape.epilogue, static_cast<int>(shares_.size())};
        share.product.m = std::min(rows, shape.m - row);
        share.product.n = std::min(columns, shape.n - column);
        scratchPerShare_ = std::max(scratchPerShare_, kernels_.productScratchBytes(share.product));
        shares_.push_back(share);
      }
    }
  }

  size_t scratchBytes() const override { return scratchPerShare_ * shares_.size(); }

  absl::Status run(const void* lhs, const void* rhs, float* result, std::byte* scratch) override {
    const auto multiply = [&](int64_t index, int) {
      Share& share = shares_[index];
      Product product = share.product;
      product.lhs.data =
          static_cast<const std::byte*>(lhs) + (share.row * product.lhs.rowStride * width_);
      product.rhs.data =
          static_cast<const std::byte*>(rhs) + (share.column * product.rhs.columnStride * width_);
      if (!product.isTransient)
        product.result = result + (share.row * product.resultStride) + share.column;
      product.context = &share;
      kernels_.multiply(product, scratch + (index * scratchPerShare_));
    };
    shares_.size() == 1 ? multiply(0, 0) : pool_->forEach(std::ssize(shares_), multiply);
    return absl::OkStatus();
  }

 private:
  struct Share {
    Product product;
    int64_t row;
    int64_t column;
    KernelEpilogue* epilogue;
    int index;
  };

  static void foresee(void* context, int64_t row, int64_t column, int64_t count) {
    const Share& share = *static_cast<const Share*>(context);
    share.epilogue->prefetch(share.row + row, share.column + column, count, share.index);
  }

  static void finishPiece(void* context, const ResultPiece& piece) {
    const Share& share = *static_cast<const Share*>(context);
    ResultPiece inWhole = piece;
    inWhole.row += share.row;
    inWhole.column += share.column;
    share.epilogue->finish(inWhole, share.index);
  }

  // The rows and columns with which the slowest thread is done soonest.
  std::pair<int64_t, int64_t> rectangleFor(const GemmShape& shape, int64_t threads) const {
    // In multiplications, for an element of each operand.
    constexpr int64_t kPackingCost = 16;
    const auto cost = [](std::pair<int64_t, int64_t> sides) {
      return (sides.first + kPackingCost) * (sides.second + kPackingCost);
    };
    const auto side = [](int64_t size, int64_t pieces, int64_t unit) {
      return std::min(size, divideUp(size, pieces * unit) * unit);
    };
    std::pair best{shape.m, shape.n};
    for (int64_t down = 1; down <= threads; ++down) {
      const std::pair sides{
          side(shape.m, down, kernels_.panelRows),
          side(shape.n, threads / down,
               shape.epilogue == nullptr ? kernels_.panelColumns : kPieceColumns)};
      if (cost(sides) < cost(best)) best = sides;
    }
    return best;
  }

  const TileKernels& kernels_ = tileKernels();
  ThreadPool* const pool_;
  const int64_t width_;  // Of an operand's element.
  std::vector<Share> shares_;
  size_t scratchPerShare_ = 0;
};

class PrimitiveGemm final : public Gemm {
 public:
  PrimitiveGemm(const GemmShape& shape, ThreadPool* pool)
      : shape_(shape), pool_(pool), context_(pool), primitive_(context_) {}

  // False if oneDNN has no tuned code for the shape.
  absl::StatusOr<bool> initialize(const GemmShape& shape, bool takesReference) {
    MW_RETURN_IF_ERROR(context_.initialize());
    MemoryDescriptor lhs;
    MemoryDescriptor rhs;
    MemoryDescriptor result;
    MW_RETURN_IF_ERROR(describe(lhs, shape.type, shape.m, shape.k, shape.lhs));
    MW_RETURN_IF_ERROR(describe(rhs, shape.type, shape.k, shape.n, shape.rhs));
    MW_RETURN_IF_ERROR(
        describe(result, program::F32, shape.m, shape.n, {.stride = shape.resultStride}));

    onednn::Choice choice;
    const dnnl_status_t found =
        dnnl_matmul_primitive_desc_create(choice.receive(), context_.engine(), lhs.get(), rhs.get(),
                                          nullptr, result.get(), context_.attributes());
    if (found == dnnl_unimplemented) return false;
    MW_RETURN_IF_ERROR(check(found));
    if (!takesReference && onednn::isReference(choice)) return false;
    MW_RETURN_IF_ERROR(
        primitive_.initialize(choice, {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST}));
    return true;
  }

  size_t scratchBytes() const override { return primitive_.scratchBytes(); }

  absl::Status run(const void* lhs, const void* rhs, float* result, std::byte* scratch) override {
    MW_RETURN_IF_ERROR(primitive_.run({lhs, rhs, result}, scratch));
    if (shape_.epilogue == nullptr) return absl::OkStatus();
    const int64_t bands = pool_ == nullptr ? 1 : pool_->size();
    const auto finish = [&](int64_t band, int thread) {
      const int64_t row = band * shape_.m / bands;
      const int64_t rows = ((band + 1) * shape_.m / bands) - row;
      shape_.epilogue->finish({row, 0, rows, shape_.n, result + (row * shape_.n), shape_.n},
                              thread);
    };
    bands == 1 ? finish(0, 0) : pool_->forEach(bands, finish);
    return absl::OkStatus();
  }

 private:
  static absl::Status describe(MemoryDescriptor& descriptor, program::DataType type, int64_t rows,
                               int64_t columns, GemmShape::Storage storage) {
    const dnnl_dims_t sizes = {rows, columns};
    const dnnl_dims_t strides = {storage.transposed ? 1 : storage.stride,
                                 storage.transposed ? storage.stride : 1};
    return check(dnnl_memory_desc_create_with_strides(descriptor.receive(), 2, sizes,
                                                      onednn::typeOf(type), strides));
  }

  const GemmShape shape_;
  ThreadPool* const pool_;
  onednn::Context context_;
  onednn::Primitive primitive_;
};

}  // namespace

GemmMethod fastestGemmMethod(const GemmShape& shape) {
  const bool isTuned = shape.type == program::F32
                           ? hostInstructionSet() != InstructionSet::kBaseline
                           : !onednn::multiplies(shape.type);
  return isTuned ? GemmMethod::kTiles : GemmMethod::kPrimitive;
}

absl::StatusOr<std::unique_ptr<Gemm>> Gemm::create(const GemmShape& shape, GemmMethod method,
                                                   ThreadPool* pool) {
  if (method != GemmMethod::kTiles && !shape.isTransient) {
    const std::lock_guard lock(onednn::creationLock());
    auto primitive = std::make_unique<PrimitiveGemm>(shape, pool);
    MW_ASSIGN_OR_RETURN(const bool isTuned,
                        primitive->initialize(shape, method == GemmMethod::kAnyPrimitive));
    if (isTuned) return primitive;
  }
  return std::make_unique<TiledGemm>(shape, pool);
}

}  // namespace meshwright::cpu
