// A tile is some whole lines of one sample's y, or some whole samples. In it x is a matrix with a
// row for each channel and tap, and a column for each window; y has a row for each channel. Where
// the tensor itself is no such matrix, it passes through a copy.
#include <vector>

#include "runtime/cpu/convolutions/methods.h"

namespace meshwright::cpu {
namespace {

using program::Convolution;

constexpr int64_t kUsualTileElements = 1 << 18;
// Fewer would not be worth going through the weights for.
constexpr int64_t kLeastColumns = 512;
constexpr int64_t kLeastPanels = 6;

std::vector<Range> cut(int64_t size, int64_t most) {
  std::vector<Range> ranges;
  const int64_t piece = evenPiece(size, most);
  for (int64_t first = 0; first < size; first += piece) {
    ranges.push_back({first, std::min(piece, size - first)});
  }
  return ranges;
}

struct Tile {
  Range samples;
  Range lines;
};

// What one thread does. No two jobs write the same element.
struct Job {
  int64_t group;
  Range tiles;
  Range inputs;
  Range outputs;
};

// Constant strides let the compiler use vectors.
template <int kStride>
void visitRun(float* taps, float* elements, int64_t count, int64_t stride, auto visit) {
  for (int64_t i = 0; i < count; ++i)
    visit(taps[i], elements[i * (kStride > 0 ? kStride : stride)]);
}

class Unfolding final : public DeviceOperation {
 public:
  Unfolding(const ConvolutionShape& shape, const Workplace& place) : shape_(shape), place_(place) {
    cutTiles();
    cutJobs();
    size_t productBytes = 0;
    for (const Job& job : jobs_) {
      for (int64_t index = job.tiles.first; index < job.tiles.end(); ++index) {
        const Tile& tile = tiles_[index];
        productBytes =
            std::max(productBytes, place.kernels.productScratchBytes(productOf(job, tile)));
        if (copiesX(tile)) xFloats_ = std::max(xFloats_, rowsOf(job) * strideOfCopy(tile));
        if (copiesY(tile)) yFloats_ = std::max(yFloats_, job.outputs.count * strideOfCopy(tile));
      }
    }
    threadFloats_ =
        xFloats_ + yFloats_ + oddLines(static_cast<int64_t>(productBytes / sizeof(float)));
    const int64_t threads = std::min<int64_t>(place.pool.size(), std::ssize(jobs_));
    place.scratch.reserve(threads * threadFloats_ * sizeof(float));
  }

  absl::Status enqueue(void* const* operands) override {
    place_.pool.forEach(std::ssize(jobs_), [&](int64_t index, int thread) {
      const Job& job = jobs_[index];
      float* space = reinterpret_cast<float*>(place_.scratch.data) + (thread * threadFloats_);
      for (int64_t tile = job.tiles.first; tile < job.tiles.end(); ++tile) {
        runTile(job, tiles_[tile], tile == job.tiles.first, space, operands);
      }
    });
    return absl::OkStatus();
  }

 private:
  bool writes(Convolution::Kind kind) const { return shape_.kind == kind; }
  int64_t allLines() const { return shape_.depth.y * shape_.height.y; }
  int64_t rowsOf(const Job& job) const { return job.inputs.count * shape_.taps(); }
  int64_t columnsOf(const Tile& tile) const {
    return tile.samples.count * tile.lines.count * shape_.width.y;
  }
  int64_t strideOfCopy(const Tile& tile) const { return oddLines(columnsOf(tile)); }
  static bool copiesY(const Tile& tile) { return tile.samples.count > 1; }
  bool copiesX(const Tile& tile) const { return copiesY(tile) || !shape_.isPointwise(); }

  void cutTiles() {
    const int64_t columns =
        std::max(kLeastColumns, kUsualTileElements / (shape_.inputs * shape_.taps()));
    // Joining takes copies, which cost more than the idle lanes of a few panels do.
    const bool joinsSamples = shape_.ySize() < kLeastPanels * place_.kernels.panelColumns;
    const bool cutsSamples = !joinsSamples && !shape_.isPointwise();
    for (const Range samples :
         cut(shape_.batch, joinsSamples ? 2 * kLeastColumns / shape_.ySize() : 1)) {
      for (const Range lines :
           cut(allLines(), cutsSamples ? columns / shape_.width.y : allLines())) {
        tiles_.push_back({samples, lines});
      }
    }
  }

