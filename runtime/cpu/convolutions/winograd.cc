// A block of tiles and a chunk of y's channels at a time, x, w and y are each 16 matrices of
// points, related as those of a pointwise convolution are. The threads share out each step in turn,
// so the result does not depend on how many they are.
#include "runtime/cpu/convolutions/methods.h"
#include "runtime/cpu/tiles/convolution_kernels.h"

namespace meshwright::cpu {
namespace {

using program::Convolution;

// The points of a block or a chunk are to stay in the last cache.
constexpr int64_t kUsualPointFloats = 1 << 19;
constexpr int64_t kLeastBlockTiles = 256;
constexpr int64_t kLeastChunkChannels = 96;

// 16 matrices in scratch space.
struct Points {
  Points() = default;
  Points(int64_t offset, int64_t rows, int64_t columns)
      : offset(offset),
        rowStride(oddLines(columns + 16)),  // A last vector may stick out.
        pointStride(oddLines(rows * rowStride)) {}

  int64_t end() const { return offset + (kPoints * pointStride); }

  int64_t offset = 0;
  int64_t rowStride = 0;
  int64_t pointStride = 0;
};

// x's gradient is a convolution too, of y with the reversed weights. So the *source* is the image
// that the windows slide over, and the *target* the other.
class Winograd final : public DeviceOperation {
 public:
  Winograd(const ConvolutionShape& shape, const Workplace& place)
      : shape_(shape),
        place_(place),
        kernels_(*place.kernels.convolutions),
        source_{shape.height.x, shape.width.x, shape.width.x, 2, 2},
        target_{shape.height.y, shape.width.y, shape.width.y, 2, 2},
        sourceChannels_(writesX() ? shape.outputs : shape.inputs),
        targetChannels_(writesX() ? shape.inputs : shape.outputs) {
    if (writesX()) std::swap(source_, target_);
    source_.top = writesX() ? 2 - shape.height.padding : shape.height.padding;
    source_.left = writesX() ? 2 - shape.width.padding : shape.width.padding;
    imageRows_ = divideUp(target_.height, 2);
    target_.pitch = divideUp(target_.width, 2);
    source_.pitch = target_.pitch + 1;

    const int64_t room = kUsualPointFloats / kPoints / sourceChannels_;
    chunk_ = evenPiece(targetChannels_, std::max(room, kLeastChunkChannels));
    const int64_t tiles = kUsualPointFloats / kPoints / (sourceChannels_ + chunk_);
    blockRows_ = evenPiece(allRows(), divideUp(std::max(tiles, kLeastBlockTiles), target_.pitch));
    source_.planeStride = target_.planeStride =
        oddLines(((std::min(blockRows_, imageRows_) + 1) * source_.pitch) + kPlaneSlack);
    placeScratch();
  }

  absl::Status enqueue(void* const* operands) override {
    for (int64_t group = 0; group < shape_.groups; ++group) {
      for (int64_t row = 0; row < allRows(); row += blockRows_) {
        runBlock(group, {row, std::min(blockRows_, allRows() - row)}, operands);
      }
    }
    return absl::OkStatus();
  }

 private:
  bool writesX() const { return shape_.kind == Convolution::INPUT_GRADIENT; }
  // Rows of tiles, of one sample after another.
  int64_t allRows() const { return shape_.batch * imageRows_; }

  float* at(int64_t offset) const { return reinterpret_cast<float*>(place_.scratch.data) + offset; }
  float* rowOf(const Points& points, int64_t row) const {
    return at(points.offset + (row * points.rowStride));
  }
  // It holds a product's scratch space, or planes.
  float* spaceOf(int thread) const { return at(weightPoints_.end() + (thread * threadFloats_)); }

  void placeScratch() {
    sourcePoints_ = {0, sourceChannels_, blockRows_ * target_.pitch};
    targetPoints_ = {sourcePoints_.end(), chunk_, blockRows_ * target_.pitch};
    weightPoints_ = writesX() ? Points(targetPoints_.end(), sourceChannels_, chunk_)
                              : Points(targetPoints_.end(), chunk_, sourceChannels_);
    size_t bytes = 4 * source_.planeStride * sizeof(float);
    for (const int64_t rows : {blockRows_, ((allRows() - 1) % blockRows_) + 1}) {
      for (const int64_t channels : {chunk_, ((targetChannels_ - 1) % chunk_) + 1}) {
        bytes = std::max(bytes, place_.kernels.productScratchBytes(productFor(rows, channels)));
      }
    }
    threadFloats_ = oddLines(static_cast<int64_t>(bytes / sizeof(float)));
    const int64_t floats = weightPoints_.end() + (place_.pool.size() * threadFloats_);
    place_.scratch.reserve(floats * sizeof(float));
  }

  // Without its addresses.
  Product productFor(int64_t rows, int64_t channels) const {
    const auto view = [](const Points& points, bool isTransposed) {
      return MatrixView{.rowStride = isTransposed ? 1 : points.rowStride,
                        .columnStride = isTransposed ? points.rowStride : 1};
    };
    const int64_t tiles = rows * target_.pitch;
    return {channels,
            tiles,
            sourceChannels_,
            view(weightPoints_, writesX()),
            view(sourcePoints_, false),
            nullptr,
            targetPoints_.rowStride};
  }

