#ifndef MESHWRIGHT_NN_ELEMENTWISE_TD
#define MESHWRIGHT_NN_ELEMENTWISE_TD

include "dialects/nn/base.td"

// An elementwise op is described whole by its record. In its expressions the operands are a, b
// and c, the result is y and the result's cotangent is g.
class Nn_ElementwiseOp<string mnemonic, string text, list<Trait> traits>
    : Nn_Op<mnemonic, [Nn_Shardable, Nn_Differentiable, Nn_Simplifiable],
            traits # [Pure, DeclareOpInterfaceMethods<Nn_Elementwise, ["isSteepIn"]>,
                      DeclareOpInterfaceMethods<Nn_Growing, ["growsFast"]>]> {
  let summary = text;
  let assemblyFormat = "operands attr-dict `:` type($result)";

  // The result, as an expression of Lanes.
  code lowering = ?;
  // Each operand's cotangent, as an expression of Tensors. `Tensor()` is zero.
  list<code> derivatives = ["Tensor()"];
  // The sets of operands in which the op is linear.
  code linearIn = "";
  code isLinear = "true";
  // Statements that may return a simpler Tensor.
  code identities = "";
  // About how many instructions an element takes.
  int cost = 1;
  // Whether its slope by `operand` is infinite at some finite value, as a root's is at 0.
  code isSteep = "false";
  // Whether the result may overflow float16 where the operands are far from doing so.
  code growsFast = "false";

  let extraClassDefinition = [{
    Lanes $cppClass::emitLanes(::llvm::ArrayRef<Lanes> operands) {
      [[maybe_unused]] auto [a, b, c] = firstThree(operands);
      return }] # lowering # [{;
    }
    Tensor $cppClass::pullback(unsigned operand, Tensor g) {
      [[maybe_unused]] auto [a, b, c] = g.builder().operandsOf(*this);
      [[maybe_unused]] Tensor y = g.builder()(getResult());
      }] # !interleave(!foreach(d, derivatives, "if (operand-- == 0) return " # d # ";"), "\n") # [{
      return {};
    }
    ::mlir::Value $cppClass::simplify(Builder& builder) {
      [[maybe_unused]] auto [a, b, c] = builder.operandsOf(*this);
      }] # identities # [{
      return {};
    }
    FactorRule $cppClass::getFactorRule() {
      FactorRule rule = FactorRule::elementwise(*this);
      return }] # isLinear # [{ ? std::move(rule).linearIn({}] # linearIn # [{}) : rule;
    }
    int $cppClass::getCost() { return }] # cost # [{; }
    bool $cppClass::isSteepIn(unsigned operand) { return }] # isSteep # [{; }
    bool $cppClass::growsFast() { return }] # growsFast # [{; }
  }];
}

class Nn_UnaryOp<string mnemonic, string text, Type type = Nn_FloatTensor,
                 list<Trait> traits = []>
    : Nn_ElementwiseOp<mnemonic, text, traits # [SameOperandsAndResultType]> {
  let arguments = (ins type:$input);
  let results = (outs type:$result);
}

class Nn_BinaryOp<string mnemonic, string text, Type type = Nn_NumberTensor,
                  list<Trait> traits = []>
    : Nn_ElementwiseOp<mnemonic, text, traits # [SameOperandsAndResultType]> {
  let arguments = (ins type:$lhs, type:$rhs);
  let results = (outs type:$result);
}

def Nn_AddOp : Nn_BinaryOp<"add", "a + b", Nn_NumberTensor, [Commutative]> {
  let lowering = "a + b";
  let derivatives = ["g", "g"];
  let linearIn = "{0, 1}";
  let identities = "if (const Tensor simpler = simplerSum(a, b)) return simpler;";
}

def Nn_SubOp : Nn_BinaryOp<"sub", "a - b"> {
  let lowering = "a - b";
  let derivatives = ["g", "-g"];
  let linearIn = "{0, 1}";
  let identities = "if (const Tensor simpler = simplerDifference(a, b)) return simpler;";
}

