// Checks the tensors' places in a class's arena.
#include <algorithm>

#include "runtime/program/data_type.h"
#include "runtime/program/portion.h"
#include "runtime/program/roles.h"
#include "runtime/support/status_macros.h"
#include "runtime/validation/checks.h"

namespace meshwright::validation {
namespace {

using program::Tensor;

// Without listing the indices, of which there may be too many until the size is known to fit.
int64_t heldElements(const program::Mesh& mesh, const Tensor& tensor,
                     std::span<const int64_t> coordinates) {
  if (std::ranges::count(tensor.shape(), 0) > 0) return 0;
  int64_t elements = 1;
  for (int dim = 0; dim < tensor.shape_size(); ++dim) {
    if (tensor.layout(dim).factors().empty()) elements *= tensor.shape(dim);
    for (const program::DimLayout::Factor& factor : tensor.layout(dim).factors()) {
      int64_t block = 0;
      for (int axis : factor.axes()) block = block * mesh.axes(axis).size() + coordinates[axis];
      elements *= factor.axes().empty() ? factor.size() : factor.blocks(static_cast<int>(block));
    }
  }
  return elements;
}

// Ranks of a mesh, with their coordinates.
using Members = std::vector<std::pair<int, std::vector<int64_t>>>;

Members membersOf(const program::Mesh& mesh, const std::vector<bool>& isInClass) {
  Members members;
  std::vector<int64_t> coordinates(mesh.axes_size());
  for (int rank : mesh.ranks()) {
    if (isInClass[rank]) members.emplace_back(rank, coordinates);
    for (int axis = mesh.axes_size() - 1; axis >= 0; --axis) {
      if (++coordinates[axis] < mesh.axes(axis).size()) break;
      coordinates[axis] = 0;
    }
  }
  return members;
}

// `stateBytes` is by rank, and gets this tensor's added.
absl::Status checkPlacement(const program::Program& program, const program::RankClass& rankClass,
                            const Members& members, const Tensor& tensor,
                            const program::RankClass::Placement* placement,
                            std::vector<uint64_t>& stateBytes) {
  const program::Mesh& mesh = program.meshes(tensor.mesh());
  const int64_t width = byteWidth(tensor.type());
  if (placement != nullptr && members.empty()) {
    return checkInArena(rankClass, placement->offset(), 0, width);
  }
  for (const auto& [rank, coordinates] : members) {
    int64_t elements = heldElements(mesh, tensor, coordinates);
    int64_t skipped = 0;
    if (tensor.has_flat()) {
      const Tensor::Flat& flat = tensor.flat();
      if (elements > *flat.cuts().rbegin() - flat.position()) {
        return invalidInput("rank ", rank, "'s block of ", elements, " elements at ",
                            flat.position(), " overruns its bucket of ", *flat.cuts().rbegin());
      }
      const FlatPlace place = flatPlace(mesh, flat, coordinates, elements);
      skipped = place.offset;
      elements = place.range.length();
    }
    const int64_t bytes = (skipped + elements) * width;
    if (placement != nullptr) {
      MW_RETURN_IF_ERROR(checkInArena(rankClass, placement->offset(), bytes, width));
    } else if (bytes > 0 && tensor.role() != Tensor::INPUT) {
      return invalidInput("rank ", rank, " holds a part of it, but has no place for that");
    }
    if (isState(tensor.role())) stateBytes[rank] += elements * width;
    if (stateBytes[rank] > rankClass.arena_bytes()) {
      return invalidInput("with it, rank ", rank, " has more state than fits in its arena");
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status checkPlacements(const program::Program& program, const program::RankClass& rankClass) {
  std::vector<const program::RankClass::Placement*> placements(program.tensors_size());
  for (const program::RankClass::Placement& placement : rankClass.placements()) {
    MW_RETURN_IF_ERROR(checkIndex("tensor", placement.tensor(), program.tensors_size()));
    if (placements[placement.tensor()] != nullptr) {
      return invalidInput(prefixFor(program.tensors(placement.tensor())), "it is placed twice");
    }
    placements[placement.tensor()] = &placement;
  }
  std::vector<bool> isInClass(program.world_size());
  for (int rank : rankClass.ranks()) isInClass[rank] = true;
  std::vector<uint64_t> stateBytes(program.world_size());
  std::vector<Members> byMesh;
  for (const program::Mesh& mesh : program.meshes()) byMesh.push_back(membersOf(mesh, isInClass));
  for (int index = 0; const Tensor& tensor : program.tensors()) {
    const absl::Status status = checkPlacement(program, rankClass, byMesh[tensor.mesh()], tensor,
                                               placements[index++], stateBytes);
    if (!status.ok()) return withPrefix(status, prefixFor(tensor));
  }
  return absl::OkStatus();
}

}  // namespace meshwright::validation
