#include "dialects/nn/ops.h"
#include "dialects/nn/sliding.h"

namespace meshwright::nn {
namespace {

using Role = Convolution::Role;
using enum Convolution::Role;

template <typename Op>
Convolution formOf(Op op, Role computed) {
  Convolution form{
      computed, {}, {{}, Shape(op.getStrides()), Shape(op.getDilations()), Shape(op.getPadding())}};
  form.tensors[computed] = op.getResult();
  for (auto [role, operand] : llvm::zip_equal(form.given(), op->getOperands())) {
    form.tensors[role] = operand;
  }
  const ArrayRef<int64_t> weight = shapeOf(form.tensors[W]);
  form.sliding.window = Shape(weight.drop_front(std::min<size_t>(2, weight.size())));
  return form;
}

Convolution formOf(ConvOp op) { return formOf(op, Y); }
Convolution formOf(ConvTransposeOp op) { return formOf(op, X); }
Convolution formOf(ConvWeightOp op) { return formOf(op, W); }

FactorRule ruleOf(const Convolution& form) {
  const auto& [x, w, y] = form.tensors;
  const int64_t groups = form.groups();
  FactorRule rule;
  // Each of these but the groups is summed by the op whose result lacks it.
  const auto factor = [&](int64_t size, bool isSummed, bool isNeeded) -> FactorRule::Dim {
    if (!isNeeded) return {};
    rule.factors.push_back(
        {size, isSummed ? FactorRule::Kind::Reduced : FactorRule::Kind::Parallel});
    return {static_cast<int>(rule.factors.size()) - 1};
  };
  const auto channels = [&](int64_t size, Role lacking) {
    return factor(size, form.computed == lacking, size != 1 || groups == 1);
  };
  const FactorRule::Dim batch = factor(shapeOf(x)[0], form.computed == W, true);
  const FactorRule::Dim group = factor(groups, false, groups != 1);
  const FactorRule::Dim input = channels(shapeOf(w)[1], Y);
  const FactorRule::Dim output = channels(shapeOf(w)[0] / groups, X);
  const auto grouped = [&](const FactorRule::Dim& inner) {
    return llvm::to_vector<2>(llvm::concat<const int>(group, inner));
  };
  const std::array<SmallVector<FactorRule::Dim>, 3> dims{
      {{batch, grouped(input)}, {grouped(output), input}, {batch, grouped(output)}}};
  std::array<unsigned, 3> positionOf{};
  for (const Role role : {form.given()[0], form.given()[1], form.computed}) {
    positionOf[role] = rule.tensors.size();
    rule.tensors.emplace_back(dims[role]).resize(rankOf(x));
  }
  form.sliding.addWindows(rule, form.tensors[form.computed].getDefiningOp(), positionOf[X],
                          positionOf[Y]);
  return std::move(rule).linearIn({{0}, {1}});
}

std::array<Tensor, 3> byRole(const Convolution& form, Tensor lhs, Tensor rhs) {
  std::array<Tensor, 3> tensors;
  tensors[form.given()[0]] = lhs;
  tensors[form.given()[1]] = rhs;
  return tensors;
}

Tensor pieceOf(const Convolution& form, Piece& piece) {
  const Tensor lhs = piece.operand(0);
  return convolve(form.computed, byRole(form, lhs, piece.operand(1)), piece.type().getShape(),
                  form.sliding.within(piece));
}

Tensor pullbackOf(const Convolution& form, unsigned operand, Tensor g) {
  const auto [lhs, rhs] = form.given();
  std::array<Tensor, 3> tensors =
      byRole(form, g.builder()(form.tensors[lhs]), g.builder()(form.tensors[rhs]));
  tensors[form.computed] = g;
  const Role wanted = form.given()[operand];
  return convolve(wanted, tensors, shapeOf(form.tensors[wanted]), form.sliding);
}

/// What `tensor` repeats along its first `lead` dimensions; null if it is not known to.
Tensor repeated(Tensor tensor, int64_t lead) {
  auto op = tensor.value().getDefiningOp<BroadcastOp>();
  if (!op || (!op.getDims().empty() && op.getDims()[0] < lead)) return {};
  return broadcast(tensor.builder()(op.getInput()), tensor.shape().drop_front(lead),
                   shifted(op.getDims(), -lead));
}

/// Convolutions that share a weight are one with a larger batch, and others one with more groups.
Tensor batchOf(const Convolution& form, ArrayRef<Tensor> operands, int64_t lead) {
  const ArrayRef<int64_t> leading = operands[0].shape().take_front(lead);
  const Tensor shared = form.computed == W ? Tensor() : repeated(operands[1], lead);
  // The dimension that takes in the leading ones, and the order that puts them just before it.
  const auto hostOf = [&](Role role) { return shared || role == W ? 0 : 1; };
  const auto hostShape = [&](Role role) {
    Shape shape(shapeOf(form.tensors[role]));
    shape[hostOf(role)] *= elementsIn(leading);
    return shape;
  };
  const Shape rest = range(lead + 1, operands[0].rank());
  std::array<Tensor, 3> tensors = byRole(form, operands[0], operands[1]);
  for (const Role role : form.given()) {
    Tensor& tensor = tensors[role];
    if (hostOf(role) == 1) tensor = transpose(tensor, joined(joined(lead, range(0, lead)), rest));
    tensor = shared && role == W ? shared : reshape(tensor, hostShape(role));
  }
  const Tensor all = convolve(form.computed, tensors, hostShape(form.computed), form.sliding);
  const ArrayRef<int64_t> shape = shapeOf(form.tensors[form.computed]);
  if (hostOf(form.computed) == 0) return reshape(all, joined(leading, shape));
  return transpose(reshape(all, joined(joined(shape[0], leading), shape.drop_front())),
                   joined(joined(range(1, lead + 1), {0}), rest));
}

double flopsOf(const Convolution& form) {
  return 2 * static_cast<double>(elementsIn(form.tensors[Y])) *
         static_cast<double>(elementsIn(shapeOf(form.tensors[W]).drop_front()));
}

Value zerosIfEmpty(Operation* op, Builder& builder) {
  const auto isEmpty = [](Value operand) { return elementsIn(operand) == 0; };
  if (llvm::none_of(op->getOperands(), isEmpty)) return nullptr;
  return builder.fill(typeOf(op->getResult(0)), 0);
}

}  // namespace

std::optional<Convolution> Convolution::of(Operation* op) {
  if (auto forward = dyn_cast<ConvOp>(op)) return formOf(forward);
  if (auto transposed = dyn_cast<ConvTransposeOp>(op)) return formOf(transposed);
  if (auto weight = dyn_cast<ConvWeightOp>(op)) return formOf(weight);
  return std::nullopt;
}

int64_t Convolution::groups() const {
  const int64_t inputs = shapeOf(tensors[W])[1];
  return inputs == 0 ? 1 : std::max<int64_t>(1, shapeOf(tensors[X])[1] / inputs);
}

LogicalResult Convolution::verify(Operation* op) const {
  const ArrayRef<int64_t> x = shapeOf(tensors[X]);
  const ArrayRef<int64_t> w = shapeOf(tensors[W]);
  const ArrayRef<int64_t> y = shapeOf(tensors[Y]);
  // A rank that holds none of the groups still has their channels in w.
  if (x.size() < 3 || x.size() > 5 || w.size() != x.size() || y.size() != x.size() ||
      x[0] != y[0] || w[0] != y[1] ||
      ((x[1] != groups() * w[1] || w[0] % groups() != 0) && x[1] + y[1] > 0)) {
    return op->emitOpError() << "needs x [N, G * C, ...], w [G * O, C, ...] and y [N, G * O, ...] "
                             << "with 1 to 3 spatial dimensions, but has x " << listText(x)
                             << ", w " << listText(w) << " and y " << listText(y);
  }
  return sliding.verify(op);
}

LogicalResult ConvOp::verify() { return formOf(*this).verify(*this); }
FactorRule ConvOp::getFactorRule() { return ruleOf(formOf(*this)); }
double ConvOp::getFlops() { return flopsOf(formOf(*this)); }
Tensor ConvOp::buildPiece(Piece& piece) { return pieceOf(formOf(*this), piece); }
Value ConvOp::simplify(Builder& builder) { return zerosIfEmpty(*this, builder); }

Tensor ConvOp::pullback(unsigned operand, Tensor g) {
  return pullbackOf(formOf(*this), operand, g);
}

Tensor ConvOp::batched(ArrayRef<Tensor> operands, int64_t lead) {
  return batchOf(formOf(*this), operands, lead);
}

LogicalResult ConvTransposeOp::verify() { return formOf(*this).verify(*this); }
FactorRule ConvTransposeOp::getFactorRule() { return ruleOf(formOf(*this)); }
double ConvTransposeOp::getFlops() { return flopsOf(formOf(*this)); }
Tensor ConvTransposeOp::buildPiece(Piece& piece) { return pieceOf(formOf(*this), piece); }
Value ConvTransposeOp::simplify(Builder& builder) { return zerosIfEmpty(*this, builder); }

Tensor ConvTransposeOp::pullback(unsigned operand, Tensor g) {
  return pullbackOf(formOf(*this), operand, g);
}

Tensor ConvTransposeOp::batched(ArrayRef<Tensor> operands, int64_t lead) {
  return batchOf(formOf(*this), operands, lead);
}

LogicalResult ConvWeightOp::verify() { return formOf(*this).verify(*this); }
FactorRule ConvWeightOp::getFactorRule() { return ruleOf(formOf(*this)); }
double ConvWeightOp::getFlops() { return flopsOf(formOf(*this)); }
Tensor ConvWeightOp::buildPiece(Piece& piece) { return pieceOf(formOf(*this), piece); }
Value ConvWeightOp::simplify(Builder& builder) { return zerosIfEmpty(*this, builder); }

Tensor ConvWeightOp::pullback(unsigned operand, Tensor g) {
  return pullbackOf(formOf(*this), operand, g);
}

Tensor ConvWeightOp::batched(ArrayRef<Tensor> operands, int64_t lead) {
  return batchOf(formOf(*this), operands, lead);
}

}  // namespace meshwright::nn