def Nn_MulOp : Nn_BinaryOp<"mul", "a * b", Nn_NumberTensor, [Commutative]> {
  let lowering = "a * b";
  let derivatives = ["g * b", "g * a"];
  let linearIn = "{0}, {1}";
  let identities = "if (const Tensor simpler = simplerProduct(a, b)) return simpler;";
  let growsFast = "getLhs() == getRhs()";
}

def Nn_DivOp : Nn_BinaryOp<"div", "a / b. Integers round toward zero, and give 0 if b is 0"> {
  let lowering = "a / b";
  let derivatives = ["g / b", "-g * y / b"];
  let linearIn = "{0}";
  let isLinear = "isa<FloatType>(getType().getElementType())";
  let identities = "if (isFilledWith(b, 1)) return a;";
  let cost = 4;
  let isSteep = "operand == 1";
  let growsFast = "!fillOf(getRhs())";
}

def Nn_PowOp : Nn_BinaryOp<"pow", "a to the power b", Nn_FloatTensor> {
  let lowering = "emit<math::PowFOp>(a, b)";
  let derivatives = [
    "g * select(equal(b, 0), 0, b * apply<PowOp>(a, select(equal(b, 0), 0, b - 1)))",
    "g * select(equal(a, 0) & (b >= 0), 0, y * apply<LogOp>(a))"];
  let identities = [{
    if (isFilledWith(b, 0)) return a.filled(1);
    if (isFilledWith(b, 1)) return a;
    if (isFilledWith(b, 2)) return a * a;
    if (isFilledWith(b, 3)) return a * a * a;
    if (isFilledWith(b, 0.5)) return apply<SqrtOp>(a);
    if (isFilledWith(b, -0.5)) return apply<RsqrtOp>(a);
    if (isFilledWith(b, -1)) return 1 / a;
  }];
  let cost = 100;
  let isSteep = "!isNaturalNumber(getRhs())";
  let growsFast = "true";
}

def Nn_MaximumOp : Nn_BinaryOp<"maximum", "The larger, or NaN. A tie shares the gradient"> {
  let lowering = "combine(Reduction::Max, a, b)";
  let derivatives = ["select(a < b, 0, select(equal(a, b), g * 0.5, g))",
                     "select(b < a, 0, select(equal(a, b), g * 0.5, g))"];
}

def Nn_MinimumOp : Nn_BinaryOp<"minimum", "The smaller, or NaN. A tie shares the gradient"> {
  let lowering = "combine(Reduction::Min, a, b)";
  let derivatives = ["select(a > b, 0, select(equal(a, b), g * 0.5, g))",
                     "select(b > a, 0, select(equal(a, b), g * 0.5, g))"];
}

def Nn_NegOp : Nn_UnaryOp<"neg", "-a", Nn_NumberTensor> {
  let lowering = "-a";
  let derivatives = ["-g"];
  let identities = "if (const Tensor inner = negated(a)) return inner;";
  let linearIn = "{0}";
}

def Nn_AbsOp : Nn_UnaryOp<"abs", "The magnitude", Nn_NumberTensor> {
  let lowering = "a.isFloat() ? emit<math::AbsFOp>(a) : select(a < 0, -a, a)";
  let derivatives = ["g * apply<SignOp>(a)"];
}

def Nn_SignOp : Nn_UnaryOp<"sign", "-1, 0 or 1", Nn_NumberTensor> {
  let lowering = "select(a > 0, 1, select(a < 0, -1, a))";
}

def Nn_FloorOp : Nn_UnaryOp<"floor", "Rounds down"> {
  let lowering = "emit<math::FloorOp>(a)";
}

def Nn_ReluOp : Nn_UnaryOp<"relu", "a, or 0 where it is negative", Nn_NumberTensor> {
  let lowering = "select(a < 0, 0, a)";
  let derivatives = ["apply<ReluPassOp>(y, g)"];
}

// Unlike a comparison, it keeps what precedes a ReLU in the graph of the ReLU's derivative. A bias
// there then has a gradient of zero rather than none, and decays as it does in PyTorch.
def Nn_ReluPassOp : Nn_BinaryOp<"relu_pass", "b, or 0 where a is not positive", Nn_FloatTensor> {
  let lowering = "select(a <= 0, 0, b)";
  let derivatives = ["Tensor()", "apply<ReluPassOp>(a, g)"];
  let linearIn = "{1}";
}

