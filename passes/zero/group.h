// The ranks among which a parameter's state is divided.
#pragma once

#include "dialects/dist/sharding.h"
#include "passes/zero/zero.pb.h"

namespace meshwright::zero {

/// The plan's `axis` and `group_size`, checked against the model.
struct GroupChoice {
  SmallVector<StringAttr> axes;  // Major first.
  int64_t sizeOfFirst = 0;       // If just so many neighbours along the first axis make a group.

  /// By default the axes are those that split the inputs.
  static FailureOr<GroupChoice> of(ModuleOp module, const plan::Zero& options);
};

class Group {
 public:
  /// Leaves out the axes that the parameter's mesh lacks, and those that split it already.
  Group(const GroupChoice& choice, const dist::Sharding& parameter);

  int64_t size() const { return dist::extentOf(mesh_.getSizes(), axes_); }
  /// The parameter's mesh, with an axis divided in two if a group is only a part of it.
  dist::MeshAttr mesh() const { return mesh_; }

  /// The same layout of a tensor, in terms of `mesh()`.
  dist::Sharding translate(dist::Sharding sharding) const;
  /// That of a bucket of `length` for tensors which lie like `member`.
  dist::Sharding whole(const dist::Sharding& member, int64_t length) const;
  /// The same bucket, not partial, and cut into `blocks` for the group's ranks.
  dist::Sharding cut(const dist::Sharding& member, ArrayRef<int64_t> blocks) const;

 private:
  dist::MeshAttr mesh_;
  dist::Axes axes_;
  std::optional<int> divided_;
};

/// The mesh that a group's was made from. Any other stays as it is.
dist::MeshAttr undivided(dist::MeshAttr mesh);

}  // namespace meshwright::zero
