#include "tests/passes/reshard/shardings.h"

#include "mlir/AsmParser/AsmParser.h"

namespace meshwright {
namespace {

using dist::Sharding;

MLIRContext& context() {
  static MLIRContext shared(MLIRContext::Threading::DISABLED);
  shared.loadDialect<dist::DistDialect>();
  return shared;
}

/// Each axis from `axis` on is unused, partial, or at any place on any dimension.
void addPlain(Sharding sharding, int axis, std::vector<Sharding>& all) {
  const ArrayRef<int64_t> mesh = sharding.mesh.getSizes();
  if (axis == std::ssize(mesh)) return all.push_back(std::move(sharding));
  addPlain(sharding, axis + 1, all);
  dist::Axes partial = sharding.partial;
  partial.push_back(axis);
  addPlain(sharding.withPartial(partial, nn::Reduction::Sum), axis + 1, all);
  for (const size_t dim : llvm::seq(sharding.dims.size())) {
    const dist::Axes present = dist::axesOf(sharding.dims[dim]);
    for (const int64_t place : llvm::seq(std::ssize(present) + 1)) {
      dist::Axes axes = present;
      axes.insert(axes.begin() + place, axis);
      Sharding split = sharding;
      split.dims[dim] = dist::defaultLayout(mesh, sharding.shape[dim], axes);
      addPlain(split, axis + 1, all);
    }
  }
}

/// The mesh has an axis x of 2, and the matrix a multiple of 6 columns.
std::vector<Sharding> shardingsOn(StringRef mesh, ArrayRef<int64_t> shape) {
  std::vector<Sharding> all;
  addPlain(parseSharding(mesh, "[]", shape), 0, all);
  std::vector<std::string> specs{llvm::formatv("[x{{0, {0}}]", shape[0]),
                                 llvm::formatv("[x{{{0}, 1}]", shape[0] - 1),
                                 llvm::formatv("[_, (3, {0}:x)]", shape[1] / 3),
                                 llvm::formatv("[_, (2, {0}:x)]", shape[1] / 2),
                                 "[], partial avg x",
                                 "[], partial max x"};
  if (mesh.contains("y=")) {
    specs.push_back(llvm::formatv("[_, (3:y, {0}:x)]", shape[1] / 3));
    specs.insert(specs.end(), {"[y], partial prod x", "[], partial avg x*y"});
  }
  for (const std::string& spec : specs) all.push_back(parseSharding(mesh, spec, shape));
  return all;
}

bool holds(const Sharding& sharding, ArrayRef<int64_t> coordinates, int64_t element) {
  for (auto [layout, size] : llvm::reverse(llvm::zip_equal(sharding.dims, sharding.shape))) {
    int64_t index = element % size;
    element /= size;
    for (const dist::Factor& factor : llvm::reverse(layout)) {
      int64_t digit = index % factor.size;
      index /= factor.size;
      if (factor.axes.empty()) continue;
      int64_t block = 0;
      while (digit >= factor.blocks[block]) digit -= factor.blocks[block++];
      if (block != dist::blockIndex(sharding.mesh.getSizes(), factor, coordinates)) return false;
    }
  }
  return true;
}

}  // namespace

Sharding parseSharding(StringRef mesh, StringRef spec, ArrayRef<int64_t> shape) {
  const std::string text = llvm::formatv("#dist.sharding<#dist.mesh<{0}>, {1}>", mesh, spec);
  return Sharding::from(cast<dist::ShardingAttr>(parseAttribute(text, &context())), shape);
}

std::string textOf(const Sharding& sharding) {
  return llvm::formatv("{0} of {1}", Attribute(sharding.attr()), listText(sharding.shape));
}

void forEachPair(int stride, function_ref<void(const Sharding&, const Sharding&)> visit) {
  const std::vector<std::pair<StringRef, StringRef>> meshes{
      {"x=2", "x=2"},
      {"x=2, y=2", "x=2, y=2"},
      {"x=2, y=3, ranks [4, 2, 0, 5, 1, 3]", "x=2, y=3, ranks [4, 2, 0, 5, 1, 3]"},
      {"x=2, y=2, z=2", "x=2, y=2, z=2"},
      {"x=2, y=2", "x=2, y=2, ranks [3, 1, 0, 2]"},
      {"x=2, y=2", "x=2, y=3, ranks [2, 3, 4, 5, 6, 7]"},
      {"x=2, y=2", "x=2, ranks [3, 1]"},
      {"x=2, ranks [7, 6]", "x=2, y=3"}};
  for (const Shape& shape : {Shape{8, 24}, Shape{5, 6}}) {
    for (auto [source, target] : meshes) {
      const std::vector<Sharding> targets = shardingsOn(target, shape);
      for (int count = 0; const Sharding& from : shardingsOn(source, shape)) {
        for (const Sharding& to : targets) {
          if (!source.contains("z=") || count++ % stride == 0) visit(from, to);
        }
      }
    }
  }
}

std::set<int64_t> elementsAt(const Sharding& sharding, int64_t rank) {
  std::set<int64_t> elements;
  const std::optional<Shape> coordinates = sharding.mesh.getCoordinatesOf(rank);
  if (!coordinates) return elements;
  const int64_t count = elementsIn(sharding.shape);
  const int64_t addend =
      dist::blockIndex(sharding.mesh.getSizes(), {1, sharding.partial}, *coordinates);
  for (const int64_t element : llvm::seq(count)) {
    if (holds(sharding, *coordinates, element)) elements.insert((addend * count) + element);
  }
  return elements;
}

int64_t lackingAt(const Sharding& from, const Sharding& to, int64_t rank) {
  const std::set<int64_t> held = elementsAt(from, rank);
  return llvm::count_if(elementsAt(to, rank), [&](int64_t each) { return !held.contains(each); });
}

}  // namespace meshwright
