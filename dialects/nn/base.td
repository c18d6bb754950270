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
    lowering through interfaces, so passes know no particular op.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect", "::mlir::math::MathDialect"];
  let hasCanonicalizer = 1;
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
    (ins "::meshwright::nn::Builder&":$builder)>]>;

def Nn_Elementwise : Nn_Interface<"Elementwise", "An op lowered one position at a time.", [
  InterfaceMethod<"", "::meshwright::nn::Lanes", "emitLanes",
    (ins "::llvm::ArrayRef<::meshwright::nn::Lanes>":$operands)>,
  InterfaceMethod<"About how many instructions an element takes.", "int", "getCost">]>;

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
