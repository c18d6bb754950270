#include "passes/zero/group.h"

#include "llvm/ADT/StringExtras.h"
#include "passes/model.h"
#include "passes/pipeline/options.h"
#include "passes/zero/options.h"

namespace meshwright::zero {
namespace {

using dist::Sharding;

constexpr StringLiteral kCopies = "_copies";

/// The axes over which the inputs are split, or the gradients partial sums.
SmallVector<StringAttr> dataParallelAxes(Block& body) {
  SetVector<StringAttr> names;
  const auto add = [&](const Sharding& sharding, const dist::Axes& axes) {
    for (const int axis : axes) names.insert(sharding.mesh.getNames()[axis]);
  };
  for (nn::InputOp input : body.getOps<nn::InputOp>()) {
    add(dist::shardingOf(input), dist::shardingOf(input).splitAxes());
  }
  if (!names.empty()) return llvm::to_vector(names);
  for (nn::GradientOp gradient : body.getOps<nn::GradientOp>()) {
    add(dist::shardingOf(gradient.getValue()), dist::shardingOf(gradient.getValue()).partial);
  }
  return llvm::to_vector(names);
}

}  // namespace

FailureOr<GroupChoice> GroupChoice::of(ModuleOp module, const plan::Zero& options) {
  const auto error = [&] { return emitError(placeOfZero(module)); };
  const SmallVector<dist::MeshAttr> meshes = meshesOf(module);
  const FailureOr<plan::Pipeline> pipeline = pipelineOf(module);
  if (meshes.empty() || failed(pipeline)) return failure();
  GroupChoice choice;
  if (!options.has_axis()) {
    choice.axes = dataParallelAxes(*modelBody(module));
    if (choice.axes.empty() && rankCountOf(module) > 1) {
      return error() << "no input is split, so zero needs to be told its axis; add one of the "
                     << "mesh \"" << meshes[0].getText() << "\", as in axis: \"dp\"";
    }
  } else {
    for (const StringRef name : llvm::split(options.axis(), '*')) {
      choice.axes.push_back(StringAttr::get(module.getContext(), name.trim()));
    }
  }
  Shape sizes;
  for (const StringAttr name : choice.axes) {
    const auto* mesh = llvm::find_if(meshes, [&](auto each) { return each.findAxis(name); });
    if (mesh == meshes.end()) {
      return error() << "zero's axis is " << name << ", but the mesh is \"" << meshes[0].getText()
                     << "\"; name one of its axes, or several as in \"dp*cp\"";
    }
    if (pipeline->has_axis() && name == pipeline->axis()) {
      return error() << "zero's axis " << name << " is the pipeline's, along which ranks hold "
                     << "different parameters; name the data-parallel axis";
    }
    if (llvm::count(choice.axes, name) > 1) return error() << "zero names " << name << " twice";
    sizes.push_back(mesh->getSizes()[mesh->findAxis(name).value()]);
  }
  if (!options.has_group_size()) return choice;

  int64_t left = options.group_size();
  size_t first = sizes.size();
  for (; first > 0 && left % sizes[first - 1] == 0; --first) left /= sizes[first - 1];
  if (left > 1 && (first == 0 || sizes[first - 1] % left != 0)) {
    return error() << "zero's group_size " << options.group_size() << " does not divide axes of "
                   << "sizes " << listText(sizes) << "; choose one that does";
  }
  if (left > 1) --first;
  choice.axes.erase(choice.axes.begin(), choice.axes.begin() + first);
  choice.sizeOfFirst = left > 1 ? left : 0;
  return choice;
}

Group::Group(const GroupChoice& choice, const Sharding& parameter) : mesh_(parameter.mesh) {
  for (const StringAttr name : choice.axes) {
    const std::optional<int> axis = parameter.mesh.findAxis(name);
    if (!axis || parameter.splitsOver(*axis)) continue;
    const int64_t size = parameter.mesh.getSizes()[*axis];
    if (name == choice.axes[0] && choice.sizeOfFirst > 0 && size > choice.sizeOfFirst &&
        size % choice.sizeOfFirst == 0) {
      divided_ = axis;
    }
    if (size > 1) axes_.push_back(*axis);
  }
  if (!divided_) return;
  auto names = llvm::to_vector(mesh_.getNames());
  Shape sizes(mesh_.getSizes());
  std::string copies = names[*divided_].str() + kCopies.str();
  while (llvm::is_contained(names, copies)) copies += "_";
  names.insert(names.begin() + *divided_, StringAttr::get(mesh_.getContext(), copies));
  sizes[*divided_] /= choice.sizeOfFirst;
  sizes.insert(sizes.begin() + *divided_ + 1, choice.sizeOfFirst);
  mesh_ = dist::MeshAttr::get(mesh_.getContext(), names, sizes, mesh_.getRanks());
  for (int& axis : axes_) axis += axis >= *divided_ ? 1 : 0;
}

Sharding Group::translate(Sharding sharding) const {
  if (!divided_) return sharding;
  const bool isPartial = sharding.isPartialOver(*divided_);
  const auto shift = [&](dist::Axes& axes) {
    for (int& axis : axes) axis += axis >= *divided_ ? 1 : 0;
  };
  for (dist::DimLayout& layout : sharding.dims) {
    for (dist::Factor& factor : layout) shift(factor.axes);
  }
  shift(sharding.partial);
  if (isPartial) sharding.partial.push_back(*divided_);
  sharding.mesh = mesh_;
  return sharding.withPartial(sharding.partial, sharding.reduction);
}

Sharding Group::whole(const Sharding& member, int64_t length) const {
  const Sharding own = translate(member);
  const int64_t rows = dist::extentOf(mesh_.getSizes(), own.splitAxes());
  Sharding bucket = Sharding::replicated(mesh_, {rows, length});
  if (rows > 1) bucket.dims[0] = dist::defaultLayout(mesh_.getSizes(), rows, own.splitAxes());
  return bucket.withPartial(own.partial, own.reduction);
}

Sharding Group::cut(const Sharding& member, ArrayRef<int64_t> blocks) const {
  const int64_t length = sumOf(blocks);
  Sharding bucket = whole(member, length).reduced();
  const dist::Factor factor{length, axes_, {blocks.begin(), blocks.end()}};
  bucket.dims[1] = dist::canonicalLayout(mesh_.getSizes(), factor);
  return bucket;
}

dist::MeshAttr undivided(dist::MeshAttr mesh) {
  for (const size_t axis : llvm::seq<size_t>(1, std::max<size_t>(mesh.getNames().size(), 1))) {
    StringRef outer = mesh.getNames()[axis - 1];
    if (!outer.consume_front(mesh.getNames()[axis]) || outer.rtrim('_') != kCopies) continue;
    auto names = llvm::to_vector(mesh.getNames());
    Shape sizes(mesh.getSizes());
    sizes[axis] *= sizes[axis - 1];
    names.erase(names.begin() + axis - 1);
    sizes.erase(sizes.begin() + axis - 1);
    return dist::MeshAttr::get(mesh.getContext(), names, sizes, mesh.getRanks());
  }
  return mesh;
}

}  // namespace meshwright::zero
