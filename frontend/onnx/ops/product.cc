// Matrix products and Einsum.
#include "frontend/functions/broadcasting.h"
#include "frontend/functions/products.h"
#include "frontend/onnx/ops/table.h"

namespace meshwright::onnx_import {
namespace {

Result convertMatMul(Node& node) { return fn::matmul(node.input(0), node.input(1)); }

Result convertGemm(Node& node) {
  MW_TRY(const Tensor product,
         fn::matrixProduct(node.input(0), node.flag("transA"), node.input(1), node.flag("transB")));
  const double alpha = node.number("alpha", 1);
  const Tensor scaled = alpha == 1 ? product : product * alpha;
  if (!node.input(2) || node.number("beta", 1) == 0) return scaled;
  MW_TRY(const Tensor bias, fn::stretch(node.input(2) * node.number("beta", 1), scaled.shape()));
  return scaled + bias;
}

Result convertEinsum(Node& node) { return fn::einsum(node.text("equation"), node.inputs()); }

}  // namespace

Converters productConverters() {
  return {{"Einsum", convertEinsum}, {"Gemm", convertGemm}, {"MatMul", convertMatMul}};
}

}  // namespace meshwright::onnx_import
