#include <set>

#include "dialects/dist/mesh_storage.h"
#include "dialects/limits.h"
#include "llvm/ADT/StringExtras.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

namespace meshwright::dist {

ArrayRef<StringAttr> MeshAttr::getNames() const { return getImpl()->names; }
ArrayRef<int64_t> MeshAttr::getSizes() const { return getImpl()->sizes; }
ArrayRef<int64_t> MeshAttr::getRanks() const { return getImpl()->ranks; }

LogicalResult MeshAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                               ArrayRef<StringAttr> names, ArrayRef<int64_t> sizes,
                               ArrayRef<int64_t> ranks) {
  if (std::ssize(names) > limits::kMostMeshAxes) {
    return emitError() << "the mesh has " << names.size() << " axes, and the limit is "
                       << limits::kMostMeshAxes << "; leave out those of size 1";
  }
  int64_t count = 1;
  for (auto [name, size] : llvm::zip_equal(names, sizes)) {
    if (name == "_") return emitError() << "'_' means a whole dimension; rename the axis";
    if (llvm::count(names, name) > 1) {
      return emitError() << "the mesh has two axes named '" << name.getValue() << "'; rename one";
    }
    if (size < 1) {
      return emitError() << "axis '" << name.getValue() << "' has size " << size
                         << "; give it at least 1";
    }
    if (size > kMaxRanks / count) {
      return emitError() << "with " << name.getValue() << "=" << size << " the mesh has more than "
                         << kMaxRanks << " ranks, the limit; use fewer";
    }
    count *= size;
  }
  const std::set<int64_t> distinct(ranks.begin(), ranks.end());
  const bool inRange =
      llvm::all_of(ranks, [](int64_t rank) { return rank >= 0 && rank < kMaxRanks; });
  if (ranks.empty() || (std::ssize(ranks) == count && distinct.size() == ranks.size() && inRange)) {
    return success();
  }
  return emitError() << "the mesh needs " << count << " distinct ranks in [0, " << kMaxRanks
                     << "), but has " << listText(ranks);
}

Attribute MeshAttr::parse(AsmParser& parser, Type /*type*/) {
  const SMLoc place = parser.getCurrentLocation();
  SmallVector<StringAttr> names;
  Shape sizes;
  Shape ranks;
  const auto parseEntry = [&]() -> ParseResult {
    StringRef name;
    if (failed(parser.parseOptionalKeyword(&name))) {
      return parser.emitError(parser.getCurrentLocation(), "expected an axis, such as dp=2");
    }
    if (name == "ranks" && ranks.empty()) {
      return parser.parseCommaSeparatedList(
          AsmParser::Delimiter::Square, [&] { return parser.parseInteger(ranks.emplace_back()); });
    }
    names.push_back(parser.getBuilder().getStringAttr(name));
    return failure(parser.parseEqual() || parser.parseInteger(sizes.emplace_back()));
  };
  if (parser.parseCommaSeparatedList(AsmParser::Delimiter::LessGreater, parseEntry)) return {};
  if (failed(verify([&] { return parser.emitError(place); }, names, sizes, ranks))) return {};
  if (ranks == range(0, std::ssize(ranks))) ranks.clear();
  return get(parser.getContext(), names, sizes, ranks);
}

void MeshAttr::print(AsmPrinter& printer) const { printer << '<' << getText() << '>'; }

std::string MeshAttr::getText() const {
  SmallVector<std::string> entries;
  for (auto [name, size] : llvm::zip_equal(getNames(), getSizes())) {
    entries.push_back(llvm::formatv("{0}={1}", name.getValue(), size));
  }
  if (!getRanks().empty()) entries.push_back("ranks " + listText(getRanks()));
  return llvm::join(entries, ", ");
}

std::optional<int> MeshAttr::findAxis(StringRef name) const {
  const auto* found = llvm::find(getNames(), name);
  if (found == getNames().end()) return std::nullopt;
  return static_cast<int>(found - getNames().begin());
}

std::string MeshAttr::getAxesText(const Axes& axes) const {
  return llvm::join(llvm::map_range(axes, [&](int axis) { return getNames()[axis].str(); }), "*");
}

int64_t MeshAttr::getRankAt(int64_t position) const {
  return getRanks().empty() ? position : getRanks()[position];
}

Shape MeshAttr::getCoordinatesAt(int64_t position) const {
  return delinearize(position, computeStrides(getSizes()));
}

std::optional<Shape> MeshAttr::getCoordinatesOf(int64_t rank) const {
  if (getRanks().empty()) {
    if (rank < 0 || rank >= getRankCount()) return std::nullopt;
    return getCoordinatesAt(rank);
  }
  const ArrayRef<int64_t> positions = getImpl()->positionsByRank;
  const auto* found = llvm::partition_point(
      positions, [&](int64_t position) { return getRanks()[position] < rank; });
  if (found == positions.end() || getRanks()[*found] != rank) return std::nullopt;
  return getCoordinatesAt(*found);
}

SmallVector<Shape> MeshAttr::getGroups(const Axes& axes) const {
  const Factor within{1, axes};
  Factor across;
  for (const int axis : llvm::seq(static_cast<int>(getSizes().size()))) {
    if (!llvm::is_contained(axes, axis)) across.axes.push_back(axis);
  }
  SmallVector<Shape> groups(extentOf(getSizes(), across.axes), Shape(extentOf(getSizes(), axes)));
  for (const int64_t position : llvm::seq(getRankCount())) {
    const Shape coordinates = getCoordinatesAt(position);
    groups[blockIndex(getSizes(), across, coordinates)]
          [blockIndex(getSizes(), within, coordinates)] = getRankAt(position);
  }
  return groups;
}

}  // namespace meshwright::dist
