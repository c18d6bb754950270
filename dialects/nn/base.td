#ifndef MESHWRIGHT_NN_BASE_TD
#define MESHWRIGHT_NN_BASE_TD

include "mlir/IR/BuiltinAttributeInterfaces.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Nn_Dialect : Dialect {
  let name = "nn";
  let cppNamespace = "::meshwright::nn";
  let summary = "Tensor programs for one device";
  let description = [{
    A model is `func.func @main()`: one block of ops on statically shaped tensors. Nothing
    broadcasts or converts by itself. Each op states its shape, factor rule, derivative and
    lowering through interfaces, and passes ask those. A model may hold any op but those that are
    `Internal`.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect", "::mlir::math::MathDialect"];
  let hasCanonicalizer = 1;
  let hasOperationAttrVerify = 1;
  let useDefaultAttributePrinterParser = 1;
}

def Nn_Tensor : StaticShapeTensorOf<[I1, I8, I16, I32, I64, F16, BF16, F32, F64]>;
def Nn_NumberTensor : StaticShapeTensorOf<[I8, I16, I32, I64, F16, BF16, F32, F64]>;
def Nn_FloatTensor : StaticShapeTensorOf<[F16, BF16, F32, F64]>;
def Nn_FloatScalar : 0DTensorOf<[F16, BF16, F32, F64]>;
def Nn_IndexTensor : StaticShapeTensorOf<[I64]>;
def Nn_BoolTensor : StaticShapeTensorOf<[I1]>;

def Nn_Reduction : I32EnumAttr<"Reduction", "how values are combined", [
    I32EnumAttrCase<"Sum", 0, "sum">, I32EnumAttrCase<"Max", 1, "max">,
    I32EnumAttrCase<"Min", 2, "min">, I32EnumAttrCase<"Prod", 3, "prod">,
    I32EnumAttrCase<"Avg", 4, "avg">]> {
  let cppNamespace = "::meshwright::nn";
}

def Nn_Comparison : I32EnumAttr<"Comparison", "a comparison", [
    I32EnumAttrCase<"Eq", 0, "eq">, I32EnumAttrCase<"Ne", 1, "ne">,
    I32EnumAttrCase<"Lt", 2, "lt">, I32EnumAttrCase<"Le", 3, "le">,
    I32EnumAttrCase<"Gt", 4, "gt">, I32EnumAttrCase<"Ge", 5, "ge">]> {
  let cppNamespace = "::meshwright::nn";
}

def Nn_Distribution : I32EnumAttr<"Distribution", "a distribution", [
    I32EnumAttrCase<"Uniform", 0, "uniform">, I32EnumAttrCase<"Normal", 1, "normal">]> {
  let cppNamespace = "::meshwright::nn";
}

class Nn_Interface<string name, string text, list<InterfaceMethod> members> : OpInterface<name> {
  let cppNamespace = "::meshwright::nn";
  let description = text;
  let methods = members;
}

def Nn_Differentiable : Nn_Interface<"Differentiable", "An op with a derivative.", [
  InterfaceMethod<"Given the result's cotangent, builds a float operand's; null means zero.",
    "::meshwright::nn::Tensor", "pullback",
    (ins "unsigned":$operand, "::meshwright::nn::Tensor":$g)>]>;

def Nn_Shardable : Nn_Interface<"Shardable", [{
    An op that can be split. Its attributes stay valid when the factors of its rule shrink, so a
    rank runs the same op on local types.
  }], [InterfaceMethod<"", "::meshwright::nn::FactorRule", "getFactorRule">]>;

def Nn_Positional : Nn_Interface<"Positional", [{
    A Shardable op that speaks of positions, which move when it is split. It builds a rank's ops
    itself, in place of a copy on local types.
  }], [InterfaceMethod<"", "::meshwright::nn::Tensor", "buildPiece",
    (ins "::meshwright::nn::Piece&":$piece)>]>;

def Nn_Batchable : Nn_Interface<"Batchable", [{
    An op that can be done many times at once. Elementwise ops can without saying so.
  }], [InterfaceMethod<[{
      Every operand has the same `lead` new dimensions in front, and the result gets them too. An
      operand that is the same each time comes as an `nn.broadcast`.
    }], "::meshwright::nn::Tensor", "batched",
    (ins "::llvm::ArrayRef<::meshwright::nn::Tensor>":$operands, "int64_t":$lead)>]>;

def Nn_Derivative : Nn_Interface<"Derivative", "A request for derivatives, which a pass expands.", [
  InterfaceMethod<"What is differentiated.", "::mlir::Value", "getTarget">,
  InterfaceMethod<"What it is differentiated with respect to.", "::mlir::OperandRange",
    "getVariables">]>;

def Nn_Simplifiable : Nn_Interface<"Simplifiable", "An op with algebraic identities.", [
  InterfaceMethod<"A simpler equal value; or null, having built nothing.", "::mlir::Value",
    "simplify", (ins "::meshwright::nn::Builder&":$builder)>]>;

def Nn_Composite : Nn_Interface<"Composite", "An op that is defined by other ops.", [
  InterfaceMethod<"", "::meshwright::nn::Tensor", "decompose",
    (ins "::meshwright::nn::Builder&":$builder)>,
  InterfaceMethod<"How its definition can be cut, for passes that run while it is whole.",
    "::meshwright::nn::FactorRule", "getOuterRule", (ins), "",
    "return ::meshwright::nn::FactorRule::leading($_op);">,
  InterfaceMethod<"Whether its definition holds the size of that dimension as a number.",
    "bool", "countsAlong", (ins "int64_t":$dim), "", "return false;">]>;

def Nn_Elementwise : Nn_Interface<"Elementwise", "An op lowered one position at a time.", [
  InterfaceMethod<"", "::meshwright::nn::Lanes", "emitLanes",
    (ins "::llvm::ArrayRef<::meshwright::nn::Lanes>":$operands)>,
  InterfaceMethod<"About how many instructions an element takes.", "int", "getCost">,
  InterfaceMethod<"Whether its slope by that operand is infinite at some finite value.",
    "bool", "isSteepIn", (ins "unsigned":$operand), "", "return false;">]>;

def Nn_View : Nn_Interface<"View", "An op whose result is its operand read with strides.", [
  InterfaceMethod<"", "::meshwright::nn::Strides", "getStrides">]>;

def Nn_Indexed : Nn_Interface<"Indexed", [{
    An op that computes an element from its coordinates. Its operands are in memory, and it may
    read them anywhere.
  }], [InterfaceMethod<"", "::meshwright::nn::Lanes", "emitElement",
    (ins "::meshwright::nn::ElementEmitter&":$emitter,
         "::llvm::ArrayRef<::meshwright::nn::Index>":$coordinates)>]>;

def Nn_Source : Nn_Interface<"Source", "A named tensor that comes from outside the step.", [
  InterfaceMethod<"", "::llvm::StringRef", "getLabel">]>;

// The interfaces below are facts by which passes choose between ways that are all correct. An op that
// leaves one out is at worst slower or, in float16, less exact.

def Nn_Contraction : Nn_Interface<"Contraction", [{
    Sums of products, which a library computes. In a 16-bit model its operands are rounded.
  }], [
  InterfaceMethod<"Its multiplications and additions.", "double", "getFlops">,
  InterfaceMethod<"About as many, for a part whose operands and result have these many elements.",
    "double", "estimateFlops", (ins "::llvm::ArrayRef<int64_t>":$elements), "", [{
      // The three tensors are mk, kn and mn.
      double product = 1;
      for (const int64_t each : elements) product *= static_cast<double>(each);
      return 2 * std::sqrt(product);
    }]>,
  InterfaceMethod<"How many operands are multiplied. Any after them are masks.",
    "unsigned", "getNumMultiplied", (ins), "", "return $_op->getNumOperands();">,
  InterfaceMethod<"False for an outer or an elementwise product.",
    "bool", "sumsAnything", (ins), "", "return true;">,
  InterfaceMethod<"Whether a dimension of an operand counts separate products, such as experts'.",
    "bool", "countsProducts", (ins "unsigned":$operand, "int64_t":$dim), "", "return false;">]>;

def Nn_Costly : Nn_Interface<"Costly", [{
    An op that loops for each element, so that pipeline stages send its result rather than each
    compute it. A Contraction is without saying so.
  }], []>;

def Nn_Growing : Nn_Interface<"Growing", "An op whose result may be far larger than its operands.", [
  InterfaceMethod<"If so, a result that is kept is not rounded to float16.",
    "bool", "growsFast", (ins), "", "return true;">]>;

def Nn_Identity : Nn_Interface<"Identity", "An op whose result has its operand's value.", []>;

def Nn_Moving : Nn_Interface<"Moving", [{
    An op that is no View, but gives only zeros and elements of the first operands, those of its
    result's element type. It can do so in a narrower type.
  }], []>;

def Nn_Picking : Nn_Interface<"Picking",
    "An op that reads no more elements of its first operand than it gives.", []>;

def Nn_Lookup : Nn_Interface<"Lookup", "An op whose positions along a dimension are data.", [
  InterfaceMethod<"The operand or the result in which they lie.", "::mlir::Value", "getIndexed">,
  InterfaceMethod<"", "uint64_t", "getIndexedDim", (ins), "return $_op.getDim();">]>;

def Nn_Repeat : Nn_Interface<"Repeat", [{
    A number or a tensor, repeated. It is made anew in the layout that each user needs, and is never
    sent or kept.
  }], [
  InterfaceMethod<"Its one operand; null for a number.", "::mlir::Value", "getRepeated">,
  InterfaceMethod<"The dimensions of the result that the operand has.",
    "::llvm::ArrayRef<int64_t>", "getOperandDims">]>;

def Nn_Internal : Nn_Interface<"Internal",
    "An op that only passes write. A model may not hold it, and it may change in any version.", []>;

// An op that defines the methods of `interfaces` in its family's .cc file.
class Nn_Op<string mnemonic, list<OpInterface> interfaces = [], list<Trait> traits = []>
    : Op<Nn_Dialect, mnemonic,
         traits # !foreach(interface, interfaces, DeclareOpInterfaceMethods<interface>)>;

class Nn_PureOp<string mnemonic, list<OpInterface> interfaces, list<Trait> traits = []>
    : Nn_Op<mnemonic, interfaces, traits # [Pure]> {
  let results = (outs Nn_Tensor:$result);
  let hasVerifier = 1;
}

#endif
