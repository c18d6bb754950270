// The share of a Positional op that falls to the ranks of one class.
#pragma once

#include <map>

#include "passes/partition/halo.h"

namespace meshwright {

/// Parts with their halos, by the global tensor and then the dimensions and spans of its fetches.
/// A weight's gradient finds here what the convolution has fetched.
using FetchedParts = std::map<std::pair<void*, Shape>, Value>;

class RankPiece : public nn::Piece {
 public:
  /// Fetches the halos of `operands`, which are the ranks' own parts. `shardings` are those of the
  /// op's tensors.
  RankPiece(nn::Builder& builder, Operation* op, SmallVector<dist::Sharding> shardings,
            SmallVector<nn::Tensor> operands, ArrayRef<Shape> coordinates, FetchedParts& fetched);

  nn::Tensor operand(unsigned position) override { return operands_[position]; }
  RankedTensorType type() const override;
  const nn::FactorRule::Window& window(size_t position) const override {
    return windows_[position];
  }
  int64_t sizeOf(int factor) const override;
  bool isSplit(unsigned tensor, int64_t dim) const override {
    return !shardings_[tensor].dims[dim].empty();
  }
  nn::Tensor localIndices(unsigned tensor, int64_t dim, nn::Tensor indices) override;
  nn::Tensor globalIndices(unsigned tensor, int64_t dim) override;

 private:
  ArrayRef<int64_t> mesh() const { return shardings_.back().mesh.getSizes(); }
  int64_t lengthOf(const dist::Factor& factor) const;
  /// Where each rank's block of a split factor starts.
  virtual nn::Tensor startOfBlock(const dist::Factor& factor);
  /// Likewise for any factor, in a tensor of `shape`.
  nn::Tensor startOf(const dist::Factor& factor, ArrayRef<int64_t> shape);

  nn::Builder& builder_;
  Operation* op_;
  nn::FactorRule rule_;
  SmallVector<dist::Sharding> shardings_;
  SmallVector<nn::Tensor> operands_;
  ArrayRef<Shape> coordinates_;
  SmallVector<nn::FactorRule::Window> windows_;
};

}  // namespace meshwright
