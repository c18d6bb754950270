// Every elementwise function by name, with broadcasting and type promotion.
#pragma once

#include "frontend/functions/checks.h"

namespace meshwright::fn {

/// What a function does to its operands' common element type.
enum class Domain {
  Any,
  Numbers,  // Booleans become int64.
  Floats,   // Integers and booleans become float32.
  Bools,    // Numbers are compared with 0.
};

struct Setting {
  StringRef name;
  double fallback;
};

struct ElementwiseFunction {
  /// PyTorch's name, in `torch` or `torch.nn.functional`.
  StringRef name;
  int operands;
  Domain domain;
  /// The numbers that follow the operands, such as `negative_slope`.
  std::vector<Setting> settings;
  std::function<Tensor(ArrayRef<Tensor>, ArrayRef<double>)> formula;
};

/// One operand: abs acos acosh asin asinh atan atanh ceil cos cosh erf erfc exp expm1 floor frac
/// isfinite isinf isnan log log10 log1p log2 logical_not neg reciprocal round rsqrt sign sin sinh
/// sqrt square tan tanh trunc; celu elu gelu gelu_tanh hardshrink hardsigmoid hardswish hardtanh
/// leaky_relu logsigmoid mish relu relu6 selu sigmoid silu softplus softshrink softsign tanhshrink
/// threshold. Two: add atan2 div eq floor_divide fmod ge gt hypot le logaddexp logical_and
/// logical_or logical_xor lt maximum minimum mul ne pow remainder sub xlogy. `div` is true
/// division.
ArrayRef<ElementwiseFunction> elementwiseFunctions();

/// Settings that are left out at the end take their defaults.
Result elementwise(StringRef name, ArrayRef<Tensor> operands, ArrayRef<double> settings = {});

Result where(Tensor condition, Tensor a, Tensor b);
/// Either bound may be null. A value on a bound keeps its whole gradient.
Result clamp(Tensor x, Tensor lowest, Tensor highest);
/// `x`, with `value` where `mask` holds. Both broadcast to `x`'s shape.
Result maskedFill(Tensor x, Tensor mask, Tensor value);

}  // namespace meshwright::fn
