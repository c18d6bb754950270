// What the ranks need of each other for the windows of an op's rule.
#pragma once

#include "passes/partition/redistribute.h"

namespace meshwright {

class Halos {
 public:
  struct Fetch {
    unsigned operand;
    HaloExchange exchange;

    /// How many elements the rank that lacks the most has to get.
    int64_t traffic() const;
  };

  /// The op follows its rule.
  Halos(Operation* op, const nn::FactorRule& rule);
  /// `shardings` are those of an op's tensors.
  Halos(SmallVector<dist::Sharding> shardings, const nn::FactorRule& rule);

  /// In order: each takes the operand as the one before has left it.
  ArrayRef<Fetch> fetches() const { return fetches_; }
  /// The rule's windows, with the offsets that hold between a rank's parts once they are fetched.
  SmallVector<nn::FactorRule::Window> windowsAt(ArrayRef<int64_t> coordinates) const;

 private:
  struct Window {
    nn::FactorRule::Window global;
    dist::Factor axes;  // Without any if the window is whole.
    /// For the wide side and then each narrow one: the span of each block.
    SmallVector<SmallVector<Span>> spans;
  };

  void plan(Window& window, SmallVectorImpl<dist::Sharding>& shardings);

  dist::MeshAttr mesh_;
  SmallVector<Window> windows_;
  SmallVector<Fetch> fetches_;
};

}  // namespace meshwright
