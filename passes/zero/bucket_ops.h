// Builds the ops that put a bucket in the place of its parameters.
#pragma once

#include "passes/zero/buckets.h"
#include "passes/zero/gradient_terms.h"
#include "passes/zero/group.h"

namespace meshwright::zero {

struct Packed {
  nn::ParameterOp parameter;
  nn::GradientOp gradient;  // Null if it is not trained.
  SmallVector<Term> terms;
};

/// The axes over which the term can stay a partial sum until it is in its bucket.
dist::Axes partialAxesOf(const Term& term, const dist::Sharding& parameter);

class BucketBuilder {
 public:
  /// With `isCut`, ranks store just their parts of the parameters, and gather them for use.
  BucketBuilder(Block& body, GroupChoice choice, bool isCut)
      : body_(body), choice_(std::move(choice)), isCut_(isCut) {}

  /// Erases the members' `nn.parameter` and `nn.gradient` ops.
  void build(const Bucket& bucket, ArrayRef<Packed> members, StringRef label);

  /// Once all are built: lets each bucket's gradient travel while the next one is computed.
  void overlapReductions();

 private:
  /// The bucket's shardings on one stage.
  struct Layout {
    dist::Sharding whole;
    dist::Sharding part;
  };

  Layout layoutOn(dist::MeshAttr mesh, const Bucket& bucket, nn::ParameterOp member) const;
  nn::ParameterOp declare(const Bucket& bucket, ArrayRef<Packed> members, StringRef label) const;
  void replaceUses(const Bucket& bucket, ArrayRef<Packed> members, nn::ParameterOp stored) const;
  Value reduceTerms(const Bucket& bucket, ArrayRef<Packed> members, const Term::Source& source);

  Block& body_;
  GroupChoice choice_;
  bool isCut_;
  SmallVector<dist::MicroReduceOp> sums_;
};

}  // namespace meshwright::zero
