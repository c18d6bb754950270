#include "runtime/cpu/unfolding.h"

#include <algorithm>
#include <array>
#include <vector>

#include "runtime/support/first_error.h"
#include "runtime/support/status_macros.h"

namespace meshwright::cpu {
namespace {

using program::Convolution;

constexpr int64_t kUsualTileElements = 1 << 19;

struct Axis {
  int64_t x = 1;
  int64_t w = 1;
  int64_t y = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t padding = 0;

  int64_t position(int64_t window, int64_t tap) const {
    return window * stride + tap * dilation - padding;
  }
  // How many windows have this tap before `bound`.
  int64_t windowsBefore(int64_t bound, int64_t tap) const {
    return std::clamp<int64_t>((bound - position(0, tap) + stride - 1) / stride, 0, y);
  }
};

// A unit is one group of one sample. A tile is a matrix with a row for each of the unit's channels
// and taps, and a column for each window of some whole lines of y.
class Unfolding final : public Operation {
 public:
  Unfolding(const Convolution& convolution, ThreadPool& pool, Scratch& scratch)
      : kind_(convolution.kind()),
        groups_(convolution.groups()),
        units_(convolution.batch() * groups_),
        inputs_(convolution.inputs()),
        outputs_(convolution.outputs()),
        rows_(inputs_),
        pool_(pool),
        scratch_(scratch) {
    for (size_t i = axes_.size() - convolution.dims_size(); const auto& dim : convolution.dims()) {
      axes_[i++] = {dim.x_size(), dim.w_size(),   dim.y_size(),
                    dim.stride(), dim.dilation(), dim.padding_before()};
      rows_ *= dim.w_size();
      channelOfX_ *= dim.x_size();
      channelOfY_ *= dim.y_size();
    }
    const int64_t lines = channelOfY_ / axes_[2].y;
    int64_t taken = std::clamp<int64_t>(kUsualTileElements / (rows_ * axes_[2].y), 1, lines);
    while (lines % taken != 0) --taken;
    columns_ = taken * axes_[2].y;
  }

  absl::Status initialize() {
    GemmShape shape{outputs_, columns_, rows_, {false, rows_}, {false, columns_}, channelOfY_};
    int64_t floats = rows_ * columns_;
    if (kind_ == Convolution::INPUT_GRADIENT) {
      shape = {rows_, columns_, outputs_, {true, rows_}, {false, channelOfY_}, columns_};
    } else if (kind_ == Convolution::WEIGHT_GRADIENT) {
      shape = {outputs_, rows_, columns_, {false, channelOfY_}, {true, columns_}, rows_};
      floats += (groups_ + 1) * groupOfW();
    }
    gemms_.resize(std::min<int64_t>(pool_.size(), units_));
    for (std::unique_ptr<Gemm>& gemm : gemms_) {
      MW_ASSIGN_OR_RETURN(gemm, Gemm::create(shape, fastestGemmMethod(shape),
                                             gemms_.size() == 1 ? &pool_ : nullptr));
    }
    const auto aligned = [](size_t bytes) { return bytes + -bytes % 64; };
    gemmsBytes_ = aligned(gemms_[0]->scratchBytes());
    shareBytes_ = gemmsBytes_ + aligned(floats * sizeof(float));
    scratch_.bytes = std::max<uint64_t>(scratch_.bytes, shareBytes_ * gemms_.size());
    return absl::OkStatus();
  }

  absl::Status enqueue(void* const* operands) override {
    const int64_t shares = std::ssize(gemms_);
    FirstError error;
    if (shares == 1) {
      error.record(runShare(0, operands));
    } else {
      pool_.forEach(shares, [&](int64_t share, int) { error.record(runShare(share, operands)); });
    }
    if (kind_ == Convolution::WEIGHT_GRADIENT) {
      auto* w = static_cast<float*>(operands[1]);
      std::copy_n(sumsOf(0), groups_ * groupOfW(), w);
      for (int64_t share = 1; share < shares; ++share) add(sumsOf(share), groups_ * groupOfW(), w);
    }
    return error.status();
  }

 private:
  static void add(const float* from, int64_t count, float* to) {
    std::transform(from, from + count, to, to, std::plus());
  }

