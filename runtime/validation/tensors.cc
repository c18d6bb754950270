// Checks meshes, tensors and their layouts.
#include <algorithm>
#include <map>
#include <set>

#include "runtime/io/input_limits.h"
#include "runtime/program/data_type.h"
#include "runtime/program/roles.h"
#include "runtime/support/limits.h"
#include "runtime/support/status_macros.h"
#include "runtime/validation/checks.h"

namespace meshwright::validation {
namespace {

using program::Tensor;

bool isHalf(program::DataType type) { return type == program::F16 || type == program::BF16; }

absl::Status checkMesh(const program::Mesh& mesh, int worldSize) {
  std::vector<bool> seen(worldSize);
  MW_RETURN_IF_ERROR(claimRanks(mesh.ranks(), seen));
  std::vector<int64_t> sizes;
  for (const program::Mesh::Axis& axis : mesh.axes()) sizes.push_back(axis.size());
  if (checkedByteSize(1, sizes) != mesh.ranks_size()) {
    return invalidInput("its axes are ", formatShape(sizes), " but it has ", mesh.ranks_size(),
                        " ranks");
  }
  return absl::OkStatus();
}

// Returns how many coordinates the axes have together.
absl::StatusOr<int64_t> claimAxes(const program::Mesh& mesh, std::span<const int32_t> axes,
                                  std::set<int>& usedAxes) {
  int64_t coordinates = 1;
  for (int axis : axes) {
    MW_RETURN_IF_ERROR(checkIndex("mesh axis", axis, mesh.axes_size()));
    if (!usedAxes.insert(axis).second) {
      return invalidInput("it is split twice over the axis '", mesh.axes(axis).name(), "'");
    }
    coordinates *= mesh.axes(axis).size();
  }
  return coordinates;
}

absl::Status checkFactor(const program::Mesh& mesh, const program::DimLayout::Factor& factor,
                         std::set<int>& usedAxes) {
  if (factor.axes().empty()) return absl::OkStatus();
  MW_ASSIGN_OR_RETURN(const int64_t coordinates, claimAxes(mesh, factor.axes(), usedAxes));
  bool fits = factor.blocks_size() == coordinates && factor.size() >= 0;
  int64_t left = factor.size();
  for (int64_t block : factor.blocks()) {
    fits = fits && block >= 0 && block <= left;
    if (fits) left -= block;
  }
  if (fits && left == 0) return absl::OkStatus();
  return invalidInput("the blocks ", formatShape(factor.blocks()), " do not cut a factor of ",
                      factor.size(), " into ", coordinates);
}

absl::Status checkFlat(const program::Mesh& mesh, const Tensor& tensor, std::set<int>& usedAxes) {
  if (!isState(tensor.role())) return invalidInput("only state can be flat");
  const Tensor::Flat& flat = tensor.flat();
  MW_ASSIGN_OR_RETURN(const int64_t coordinates, claimAxes(mesh, flat.axes(), usedAxes));
  if (flat.cuts_size() != coordinates + 1 || flat.cuts(0) != 0 ||
      !std::ranges::is_sorted(flat.cuts()) ||
      std::cmp_greater(*flat.cuts().rbegin(), kMostArenaBytes)) {
    return invalidInput("the cuts ", formatShape(flat.cuts()), " do not cut a bucket into ",
                        coordinates);
  }
  if (flat.position() >= 0 && flat.position() <= *flat.cuts().rbegin()) return absl::OkStatus();
  return invalidInput("its position ", flat.position(), " is outside its bucket");
}

// No rank holds more ranges of a dimension, whose factors make up its size, than this.
int64_t mostRangesOf(const program::DimLayout& layout) {
  int64_t ranges = 1;
  int64_t digits = 1;  // The most values that a rank holds of the factors so far.
  for (const program::DimLayout::Factor& factor : layout.factors()) {
    const bool isWhole = factor.axes().empty();
    if (!isWhole) ranges = digits;
    digits *= isWhole ? factor.size() : std::ranges::max(factor.blocks());
  }
  return ranges;
}

absl::Status checkLayout(const program::Mesh& mesh, const Tensor& tensor) {
  if (tensor.layout_size() != tensor.shape_size()) {
    return invalidInput("it has ", tensor.layout_size(), " layouts for ", tensor.shape_size(),
                        " dimensions");
  }
  std::set<int> usedAxes;
  for (int dim = 0; dim < tensor.shape_size(); ++dim) {
    std::vector<int64_t> sizes;
    for (const program::DimLayout::Factor& factor : tensor.layout(dim).factors()) {
      MW_RETURN_IF_ERROR(checkFactor(mesh, factor, usedAxes));
      sizes.push_back(factor.size());
    }
    if (!sizes.empty() && checkedByteSize(1, sizes) != tensor.shape(dim)) {
      return invalidInput("dimension ", dim, " of ", tensor.shape(dim), " has the factors ",
                          formatShape(sizes));
    }
    MW_RETURN_IF_ERROR(checkCount("factors in a dimension", std::ssize(sizes), kMostDimensions));
    MW_RETURN_IF_ERROR(checkCount("separate ranges of a dimension on one rank",
                                  mostRangesOf(tensor.layout(dim)), kMostRangesPerDimension));
  }
  return tensor.has_flat() ? checkFlat(mesh, tensor, usedAxes) : absl::OkStatus();
}

absl::Status checkTensor(const program::Program& program, const Tensor& tensor) {
  if (tensor.role() == Tensor::ROLE_UNSPECIFIED || !Tensor::Role_IsValid(tensor.role())) {
    return invalidInput("its role ", tensor.role(), " is unknown");
  }
  if (!Tensor::Initializer_IsValid(tensor.initializer())) {
    return invalidInput("its initializer ", tensor.initializer(), " is unknown");
  }
  const int64_t width = byteWidth(tensor.type());
  if (width == 0) return invalidInput("its type ", tensor.type(), " is unknown");
  const bool isRounded = isHalf(tensor.type()) && tensor.element().size() == sizeof(float);
  if (tensor.initializer() == Tensor::FILLED && std::ssize(tensor.element()) != width &&
      !isRounded) {
    return invalidInput("it is filled with an element of ", tensor.element().size(), " bytes, not ",
                        width);
  }
  if ((tensor.initializer() == Tensor::UNIFORM || tensor.initializer() == Tensor::NORMAL) &&
      !isFloatingPoint(tensor.type())) {
    return invalidInput("it is ", dataTypeName(tensor.type()), ", which cannot be drawn at random");
  }
  MW_RETURN_IF_ERROR(checkShapeLimits(width, tensor.shape()));
  if (tensor.role() == Tensor::METRIC &&
      (!isFloatingPoint(tensor.type()) || !tensor.shape().empty())) {
    return invalidInput("a metric must be a float scalar, but it is ", dataTypeName(tensor.type()),
                        " ", formatShape(tensor.shape()));
  }
  MW_RETURN_IF_ERROR(checkIndex("mesh", tensor.mesh(), program.meshes_size()));
  return checkLayout(program.meshes(tensor.mesh()), tensor);
}

absl::Status checkMasters(const program::Program& program) {
  std::map<std::string_view, const Tensor*> unmastered;
  for (const Tensor& tensor : program.tensors()) {
    if (tensor.role() == Tensor::PARAMETER && isHalf(tensor.type())) {
      unmastered[tensor.name()] = &tensor;
    }
  }
  for (const Tensor& tensor : program.tensors()) {
    if (tensor.master_of().empty()) continue;
    const auto parameter = unmastered.extract(tensor.master_of());
    if (parameter.empty() || tensor.role() != Tensor::OPTIMIZER_STATE ||
        tensor.type() != program::F32 ||
        !std::ranges::equal(tensor.shape(), parameter.mapped()->shape())) {
      return invalidInput(prefixFor(tensor), "it is not the one float32 master of a 16-bit ",
                          "parameter '", tensor.master_of(), "' of its shape");
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status checkMeshesAndTensors(const program::Program& program) {
  for (int index = 0; const program::Mesh& mesh : program.meshes()) {
    MW_RETURN_IF_ERROR(
        withPrefix(checkMesh(mesh, program.world_size()), absl::StrCat("mesh ", index++, ": ")));
  }
  std::set<std::pair<Tensor::Role, std::string_view>> names;
  for (const Tensor& tensor : program.tensors()) {
    MW_RETURN_IF_ERROR(withPrefix(checkTensor(program, tensor), prefixFor(tensor)));
    const Tensor::Role scope = isState(tensor.role()) ? Tensor::PARAMETER : tensor.role();
    if (!names.emplace(scope, tensor.name()).second) {
      return invalidInput("two tensors are named '", tensor.name(), "'");
    }
  }
  return checkMasters(program);
}

}  // namespace meshwright::validation