def Nn_StopGradientOp : Nn_UnaryOp<"stop_gradient", "a, through which no gradient flows",
    Nn_FloatTensor, [Nn_Identity]> {
  let lowering = "a";
  let linearIn = "{0}";
  let cost = 0;
}

let cost = 16 in {
  def Nn_SqrtOp : Nn_UnaryOp<"sqrt", "The square root"> {
    let lowering = "emit<math::SqrtOp>(a)";
    let derivatives = ["g * 0.5 / y"];
    let isSteep = "true";
  }

  def Nn_RsqrtOp : Nn_UnaryOp<"rsqrt", "1 / sqrt(a)"> {
    let lowering = "1 / emit<math::SqrtOp>(a)";
    let derivatives = ["g * -0.5 * y * y * y"];
    let isSteep = "true";
    let growsFast = "true";
  }

  def Nn_ExpOp : Nn_UnaryOp<"exp", "The exponential"> {
    let lowering = "emit<math::ExpOp>(a)";
    let derivatives = ["g * y"];
    let growsFast = "true";
  }

  def Nn_Expm1Op : Nn_UnaryOp<"expm1", "exp(a) - 1, accurate for a small a"> {
    let lowering = "emit<math::TanhOp>(a * 0.5) * (emit<math::ExpOp>(a) + 1)";
    let derivatives = ["g * apply<ExpOp>(a)"];
    let growsFast = "true";
  }

  def Nn_LogOp : Nn_UnaryOp<"log", "The natural logarithm"> {
    let lowering = "emit<math::LogOp>(a)";
    let derivatives = ["g / a"];
    let isSteep = "true";
  }

  def Nn_Log1pOp : Nn_UnaryOp<"log1p", "log(1 + a), accurate for a small a"> {
    let lowering = "emit<math::Log1pOp>(a)";
    let derivatives = ["g / (1 + a)"];
    let isSteep = "true";
  }

  def Nn_Log2Op : Nn_UnaryOp<"log2", "The logarithm to base 2, exact for a power of 2"> {
    let lowering = "emit<math::Log2Op>(a)";
    let derivatives = ["g / (a * std::numbers::ln2)"];
    let isSteep = "true";
  }

  def Nn_AtanOp : Nn_UnaryOp<"atan", "The arctangent"> {
    let lowering = "emit<math::AtanOp>(a)";
    let derivatives = ["g / (1 + a * a)"];
  }

  def Nn_SinOp : Nn_UnaryOp<"sin", "The sine"> {
    let lowering = "emit<math::SinOp>(a)";
    let derivatives = ["g * apply<CosOp>(a)"];
  }

  def Nn_CosOp : Nn_UnaryOp<"cos", "The cosine"> {
    let lowering = "emit<math::CosOp>(a)";
    let derivatives = ["-g * apply<SinOp>(a)"];
  }

  def Nn_TanhOp : Nn_UnaryOp<"tanh", "The hyperbolic tangent"> {
    let lowering = "emit<math::TanhOp>(a)";
    let derivatives = ["g * (1 - y * y)"];
  }

  def Nn_ErfOp : Nn_UnaryOp<"erf", "The error function"> {
    let lowering = "emit<math::ErfOp>(a)";
    let derivatives = ["g * apply<ExpOp>(-(a * a)) * (2 * std::numbers::inv_sqrtpi)"];
  }

  def Nn_ErfcOp : Nn_UnaryOp<"erfc", "1 - erf(a), accurate for a large a"> {
    let lowering = "emit<math::ErfcOp>(a)";
    let derivatives = ["g * apply<ExpOp>(-(a * a)) * (-2 * std::numbers::inv_sqrtpi)"];
  }

  def Nn_SigmoidOp : Nn_UnaryOp<"sigmoid", "1 / (1 + exp(-a))"> {
    let lowering = "1 / (1 + emit<math::ExpOp>(-a))";
    let derivatives = ["g * y * (1 - y)"];
  }

  // GELU's slope is an op of its own, so that the backward pass needs only the input stored.
  def Nn_GeluOp : Nn_UnaryOp<"gelu", "a * Phi(a), with the normal distribution's Phi"> {
    let lowering = "a * gelu::phi(a)";
    let derivatives = ["g * apply<GeluSlopeOp>(a)"];
  }

  def Nn_GeluSlopeOp : Nn_UnaryOp<"gelu_slope", "The derivative of `nn.gelu`"> {
    let lowering = "gelu::phi(a) + a * emit<math::ExpOp>(a * a * -0.5) * gelu::kDensityAtZero";
    let derivatives = ["g * (2 - a * a) * apply<ExpOp>(a * a * -0.5) * gelu::kDensityAtZero"];
  }

  def Nn_GeluTanhOp : Nn_UnaryOp<"gelu_tanh", "GELU in its tanh approximation"> {
    let lowering = "gelu::approximate(a)";
    let derivatives = ["g * apply<GeluTanhSlopeOp>(a)"];
  }

  def Nn_GeluTanhSlopeOp : Nn_UnaryOp<"gelu_tanh_slope", "The derivative of `nn.gelu_tanh`"> {
    let lowering = "gelu::tanhSlope(a, emit<math::TanhOp>(gelu::cubic(a)))";
    let derivatives = ["g * gelu::tanhCurvature(a, apply<TanhOp>(gelu::cubic(a)))"];
  }
}

