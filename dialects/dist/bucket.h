// State that is stored in a bucket. bucket.td says what one is.
#pragma once

#include "dialects/dist/ops.h"

namespace meshwright::dist {

/// On a parameter or optimizer state that is a bucket: the tensors that lie in it.
inline constexpr StringLiteral kMembersAttr = "dist.members";
/// On a parameter, or a bucket of them: how its gradient and optimizer state are split.
inline constexpr StringLiteral kPartAttr = "dist.part";

struct Member {
  NamedAttrList attributes;  // Those of the op that would stand for it alone.
  RankedTensorType type;
  int64_t position = 0;

  DictionaryAttr attr() const;
};

/// None if the op is no bucket.
SmallVector<Member> membersOf(Operation* bucket);
void setMembers(Operation* bucket, ArrayRef<Member> members);

LogicalResult verifyBucketAttribute(Operation* op, NamedAttribute attribute);

}  // namespace meshwright::dist
