#include "passes/sharding/tiles.h"

namespace meshwright {
namespace {

std::vector<Runs> runsByBlock(const dist::DimLayout& layout, int64_t size) {
  std::vector<Runs> outer(1);
  appendRun(outer[0], {0, layout.empty() ? size : 1});
  for (const dist::Factor& factor : layout) {
    const dist::Blocks blocks = factor.axes.empty() ? dist::Blocks{factor.size} : factor.blocks;
    std::vector<Runs> inner;
    for (const Runs& leading : outer) {
      for (int64_t start = 0; const int64_t block : blocks) {
        Runs& runs = inner.emplace_back();
        for (const Run& run : leading) {
          if (block == factor.size) {
            appendRun(runs, {run.begin * block, run.length * block});
            continue;
          }
          for (int64_t index = run.begin; block > 0 && index < run.end(); ++index) {
            appendRun(runs, {(index * factor.size) + start, block});
          }
        }
        start += block;
      }
    }
    outer = std::move(inner);
  }
  return outer;
}

}  // namespace

void appendRun(Runs& runs, Run run) {
  if (run.length <= 0) return;
  if (!runs.empty() && runs.back().end() == run.begin) {
    runs.back().length += run.length;
  } else {
    runs.push_back(run);
  }
}

int64_t lengthOf(ArrayRef<Run> runs) {
  int64_t length = 0;
  for (const Run& run : runs) length += run.length;
  return length;
}

Tiling::Tiling(const dist::Sharding& sharding, const dist::Axes& apart)
    : mesh(sharding.mesh.getSizes()) {
  const auto addDigit = [&](const dist::Axes& axes) {
    digits.push_back({dist::extentOf(mesh, axes), axes});
  };
  for (auto [layout, size] : llvm::zip_equal(sharding.dims, sharding.shape)) {
    addDigit(dist::axesOf(layout));
    runs.push_back(runsByBlock(layout, size));
  }
  dist::Axes addend = sharding.partial;
  llvm::append_range(addend, apart);
  addDigit(addend);
}

Shape Tiling::blocksAt(ArrayRef<int64_t> coordinates) const {
  Shape blocks;
  for (const dist::Factor& digit : digits) {
    blocks.push_back(dist::blockIndex(mesh, digit, coordinates));
  }
  return blocks;
}

int64_t Tiling::tileOf(ArrayRef<int64_t> blocks) const {
  int64_t tile = 0;
  for (auto [digit, block] : llvm::zip_equal(digits, blocks)) tile = (tile * digit.size) + block;
  return tile;
}

int64_t Tiling::tileCount() const {
  int64_t count = 1;
  for (const dist::Factor& digit : digits) count *= digit.size;
  return count;
}

}  // namespace meshwright
