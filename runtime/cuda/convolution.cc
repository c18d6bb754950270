#include "runtime/cuda/convolution.h"

#include <algorithm>
#include <array>
#include <optional>
#include <span>
#include <vector>

#include "runtime/cuda/cudnn_api.h"
#include "runtime/program/instruction.h"
#include "runtime/support/status_macros.h"

namespace meshwright::cuda {
namespace {

using program::Convolution;

// An algorithm that needs more is taken only if all do.
constexpr size_t kUsualWorkspace = size_t{256} << 20;

struct DestroyDescriptor {
  void operator()(cudnnHandle_t handle) const {
    if (!gpusAreAbandoned()) cudnn().cudnnDestroy(handle);
  }
  void operator()(cudnnTensorDescriptor_t tensor) const {
    cudnn().cudnnDestroyTensorDescriptor(tensor);
  }
  void operator()(cudnnFilterDescriptor_t filter) const {
    cudnn().cudnnDestroyFilterDescriptor(filter);
  }
  void operator()(cudnnConvolutionDescriptor_t windows) const {
    cudnn().cudnnDestroyConvolutionDescriptor(windows);
  }
};

template <typename Handle>
using Held = std::unique_ptr<std::remove_pointer_t<Handle>, DestroyDescriptor>;

template <typename Handle>
absl::Status createInto(Held<Handle>& held, cudnnStatus_t (*create)(Handle*)) {
  Handle created = nullptr;
  MW_RETURN_IF_ERROR(cudnnStatus("making one of cuDNN's objects", create(&created)));
  held.reset(created);
  return absl::OkStatus();
}

struct Problem {
  Held<cudnnTensorDescriptor_t> x;
  Held<cudnnFilterDescriptor_t> w;
  Held<cudnnTensorDescriptor_t> y;
  Held<cudnnConvolutionDescriptor_t> windows;
};

cudnnDataType_t cudnnType(program::DataType type) {
  if (type == program::F32) return CUDNN_DATA_FLOAT;
  return type == program::F16 ? CUDNN_DATA_HALF : CUDNN_DATA_BFLOAT16;
}

// Tensor cores take float32 as TF32, which holds the numbers of both 16-bit types but no others.
cudnnMathType_t mathFor(const Convolution& convolution) {
  if (convolution.type() != program::F32) return CUDNN_TENSOR_OP_MATH;
  return convolution.widened() ? CUDNN_DEFAULT_MATH : CUDNN_FMA_MATH;
}

absl::Status describeTensor(Held<cudnnTensorDescriptor_t>& tensor, cudnnDataType_t type,
                            const std::vector<int>& sizes) {
  std::vector<int> strides(sizes.size(), 1);
  for (size_t dim = sizes.size() - 1; dim > 0; --dim) strides[dim - 1] = strides[dim] * sizes[dim];
  MW_RETURN_IF_ERROR(createInto(tensor, cudnn().cudnnCreateTensorDescriptor));
  return MW_CUDNN_CALL(cudnnSetTensorNdDescriptor, tensor.get(), type, sizes.size(), sizes.data(),
                       strides.data());
}

absl::StatusOr<Problem> describe(const Convolution& convolution) {
  // cuDNN has no convolution along one dimension, so that gets another of size 1.
  const size_t units = convolution.dims_size() == 1 ? 1 : 0;
  std::vector<std::vector<int>> sizes;
  for (const std::vector<int64_t>& shape : shapesOf(convolution)) {
    std::vector<int>& listed = sizes.emplace_back(shape.begin(), shape.end());
    listed.insert(listed.begin() + 2, units, 1);
  }
  std::vector<int> paddings(units, 0);
  std::vector<int> strides(units, 1);
  std::vector<int> dilations(units, 1);
  for (const Convolution::Dim& dim : convolution.dims()) {
    paddings.push_back(static_cast<int>(dim.padding_before()));
    strides.push_back(static_cast<int>(dim.stride()));
    dilations.push_back(static_cast<int>(dim.dilation()));
  }
  const cudnnDataType_t type = cudnnType(convolution.type());
  Problem problem;
  MW_RETURN_IF_ERROR(describeTensor(problem.x, type, sizes[0]));
  MW_RETURN_IF_ERROR(describeTensor(problem.y, type, sizes[2]));
  MW_RETURN_IF_ERROR(createInto(problem.w, cudnn().cudnnCreateFilterDescriptor));
  MW_RETURN_IF_ERROR(MW_CUDNN_CALL(cudnnSetFilterNdDescriptor, problem.w.get(), type,
                                   CUDNN_TENSOR_NCHW, sizes[1].size(), sizes[1].data()));
  MW_RETURN_IF_ERROR(createInto(problem.windows, cudnn().cudnnCreateConvolutionDescriptor));
  cudnnConvolutionDescriptor_t windows = problem.windows.get();
  MW_RETURN_IF_ERROR(MW_CUDNN_CALL(cudnnSetConvolutionNdDescriptor, windows, paddings.size(),
                                   paddings.data(), strides.data(), dilations.data(),
                                   CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT));
  MW_RETURN_IF_ERROR(MW_CUDNN_CALL(cudnnSetConvolutionGroupCount, windows, convolution.groups()));
  MW_RETURN_IF_ERROR(MW_CUDNN_CALL(cudnnSetConvolutionMathType, windows, mathFor(convolution)));
  return problem;
}

template <typename Algorithm>
struct Choice {
  Algorithm algorithm;
  size_t workspaceBytes;
};

// The first of `allowed` in the heuristic's order that can run. Timing them would make the results
// differ from run to run. `rank` and `measure` ask the library.
template <typename Rating, typename Algorithm>
absl::StatusOr<Choice<Algorithm>> choose(std::initializer_list<Algorithm> allowed, auto rank,
                                         auto measure) {
  std::array<Rating, 16> ratings{};
  int count = 0;
  if (rank(static_cast<int>(ratings.size()), &count, ratings.data()) != CUDNN_STATUS_SUCCESS)
    count = 0;
  std::vector<Algorithm> candidates;
  for (const Rating& rating : std::span(ratings).first(count)) {
    if (rating.status == CUDNN_STATUS_SUCCESS && std::ranges::count(allowed, rating.algo) > 0) {
      candidates.push_back(rating.algo);
    }
  }
  candidates.insert(candidates.end(), allowed);
  std::optional<Choice<Algorithm>> leanest;
  for (const Algorithm algorithm : candidates) {
    size_t bytes = 0;
    if (measure(algorithm, &bytes) != CUDNN_STATUS_SUCCESS) continue;
    if (!leanest || bytes < leanest->workspaceBytes) leanest = {algorithm, bytes};
    if (bytes <= kUsualWorkspace) break;
  }
  if (leanest) return *leanest;
  return absl::UnimplementedError(
      "cuDNN has no repeatable algorithm for a convolution; use float64, or --target cpu");
}

class Cudnn final : public Convolutions {
 public:
  Cudnn(const Gpu& gpu, Held<cudnnHandle_t> handle) : gpu_(gpu), handle_(std::move(handle)) {}

