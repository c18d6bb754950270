// A band of an image's rows is copied into planes that stay in the cache. All planes have one
// pitch, so a tap meets one run of elements for the whole band. The columns past a row's last
// window are computed too, and dropped.
#include <vector>

#include "runtime/cpu/convolutions/methods.h"
#include "runtime/cpu/tiles/convolution_kernels.h"

namespace meshwright::cpu {
namespace {

using program::Convolution;

constexpr int64_t kUsualBandFloats = 40 << 10;
constexpr int64_t kLeastBandRows = 4;
// These keep the weights in the cache, and offsets within 32 bits.
constexpr int64_t kMostWeights = 1 << 16;
constexpr int64_t kMostBandFloats = 1 << 24;

int64_t phasesOf(const PlaneGrid& grid) { return grid.rowStride * grid.columnStride; }

// The source is the tensor that the taps read: x, or for x's gradient y. The target is the other.
struct Bands {
  explicit Bands(const ConvolutionShape& shape);

  int64_t sourceFloats() const { return sourceChannels * phasesOf(source) * source.planeStride; }
  int64_t targetFloats() const { return targetChannels * phasesOf(target) * target.planeStride; }

  PlaneGrid source;
  PlaneGrid target;
  int64_t sourceChannels;
  int64_t targetChannels;
  int64_t rows;  // Of the target's planes.
  int64_t columns;
  int64_t bandRows = 0;
};

Bands::Bands(const ConvolutionShape& shape)
    : source{shape.height.x,     shape.width.x,        shape.width.x,      shape.height.stride,
             shape.width.stride, shape.height.padding, shape.width.padding},
      target{shape.height.y, shape.width.y, shape.width.y},
      sourceChannels(shape.inputs),
      targetChannels(shape.outputs),
      rows(shape.height.y),
      columns(shape.width.y) {
  const auto& [height, width] = std::tie(shape.height, shape.width);
  if (shape.kind == Convolution::INPUT_GRADIENT) {
    std::swap(source, target);
    std::swap(sourceChannels, targetChannels);
    // Rows and columns that hold only padding are left out.
    source.top = height.halo() - (height.padding / height.stride);
    source.left = width.halo() - (width.padding / width.stride);
    target.top %= height.stride;
    target.left %= width.stride;
    rows = divideUp(height.x + target.top, height.stride);
    columns = divideUp(width.x + target.left, width.stride);
  } else {
    // An infinity past the last window must not meet the zeros of a dropped column.
    source.width = std::min(width.x, width.position(width.y - 1, width.w - 1) + 1);
  }
  source.pitch = target.pitch = columns + width.halo();
  const int64_t planes = (sourceChannels * phasesOf(source)) + (targetChannels * phasesOf(target));
  const int64_t fitting = (kUsualBandFloats / planes / source.pitch) - height.halo();
  bandRows = evenPiece(rows, std::max({fitting, kLeastBandRows, height.halo()}));
  source.planeStride = oddLines(((bandRows + height.halo()) * source.pitch) + kPlaneSlack);
  target.planeStride = oddLines((bandRows * target.pitch) + kPlaneSlack);
}

class Direct final : public DeviceOperation {
 public:
  Direct(const ConvolutionShape& shape, const Workplace& place)
      : shape_(shape),
        bands_(shape),
        place_(place),
        kernels_(*place.kernels.convolutions),
        bandsPerImage_(divideUp(bands_.rows, bands_.bandRows)),
        units_(shape.batch * shape.groups * bandsPerImage_),
        shares_(std::min<int64_t>(place.pool.size(), units_)),
        taps_(phasesOf(bands_.target)) {
    for (int64_t channel = 0; channel < bands_.sourceChannels; ++channel) {
      for (int64_t tap = 0; tap < shape.taps(); ++tap) addTap(channel, tap);
    }
    // Taps that read the same cache lines then follow each other.
    for (std::vector<Tap>& taps : taps_) std::ranges::sort(taps, {}, &Tap::source);
    shareFloats_ = bands_.sourceFloats() + bands_.targetFloats();
    if (shape.kind == Convolution::WEIGHT_GRADIENT) shareFloats_ += oddLines(2 * allWeights());
    place.scratch.reserve(shares_ * shareFloats_ * sizeof(float));
  }

  absl::Status enqueue(void* const* operands) override {
    const bool writesWeights = shape_.kind == Convolution::WEIGHT_GRADIENT;
    place_.pool.forEach(shares_, [&](int64_t share, int) {
      if (writesWeights) std::fill_n(sumsOf(share), allWeights(), 0);
      for (int64_t unit = share * units_ / shares_; unit < (share + 1) * units_ / shares_; ++unit) {
        runBand(unit / bandsPerImage_, unit % bandsPerImage_ * bands_.bandRows, share, operands);
      }
    });
    if (!writesWeights) return absl::OkStatus();
    double* total = sumsOf(0);
    for (int64_t share = 1; share < shares_; ++share) {
      std::transform(total, total + allWeights(), sumsOf(share), total, std::plus());
    }
    std::copy_n(total, allWeights(), static_cast<float*>(operands[1]));
    return absl::OkStatus();
  }