  int64_t groupOfW() const { return outputs_ * rows_; }
  // A share's scratch space has the product's own, a tile, and then the sums for all of w and one
  // more product.
  std::byte* scratchOf(int64_t share) const { return scratch_.data + share * shareBytes_; }
  float* tileOf(int64_t share) const {
    return reinterpret_cast<float*>(scratchOf(share) + gemmsBytes_);
  }
  float* sumsOf(int64_t share) const { return tileOf(share) + rows_ * columns_; }

  // Calls `visit` on each element of the tile that starts at window `first`, with the one of x that
  // it stands for.
  void forTaps(float* tile, float* x, int64_t first, auto visit) const {
    const auto& [depth, height, width] = axes_;
    for (int64_t row = 0; row < rows_; ++row) {
      const int64_t tap = row % width.w;
      const int64_t outerTap = row / width.w % (depth.w * height.w);
      float* channel = x + row / (rows_ / inputs_) * channelOfX_;
      const int64_t begin = width.windowsBefore(0, tap);
      const int64_t end = width.windowsBefore(width.x, tap);
      for (int64_t line = first / width.y; line < (first + columns_) / width.y;
           ++line, tile += width.y) {
        const int64_t d = depth.position(line / height.y, outerTap / height.w);
        const int64_t h = height.position(line % height.y, outerTap % height.w);
        if (d < 0 || d >= depth.x || h < 0 || h >= height.x) continue;
        const int64_t start = (d * height.x + h) * width.x + width.position(0, tap);
        for (int64_t i = begin; i < end; ++i) visit(tile[i], channel[start + i * width.stride]);
      }
    }
  }

  absl::Status runShare(int64_t share, void* const* operands) const {
    Gemm& gemm = *gemms_[share];
    float* tile = tileOf(share);
    if (kind_ == Convolution::WEIGHT_GRADIENT) std::fill_n(sumsOf(share), groups_ * groupOfW(), 0);
    const int64_t shares = std::ssize(gemms_);
    for (int64_t unit = share * units_ / shares; unit < (share + 1) * units_ / shares; ++unit) {
      float* x = static_cast<float*>(operands[0]) + unit * inputs_ * channelOfX_;
      const float* w = static_cast<float*>(operands[1]) + unit % groups_ * groupOfW();
      if (kind_ == Convolution::INPUT_GRADIENT) std::fill_n(x, inputs_ * channelOfX_, 0);
      for (int64_t first = 0; first < channelOfY_; first += columns_) {
        float* y = static_cast<float*>(operands[2]) + unit * outputs_ * channelOfY_ + first;
        if (kind_ == Convolution::INPUT_GRADIENT) {
          MW_RETURN_IF_ERROR(gemm.run(w, y, tile, scratchOf(share)));
          forTaps(tile, x, first, [](float tap, float& element) { element += tap; });
          continue;
        }
        std::fill_n(tile, rows_ * columns_, 0);
        forTaps(tile, x, first, [](float& tap, float element) { tap = element; });
        if (kind_ == Convolution::FORWARD) {
          MW_RETURN_IF_ERROR(gemm.run(w, tile, y, scratchOf(share)));
        } else {
          float* product = sumsOf(share) + groups_ * groupOfW();
          MW_RETURN_IF_ERROR(gemm.run(y, tile, product, scratchOf(share)));
          add(product, groupOfW(), sumsOf(share) + unit % groups_ * groupOfW());
        }
      }
    }
    return absl::OkStatus();
  }

  const Convolution::Kind kind_;
  const int64_t groups_;
  const int64_t units_;
  const int64_t inputs_;
  const int64_t outputs_;
  std::array<Axis, 3> axes_;  // Those that the convolution lacks come first.
  int64_t channelOfX_ = 1;    // In elements.
  int64_t channelOfY_ = 1;
  int64_t rows_;
  int64_t columns_ = 0;
  ThreadPool& pool_;
  Scratch& scratch_;
  std::vector<std::unique_ptr<Gemm>> gemms_;  // One for each share of the units.
  size_t gemmsBytes_ = 0;
  size_t shareBytes_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Operation>> prepareUnfolding(const Convolution& convolution,
                                                            ThreadPool& pool, Scratch& scratch) {
  auto operation = std::make_unique<Unfolding>(convolution, pool, scratch);
  MW_RETURN_IF_ERROR(operation->initialize());
  return operation;
}

}  // namespace meshwright::cpu
