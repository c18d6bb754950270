#include "dialects/nn/random.h"

#include <cmath>
#include <numbers>

#include "dialects/nn/precision.h"

namespace meshwright::nn {
namespace {

StringAttr streamAttr(MLIRContext* context, StringRef stream) {
  return stream.empty() ? StringAttr() : StringAttr::get(context, stream);
}

Tensor markedPerRank(Tensor drawn) {
  drawn.value().getDefiningOp()->setAttr(kPerRankAttr, drawn.builder().getUnitAttr());
  return drawn;
}

ParseResult parseNumber(AsmParser& parser, double& number) {
  const StringRef text = StringRef(parser.getCurrentLocation().getPointer()).take_while([](char c) {
    return llvm::isAlnum(c) || c == '-' || c == '.';
  });
  if (text.find_first_not_of("-0123456789") != StringRef::npos) return parser.parseFloat(number);
  int64_t integer = 0;
  if (parser.parseInteger(integer)) return failure();
  number = static_cast<double>(integer);
  return success();
}

Lanes shiftedRight(Lanes x, int count) { return emit<arith::ShRUIOp>(x, x.filled(count)); }
Lanes shiftedLeft(Lanes x, int count) { return emit<arith::ShLIOp>(x, x.filled(count)); }
Lanes lowWord(Lanes x) { return convert(x, x.builder().getI32Type()); }
Lanes highWord(Lanes x) { return lowWord(shiftedRight(x, 32)); }

Lanes joinedWords(Lanes low, Lanes high) {
  const Type wide = low.builder().getI64Type();
  const Lanes lowBits = convert(low, wide);
  return emit<arith::OrIOp>(lowBits & lowBits.filled(0xFFFFFFFF),
                            shiftedLeft(convert(high, wide), 32));
}

/// The top `count` bits of `x`, as a fraction in [0, 1).
Lanes fraction(Lanes x, int count, Type elementType) {
  const int width = static_cast<int>(x.elementType().getIntOrFloatBitWidth());
  return convert(shiftedRight(x, width - count), elementType) * std::ldexp(1.0, -count);
}

}  // namespace

Tensor random(Builder& builder, Distribution distribution, RankedTensorType type,
              StringRef stream) {
  return builder.make<RandomOp>(type, distribution, streamAttr(builder.getContext(), stream));
}

Tensor dropout(Tensor x, double rate, StringRef stream) {
  Builder& builder = x.builder();
  return builder.make<DropoutOp>(x.type(), x.value(), builder.getF64FloatAttr(rate),
                                 streamAttr(builder.getContext(), stream));
}

DrawAttr draw(MLIRContext* context, Distribution distribution, double first, double second,
              StringRef stream, std::optional<int64_t> seed) {
  const Type f64 = Float64Type::get(context);
  return DrawAttr::get(context, distribution, FloatAttr::get(f64, first),
                       FloatAttr::get(f64, second), streamAttr(context, stream),
                       seed ? IntegerAttr::get(IntegerType::get(context, 64), *seed) : nullptr);
}

Attribute DrawAttr::parse(AsmParser& parser, Type /*odsType*/) {
  if (parser.parseLess()) return {};
  const SMLoc place = parser.getCurrentLocation();
  StringRef name;
  if (parser.parseKeyword(&name)) return {};
  const std::optional<Distribution> distribution = symbolizeDistribution(name);
  if (!distribution) {
    parser.emitError(place) << "cannot draw from '" << name << "'; use uniform or normal";
    return {};
  }
  double first = 0;
  double second = 0;
  std::string stream;
  std::optional<int64_t> seed;
  if (parseNumber(parser, first) || parser.parseComma() || parseNumber(parser, second) ||
      (succeeded(parser.parseOptionalKeyword("stream")) && parser.parseString(&stream)) ||
      (succeeded(parser.parseOptionalKeyword("seed")) && parser.parseInteger(seed.emplace())) ||
      parser.parseGreater()) {
    return {};
  }
  return draw(parser.getContext(), *distribution, first, second, stream, seed);
}

void DrawAttr::print(AsmPrinter& printer) const {
  printer << '<' << stringifyDistribution(getDistribution()) << ' ';
  printer.printFloat(getFirst().getValue());
  printer << ", ";
  printer.printFloat(getSecond().getValue());
  if (getStream()) printer << " stream " << getStream();
  if (getSeed()) printer << " seed " << getSeed().getInt();
  printer << '>';
}

LogicalResult verifyInit(Operation* op, Attribute init, RankedTensorType type) {
  if (!init) return success();
  auto drawn = dyn_cast<DrawAttr>(init);
  if (!drawn) {
    auto dense = dyn_cast<DenseElementsAttr>(init);
    // A 16-bit parameter keeps the digits with which its master starts.
    const Type wide = type.clone(Float32Type::get(op->getContext()));
    const bool isNarrow = isHalf(type.getElementType());
    if (dense && (dense.getType() == type || (isNarrow && dense.getType() == wide)))
      return success();
    InFlightDiagnostic error = op->emitOpError()
                               << "needs an init that is dense and of type " << type;
    if (auto typed = dyn_cast<ElementsAttr>(init))
      return error << ", but it is " << typed.getType();
    return error << ", or a #nn.draw";
  }
  if (!isa<FloatType>(type.getElementType())) {
    return op->emitOpError() << "can draw only floats, but is a " << type;
  }
  const double first = drawn.getFirst().getValueAsDouble();
  const double second = drawn.getSecond().getValueAsDouble();
  const bool isUniform = drawn.getDistribution() == Distribution::Uniform;
  if (std::isfinite(second - first) && second >= (isUniform ? first : 0)) return success();
  return op->emitOpError() << "cannot start from " << init << "; give finite numbers, "
                           << (isUniform ? "the lower one first" : "and a deviation of 0 or more");
}

Tensor batchedRandom(Builder& builder, RandomOp op, ArrayRef<int64_t> lead) {
  return markedPerRank(random(builder, op.getDistribution(),
                              op.getType().clone(joined(lead, op.getType().getShape())),
                              op.getStream().value_or("")));
}

LogicalResult DropoutOp::verify() {
  const double rate = getRate().convertToDouble();
  if (rate >= 0 && rate <= 1) return success();
  return emitOpError() << "needs a rate from 0 to 1, but has " << rate;
}

Tensor DropoutOp::batched(ArrayRef<Tensor> operands, int64_t /*lead*/) {
  return markedPerRank(dropout(operands[0], getRate().convertToDouble(), getStream().value_or("")));
}

FactorRule IsTrainingOp::getFactorRule() { return FactorRule::elementwise(*this); }

FactorRule RandomBitsOp::getFactorRule() {
  return FactorRule::labelled(*this, {Shape(), range(0, getType().getRank())});
}

Tensor RandomBitsOp::buildPiece(Piece& piece) {
  const Tensor key = piece.operand(0);
  Builder& builder = key.builder();
  const ArrayRef<int64_t> shape = piece.type().getShape();
  Tensor position = builder.fill(piece.type(), 0);
  for (const int64_t dim : range(0, getType().getRank())) {
    const int64_t stride = elementsIn(getType().getShape().drop_front(dim + 1));
    const Tensor indices = broadcast(piece.globalIndices(1, dim), shape, {dim});
    position = position + (indices * builder.fill(shape, builder.getI64IntegerAttr(stride)));
  }
  return apply<ThreefryOp>(broadcast(key, shape, {}), position);
}

// Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3" (2011).
Lanes threefry(Lanes key, Lanes counter) {
  constexpr std::array kRotations{13, 15, 26, 6, 17, 29, 16, 24};
  constexpr int kParity = 0x1BD11BDA;
  constexpr int kRounds = 20;
  std::array<Lanes, 3> keys{lowWord(key), highWord(key)};
  keys[2] = emit<arith::XOrIOp>(emit<arith::XOrIOp>(keys[0], keys[1]), keys[0].filled(kParity));
  Lanes first = lowWord(counter) + keys[0];
  Lanes second = highWord(counter) + keys[1];
  for (int round = 0; round < kRounds; ++round) {
    const int bits = kRotations[round % kRotations.size()];
    first = first + second;
    second = emit<arith::XOrIOp>(
        first, emit<arith::OrIOp>(shiftedLeft(second, bits), shiftedRight(second, 32 - bits)));
    if (round % 4 != 3) continue;
    const int injection = (round + 1) / 4;
    first = first + keys[injection % 3];
    second = second + (keys[(injection + 1) % 3] + injection);
  }
  return joinedWords(first, second);
}

// Float32 numbers are the float64 ones up to rounding, and need only 32-bit lanes.
Lanes sample(Distribution distribution, Lanes bits, Type elementType) {
  if (distribution == Distribution::Uniform) {
    return elementType.isF64() ? fraction(bits, 53, elementType)
                               : fraction(highWord(bits), 24, elementType);
  }
  // Box and Muller's method. The radius's number is in the middle of its cell, so it is never 0.
  const Lanes inside = fraction(highWord(bits), 31, elementType) + std::ldexp(1.0, -32);
  const Lanes angle = fraction(lowWord(bits), 31, elementType) * (2 * std::numbers::pi);
  return emit<math::SqrtOp>(emit<math::LogOp>(inside) * -2) * emit<math::CosOp>(angle);
}

}  // namespace meshwright::nn
