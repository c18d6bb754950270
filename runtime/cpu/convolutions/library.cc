// oneDNN's fast code wants the channels innermost, so tensors pass through copies in scratch space.
// A large batch goes a slice at a time, which keeps those in the cache.
#include <algorithm>
#include <array>
#include <numeric>
#include <optional>

#include "runtime/cpu/convolutions/methods.h"
#include "runtime/cpu/onednn.h"
#include "runtime/program/instruction.h"
#include "runtime/support/status_macros.h"

namespace meshwright::cpu {
namespace {

using onednn::check;
using program::Convolution;

enum TensorIndex : uint8_t { kX, kW, kY };  // As in operandsOf().
using Descriptors = std::array<onednn::MemoryDescriptor, 3>;

// Except when they are row-major, the library lays the weights out as it likes.
enum class Layout : uint8_t { kRowMajor, kLibrarys, kChannelsLast };

absl::Status describe(const Convolution& convolution, Layout layout, Descriptors& descriptors) {
  auto shapes = shapesOf(convolution);
  if (convolution.groups() > 1) {
    shapes[kW][0] = convolution.outputs();
    shapes[kW].insert(shapes[kW].begin(), convolution.groups());
  }
  for (const TensorIndex index : {kX, kW, kY}) {
    const std::vector<int64_t>& shape = shapes[index];
    dnnl_format_tag_t tag = dnnl_format_tag_any;
    if (layout == Layout::kRowMajor) {
      tag = std::array{dnnl_abc, dnnl_abcd, dnnl_abcde, dnnl_abcdef}[shape.size() - 3];
    } else if (layout == Layout::kChannelsLast && index != kW) {
      tag = std::array{dnnl_acb, dnnl_acdb, dnnl_acdeb}[shape.size() - 3];
    }
    const dnnl_data_type_t type =
        onednn::typeOf(index == writtenBy(convolution) ? program::F32 : convolution.type());
    MW_RETURN_IF_ERROR(check(dnnl_memory_desc_create_with_tag(
        descriptors[index].receive(), static_cast<int>(shape.size()), shape.data(), type, tag)));
  }
  return absl::OkStatus();
}

// False if oneDNN has no code for the convolution in this layout.
absl::StatusOr<bool> choose(const Convolution& convolution, Layout layout,
                            const onednn::Context& context, onednn::Choice& choice) {
  Descriptors tensors;
  MW_RETURN_IF_ERROR(describe(convolution, layout, tensors));
  const auto& [x, w, y] = tensors;
  // A gradient's hint is the forward convolution, whose x and w have one type.
  Convolution forward = convolution;
  forward.set_kind(Convolution::FORWARD);
  Descriptors hinted;
  MW_RETURN_IF_ERROR(describe(forward, layout, hinted));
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
  onednn::Choice hint;
  dnnl_status_t status = dnnl_convolution_forward_primitive_desc_create(
      (convolution.kind() == Convolution::FORWARD ? choice : hint).receive(), context.engine(),
      dnnl_forward_training, dnnl_convolution_direct, hinted[kX].get(), hinted[kW].get(), nullptr,
      hinted[kY].get(), strides, gaps, before, after, context.attributes());
  if (status == dnnl_success && convolution.kind() == Convolution::INPUT_GRADIENT) {
    status = dnnl_convolution_backward_data_primitive_desc_create(
        choice.receive(), context.engine(), dnnl_convolution_direct, x.get(), w.get(), y.get(),
        strides, gaps, before, after, hint.get(), context.attributes());
  } else if (status == dnnl_success && convolution.kind() == Convolution::WEIGHT_GRADIENT) {
    status = dnnl_convolution_backward_weights_primitive_desc_create(
        choice.receive(), context.engine(), dnnl_convolution_direct, x.get(), w.get(), nullptr,
        y.get(), strides, gaps, before, after, hint.get(), context.attributes());
  }
  if (status == dnnl_unimplemented) return false;
  MW_RETURN_IF_ERROR(check(status));
  return true;
}

// The fewest samples that divide the batch, keep the threads busy, and are worth going through the
// weights for.
int64_t samplesPerSlice(const Convolution& convolution, int threads) {
  constexpr int64_t kLeastElementsPerThread = 1 << 18;
  constexpr int64_t kLeastElementsPerWeight = 8;
  std::array<int64_t, 3> elements{};
  std::ranges::transform(shapesOf(convolution), elements.begin(), [](const auto& shape) {
    return std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
  });
  const int64_t batch = convolution.batch();
  const int64_t least =
      std::max(kLeastElementsPerThread * threads, kLeastElementsPerWeight * elements[kW]);
  const int64_t enough = least / ((elements[kX] + elements[kY]) / batch) + 1;
  int64_t samples = std::min(batch, std::max<int64_t>(enough, threads));
  while (batch % samples != 0) ++samples;
  return samples;
}

class ConvolutionOperation final : public DeviceOperation {
 public:
  ConvolutionOperation(ThreadPool& pool, Scratch& scratch)
      : threads_(pool.size()), context_(&pool), primitive_(context_), scratch_(scratch) {}

  // False if oneDNN has no tuned code for it.
  absl::StatusOr<bool> initialize(Convolution slice, bool takesReference) {
    const std::lock_guard lock(onednn::creationLock());
    slices_ = slice.batch() / samplesPerSlice(slice, threads_);
    slice.set_batch(slice.batch() / slices_);
    MW_RETURN_IF_ERROR(context_.initialize());
    for (const Layout layout : {Layout::kLibrarys, Layout::kChannelsLast}) {
      onednn::Choice choice;
      MW_ASSIGN_OR_RETURN(const bool isFound, choose(slice, layout, context_, choice));
      if (!isFound || (!takesReference && onednn::isReference(choice))) continue;
      MW_RETURN_IF_ERROR(createPrimitives(slice, choice));
      return true;
    }
    return false;
  }

