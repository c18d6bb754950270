// Symbolic positions in tensors. They stay linear wherever they can, which is what lets fusion
// prove that two accesses agree and lets a back end see which loads are contiguous.
#pragma once

#include <compare>
#include <vector>

#include "dialects/mlir.h"

namespace meshwright::nn {

/// A constant plus multiples of the atoms of an IndexSpace.
struct Index {
  struct Term {
    int atom;
    int64_t coefficient;
    auto operator<=>(const Term&) const = default;
  };
  int64_t constant = 0;
  std::vector<Term> terms;  // By atom; no coefficient is 0.

  auto operator<=>(const Index&) const = default;
  Index operator+(const Index& other) const;
  Index operator+(int64_t offset) const { return {constant + offset, terms}; }
  Index operator*(int64_t factor) const;
  int64_t coefficientOf(int atom) const;
};

/// Element (i, j, ...) of a view is element `offset + i * strides[0] + j * strides[1] + ...` of
/// its source, counted row-major.
struct Strides {
  int64_t offset = 0;
  Shape strides;

  static Strides rowMajor(ArrayRef<int64_t> shape);
};

Index linearize(ArrayRef<Index> coordinates, ArrayRef<int64_t> shape);

/// Owns the atoms: the unknowns of which indices are made. Each lies in [0, extent).
class IndexSpace {
 public:
  struct Atom {
    enum class Kind : uint8_t { Loop, Data, Quotient, Remainder };
    Kind kind;
    int64_t extent;
    Value data;      // For Data: an i64 scalar or vector.
    Index dividend;  // For Quotient and Remainder. It is never negative.
    int64_t divisor = 0;
  };
  /// A loop that would keep some index linear if it were two, the inner of this extent.
  struct Split {
    int atom;
    int64_t innerExtent;
  };

  Index loop(int64_t extent);
  /// An index that is known only when the program runs.
  Index data(Value value, int64_t extent);
  const Atom& atom(int id) const { return atoms_[id]; }

  /// The lowest and the highest value that `index` can have.
  std::pair<int64_t, int64_t> boundsOf(const Index& index) const;

  /// The quotient, rounded down, and the remainder.
  std::pair<Index, Index> divide(const Index& index, int64_t divisor);
  SmallVector<Index> delinearize(Index flat, ArrayRef<int64_t> shape);
  /// Where element `flat` of a view of `shape` lies in the view's source.
  Index throughView(const Index& flat, ArrayRef<int64_t> shape, const Strides& view);

  /// The first split that would have spared `divide` a real division.
  std::optional<Split> wantedSplit() const { return wantedSplit_; }

 private:
  Index add(Atom atom);
  void noteSplit(const Index& index, int64_t divisor);

  std::vector<Atom> atoms_;
  std::optional<Split> wantedSplit_;
};

}  // namespace meshwright::nn