def Nn_AndOp : Nn_BinaryOp<"and", "Both", Nn_BoolTensor> {
  let lowering = "a & b";
  let identities = "if (isFilledWith(b, 1)) return a; if (isFilledWith(a, 1)) return b;";
}

def Nn_OrOp : Nn_BinaryOp<"or", "Either", Nn_BoolTensor> {
  let lowering = "emit<arith::OrIOp>(a, b)";
}

def Nn_NotOp : Nn_UnaryOp<"not", "The opposite", Nn_BoolTensor> {
  let lowering = "equal(a, 0)";
}

class Nn_BoolLike<string from, string to> : TypesMatchWith<"booleans have the values' shape",
    from, to, "::meshwright::nn::boolTypeLike($_self)">;

def Nn_CompareOp : Nn_ElementwiseOp<"compare", "Compares a with b. Only `ne` holds for a NaN",
    [SameTypeOperands, Nn_BoolLike<"lhs", "result">]> {
  let arguments = (ins Nn_Comparison:$kind, Nn_Tensor:$lhs, Nn_Tensor:$rhs);
  let results = (outs Nn_BoolTensor:$result);
  let assemblyFormat = "$kind $lhs `,` $rhs attr-dict `:` type($lhs)";
  let lowering = "compare(getKind(), a, b)";
}

def Nn_SelectOp : Nn_ElementwiseOp<"select", "b where a holds, and c elsewhere",
    [AllTypesMatch<["on_true", "on_false", "result"]>, Nn_BoolLike<"result", "condition">]> {
  let arguments = (ins Nn_BoolTensor:$condition, Nn_Tensor:$on_true, Nn_Tensor:$on_false);
  let results = (outs Nn_Tensor:$result);
  let assemblyFormat = "$condition `,` $on_true `,` $on_false attr-dict `:` type($result)";
  let lowering = "select(a, b, c)";
  let derivatives = ["Tensor()", "select(a, g, 0)", "select(a, 0, g)"];
  let linearIn = "{1, 2}";
  let identities = [{
    if (isFilledWith(a, 1) || b.value() == c.value()) return b;
    if (isFilledWith(a, 0)) return c;
  }];
}

def Nn_ConvertOp : Nn_ElementwiseOp<"convert", "Changes the element type",
    [SameOperandsAndResultShape]> {
  let description = [{
    Floats round to the nearest float, and toward zero to an integer. Integers wrap. NaN, or a float
    that does not fit, gives the lowest i64 or i32; an i8 or an i16 is the low bits of the i32.
  }];
  let arguments = (ins Nn_Tensor:$input);
  let results = (outs Nn_Tensor:$result);
  let assemblyFormat = "$input attr-dict `:` type($input) `->` type($result)";
  let lowering = "convert(a, getType().getElementType())";
  let derivatives = ["convert(g, a.elementType())"];
  let identities = "if (const Tensor simpler = simplerConversion(a, getType())) return simpler;";
}

#endif