  absl::Status enqueue(void* const* operands) override {
    if (written_ != kW) MW_RETURN_IF_ERROR(copy(kW, operands[kW]));
    for (int64_t slice = 0; slice < slices_; ++slice) {
      const auto own = [&](TensorIndex index) {
        return static_cast<std::byte*>(operands[index]) + slice * tensors_[index].sliceBytes;
      };
      for (const TensorIndex index : {kX, kY}) {
        if (index != written_) MW_RETURN_IF_ERROR(copy(index, own(index)));
      }
      auto* w = static_cast<float*>(used(kW, operands[kW]));
      const bool isAddend = written_ == kW && slice > 0;
      float* addend = reinterpret_cast<float*>(scratch_.data);
      MW_RETURN_IF_ERROR(primitive_.run(
          {used(kX, own(kX)), isAddend ? addend : w, used(kY, own(kY))}, librarysScratch()));
      if (isAddend) std::transform(addend, addend + addendFloats_, w, w, std::plus());
      if (written_ != kW) MW_RETURN_IF_ERROR(copy(written_, own(written_)));
    }
    return written_ == kW ? copy(kW, operands[kW]) : absl::OkStatus();
  }

 private:
  struct Tensor {
    size_t sliceBytes = 0;
    std::optional<onednn::Primitive> reorder;  // None if the library takes it as it is.
    size_t copyOffset = 0;
  };

  absl::Status createPrimitives(const Convolution& slice, const onednn::Choice& choice) {
    std::array roles = {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_DST};
    if (slice.kind() == Convolution::FORWARD) {
      roles[kY] = DNNL_ARG_DST;
    } else if (slice.kind() == Convolution::INPUT_GRADIENT) {
      written_ = kX;
      roles[kX] = DNNL_ARG_DIFF_SRC;
    } else {
      written_ = kW;
      roles[kW] = DNNL_ARG_DIFF_WEIGHTS;
    }
    MW_RETURN_IF_ERROR(primitive_.initialize(choice, {roles[kX], roles[kW], roles[kY]}));
    const auto reserve = [&](const_dnnl_memory_desc_t layout) {
      const size_t bytes = dnnl_memory_desc_get_size(layout);
      ownBytes_ += alignUp(bytes, 256);
      return bytes;
    };
    if (written_ == kW && slices_ > 1) {
      addendFloats_ = reserve(onednn::layoutOf(choice, roles[kW])) / sizeof(float);
    }
    Descriptors rowMajor;
    MW_RETURN_IF_ERROR(describe(slice, Layout::kRowMajor, rowMajor));
    size_t librarysBytes = primitive_.scratchBytes();
    for (const TensorIndex index : {kX, kW, kY}) {
      Tensor& tensor = tensors_[index];
      const_dnnl_memory_desc_t from = rowMajor[index].get();
      const_dnnl_memory_desc_t to = onednn::layoutOf(choice, roles[index]);
      tensor.sliceBytes = dnnl_memory_desc_get_size(from);
      if (dnnl_memory_desc_equal(from, to) != 0) continue;
      tensor.copyOffset = ownBytes_;
      reserve(to);
      if (index == written_) std::swap(from, to);
      onednn::Choice reorder;
      MW_RETURN_IF_ERROR(
          check(dnnl_reorder_primitive_desc_create(reorder.receive(), from, context_.engine(), to,
                                                   context_.engine(), context_.attributes())));
      MW_RETURN_IF_ERROR(
          tensor.reorder.emplace(context_).initialize(reorder, {DNNL_ARG_FROM, DNNL_ARG_TO}));
      librarysBytes = std::max(librarysBytes, tensor.reorder->scratchBytes());
    }
    scratch_.reserve(ownBytes_ + librarysBytes);
    return absl::OkStatus();
  }

  std::byte* librarysScratch() const { return scratch_.data + ownBytes_; }

  // What the library reads or writes in place of `own`.
  void* used(TensorIndex index, void* own) const {
    return tensors_[index].reorder ? scratch_.data + tensors_[index].copyOffset : own;
  }

  // Into the library's layout, or for the result out of it.
  absl::Status copy(TensorIndex index, void* own) {
    std::optional<onednn::Primitive>& reorder = tensors_[index].reorder;
    if (!reorder) return absl::OkStatus();
    if (index == written_) return reorder->run({used(index, own), own}, librarysScratch());
    return reorder->run({own, used(index, own)}, librarysScratch());
  }

  const int threads_;
  onednn::Context context_;
  onednn::Primitive primitive_;
  // It holds a later slice's addend to the weights' gradient, the copies, and the library's own.
  Scratch& scratch_;
  int64_t slices_ = 1;
  TensorIndex written_ = kY;
  std::array<Tensor, 3> tensors_;
  size_t addendFloats_ = 0;
  size_t ownBytes_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<DeviceOperation>> prepareLibraryConvolution(
    const Convolution& convolution, ThreadPool& pool, Scratch& scratch, bool takesReference) {
  auto operation = std::make_unique<ConvolutionOperation>(pool, scratch);
  MW_ASSIGN_OR_RETURN(const bool isTuned, operation->initialize(convolution, takesReference));
  return isTuned ? std::move(operation) : nullptr;
}

}  // namespace meshwright::cpu