  // Only algorithms that repeat bit for bit are allowed. The FFTs and the unfused Winograd are left
  // out too, since they round more coarsely than a plain sum.
  absl::StatusOr<std::unique_ptr<DeviceOperation>> prepare(
      const Convolution& convolution) override {
    MW_ASSIGN_OR_RETURN(Problem problem, describe(convolution));
    const Side x{problem.x.get(), 0};
    const Side w{problem.w.get(), 1};
    const Side y{problem.y.get(), 2};
    const CudnnApi& api = cudnn();
    if (convolution.kind() == Convolution::FORWARD) {
      return bind<cudnnConvolutionFwdAlgoPerf_t>(
          std::move(problem), x, w, y,
          {CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM,
           CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM, CUDNN_CONVOLUTION_FWD_ALGO_GEMM,
           CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD},
          api.cudnnGetConvolutionForwardAlgorithm_v7, api.cudnnGetConvolutionForwardWorkspaceSize,
          api.cudnnConvolutionForward);
    }
    if (convolution.kind() == Convolution::INPUT_GRADIENT) {
      return bind<cudnnConvolutionBwdDataAlgoPerf_t>(
          std::move(problem), w, y, x,
          {CUDNN_CONVOLUTION_BWD_DATA_ALGO_1, CUDNN_CONVOLUTION_BWD_DATA_ALGO_WINOGRAD},
          api.cudnnGetConvolutionBackwardDataAlgorithm_v7,
          api.cudnnGetConvolutionBackwardDataWorkspaceSize, api.cudnnConvolutionBackwardData);
    }
    return bind<cudnnConvolutionBwdFilterAlgoPerf_t>(
        std::move(problem), x, y, w, {CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1},
        api.cudnnGetConvolutionBackwardFilterAlgorithm_v7,
        api.cudnnGetConvolutionBackwardFilterWorkspaceSize, api.cudnnConvolutionBackwardFilter);
  }

