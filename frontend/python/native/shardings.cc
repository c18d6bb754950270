// Shardings while tracing, and the regions of dist.local_map.
#include "frontend/plan/apply.h"
#include "frontend/python/native/graph.h"
#include "mlir/AsmParser/AsmParser.h"
#include "mlir/IR/Verifier.h"
#include "passes/local_map/placements.h"
#include "passes/sharding/infer.h"
#include "runtime/program/layout.h"

namespace meshwright::python {
namespace {

template <typename Attr>
Attr parse(Location place, const std::string& text) {
  std::string complaint = "cannot read " + text;
  Attr parsed;
  {
    const ScopedDiagnosticHandler capture(
        place.getContext(), [&](Diagnostic& diagnostic) { complaint = diagnostic.str(); });
    parsed = dyn_cast_if_present<Attr>(parseAttribute(text, place.getContext()));
  }
  if (!parsed) emitError(place, complaint);
  return parsed;
}

nb::tuple describe(const dist::Sharding& sharding) {
  const dist::MeshAttr mesh = sharding.mesh;
  nb::list names;
  for (const StringAttr name : mesh.getNames()) names.append(name.str());
  Sizes ranks;
  std::vector<Sizes> localShapes;
  for (const int64_t position : llvm::seq(mesh.getRankCount())) {
    ranks.push_back(mesh.getRankAt(position));
    localShapes.push_back(ArrayRef(sharding.localShape(mesh.getCoordinatesAt(position))).vec());
  }
  nb::list dims;
  for (const dist::DimLayout& layout : sharding.dims) {
    nb::list factors;
    for (const dist::Factor& factor : layout)
      factors.append(nb::make_tuple(factor.size, factor.axes));
    dims.append(factors);
  }
  return nb::make_tuple(names, mesh.getSizes().vec(), ranks, dims, sharding.partial,
                        nn::stringifyReduction(sharding.reduction).str(), localShapes);
}

/// Each dimension's [begin, end) ranges, or nothing if the mesh lacks the rank.
std::optional<std::vector<std::vector<Sizes>>> heldBlock(const dist::Sharding& sharding, int rank) {
  program::Mesh mesh;
  for (const int64_t size : sharding.mesh.getSizes()) mesh.add_axes()->set_size(size);
  for (const int64_t position : llvm::seq(sharding.mesh.getRankCount())) {
    mesh.add_ranks(static_cast<int32_t>(sharding.mesh.getRankAt(position)));
  }
  if (!meshCoordinates(mesh, rank)) return std::nullopt;
  std::vector<std::vector<Sizes>> block;
  for (auto [factors, size] : llvm::zip_equal(sharding.dims, sharding.shape)) {
    program::DimLayout layout;
    for (const dist::Factor& factor : factors) {
      program::DimLayout::Factor& added = *layout.add_factors();
      added.set_size(factor.size);
      added.mutable_axes()->Assign(factor.axes.begin(), factor.axes.end());
      added.mutable_blocks()->Assign(factor.blocks.begin(), factor.blocks.end());
    }
    std::vector<Sizes>& pairs = block.emplace_back();
    for (auto [begin, end] : heldRanges(mesh, layout, size, rank)) pairs.push_back({begin, end});
  }
  return block;
}

dist::Sharding readSharding(Graph& graph, const Place& place, const std::string& text,
                            const Sizes& shape) {
  const dist::ShardingAttr attr = parseSharding(place.location, text, ArrayRef(shape));
  graph.require(success(attr != nullptr));
  return dist::Sharding::from(attr, shape);
}

/// Returns false, and changes nothing, if the source has another sharding already.
bool annotate(Graph& graph, const Place& place, Value source, const std::string& text) {
  const dist::ShardingAttr sharding = parseSharding(place.location, text, shapeOf(source));
  graph.require(success(sharding != nullptr));
  const dist::ShardingAttr earlier = dist::shardingAttrOf(source);
  if (earlier) {
    return dist::Sharding::from(earlier, shapeOf(source)) ==
           dist::Sharding::from(sharding, shapeOf(source));
  }
  dist::setSharding(source, sharding);
  source.getDefiningOp()->setLoc(place.location);
  return true;
}

/// What the plan says of the sources must count before the trace is over.
void foreseePlan(Graph& graph) {
  graph.require(applyShardingsToSources(graph.module(), graph.main(), graph.plan()));
}

nb::tuple infer(Graph& graph, Value value) {
  foreseePlan(graph);
  return describe(graph.require(inferShardings(value, graph.main(), graph.main().end())).front());
}

/// A dist.local_map that has no results yet.
struct OpenRegion {
  dist::LocalMapOp op;
  std::vector<int> bodyOfPosition;
};

/// An empty text in `declared` takes what the model gives the input.
OpenRegion open(Graph& graph, const Place& place, const std::string& meshText,
                const std::vector<Value>& inputs, const std::vector<std::string>& declared,
                bool reshard) {
  foreseePlan(graph);
  const dist::MeshAttr mesh = parseMesh(place.location, meshText);
  graph.require(success(mesh != nullptr));
  SmallVector<dist::ShardingAttr> wanted;
  for (auto [text, input] : llvm::zip_equal(declared, inputs)) {
    wanted.push_back(text.empty() ? nullptr : parseSharding(place.location, text, shapeOf(input)));
    graph.require(success(text.empty() || wanted.back()));
  }
  const SmallVector<dist::Sharding> shardings = graph.require(resolveInputShardings(
      place.location, mesh, inputs, wanted, reshard, graph.main(), graph.main().end()));

  OpenRegion region;
  SmallVector<SmallVector<Type>> signatures;
  for (const int64_t position : llvm::seq(mesh.getRankCount())) {
    SmallVector<Type> types;
    for (auto [sharding, input] : llvm::zip_equal(shardings, inputs)) {
      types.push_back(typeOf(input).clone(sharding.localShape(mesh.getCoordinatesAt(position))));
    }
    region.bodyOfPosition.push_back(llvm::find(signatures, types) - signatures.begin());
    if (!llvm::is_contained(signatures, types)) signatures.push_back(types);
  }
  nn::Builder builder(place.location, &graph.main(), graph.main().end());
  const auto pinned = llvm::map_to_vector(
      shardings, [](const dist::Sharding& sharding) -> Attribute { return sharding.attr(); });
  // Until the results are known, this tells the ops inside which mesh they are on.
  const Attribute placeholder = dist::Sharding::replicated(mesh, {}).attr();
  region.op = builder.create<dist::LocalMapOp>(TypeRange(), inputs, builder.getArrayAttr(pinned),
                                               builder.getArrayAttr(placeholder),
                                               /*reshard_inputs=*/true, signatures.size());
  for (auto [body, types] : llvm::zip_equal(region.op.getBodies(), signatures)) {
    body.emplaceBlock().addArguments(types, SmallVector<Location>(types.size(), place.location));
  }
  return region;
}

/// `pieces` has a list of results for each body.
std::vector<Value> close(Graph& graph, OpenRegion& region,
                         const std::vector<std::vector<Value>>& pieces,
                         const std::vector<std::string>& declared) {
  nn::Builder builder(region.op.getLoc(), &graph.main(), graph.main().end());
  SmallVector<Type> types;
  SmallVector<Attribute> shardings;
  for (const size_t index : llvm::seq(declared.size())) {
    const auto shapes = llvm::map_to_vector(
        region.bodyOfPosition, [&](int body) { return Shape(shapeOf(pieces.at(body).at(index))); });
    const dist::ShardingAttr attr = parseSharding(builder.getLoc(), declared[index], std::nullopt);
    graph.require(success(attr != nullptr));
    const dist::Sharding whole = graph.require(assemblePieces(builder.getLoc(), attr, shapes));
    types.push_back(typeOf(pieces[0][index]).clone(whole.shape));
    shardings.push_back(whole.attr());
  }
  auto op = builder.create<dist::LocalMapOp>(
      types, region.op.getInputs(), region.op.getInShardingsAttr(), builder.getArrayAttr(shardings),
      /*reshard_inputs=*/true, pieces.size());
  for (auto [body, traced, results] :
       llvm::zip_equal(op.getBodies(), region.op.getBodies(), pieces)) {
    body.takeBody(traced);
    OpBuilder::atBlockEnd(&body.front()).create<dist::YieldOp>(builder.getLoc(), results);
  }
  std::exchange(region.op, op).erase();
  graph.require(verify(op));
  return {op.result_begin(), op.result_end()};
}

}  // namespace

dist::ShardingAttr parseSharding(Location place, const std::string& text,
                                 std::optional<ArrayRef<int64_t>> shape) {
  const auto sharding = parse<dist::ShardingAttr>(place, text);
  if (!sharding || !shape) return sharding;
  return succeeded(sharding.verifyFor(*shape, [&] { return emitError(place); })) ? sharding
                                                                                 : nullptr;
}

dist::MeshAttr parseMesh(Location place, const std::string& text) {
  return parse<dist::MeshAttr>(place, text);
}

void bindShardings(nb::module_& module, nb::class_<Graph>& graph) {
  module.def("default_blocks", dist::defaultBlocks);
  nb::class_<OpenRegion>(module, "Region")
      .def_ro("body_of_position", &OpenRegion::bodyOfPosition)
      .def("body",
           [](OpenRegion& self, int index) { return Body{&self.op->getRegion(index).front()}; })
      .def("discard", [](OpenRegion& self) { self.op.erase(); });
  graph.def("annotate", annotate)
      .def("infer", infer)
      .def("describe",
           [](Graph& self, const Place& place, const std::string& text, const Sizes& shape) {
             return describe(readSharding(self, place, text, shape));
           })
      .def("held_block",
           [](Graph& self, const Place& place, const std::string& text, const Sizes& shape,
              int rank) { return heldBlock(readSharding(self, place, text, shape), rank); })
      .def("open_region", open)
      .def("close_region", close);
}

}  // namespace meshwright::python
