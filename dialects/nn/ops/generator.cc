#include "dialects/nn/ops.h"

namespace meshwright::nn {

ParseResult FillOp::parse(OpAsmParser& parser, OperationState& result) {
  // The type comes after the number, so the number is read at full width and narrowed.
  const SMLoc place = parser.getCurrentLocation();
  const StringRef text = StringRef(place.getPointer()).take_until([](char c) {
    return llvm::isSpace(c) || c == ':' || c == '{';
  });
  const bool looksInteger = text.find_first_not_of("-0123456789") == StringRef::npos;
  int64_t integer = 0;
  double number = 0;
  RankedTensorType type;
  if ((looksInteger ? parser.parseInteger(integer) : parser.parseFloat(number)) ||
      parser.parseOptionalAttrDict(result.attributes) || parser.parseColonType(type)) {
    return failure();
  }
  const Type element = type.getElementType();
  TypedAttr value;
  if (isa<FloatType>(element)) {
    value = FloatAttr::get(element, looksInteger ? static_cast<double>(integer) : number);
  } else if (element.isSignlessInteger() && looksInteger &&
             (element.isInteger(1) ? llvm::isUInt<1>(integer)
                                   : llvm::isIntN(element.getIntOrFloatBitWidth(), integer))) {
    value = IntegerAttr::get(element, integer);
  } else {
    return parser.emitError(place) << text << " is not a value of type " << element;
  }
  result.addAttribute(getValueAttrName(result.name), value);
  result.addTypes(type);
  return success();
}

void FillOp::print(OpAsmPrinter& printer) {
  printer << ' ';
  if (auto number = dyn_cast<FloatAttr>(getValue())) {
    // The short form of a float32 reads back the same; bit patterns are those of a double.
    const APFloat value = number.getValue();
    std::string text;
    llvm::raw_string_ostream stream(text);
    number.print(stream, /*elideType=*/true);
    printer.printFloat(StringRef(text).starts_with("0x") ? APFloat(number.getValueAsDouble())
                                                         : value);
  } else {
    const APInt value = cast<IntegerAttr>(getValue()).getValue();
    printer << (value.getBitWidth() == 1 ? value.zext(64) : value).getSExtValue();
  }
  printer.printOptionalAttrDict((*this)->getAttrs(), {getValueAttrName()});
  printer << " : " << getType();
}

LogicalResult FillOp::verify() {
  if (isa<FloatAttr, IntegerAttr>(getValue()) &&
      getValue().getType() == getType().getElementType()) {
    return success();
  }
  return emitOpError() << "needs a number of type " << getType().getElementType();
}

FactorRule FillOp::getFactorRule() { return FactorRule::elementwise(*this); }

Value FillOp::getRepeated() { return nullptr; }
ArrayRef<int64_t> FillOp::getOperandDims() { return {}; }

Lanes FillOp::emitElement(ElementEmitter& emitter, ArrayRef<Index> /*coordinates*/) {
  return emitter.constant(getValue());
}

ParseResult ConstantOp::parse(OpAsmParser& parser, OperationState& result) {
  ElementsAttr value;
  if (parser.parseAttribute(value, getValueAttrName(result.name), result.attributes)) {
    return failure();
  }
  result.addTypes(value.getType());
  return parser.parseOptionalAttrDict(result.attributes);
}

void ConstantOp::print(OpAsmPrinter& printer) {
  printer << ' ' << getValue();
  printer.printOptionalAttrDict((*this)->getAttrs(), {getValueAttrName()});
}

LogicalResult ConstantOp::verify() {
  if (isa<DenseElementsAttr>(getValue()) && getValue().getType() == getType()) return success();
  return emitOpError() << "needs dense elements of type " << getType();
}

FactorRule ConstantOp::getFactorRule() {
  return FactorRule::elementwise(*this, range(0, getType().getRank()));
}

Value ConstantOp::simplify(Builder& builder) {
  auto value = cast<DenseElementsAttr>(getValue());
  return value.isSplat() ? builder.constant(value).value() : nullptr;
}

LogicalResult IotaOp::verify() {
  if (getType().getRank() == 1) return success();
  return emitOpError("gives a vector; use nn.broadcast for more dimensions");
}

FactorRule IotaOp::getFactorRule() { return FactorRule::elementwise(*this, {0}); }

Lanes IotaOp::emitElement(ElementEmitter& emitter, ArrayRef<Index> coordinates) {
  return emitter.valueOf(coordinates[0]);
}

}  // namespace meshwright::nn