  // Where the tiles are too few for the threads, the channels that are written are cut too.
  void cutJobs() {
    const int64_t count = std::ssize(tiles_);
    int64_t together = 1;
    if (writes(Convolution::WEIGHT_GRADIENT)) together = count;
    if (writes(Convolution::INPUT_GRADIENT)) {
      together = std::ranges::count(tiles_, 0, [](const Tile& tile) { return tile.samples.first; });
    }
    const int64_t wanted = divideUp(place_.pool.size(), shape_.groups * count / together);
    const int64_t inputShares = writes(Convolution::FORWARD) ? 1 : std::min(wanted, shape_.inputs);
    const int64_t outputShares = writes(Convolution::INPUT_GRADIENT) ? 1 : wanted / inputShares;
    for (int64_t group = 0; group < shape_.groups; ++group) {
      for (int64_t tile = 0; tile < count; tile += together) {
        for (const Range inputs : cut(shape_.inputs, divideUp(shape_.inputs, inputShares))) {
          for (const Range outputs : cut(shape_.outputs, divideUp(shape_.outputs, outputShares))) {
            jobs_.push_back({group, {tile, together}, inputs, outputs});
          }
        }
      }
    }
  }

  // Without its addresses.
  Product productOf(const Job& job, const Tile& tile) const {
    const int64_t x = copiesX(tile) ? strideOfCopy(tile) : shape_.xSize();
    const int64_t y = copiesY(tile) ? strideOfCopy(tile) : shape_.ySize();
    const int64_t w = shape_.inputs * shape_.taps();
    const auto plain = [](int64_t stride) {
      return MatrixView{.rowStride = stride, .columnStride = 1};
    };
    const auto turned = [](int64_t stride) {
      return MatrixView{.rowStride = 1, .columnStride = stride};
    };
    if (writes(Convolution::FORWARD)) {
      return {job.outputs.count, columnsOf(tile), rowsOf(job), plain(w), plain(x), nullptr, y};
    }
    if (writes(Convolution::INPUT_GRADIENT)) {
      return {rowsOf(job), columnsOf(tile), job.outputs.count, turned(w), plain(y), nullptr, x};
    }
    return {job.outputs.count, rowsOf(job), columnsOf(tile), plain(y), turned(x), nullptr, w};
  }

  void runTile(const Job& job, const Tile& tile, bool isFirst, float* space,
               void* const* operands) const {
    const auto start = [&](int operand, int64_t channels, Range own, int64_t size) {
      const int64_t image = (tile.samples.first * shape_.groups) + job.group;
      return static_cast<float*>(operands[operand]) + (((image * channels) + own.first) * size);
    };
    float* x = start(0, shape_.inputs, job.inputs, shape_.xSize());
    float* y =
        start(2, shape_.outputs, job.outputs, shape_.ySize()) + (tile.lines.first * shape_.width.y);
    const int64_t output = (job.group * shape_.outputs) + job.outputs.first;
    float* w = static_cast<float*>(operands[1]) +
               (((output * shape_.inputs) + job.inputs.first) * shape_.taps());
    float* xMatrix = copiesX(tile) ? space : x;
    float* yMatrix = copiesY(tile) ? space + xFloats_ : y;
    const auto moveX = [&] {
      if (copiesX(tile)) copyX(job, tile, x, xMatrix);
    };
    const auto moveY = [&] {
      if (!copiesY(tile)) return;
      copySamples(tile, job.outputs.count, shape_.outputs, y, yMatrix,
                  writes(Convolution::FORWARD));
    };

    if (!writes(Convolution::INPUT_GRADIENT)) moveX();
    if (!writes(Convolution::FORWARD)) moveY();
    Product product = productOf(job, tile);
    const bool writesWeights = writes(Convolution::WEIGHT_GRADIENT);
    product.lhs.data = writesWeights ? yMatrix : w;
    product.rhs.data = writes(Convolution::INPUT_GRADIENT) ? yMatrix : xMatrix;
    product.result = writesWeights ? w : writes(Convolution::FORWARD) ? yMatrix : xMatrix;
    product.accumulates = writesWeights && !isFirst;
    place_.kernels.multiply(product, reinterpret_cast<std::byte*>(space + xFloats_ + yFloats_));
    if (writes(Convolution::INPUT_GRADIENT)) moveX();
    if (writes(Convolution::FORWARD)) moveY();
  }

