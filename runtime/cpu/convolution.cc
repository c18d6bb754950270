// oneDNN's fast code wants the channels innermost, so tensors pass through copies in scratch space.
#include "runtime/cpu/convolution.h"

#include <algorithm>
#include <array>
#include <optional>

#include "runtime/cpu/onednn.h"
#include "runtime/program/instruction.h"
#include "runtime/support/status_macros.h"

namespace meshwright::cpu {
namespace {

using onednn::check;
using program::Convolution;

enum TensorIndex : uint8_t { kX, kW, kY };  // As in operandsOf().
using Layouts = std::array<onednn::MemoryDescriptor, 3>;

// Each tensor is row-major, or else in whichever layout the library prefers.
absl::Status describe(const Convolution& convolution, bool rowMajor, Layouts& layouts) {
  auto shapes = shapesOf(convolution);
  if (convolution.groups() > 1) {
    shapes[kW][0] = convolution.outputs();
    shapes[kW].insert(shapes[kW].begin(), convolution.groups());
  }
  constexpr std::array kRowMajor = {dnnl_abc, dnnl_abcd, dnnl_abcde, dnnl_abcdef};
  for (const TensorIndex index : {kX, kW, kY}) {
    const std::vector<int64_t>& shape = shapes[index];
    MW_RETURN_IF_ERROR(check(dnnl_memory_desc_create_with_tag(
        layouts[index].receive(), static_cast<int>(shape.size()), shape.data(), dnnl_f32,
        rowMajor ? kRowMajor[shape.size() - 3] : dnnl_format_tag_any)));
  }
  return absl::OkStatus();
}

absl::Status choose(const Convolution& convolution, const onednn::Context& context,
                    onednn::Choice& choice) {
  Layouts any;
  MW_RETURN_IF_ERROR(describe(convolution, /*rowMajor=*/false, any));
  dnnl_dims_t strides{};
  dnnl_dims_t gaps{};
  dnnl_dims_t before{};
  dnnl_dims_t after{};
  for (int dim = 0; dim < convolution.dims_size(); ++dim) {
    strides[dim] = convolution.dims(dim).stride();
    gaps[dim] = convolution.dims(dim).dilation() - 1;
    before[dim] = convolution.dims(dim).padding_before();
    after[dim] = convolution.dims(dim).padding_after();
  }
  const bool isForward = convolution.kind() == Convolution::FORWARD;
  onednn::Choice hint;
  MW_RETURN_IF_ERROR(check(dnnl_convolution_forward_primitive_desc_create(
      (isForward ? choice : hint).receive(), context.engine(), dnnl_forward_training,
      dnnl_convolution_direct, any[kX].get(), any[kW].get(), nullptr, any[kY].get(), strides, gaps,
      before, after, context.attributes())));
  if (isForward) return absl::OkStatus();
  if (convolution.kind() == Convolution::INPUT_GRADIENT) {
    return check(dnnl_convolution_backward_data_primitive_desc_create(
        choice.receive(), context.engine(), dnnl_convolution_direct, any[kX].get(), any[kW].get(),
        any[kY].get(), strides, gaps, before, after, hint.get(), context.attributes()));
  }
  return check(dnnl_convolution_backward_weights_primitive_desc_create(
      choice.receive(), context.engine(), dnnl_convolution_direct, any[kX].get(), any[kW].get(),
      nullptr, any[kY].get(), strides, gaps, before, after, hint.get(), context.attributes()));
}

class ConvolutionOperation final : public Operation {
 public:
  ConvolutionOperation(ThreadPool& pool, Scratch& scratch)
      : context_(&pool), primitive_(context_), scratch_(scratch) {}

  absl::Status initialize(const Convolution& convolution) {
    std::array roles = {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_DST};
    if (convolution.kind() == Convolution::FORWARD) {
      roles[written_ = kY] = DNNL_ARG_DST;
    } else if (convolution.kind() == Convolution::INPUT_GRADIENT) {
      roles[written_ = kX] = DNNL_ARG_DIFF_SRC;
    } else {
      roles[written_ = kW] = DNNL_ARG_DIFF_WEIGHTS;
    }
    MW_RETURN_IF_ERROR(context_.initialize());
    onednn::Choice choice;
    MW_RETURN_IF_ERROR(choose(convolution, context_, choice));
    MW_RETURN_IF_ERROR(primitive_.initialize(choice, {roles[kX], roles[kW], roles[kY]}));
    Layouts rowMajor;
    MW_RETURN_IF_ERROR(describe(convolution, /*rowMajor=*/true, rowMajor));
    size_t librarysBytes = primitive_.scratchBytes();
    for (const TensorIndex index : {kX, kW, kY}) {
      const_dnnl_memory_desc_t from = rowMajor[index].get();
      const_dnnl_memory_desc_t to = onednn::layoutOf(choice, roles[index]);
      if (dnnl_memory_desc_equal(from, to) != 0) continue;
      offsets_[index] = copiesBytes_;
      const size_t bytes = dnnl_memory_desc_get_size(to);
      copiesBytes_ += bytes + -bytes % kAlignment;
      if (index == written_) std::swap(from, to);
      onednn::Choice copy;
      MW_RETURN_IF_ERROR(check(dnnl_reorder_primitive_desc_create(
          copy.receive(), from, context_.engine(), to, context_.engine(), context_.attributes())));
      onednn::Primitive& reorder = reorders_[index].emplace(context_);
      MW_RETURN_IF_ERROR(reorder.initialize(copy, {DNNL_ARG_FROM, DNNL_ARG_TO}));
      librarysBytes = std::max(librarysBytes, reorder.scratchBytes());
    }
    scratch_.bytes = std::max<uint64_t>(scratch_.bytes, copiesBytes_ + librarysBytes);
    return absl::OkStatus();
  }

  absl::Status enqueue(void* const* operands) override {
    std::byte* const rest = scratch_.data + copiesBytes_;
    std::array<void*, 3> used{};
    for (const TensorIndex index : {kX, kW, kY}) {
      std::optional<onednn::Primitive>& reorder = reorders_[index];
      used[index] = reorder ? scratch_.data + offsets_[index] : operands[index];
      if (reorder && index != written_) {
        MW_RETURN_IF_ERROR(reorder->run({operands[index], used[index]}, rest));
      }
    }
    MW_RETURN_IF_ERROR(primitive_.run({used[kX], used[kW], used[kY]}, rest));
    std::optional<onednn::Primitive>& back = reorders_[written_];
    return back ? back->run({used[written_], operands[written_]}, rest) : absl::OkStatus();
  }

 private:
  static constexpr size_t kAlignment = 256;

  onednn::Context context_;
  onednn::Primitive primitive_;
  Scratch& scratch_;
  TensorIndex written_ = kY;
  std::array<std::optional<onednn::Primitive>, 3> reorders_;
  std::array<size_t, 3> offsets_{};  // Of the copies, which come first in the scratch space.
  size_t copiesBytes_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Operation>> prepareConvolution(const Convolution& convolution,
                                                              ThreadPool& pool, Scratch& scratch) {
  const std::lock_guard lock(onednn::creationLock());
  auto operation = std::make_unique<ConvolutionOperation>(pool, scratch);
  MW_RETURN_IF_ERROR(operation->initialize(convolution));
  return operation;
}

}  // namespace meshwright::cpu
