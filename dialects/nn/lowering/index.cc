#include "dialects/nn/lowering/index.h"

#include <map>
#include <numeric>

namespace meshwright::nn {

Index Index::operator+(const Index& other) const {
  std::map<int, int64_t> merged;
  for (const Term& term : llvm::concat<const Term>(terms, other.terms)) {
    merged[term.atom] += term.coefficient;
  }
  Index total{constant + other.constant};
  for (auto [atom, coefficient] : merged) {
    if (coefficient != 0) total.terms.push_back({atom, coefficient});
  }
  return total;
}

Index Index::operator*(int64_t factor) const {
  if (factor == 0) return {};
  Index product{constant * factor, terms};
  for (Term& term : product.terms) term.coefficient *= factor;
  return product;
}

int64_t Index::coefficientOf(int atom) const {
  auto term = llvm::find_if(terms, [&](const Term& each) { return each.atom == atom; });
  return term == terms.end() ? 0 : term->coefficient;
}

Strides Strides::rowMajor(ArrayRef<int64_t> shape) {
  Strides dense;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    dense.strides.push_back(elementsIn(shape.drop_front(dim + 1)));
  }
  return dense;
}

Index linearize(ArrayRef<Index> coordinates, ArrayRef<int64_t> shape) {
  Index flat;
  for (auto [coordinate, size] : llvm::zip_equal(coordinates, shape)) {
    flat = flat * size + coordinate;
  }
  return flat;
}

Index IndexSpace::add(Atom atom) {
  const auto same = llvm::find_if(atoms_, [&](const Atom& other) {
    return atom.kind != Atom::Kind::Loop && other.kind == atom.kind && other.data == atom.data &&
           other.dividend == atom.dividend && other.divisor == atom.divisor &&
           other.extent == atom.extent;
  });
  const int id = static_cast<int>(same - atoms_.begin());
  if (same == atoms_.end()) atoms_.push_back(std::move(atom));
  return {0, {{id, 1}}};
}

Index IndexSpace::loop(int64_t extent) { return add({Atom::Kind::Loop, extent}); }

Index IndexSpace::data(Value value, int64_t extent) {
  APInt known;
  if (matchPattern(value, m_ConstantInt(&known))) return {known.getSExtValue()};
  return add({Atom::Kind::Data, extent, value});
}

void IndexSpace::noteSplit(const Index& index, int64_t divisor) {
  for (const Index::Term& term : index.terms) {
    const Atom& loop = atoms_[term.atom];
    const int64_t inner = divisor / std::gcd(divisor, term.coefficient);
    if (!wantedSplit_ && loop.kind == Atom::Kind::Loop && loop.extent > inner &&
        loop.extent % inner == 0) {
      wantedSplit_ = {term.atom, inner};
    }
  }
}

std::pair<int64_t, int64_t> IndexSpace::boundsOf(const Index& index) const {
  int64_t lowest = index.constant;
  int64_t highest = index.constant;
  for (const auto [atom, coefficient] : index.terms) {
    (coefficient < 0 ? lowest : highest) += coefficient * (atoms_[atom].extent - 1);
  }
  return {lowest, highest};
}

std::pair<Index, Index> IndexSpace::divide(const Index& index, int64_t divisor) {
  Index quotient;
  Index rest{index.constant};
  for (const Index::Term& term : index.terms) {
    if (term.coefficient % divisor == 0) {
      quotient.terms.push_back({term.atom, term.coefficient / divisor});
    } else {
      rest.terms.push_back(term);
    }
  }
  quotient.constant = llvm::divideFloorSigned(boundsOf(rest).first, divisor);
  rest.constant -= quotient.constant * divisor;
  const int64_t highest = boundsOf(rest).second;
  if (highest < divisor) return {quotient, rest};
  noteSplit(rest, divisor);
  return {quotient + add({Atom::Kind::Quotient, (highest / divisor) + 1, {}, rest, divisor}),
          add({Atom::Kind::Remainder, divisor, {}, rest, divisor})};
}

SmallVector<Index> IndexSpace::delinearize(Index flat, ArrayRef<int64_t> shape) {
  SmallVector<Index> coordinates(shape.size());
  for (size_t dim = shape.size(); dim-- > 0;) {
    if (elementsIn(shape.take_front(dim)) == 1) {
      if (shape[dim] != 1) coordinates[dim] = flat;
      break;
    }
    std::tie(flat, coordinates[dim]) = divide(flat, shape[dim]);
  }
  return coordinates;
}

Index IndexSpace::throughView(const Index& flat, ArrayRef<int64_t> shape, const Strides& view) {
  // Dimensions that follow on in the source need not be told apart.
  Shape sizes;
  Shape strides;
  for (auto [size, stride] : llvm::zip_equal(shape, view.strides)) {
    if (size == 1) continue;
    if (!sizes.empty() && strides.back() == stride * size) {
      sizes.back() *= size;
      strides.back() = stride;
    } else {
      sizes.push_back(size);
      strides.push_back(stride);
    }
  }
  Index source{view.offset};
  for (auto [coordinate, stride] : llvm::zip_equal(delinearize(flat, sizes), strides)) {
    source = source + coordinate * stride;
  }
  return source;
}

}  // namespace meshwright::nn
