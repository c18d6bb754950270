// The meshes of a pipeline's stages, and how an op is put on one.
#pragma once

#include "dialects/dist/ops.h"

namespace meshwright::pipeline {

/// The slices of a module's main mesh along the pipeline's axis, without that axis.
class Stages {
 public:
  /// Fails, with an error, if the mesh has no such axis.
  static FailureOr<Stages> along(ModuleOp module, StringRef axis);

  dist::MeshAttr main() const { return main_; }
  ArrayRef<dist::MeshAttr> meshes() const { return meshes_; }

  /// Fails, with an error, unless the annotation of `op` can be read on any stage.
  LogicalResult verifyAnnotation(Operation* op) const;
  /// Has `op` run on `mesh`, which is a stage's or the main one. Its annotation moves along, and a
  /// source that has none gets an open one.
  void place(Operation* op, dist::MeshAttr mesh) const;

 private:
  Stages(dist::MeshAttr main, int axis);

  dist::MeshAttr main_;
  int axis_;
  SmallVector<dist::MeshAttr> meshes_;
};

}  // namespace meshwright::pipeline
