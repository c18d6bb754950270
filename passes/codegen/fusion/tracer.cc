#include "passes/codegen/fusion/tracer.h"

#include "dialects/nn/precision.h"
#include "passes/codegen/aliases.h"
#include "passes/codegen/fusion/stage_element.h"
#include "passes/codegen/fusion/stages.h"

namespace meshwright {

using nn::Index;
using nn::Lanes;

detail::TracerScratch::TracerScratch(MLIRContext* context)
    : scratchBuilder(UnknownLoc::get(context), context) {
  scratchBuilder.setInsertionPointToEnd(&block);
}

Lanes Tracer::unknown(Type type) {
  if (nn::isHalf(type)) type = scratchBuilder.getF32Type();
  return {*this, block.addArgument(type, scratchBuilder.getLoc())};
}

bool Tracer::isStored(Value tensor) { return meshwright::isStored(tensor); }

Lanes Tracer::opaqueElement(Value tensor, const Index& flat) {
  reads_.push_back({tensor, flat, false});
  return unknown(typeOf(tensor).getElementType());
}

Lanes Tracer::load(Value tensor, const Index& flat, Lanes /*predicate*/) {
  const Alias alias = resolveAlias(tensor, meshwright::isStored);
  reads_.push_back({alias.base, flat + alias.offset, true});
  return unknown(typeOf(tensor).getElementType());
}

Lanes Tracer::valueOf(const Index& /*index*/) { return unknown(scratchBuilder.getI64Type()); }

Lanes Tracer::checkIndex(Operation* op, Lanes index, int64_t bound) {
  checks_[op] = bound;
  return unknown(index.elementType());
}

Tracer::Carried Tracer::repeat(int64_t count, Carried initial, Body body) {
  // As data, because only a kernel's own loops can be split.
  return body(space().data(unknown(scratchBuilder.getI64Type()).value(), count),
              std::move(initial));
}

SmallVector<Shape> refineLoops(MLIRContext* context, ArrayRef<int64_t> extents, LoopBody body) {
  auto nests = llvm::map_to_vector(extents, [](int64_t extent) { return Shape{extent}; });
  while (true) {
    Tracer tracer(context);
    SmallVector<Index> indices;
    for (const Shape& nest : nests) {
      Index& flat = indices.emplace_back();
      for (const int64_t extent : nest) flat = (flat * extent) + tracer.space().loop(extent);
    }
    body(tracer, indices);
    const std::optional<nn::IndexSpace::Split> split = tracer.space().wantedSplit();
    if (!split) return nests;
    // The loops are the first atoms, in order.
    Shape* nest = nests.begin();
    int64_t position = split->atom;
    for (; position >= std::ssize(*nest); ++nest) position -= std::ssize(*nest);
    (*nest)[position] /= split->innerExtent;
    nest->insert(nest->begin() + position + 1, split->innerExtent);
  }
}

llvm::MapVector<Operation*, int64_t> indexChecksOf(Value stage) {
  Tracer tracer(stage.getContext());
  if (elementsIn(stage) == 0) return {};
  if (auto scatter = stage.getDefiningOp<nn::ScatterAddOp>()) {
    const ScatterShape shape = ScatterShape::of(scatter);
    shape.target(tracer, scatter, {}, {});
    shape.addend(tracer, scatter, {}, {}, {});
  } else if (auto scan = stage.getDefiningOp<nn::CumsumOp>()) {
    tracer.element(scan.getInput(), {});
  } else {
    stageElement(tracer, stage, 1, {}, {});
  }
  return tracer.checks();
}

}  // namespace meshwright