 private:
  bool writesX() const { return shape_.kind == Convolution::INPUT_GRADIENT; }
  int64_t groupWeights() const { return shape_.outputs * shape_.inputs * shape_.taps(); }
  int64_t allWeights() const { return shape_.groups * groupWeights(); }

  // A share's scratch space has the source's planes, the target's, and its sums for the weights.
  float* planesOf(int64_t share) const {
    return reinterpret_cast<float*>(place_.scratch.data) + (share * shareFloats_);
  }
  double* sumsOf(int64_t share) const {
    return reinterpret_cast<double*>(planesOf(share) + bands_.sourceFloats() +
                                     bands_.targetFloats());
  }

  void addTap(int64_t channel, int64_t tap) {
    const auto& [height, width] = std::tie(shape_.height, shape_.width);
    const int64_t down = tap / width.w * height.dilation;
    const int64_t across = tap % width.w * width.dilation;
    const int64_t phase = (down % height.stride * width.stride) + (across % width.stride);
    const int64_t pitch = bands_.source.pitch;
    int64_t shift = (down / height.stride * pitch) + (across / width.stride);
    if (writesX()) shift = (height.halo() * pitch) + width.halo() - shift;
    const int64_t plane = writesX() ? channel : (channel * phasesOf(bands_.source)) + phase;
    const int64_t weight = (channel * (writesX() ? shape_.inputs : 1) * shape_.taps()) + tap;
    taps_[writesX() ? phase : 0].push_back(
        {static_cast<int32_t>((plane * bands_.source.planeStride) + shift),
         static_cast<int32_t>(weight)});
  }

  // An image is one group of one sample.
  void runBand(int64_t image, int64_t firstRow, int64_t share, void* const* operands) const {
    const int64_t rows = std::min(bands_.bandRows, bands_.rows - firstRow);
    const auto channelOf = [&](bool isX, int64_t channel) {
      return isX ? static_cast<float*>(operands[0]) +
                       (((image * shape_.inputs) + channel) * shape_.xSize())
                 : static_cast<float*>(operands[2]) +
                       (((image * shape_.outputs) + channel) * shape_.ySize());
    };
    float* source = planesOf(share);
    for (int64_t channel = 0; channel < bands_.sourceChannels; ++channel) {
      kernels_.splitPhases(
          channelOf(!writesX(), channel), bands_.source, firstRow, rows + shape_.height.halo(),
          source + (channel * phasesOf(bands_.source) * bands_.source.planeStride));
    }
    float* target = source + bands_.sourceFloats();
    TapSums sums{.source = source,
                 .positions = ((rows - 1) * bands_.target.pitch) + bands_.columns,
                 .planeStride = phasesOf(bands_.target) * bands_.target.planeStride,
                 .channels = bands_.targetChannels,
                 .weightStride = (writesX() ? 1 : shape_.inputs) * shape_.taps()};
    const int64_t firstWeight = image % shape_.groups * groupWeights();
    const bool writesWeights = shape_.kind == Convolution::WEIGHT_GRADIENT;
    for (int64_t channel = 0; writesWeights && channel < sums.channels; ++channel) {
      kernels_.splitPhases(channelOf(false, channel), bands_.target, firstRow, rows,
                           target + (channel * sums.planeStride));
    }
    for (size_t phase = 0; phase < taps_.size(); ++phase) {
      sums.taps = taps_[phase].data();
      sums.tapCount = std::ssize(taps_[phase]);
      sums.planes = target + (phase * bands_.target.planeStride);
      if (writesWeights) return kernels_.correlateTaps(sums, sumsOf(share) + firstWeight);
      kernels_.sumTaps(sums, static_cast<const float*>(operands[1]) + firstWeight);
    }
    for (int64_t channel = 0; channel < sums.channels; ++channel) {
      kernels_.mergePhases(target + (channel * sums.planeStride), bands_.target, firstRow, rows,
                           channelOf(writesX(), channel));
    }
  }

  const ConvolutionShape shape_;
  const Bands bands_;
  const Workplace place_;
  const ConvolutionKernels& kernels_;
  const int64_t bandsPerImage_;
  const int64_t units_;
  const int64_t shares_;
  std::vector<std::vector<Tap>> taps_;  // By the target's phase.
  int64_t shareFloats_ = 0;
};

}  // namespace

bool fitsDirect(const ConvolutionShape& shape) {
  // Beyond these, most of the planes' elements or of the columns would be of no use.
  constexpr int64_t kLargestStride = 8;
  const auto isCompact = [](const ConvolutionShape::Axis& axis) {
    return axis.stride <= kLargestStride && axis.halo() <= axis.y;
  };
  if (!shape.isFlat() || !isCompact(shape.height) || !isCompact(shape.width) ||
      shape.inputs * shape.outputs * shape.taps() > kMostWeights) {
    return false;
  }
  const Bands bands(shape);
  return bands.sourceFloats() + bands.targetFloats() <= kMostBandFloats;
}

std::unique_ptr<DeviceOperation> prepareDirect(const ConvolutionShape& shape,
                                               const Workplace& place) {
  return std::make_unique<Direct>(shape, place);
}

}  // namespace meshwright::cpu
