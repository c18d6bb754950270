#include "passes/local_map/placements.h"

#include "passes/sharding/annotations.h"
#include "passes/sharding/factor_split.h"
#include "passes/sharding/infer.h"

namespace meshwright {
namespace {

using dist::Sharding;

bool leavesAllOpen(dist::ShardingAttr attr, int64_t rank) {
  if (!attr) return true;
  const dist::Spec& spec = attr.getSpec();
  return rank > 0 && spec.partial.empty() && std::ssize(spec.dims) == rank &&
         llvm::none_of(spec.dims, [](const auto& dim) { return dim.has_value(); });
}

/// `declared`, with its open dimensions as they are in `present` where those axes are free.
Sharding completed(dist::ShardingAttr declared, const Sharding& present) {
  Sharding sharding = Sharding::from(declared, present.shape);
  const Sharding offered = onMesh(present, sharding.mesh);
  for (auto [written, layout, offer] :
       llvm::zip(declared.getSpec().dims, sharding.dims, offered.dims)) {
    const auto isTaken = [&](int axis) {
      return sharding.splitsOver(axis) || sharding.isPartialOver(axis);
    };
    if (!written && llvm::none_of(dist::axesOf(offer), isTaken)) layout = offer;
  }
  return sharding;
}

/// When a reduction happens is the compiler's choice, and what nothing splits may yet be split.
bool agrees(const Sharding& wanted, const Sharding& present, bool isAnnotated) {
  if (isAnnotated) return wanted == present;
  if (wanted.mesh != present.mesh) return present.splitAxes().empty() && wanted.partial.empty();
  return (wanted.partial.empty() || wanted.partial == present.partial) &&
         llvm::all_of(llvm::zip_equal(wanted.dims, present.dims), [](auto layouts) {
           return std::get<1>(layouts).empty() || std::get<0>(layouts) == std::get<1>(layouts);
         });
}

bool isClosed(dist::ShardingAttr attr) {
  return attr && llvm::all_of(attr.getSpec().dims, [](const auto& dim) { return dim.has_value(); });
}

bool isFullyAnnotated(Value value) { return isClosed(dist::shardingAttrOf(value)); }

/// Gives a dimension that is split in the plain way the blocks that the ranks hold.
int64_t measureDim(dist::MeshAttr mesh, dist::DimLayout& factors, ArrayRef<Shape> pieces,
                   size_t dim) {
  if (factors.empty()) return pieces[0][dim];
  dist::Factor& factor = factors[0];
  if (factor.size != dist::Spec::kWholeSize) {
    return elementsIn(llvm::map_to_vector(factors, [](const auto& each) { return each.size; }));
  }
  if (factor.blocks.empty()) {
    factor.blocks.resize(dist::extentOf(mesh.getSizes(), factor.axes));
    for (const int64_t position : llvm::reverse(llvm::seq(mesh.getRankCount()))) {
      const Shape coordinates = mesh.getCoordinatesAt(position);
      factor.blocks[dist::blockIndex(mesh.getSizes(), factor, coordinates)] = pieces[position][dim];
    }
  }
  return sumOf(factor.blocks);
}

}  // namespace

FailureOr<SmallVector<Sharding>> resolveInputShardings(Location place, dist::MeshAttr mesh,
                                                       ValueRange inputs,
                                                       ArrayRef<dist::ShardingAttr> declared,
                                                       bool reshard, Block& body,
                                                       Block::iterator end) {
  FailureOr<SmallVector<Sharding>> shardings = llvm::map_to_vector(inputs, [&](Value input) {
    return isFullyAnnotated(input) ? dist::shardingOf(input)
                                   : Sharding::replicated(mesh, shapeOf(input));
  });
  const bool isDecided = reshard && !declared.empty() && llvm::all_of(declared, isClosed);
  if (!isDecided && !llvm::all_of(inputs, isFullyAnnotated)) {
    shardings = inferShardings(llvm::to_vector(inputs), body, end, mesh);
  }
  if (failed(shardings)) return failure();
  for (auto [position, input, sharding] : llvm::enumerate(inputs, *shardings)) {
    const dist::ShardingAttr asked = declared.empty() ? nullptr : declared[position];
    if (leavesAllOpen(asked, rankOf(input))) {
      if (sharding.mesh != mesh) sharding = onMesh(sharding, mesh);
      continue;
    }
    if (failed(asked.verifyFor(shapeOf(input), [&] { return emitError(place); }))) return failure();
    const Sharding wanted = completed(asked, sharding);
    if (!reshard && !agrees(wanted, sharding, isFullyAnnotated(input))) {
      InFlightDiagnostic error = emitError(place)
                                 << "local_map expects input " << position << " as "
                                 << wanted.attr().describe(mesh) << ", but it is "
                                 << sharding.attr().describe(mesh)
                                 << "; change one of the two, or set reshard_inputs";
      error.attachNote(annotationOf(input.getDefiningOp())) << "the input is made here";
      return error;
    }
    sharding = wanted;
  }
  return shardings;
}

FailureOr<Sharding> assemblePieces(Location place, dist::ShardingAttr declared,
                                   ArrayRef<Shape> pieces) {
  const dist::MeshAttr mesh = declared.getMesh();
  dist::Spec spec = declared.getSpec();
  const auto misfit = [&](size_t position) {
    InFlightDiagnostic error = emitError(place);
    error << "the pieces of a local_map's result do not fit together as " << declared.describe(mesh)
          << ": rank " << mesh.getRankAt(0) << " gives one of shape " << listText(pieces[0]);
    if (position > 0) {
      error << ", and rank " << mesh.getRankAt(static_cast<int64_t>(position)) << " one of shape "
            << listText(pieces[position]);
    }
    error << "; they may differ only along a dimension that the result's placement splits";
    return error;
  };
  for (auto [position, piece] : llvm::enumerate(pieces)) {
    if (piece.size() != pieces[0].size() || piece.size() < spec.dims.size())
      return misfit(position);
  }
  spec.dims.resize(pieces[0].size());
  Shape shape;
  for (auto [dim, factors] : llvm::enumerate(spec.dims)) {
    if (!factors) factors.emplace();
    shape.push_back(measureDim(mesh, *factors, pieces, dim));
  }
  const auto measured = dist::ShardingAttr::get(mesh.getContext(), mesh, spec);
  if (failed(measured.verifyFor(shape, [&] { return emitError(place); }))) return failure();
  Sharding sharding = Sharding::from(measured, shape);
  for (auto [position, piece] : llvm::enumerate(pieces)) {
    if (sharding.localShape(mesh.getCoordinatesAt(static_cast<int64_t>(position))) != piece) {
      return misfit(position);
    }
  }
  return sharding;
}

}  // namespace meshwright