  void inParallel(int64_t count, auto job) const {
    const int64_t shares = std::min<int64_t>(place_.pool.size(), count);
    place_.pool.forEach(shares, [&](int64_t share, int thread) {
      for (int64_t index = share * count / shares; index < (share + 1) * count / shares; ++index) {
        job(index, spaceOf(thread));
      }
    });
  }

  // Calls `visit` for each sample's part of a block: with the channel's image, its rows in that
  // image, and how many of the block's tiles come before.
  void forImages(Range block, bool isX, int64_t channel, void* const* operands, auto visit) const {
    const int64_t size = isX ? shape_.xSize() : shape_.ySize();
    const int64_t channels = shape_.groups * (isX ? shape_.inputs : shape_.outputs);
    for (int64_t done = 0; done < block.count;) {
      const int64_t sample = (block.first + done) / imageRows_;
      const int64_t first = (block.first + done) % imageRows_;
      const Range rows{first, std::min(imageRows_ - first, block.count - done)};
      visit(static_cast<float*>(operands[isX ? 0 : 2]) + (((sample * channels) + channel) * size),
            rows, done * target_.pitch);
      done += rows.count;
    }
  }

  void runBlock(int64_t group, Range block, void* const* operands) const {
    inParallel(sourceChannels_, [&](int64_t channel, float* planes) {
      const auto transform = [&](float* image, Range rows, int64_t tile) {
        kernels_.splitPhases(image, source_, rows.first, rows.count + 1, planes);
        kernels_.imageToPoints(planes, source_.planeStride, rows.count, target_.pitch,
                               rowOf(sourcePoints_, channel) + tile, sourcePoints_.pointStride);
      };
      forImages(block, !writesX(), (group * sourceChannels_) + channel, operands, transform);
    });
    for (int64_t first = 0; first < targetChannels_; first += chunk_) {
      const Range chunk{first, std::min(chunk_, targetChannels_ - first)};
      transformWeights(group, chunk, operands);
      multiply(block, chunk);
      writeTarget(group, block, chunk, operands);
    }
  }

  void writeTarget(int64_t group, Range block, Range chunk, void* const* operands) const {
    inParallel(chunk.count, [&](int64_t channel, float* planes) {
      const auto transform = [&](float* image, Range rows, int64_t tile) {
        kernels_.pointsToResult(rowOf(targetPoints_, channel) + tile, targetPoints_.pointStride,
                                rows.count * target_.pitch, planes, target_.planeStride);
        kernels_.mergePhases(planes, target_, rows.first, rows.count, image);
      };
      forImages(block, writesX(), (group * targetChannels_) + chunk.first + channel, operands,
                transform);
    });
  }

  void transformWeights(int64_t group, Range chunk, void* const* operands) const {
    const Range outputs = writesX() ? Range{0, shape_.outputs} : chunk;
    const Range inputs = writesX() ? chunk : Range{0, shape_.inputs};
    inParallel(outputs.count, [&](int64_t row, float*) {
      const int64_t output = (group * shape_.outputs) + outputs.first + row;
      const float* weights = static_cast<float*>(operands[1]) +
                             (((output * shape_.inputs) + inputs.first) * shape_.taps());
      kernels_.weightsToPoints(weights, inputs.count, writesX(), rowOf(weightPoints_, row),
                               weightPoints_.pointStride);
    });
  }

  void multiply(Range block, Range chunk) const {
    inParallel(kPoints, [&](int64_t point, float* space) {
      const auto matrixOf = [&](const Points& points) {
        return at(points.offset + (point * points.pointStride));
      };
      Product product = productFor(block.count, chunk.count);
      product.lhs.data = matrixOf(weightPoints_);
      product.rhs.data = matrixOf(sourcePoints_);
      product.result = matrixOf(targetPoints_);
      place_.kernels.multiply(product, reinterpret_cast<std::byte*>(space));
    });
  }

  const ConvolutionShape shape_;
  const Workplace place_;
  const ConvolutionKernels& kernels_;
  PlaneGrid source_;
  PlaneGrid target_;
  const int64_t sourceChannels_;
  const int64_t targetChannels_;
  int64_t imageRows_ = 0;
  int64_t blockRows_ = 0;
  int64_t chunk_ = 0;
  Points sourcePoints_;  // A row for each channel, and a column for each tile.
  Points targetPoints_;
  Points weightPoints_;  // A row for each output, and a column for each input.
  int64_t threadFloats_ = 0;
};

}  // namespace

bool fitsWinograd(const ConvolutionShape& shape) {
  const auto isDense = [](const ConvolutionShape::Axis& axis) {
    return axis.w == 3 && axis.stride == 1 && axis.dilation == 1;
  };
  // In the weights' gradient an exact zero would become noise, which Adam takes for a step.
  return shape.kind != Convolution::WEIGHT_GRADIENT && shape.isFlat() && isDense(shape.height) &&
         isDense(shape.width);
}

std::unique_ptr<DeviceOperation> prepareWinograd(const ConvolutionShape& shape,
                                                 const Workplace& place) {
  return std::make_unique<Winograd>(shape, place);
}

}  // namespace meshwright::cpu
