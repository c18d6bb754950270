// Deals parameters into buckets, and cuts those for a group's ranks. docs/memory.md has the rules.
#pragma once

#include "dialects/mlir.h"
#include "passes/zero/zero.pb.h"

namespace meshwright::zero {

struct Item {
  int64_t elements = 0;  // Of its longest block.
  int64_t width = 0;     // An element's bytes, as it is stored.
  int64_t ranks = 0;     // In its group.
  int pool = 0;          // Items of one pool have the same group.
  int kind = 0;          // Those of one kind may share a bucket.
  int64_t firstUse = 0;
};

struct Bucket {
  SmallVector<size_t> items;
  Shape positions;
  Shape blocks;  // A length for each rank of the group.
  int64_t length = 0;
};

/// `items` are in the order of their declarations.
std::vector<Bucket> formBuckets(ArrayRef<Item> items, const plan::Zero& options);

}  // namespace meshwright::zero
