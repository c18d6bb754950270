#include "passes/partition/halo.h"

#include "passes/sharding/factor_split.h"

namespace meshwright {
namespace {

using Window = nn::FactorRule::Window;

SmallVector<Span> spansOf(const dist::Factor& factor) {
  SmallVector<Span> spans;
  for (int64_t start = 0; const int64_t block : factor.blocks) {
    spans.push_back({start, start + block});
    start += block;
  }
  return spans;
}

Span clipped(Span span, int64_t size) {
  const int64_t begin = std::clamp<int64_t>(span.begin, 0, size);
  return {begin, std::clamp(span.end, begin, size)};
}

/// The wide indices that the narrow ones in `span` meet.
Span wideSpan(const Window& window, const Window::Side& narrow, Span span, int64_t size) {
  if (span.begin == span.end) return {};
  const int64_t first = narrow.offset + (span.begin * window.stride);
  const int64_t last = narrow.offset + ((span.end - 1) * window.stride);
  const Span met{std::min(first, last), std::max(first, last) + window.reach};
  return window.cyclic ? met : clipped(met, size);
}

/// The narrow indices that meet any of the wide ones in `span`.
Span narrowSpan(const Window& window, const Window::Side& narrow, Span span, int64_t size) {
  if (span.begin == span.end) return {};
  int64_t lowest = span.begin - narrow.offset - window.reach + 1;
  int64_t highest = span.end - 1 - narrow.offset;
  if (window.stride < 0) std::swap(lowest, highest);
  return clipped({llvm::divideCeilSigned(lowest, window.stride),
                  llvm::divideFloorSigned(highest, window.stride) + 1},
                 size);
}

}  // namespace

int64_t Halos::Fetch::traffic() const {
  const dist::DimLayout& layout = exchange.sharding.dims[exchange.dim];
  const int64_t size = exchange.sharding.shape[exchange.dim];
  int64_t most = 0;
  for (auto [own, wanted] : llvm::zip_equal(spansOf(layout[0]), exchange.wanted)) {
    int64_t lacking = wanted.end - wanted.begin;
    for (const int64_t turn : {-size, int64_t{0}, size}) {
      lacking -= std::max<int64_t>(
          0, std::min(own.end + turn, wanted.end) - std::max(own.begin + turn, wanted.begin));
    }
    most = std::max(most, lacking);
  }
  return most * (exchange.sharding.largestLocalElements() / dist::largestLocalSize(layout, size));
}

Halos::Halos(Operation* op, const nn::FactorRule& rule)
    : Halos(llvm::map_to_vector(tensorsOf(op), dist::shardingOf), rule) {}

Halos::Halos(SmallVector<dist::Sharding> shardings, const nn::FactorRule& rule) {
  mesh_ = shardings.back().mesh;
  for (const nn::FactorRule::Window& window : rule.windows)
    plan(windows_.emplace_back(Window{window}), shardings);
}

void Halos::plan(Window& window, SmallVectorImpl<dist::Sharding>& shardings) {
  const nn::FactorRule::Window& global = window.global;
  SmallVector<nn::FactorRule::Window::Side> sides{global.wide};
  llvm::append_range(sides, global.narrow);
  // The result's blocks say what each rank does; if it has no side, a narrow operand's do.
  const auto* anchor =
      llvm::find_if(sides, [&](const auto& side) { return side.tensor + 1 == shardings.size(); });
  if (anchor == sides.end()) anchor = &sides[1];
  const dist::DimLayout layout = shardings[anchor->tensor].dims[anchor->dim];
  if (layout.empty()) return;
  window.axes = layout[0];
  for (const auto& side : sides) {
    dist::Sharding& sharding = shardings[side.tensor];
    const int64_t size = sharding.shape[side.dim];
    SmallVector<Span>& spans = window.spans.emplace_back(spansOf(layout[0]));
    if (&side == anchor) continue;
    for (Span& span : spans) {
      if (&side == sides.begin()) span = wideSpan(global, *anchor, span, size);
      if (anchor == sides.begin()) span = narrowSpan(global, side, span, size);
    }
    fetches_.push_back({side.tensor, {sharding, side.dim, spans}});
    // The next window sees the pieces with their halos, side by side.
    dist::Factor& factor = sharding.dims[side.dim][0];
    factor.size = 0;
    for (auto [block, span] : llvm::zip_equal(factor.blocks, spans)) {
      block = span.end - span.begin;
      factor.size += block;
    }
    sharding.shape[side.dim] = factor.size;
    if (factor.size == 0) sharding.dims[side.dim].clear();
  }
}

SmallVector<nn::FactorRule::Window> Halos::windowsAt(ArrayRef<int64_t> coordinates) const {
  return llvm::map_to_vector(windows_, [&](const Window& window) {
    nn::FactorRule::Window local = window.global;
    if (window.spans.empty()) return local;
    const int64_t block = dist::blockIndex(mesh_.getSizes(), window.axes, coordinates);
    const Span wide = window.spans[0][block];
    for (auto [side, spans] : llvm::zip_equal(local.narrow, llvm::drop_begin(window.spans))) {
      const Span narrow = spans[block];
      const bool isEmpty = narrow.begin == narrow.end || wide.begin == wide.end;
      side.offset = isEmpty ? 0 : side.offset + (narrow.begin * local.stride) - wide.begin;
    }
    return local;
  });
}

}  // namespace meshwright
