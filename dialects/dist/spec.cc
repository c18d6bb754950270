// The text of a sharding, and the checks on it.
#include "dialects/dist/attrs.h"
#include "llvm/ADT/StringExtras.h"

namespace meshwright::dist {
namespace {

class SpecParser {
 public:
  SpecParser(AsmParser& parser, MeshAttr mesh) : parser_(parser), mesh_(mesh) {}

  ParseResult parse(Spec& spec) {
    if (parser_.parseCommaSeparatedList(AsmParser::Delimiter::Square,
                                        [&] { return parseDim(spec.dims.emplace_back()); })) {
      return failure();
    }
    if (failed(parser_.parseOptionalComma())) return success();
    StringRef name;
    if (parser_.parseKeyword("partial") || parser_.parseKeyword(&name)) return failure();
    const std::optional<nn::Reduction> reduction = nn::symbolizeReduction(name);
    if (!reduction) {
      return error() << "'" << name << "' is no reduction; use sum, avg, max, min or prod";
    }
    spec.reduction = *reduction;
    return parseAxes(spec.partial);
  }

 private:
  InFlightDiagnostic error() { return parser_.emitError(parser_.getCurrentLocation()); }

  ParseResult parseDim(std::optional<DimLayout>& dim) {
    if (succeeded(parser_.parseOptionalQuestion())) return success();
    DimLayout& factors = dim.emplace();
    if (succeeded(parser_.parseOptionalKeyword("_"))) return success();
    if (failed(parser_.parseOptionalLParen())) {
      return parseSplit(factors.emplace_back(Factor{Spec::kWholeSize}));
    }
    const auto parseFactor = [&]() -> ParseResult {
      Factor& factor = factors.emplace_back();
      if (parser_.parseInteger(factor.size)) return failure();
      if (factor.size < 1) return error() << "a factor has size " << factor.size;
      return succeeded(parser_.parseOptionalColon()) ? parseSplit(factor) : success();
    };
    return failure(parser_.parseCommaSeparatedList(parseFactor) || parser_.parseRParen());
  }

  ParseResult parseSplit(Factor& factor) {
    if (parseAxes(factor.axes)) return failure();
    if (failed(parser_.parseOptionalLBrace())) return success();
    const auto parseBlock = [&] { return parser_.parseInteger(factor.blocks.emplace_back()); };
    if (parser_.parseCommaSeparatedList(parseBlock) || parser_.parseRBrace()) return failure();
    const int64_t count = extentOf(mesh_.getSizes(), factor.axes);
    if (std::ssize(factor.blocks) == count && *llvm::min_element(factor.blocks) >= 0) {
      return success();
    }
    return error() << "a split over " << count << " ranks needs as many block lengths, none "
                   << "negative, but has " << listText(factor.blocks);
  }

  ParseResult parseAxes(Axes& axes) {
    do {
      StringRef name;
      if (failed(parser_.parseOptionalKeyword(&name))) {
        return error() << "expected the name of a mesh axis, '_' or '?'";
      }
      const std::optional<int> axis = mesh_.findAxis(name);
      if (!axis) {
        return error() << "the mesh \"" << mesh_.getText() << "\" has no axis '" << name
                       << "'; use one of its axes, or add this one to it";
      }
      axes.push_back(*axis);
      if (!used_.insert(axes.back()).second) {
        return error() << "axis '" << name << "' is used twice; an axis can split one dimension";
      }
    } while (succeeded(parser_.parseOptionalStar()));
    return success();
  }

  AsmParser& parser_;
  MeshAttr mesh_;
  llvm::SmallDenseSet<int> used_;
};

std::string factorText(MeshAttr mesh, const Factor& factor) {
  std::string text;
  if (factor.size != Spec::kWholeSize) {
    text = std::to_string(factor.size) + (factor.axes.empty() ? "" : ":");
  }
  text += mesh.getAxesText(factor.axes);
  if (!factor.blocks.empty()) {
    text += "{" + llvm::formatv("{0}", llvm::iterator_range(factor.blocks)).str() + "}";
  }
  return text;
}

std::string dimText(MeshAttr mesh, const std::optional<DimLayout>& dim) {
  if (!dim) return "?";
  if (dim->empty()) return "_";
  const std::string factors = llvm::join(
      llvm::map_range(*dim, [&](const Factor& factor) { return factorText(mesh, factor); }), ", ");
  return dim->front().size == Spec::kWholeSize ? factors : "(" + factors + ")";
}

/// Whether the factors multiply to `size`, and each one's blocks add up to it.
bool fits(const DimLayout& factors, int64_t size) {
  for (const Factor& factor : factors) {
    int64_t left = factor.size == Spec::kWholeSize ? size : factor.size;
    if (left != 0 && size % left != 0) return false;
    size = left == 0 ? 1 : size / left;
    for (const int64_t block : factor.blocks) left = left < 0 ? left : left - block;
    if (!factor.blocks.empty() && left != 0) return false;
  }
  return factors.empty() || size == 1;
}

}  // namespace

llvm::hash_code hash_value(const Spec& spec) {
  llvm::hash_code hash = llvm::hash_combine(ArrayRef(spec.partial), spec.reduction);
  for (const std::optional<DimLayout>& dim : spec.dims) {
    hash = llvm::hash_combine(hash, ArrayRef<int>(dim ? axesOf(*dim) : Axes{-1}));
  }
  return hash;
}

Attribute ShardingAttr::parse(AsmParser& parser, Type /*type*/) {
  MeshAttr mesh;
  Spec spec;
  if (parser.parseLess() || parser.parseAttribute(mesh) || parser.parseComma() ||
      SpecParser(parser, mesh).parse(spec) || parser.parseGreater()) {
    return {};
  }
  return get(parser.getContext(), mesh, spec);
}

void ShardingAttr::print(AsmPrinter& printer) const {
  printer << '<' << Attribute(getMesh()) << ", [" << getDimsText() << ']';
  if (!getSpec().partial.empty()) {
    printer << ", partial " << nn::stringifyReduction(getSpec().reduction) << ' '
            << getMesh().getAxesText(getSpec().partial);
  }
  printer << '>';
}

std::string ShardingAttr::getDimsText() const {
  return llvm::join(
      llvm::map_range(getSpec().dims, [&](const auto& dim) { return dimText(getMesh(), dim); }),
      ", ");
}

std::string ShardingAttr::describe(MeshAttr understood) const {
  std::string text = "[" + getDimsText() + "]";
  if (!getSpec().partial.empty()) {
    text += llvm::formatv(", partial {0} over {1}", nn::stringifyReduction(getSpec().reduction),
                          getMesh().getAxesText(getSpec().partial));
  }
  return getMesh() == understood ? text : text + " on \"" + getMesh().getText() + "\"";
}

LogicalResult ShardingAttr::verifyFor(ArrayRef<int64_t> shape,
                                      function_ref<InFlightDiagnostic()> emitError) const {
  if (getSpec().dims.size() > shape.size()) {
    return emitError() << "the sharding \"" << getDimsText() << "\" has " << getSpec().dims.size()
                       << " entries, but the tensor's shape is " << listText(shape)
                       << "; write at most one entry per dimension";
  }
  for (auto [dim, size] : llvm::zip(getSpec().dims, shape)) {
    if (dim && !fits(*dim, size)) {
      return emitError() << "the entry \"" << dimText(getMesh(), dim) << "\" does not cover a "
                         << "dimension of size " << size << "; factors must multiply to it, and "
                         << "a factor's blocks must add up to the factor";
    }
  }
  return success();
}

}  // namespace meshwright::dist
