#include "dialects/dist/layout.h"

namespace meshwright::dist {
namespace {

/// The sums of consecutive runs of `length` blocks.
Blocks runTotals(ArrayRef<int64_t> blocks, int64_t length) {
  Blocks totals;
  for (; !blocks.empty(); blocks = blocks.drop_front(length)) {
    totals.push_back(sumOf(blocks.take_front(length)));
  }
  return totals;
}

/// Joins `inner` to `outer` if every rank's indices stay one range.
bool absorb(Factor& outer, const Factor& inner) {
  if (inner.axes.empty()) {
    for (int64_t& block : outer.blocks) block *= inner.size;
  } else if (outer.axes.empty() || *llvm::max_element(outer.blocks) > 1) {
    return false;
  } else {
    Blocks blocks;
    for (const int64_t held : outer.blocks) {
      for (const int64_t block : inner.blocks) blocks.push_back(held * block);
    }
    outer.blocks = std::move(blocks);
    llvm::append_range(outer.axes, inner.axes);
  }
  outer.size *= inner.size;
  return true;
}

/// The two factors, the second of `innerSize`, that `absorb` would join into `factor`.
std::optional<std::pair<Factor, Factor>> cut(ArrayRef<int64_t> mesh, const Factor& factor,
                                             int64_t innerSize) {
  for (size_t major = factor.axes.size() + 1; major-- > 0;) {
    const auto boundary = factor.axes.begin() + static_cast<int64_t>(major);
    Factor outer{factor.size / innerSize, {factor.axes.begin(), boundary}};
    Factor inner{innerSize, {boundary, factor.axes.end()}};
    const int64_t run = extentOf(mesh, inner.axes);
    outer.blocks = runTotals(factor.blocks, run);
    if (!inner.axes.empty()) {
      const auto held = llvm::find_if(outer.blocks, [](int64_t total) { return total > 0; });
      inner.blocks = ArrayRef(factor.blocks).slice((held - outer.blocks.begin()) * run, run);
      if (*held != innerSize) continue;
    }
    for (int64_t& block : outer.blocks) block /= innerSize;
    if (Factor joined = outer; absorb(joined, inner) && joined == factor) return {{outer, inner}};
  }
  return std::nullopt;
}

}  // namespace

int64_t extentOf(ArrayRef<int64_t> mesh, const Axes& axes) {
  int64_t extent = 1;
  for (const int axis : axes) extent *= mesh[axis];
  return extent;
}

Blocks defaultBlocks(int64_t size, int64_t count) {
  const auto full = static_cast<int64_t>(llvm::divideCeil(size, count));
  Blocks blocks;
  for (int64_t i = 0; i < count; ++i) {
    blocks.push_back(std::clamp<int64_t>(size - (i * full), 0, full));
  }
  return blocks;
}

DimLayout canonicalLayout(ArrayRef<int64_t> mesh, ArrayRef<Factor> factors) {
  DimLayout layout;
  for (Factor factor : factors) {
    if (factor.size == 0) return {};
    std::erase_if(factor.axes, [&](int axis) { return mesh[axis] == 1; });
    if (factor.axes.empty()) factor.blocks.clear();
    if (factor.axes.empty() && factor.size == 1) continue;
    if (layout.empty() || !absorb(layout.back(), factor)) layout.push_back(std::move(factor));
  }
  if (layout.size() == 1 && layout[0].axes.empty()) layout.clear();
  return layout;
}

DimLayout defaultLayout(ArrayRef<int64_t> mesh, int64_t size, const Axes& axes) {
  return canonicalLayout(mesh, Factor{size, axes, defaultBlocks(size, extentOf(mesh, axes))});
}

Axes axesOf(const DimLayout& layout) {
  Axes axes;
  for (const Factor& factor : layout) llvm::append_range(axes, factor.axes);
  return axes;
}

DimLayout mergeLayouts(ArrayRef<int64_t> mesh, ArrayRef<int64_t> sizes, ArrayRef<DimLayout> parts) {
  DimLayout factors;
  for (auto [size, part] : llvm::zip_equal(sizes, parts)) {
    if (part.empty()) factors.push_back({size});
    llvm::append_range(factors, part);
  }
  return canonicalLayout(mesh, factors);
}

std::optional<SmallVector<DimLayout>> separateLayout(ArrayRef<int64_t> mesh,
                                                     const DimLayout& layout,
                                                     ArrayRef<int64_t> sizes) {
  SmallVector<DimLayout> parts(sizes.size());
  if (layout.empty()) return parts;
  if (sizes.empty()) return std::nullopt;
  DimLayout left = layout;
  for (size_t part = sizes.size() - 1; part > 0; --part) {
    DimLayout taken;
    for (int64_t wanted = sizes[part]; wanted > 1; wanted /= taken.front().size) {
      if (wanted % left.back().size == 0) {
        taken.insert(taken.begin(), left.back());
        left.pop_back();
        continue;
      }
      if (left.back().size % wanted != 0) return std::nullopt;
      const auto pieces = cut(mesh, left.back(), wanted);
      if (!pieces) return std::nullopt;
      left.back() = pieces->first;
      taken.insert(taken.begin(), pieces->second);
    }
    parts[part] = canonicalLayout(mesh, taken);
  }
  parts[0] = canonicalLayout(mesh, left);
  return parts;
}

DimLayout withoutMinorAxis(ArrayRef<int64_t> mesh, DimLayout layout) {
  Factor& last = layout.back();
  last.blocks = runTotals(last.blocks, mesh[last.axes.back()]);
  last.axes.pop_back();
  return canonicalLayout(mesh, layout);
}

std::optional<Axes> axesBeyond(ArrayRef<int64_t> mesh, DimLayout fine, const DimLayout& coarse) {
  Axes axes;
  while (fine != coarse) {
    if (fine.empty() || fine.back().axes.empty()) return std::nullopt;
    axes.insert(axes.begin(), minorAxis(fine));
    fine = withoutMinorAxis(mesh, std::move(fine));
  }
  return axes;
}

int64_t blockIndex(ArrayRef<int64_t> mesh, const Factor& factor, ArrayRef<int64_t> coordinates) {
  int64_t index = 0;
  for (const int axis : factor.axes) index = (index * mesh[axis]) + coordinates[axis];
  return index;
}

int64_t localSize(ArrayRef<int64_t> mesh, const DimLayout& layout, int64_t size,
                  ArrayRef<int64_t> coordinates) {
  for (const Factor& factor : layout) {
    if (factor.axes.empty()) continue;
    size = size / factor.size * factor.blocks[blockIndex(mesh, factor, coordinates)];
  }
  return size;
}

int64_t largestLocalSize(const DimLayout& layout, int64_t size) {
  for (const Factor& factor : layout) {
    if (!factor.axes.empty()) size = size / factor.size * *llvm::max_element(factor.blocks);
  }
  return size;
}

}  // namespace meshwright::dist