  // Between a matrix and `rows` channels of whole samples, each of which has `channels` a group.
  void copySamples(const Tile& tile, int64_t rows, int64_t channels, float* tensor, float* matrix,
                   bool writesTensor) const {
    const int64_t size = shape_.ySize();
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t sample = 0; sample < tile.samples.count; ++sample) {
        float* own = tensor + (((sample * shape_.groups * channels) + row) * size);
        float* copy = matrix + (row * strideOfCopy(tile)) + (sample * size);
        std::copy_n(writesTensor ? copy : own, size, writesTensor ? own : copy);
      }
    }
  }

  void copyX(const Job& job, const Tile& tile, float* x, float* matrix) const {
    const bool writesX = writes(Convolution::INPUT_GRADIENT);
    if (shape_.isPointwise()) {
      return copySamples(tile, job.inputs.count, shape_.inputs, x, matrix, writesX);
    }
    const int64_t stride = strideOfCopy(tile);
    for (int64_t input = 0; input < job.inputs.count; ++input) {
      float* rows = matrix + (input * shape_.taps() * stride);
      if (!writesX) std::fill_n(rows, shape_.taps() * stride, 0);
      for (int64_t sample = 0; sample < tile.samples.count; ++sample) {
        float* channel = x + (((sample * shape_.groups * shape_.inputs) + input) * shape_.xSize());
        float* own = rows + (sample * shape_.ySize());
        if (writesX) {
          if (tile.lines.first == 0) std::fill_n(channel, shape_.xSize(), 0);
          forTaps(tile, own, channel, [](float tap, float& element) { element += tap; });
        } else {
          forTaps(tile, own, channel, [](float& tap, float element) { tap = element; });
        }
      }
    }
  }

  // Calls `visit` on each element of one channel's rows, with the one of x that it stands for.
  void forTaps(const Tile& tile, float* rows, float* channel, auto visit) const {
    const auto [depth, height, width] = std::tuple(shape_.depth, shape_.height, shape_.width);
    const int64_t stride = strideOfCopy(tile);
    const int64_t firstSlab = tile.lines.first / height.y;
    for (int64_t tap = 0; tap < width.w; ++tap) {
      const auto windowsBefore = [&](int64_t bound) {
        return std::clamp<int64_t>(divideUp(bound - width.position(0, tap), width.stride), 0,
                                   width.y);
      };
      const int64_t begin = windowsBefore(0);
      const int64_t count = windowsBefore(width.x) - begin;
      for (int64_t outerTap = 0; outerTap < depth.w * height.w; ++outerTap) {
        float* taps = rows + (((outerTap * width.w) + tap) * stride) + begin;
        int64_t row = tile.lines.first - (firstSlab * height.y);
        int64_t d = depth.position(firstSlab, outerTap / height.w);
        const int64_t top = height.position(0, outerTap % height.w);
        for (int64_t line = 0; line < tile.lines.count; ++line, ++row, taps += width.y) {
          if (row == height.y) std::tie(row, d) = std::pair(0, d + depth.stride);
          const int64_t h = top + (row * height.stride);
          if (d < 0 || d >= depth.x || h < 0 || h >= height.x) continue;
          float* elements = channel + (((d * height.x) + h) * width.x) + width.position(begin, tap);
          if (width.stride == 1) {
            visitRun<1>(taps, elements, count, 1, visit);
          } else if (width.stride == 2) {
            visitRun<2>(taps, elements, count, 2, visit);
          } else {
            visitRun<0>(taps, elements, count, width.stride, visit);
          }
        }
      }
    }
  }

  const ConvolutionShape shape_;
  const Workplace place_;
  std::vector<Tile> tiles_;
  std::vector<Job> jobs_;
  // A thread's scratch space has the copy of x, that of y, and the product's own.
  int64_t xFloats_ = 0;
  int64_t yFloats_ = 0;
  int64_t threadFloats_ = 0;
};

}  // namespace

std::unique_ptr<DeviceOperation> prepareUnfolding(const ConvolutionShape& shape,
                                                  const Workplace& place) {
  return std::make_unique<Unfolding>(shape, place);
}

}  // namespace meshwright::cpu
