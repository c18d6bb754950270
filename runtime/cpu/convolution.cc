#include "runtime/cpu/convolution.h"

#include "runtime/cpu/convolutions/methods.h"
#include "runtime/cpu/instruction_set.h"
#include "runtime/cpu/onednn.h"
#include "runtime/cpu/widening.h"
#include "runtime/support/status_macros.h"

namespace meshwright::cpu {
namespace {

// With fewer on either side, copying windows or points costs as much as multiplying them.
constexpr int64_t kManyChannels = 32;
// The weights' points are made in each call, which takes about as long as this many windows do.
constexpr int64_t kLeastWinogradWindows = 96;

// Null where oneDNN is likely to be faster.
std::unique_ptr<DeviceOperation> prepareOwn(const ConvolutionShape& shape, const Workplace& place) {
  const bool hasManyChannels = std::min(shape.inputs, shape.outputs) >= kManyChannels;
  if (hasManyChannels && fitsWinograd(shape) &&
      shape.batch * shape.ySize() >= kLeastWinogradWindows) {
    return prepareWinograd(shape, place);
  }
  if (!hasManyChannels && !shape.isPointwise() && fitsDirect(shape)) {
    return prepareDirect(shape, place);
  }
  const bool copiesLittle = shape.taps() == 1 || shape.outputs >= 2 * kManyChannels;
  return copiesLittle ? prepareUnfolding(shape, place) : nullptr;
}

}  // namespace

ConvolutionShape::ConvolutionShape(const program::Convolution& convolution)
    : kind(convolution.kind()),
      batch(convolution.batch()),
      groups(convolution.groups()),
      inputs(convolution.inputs()),
      outputs(convolution.outputs()) {
  for (const program::Convolution::Dim& dim : convolution.dims()) {
    depth = std::exchange(height, width);
    width = {dim.x_size(), dim.w_size(),   dim.y_size(),
             dim.stride(), dim.dilation(), dim.padding_before()};
  }
}

absl::StatusOr<std::unique_ptr<DeviceOperation>> prepareConvolution(
    const program::Convolution& convolution, ThreadPool& pool, Scratch& scratch,
    std::optional<GemmMethod> method) {
  const bool takesReference = method == GemmMethod::kAnyPrimitive;
  if (convolution.type() != program::F32) {
    if (method ? method != GemmMethod::kTiles : onednn::multiplies(convolution.type())) {
      // oneDNN may also fail for the lack of just one of the copies between layouts.
      auto operation = prepareLibraryConvolution(convolution, pool, scratch, takesReference);
      if (operation.ok() && *operation != nullptr) return operation;
    }
    return prepareWidenedConvolution(convolution, pool, scratch);
  }
  const ConvolutionShape shape(convolution);
  const Workplace place{pool, scratch, tileKernels()};
  std::unique_ptr<DeviceOperation> operation;
  if (method ? method == GemmMethod::kTiles : hostInstructionSet() != InstructionSet::kBaseline) {
    operation = prepareOwn(shape, place);
  }
  if (operation == nullptr) {
    MW_ASSIGN_OR_RETURN(operation,
                        prepareLibraryConvolution(convolution, pool, scratch, takesReference));
  }
  return operation != nullptr ? std::move(operation) : prepareUnfolding(shape, place);
}

}  // namespace meshwright::cpu