  size_t workspaceBytes() const override { return workspaceBytes_; }
  void setWorkspace(DeviceAddress workspace) override { workspace_ = workspace; }

 private:
  template <typename Descriptor>
  struct Side {
    Side(Descriptor described, int position) : descriptor(described), operand(position) {}

    Descriptor descriptor;
    int operand;  // As in operandsOf().
  };

  template <typename Call>
  class ConvolutionOperation final : public DeviceOperation {
   public:
    ConvolutionOperation(const Gpu& gpu, Problem problem, Call call)
        : gpu_(gpu), problem_(std::move(problem)), call_(call) {}

    absl::Status enqueue(void* const* operands) override {
      MW_RETURN_IF_ERROR(gpu_.enter());
      return cudnnStatus("cuDNN's convolution", call_(operands));
    }

   private:
    const Gpu& gpu_;
    const Problem problem_;
    const Call call_;
  };

  // The three kinds have functions of one form: two inputs, the windows, and the result.
  template <typename Rating, typename Algorithm>
  absl::StatusOr<std::unique_ptr<DeviceOperation>> bind(Problem problem, auto lhs, auto rhs,
                                                        auto result,
                                                        std::initializer_list<Algorithm> allowed,
                                                        auto rank, auto measure, auto run) {
    cudnnConvolutionDescriptor_t windows = problem.windows.get();
    const auto asking = [&](auto function) {
      return [&, function](auto... rest) {
        return function(handle_.get(), lhs.descriptor, rhs.descriptor, windows, result.descriptor,
                        rest...);
      };
    };
    MW_ASSIGN_OR_RETURN(const auto choice, choose<Rating>(allowed, asking(rank), asking(measure)));
    workspaceBytes_ = std::max(workspaceBytes_, choice.workspaceBytes);
    const auto call = [=, this](void* const* operands) {
      constexpr float kOne = 1;
      constexpr float kZero = 0;
      return run(handle_.get(), &kOne, lhs.descriptor, operands[lhs.operand], rhs.descriptor,
                 operands[rhs.operand], windows, choice.algorithm, workspace_,
                 choice.workspaceBytes, &kZero, result.descriptor, operands[result.operand]);
    };
    return std::make_unique<ConvolutionOperation<decltype(call)>>(gpu_, std::move(problem), call);
  }

  const Gpu& gpu_;
  const Held<cudnnHandle_t> handle_;
  size_t workspaceBytes_ = 0;
  DeviceAddress workspace_ = nullptr;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Convolutions>> Convolutions::create(const Gpu& gpu,
                                                                   CUstream stream) {
  MW_RETURN_IF_ERROR(loadCudnn());
  Held<cudnnHandle_t> handle;
  MW_RETURN_IF_ERROR(createInto(handle, cudnn().cudnnCreate));
  MW_RETURN_IF_ERROR(MW_CUDNN_CALL(cudnnSetStream, handle.get(), stream));
  return std::make_unique<Cudnn>(gpu, std::move(handle));
}

}  // namespace meshwright::cuda
