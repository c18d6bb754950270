#include "dialects/nn/sliding.h"
#include "passes/codegen/program_writer.h"
#include "passes/locations.h"
#include "passes/model.h"
#include "passes/planner/search/nodes.h"
#include "passes/precision/precision.h"
#include "passes/sharding/annotations.h"

namespace meshwright::planner {
namespace {

/// What an op costs inside another's kernel, as a share of reading its result.
constexpr double kFusedTraffic = 0.25;
/// What is still kept of a layer that the user has recomputed.
constexpr double kKeptOfRecomputed = 0.1;

bool isFree(Operation* op) { return onlyRearranges(op) || isa<nn::Source, nn::Repeat>(op); }

bool isReadByLibrary(Value value) {
  return llvm::any_of(value.getUsers(), [](Operation* user) {
    return isa<nn::Contraction>(user) ||
           (onlyRearranges(user) && isReadByLibrary(user->getResult(0)));
  });
}

nn::FactorRule ruleOf(Operation* op) {
  if (auto composite = dyn_cast<nn::Composite>(op)) return composite.getOuterRule();
  if (auto shardable = dyn_cast<nn::Shardable>(op)) return shardable.getFactorRule();
  if (isa<nn::Source, nn::OutputOp, nn::MetricOp, nn::Identity>(op)) {
    return nn::FactorRule::elementwise(op);
  }
  nn::FactorRule whole;
  for (const Value tensor : llvm::concat<Value>(op->getOperands(), op->getResults())) {
    whole.tensors.emplace_back(rankOf(tensor));
  }
  return whole;
}

Product productOf(nn::DotOp op, program::DataType type) {
  Product product{.type = type};
  const auto [lhs, rhs, result] = op.getTerms();
  for (auto [letter, size] : llvm::zip_equal(lhs, shapeOf(op.getLhs()))) {
    double& parallel = rhs.contains(letter) ? product.batch : product.m;
    (result.contains(letter) ? parallel : product.k) *= static_cast<double>(size);
  }
  for (auto [letter, size] : llvm::zip_equal(rhs, shapeOf(op.getRhs()))) {
    if (!lhs.contains(letter)) product.n *= static_cast<double>(size);
  }
  return product;
}

program::Convolution convolutionOf(const nn::Convolution& convolution, program::DataType type) {
  const auto [x, w, y] = convolution.tensors;
  program::Convolution form;
  form.set_kind(program::Convolution::FORWARD);
  form.set_type(type);
  form.set_batch(shapeOf(x)[0]);
  form.set_inputs(shapeOf(w)[1]);
  form.set_groups(shapeOf(x)[1] / shapeOf(w)[1]);
  form.set_outputs(shapeOf(w)[0] / form.groups());
  for (auto [index, stride, dilation] :
       llvm::enumerate(convolution.sliding.strides, convolution.sliding.dilations)) {
    program::Convolution::Dim& dim = *form.add_dims();
    dim.set_x_size(shapeOf(x)[index + 2]);
    dim.set_w_size(shapeOf(w)[index + 2]);
    dim.set_y_size(shapeOf(y)[index + 2]);
    dim.set_stride(stride);
    dim.set_dilation(dilation);
  }
  return form;
}

Mark markOf(dist::ShardingAttr sharding, int64_t rank) {
  Mark mark(rank, std::vector<std::string>());
  for (auto [axes, dim] : llvm::zip(mark, sharding.getSpec().dims)) {
    if (!dim) axes.reset();
    for (const int axis : dim ? dist::axesOf(*dim) : dist::Axes()) {
      axes->push_back(sharding.getMesh().getNames()[axis].str());
    }
  }
  return mark;
}

Op::Role roleOf(Operation* op) {
  if (isa<nn::InputOp>(op)) return Op::Role::Input;
  if (isa<nn::ParameterOp>(op)) return Op::Role::Parameter;
  if (isa<nn::BufferOp>(op)) return Op::Role::Buffer;
  return op->getNumResults() == 0 ? Op::Role::Output : Op::Role::Other;
}

}  // namespace

Workload::Workload(Block& body, Type precision, bool trains) : precision_(precision) {
  if (trains) active_ = valuesWithGradients(body);
  findKeptValues(body);
  decompose(body);
  if (trains) active_ = valuesWithGradients(body);
}

/// Builds each op's pullbacks, to see what they read.
void Workload::findKeptValues(Block& body) {
  SetVector<Value> read;
  for (auto op : llvm::to_vector(body.getOps<nn::Differentiable>())) {
    if (!active_.contains(op->getResult(0))) continue;
    Block scratch;
    nn::Builder builder(op.getLoc(), op.getContext());
    builder.setInsertionPointToEnd(&scratch);
    const nn::Tensor gradient = builder.make<nn::InputOp>(typeOf(op->getResult(0)), "gradient");
    for (OpOperand& operand : op->getOpOperands()) {
      if (active_.contains(operand.get())) op.pullback(operand.getOperandNumber(), gradient);
    }
    for (Operation& derived : scratch) {
      for (Value value : derived.getOperands()) {
        if (value.getParentBlock() == &body) read.insert(value);
      }
    }
  }
  for (const Value value : read) keep(value);
}

/// Fusion computes a cheap function of one tensor again, and keeps that tensor.
void Workload::keep(Value value) {
  while (true) {
    Operation* op = value.getDefiningOp();
    if (isa<nn::Source, nn::FillOp>(op)) return;
    const auto tensors = llvm::filter_to_vector(
        op->getOperands(), [](Value operand) { return !isa<nn::Repeat>(operand.getDefiningOp()); });
    const bool isCheap = isa<nn::Elementwise>(op) && tensors.size() == 1 && !isReadByLibrary(value);
    if (!isCheap && !onlyRearranges(op)) break;
    value = isCheap ? tensors[0] : op->getOperand(0);
  }
  kept_.insert(value);
}

void Workload::decompose(Block& body) {
  SmallVector<nn::Composite> pending(body.getOps<nn::Composite>());
  while (!pending.empty()) {
    nn::Composite op = pending.pop_back_val();
    if (isa<nn::Contraction>(op.getOperation())) continue;
    Operation* before = op->getPrevNode();
    nn::Builder builder(op);
    const Value definition = op.decompose(builder);
    const bool isInner = inner_.erase(op);
    for (Operation* part = op->getPrevNode(); part != before; part = part->getPrevNode()) {
      if (isInner || part != definition.getDefiningOp()) inner_.insert(part);
      if (auto nested = dyn_cast<nn::Composite>(part)) pending.push_back(nested);
    }
    if (kept_.erase(op->getResult(0))) kept_.insert(definition);
    op->getResult(0).replaceAllUsesWith(definition);
    op.erase();
  }
}

double Workload::bytesOf(Value value) const {
  const Type element =
      precision_ && isFloatTensor(value) ? precision_ : typeOf(value).getElementType();
  return static_cast<double>(elementsIn(value) * byteWidthOf(element));
}

double Workload::trafficOf(Operation* op) const {
  if (op->getNumResults() == 0 || isFree(op) || isa<nn::Contraction>(op)) return 0;
  const Value result = op->getResult(0);
  double largest = bytesOf(result);
  if (!isa<nn::Elementwise, nn::Picking>(op)) {
    for (const Value operand : op->getOperands()) largest = std::max(largest, bytesOf(operand));
  }
  const bool isStored = !inner_.contains(op) &&
                        (kept_.contains(result) || !result.hasOneUse() || isReadByLibrary(result));
  return isStored ? largest + bytesOf(result) : kFusedTraffic * largest;
}

void Workload::describeWork(Operation* op, Op& described) const {
  if (!isa<nn::Contraction>(op)) return;
  const Value first = op->getOperand(0);
  const Value second = op->getOperand(1);
  const Value result = op->getResult(0);
  if (elementsIn(first) == 0 || elementsIn(second) == 0 || elementsIn(result) == 0) return;
  const program::DataType type =
      dataTypeOf(precision_ ? precision_ : typeOf(result).getElementType());
  if (auto product = dyn_cast<nn::DotOp>(op)) {
    described.work = productOf(product, type);
  } else if (const std::optional<nn::Convolution> convolution = nn::Convolution::of(op)) {
    described.work = convolutionOf(*convolution, type);
  } else if (auto attention = dyn_cast<nn::AttentionOp>(op)) {
    const ArrayRef<int64_t> query = shapeOf(first);
    described.work = Attention{.batch = static_cast<double>(elementsIn(query.drop_back(2))),
                               .queries = static_cast<double>(query.drop_back().back()),
                               .keys = static_cast<double>(shapeOf(second).drop_back().back()),
                               .width = static_cast<double>(query.back()),
                               .type = type,
                               .causal = attention.getCausal()};
  }
}

void Workload::describe(Operation* op, Node& node) const {
  node.source = op;
  node.rule = ruleOf(op);
  Op& described = node.op;
  described.role = roleOf(op);
  const Value value = op->getNumResults() > 0 ? op->getResult(0) : op->getOperand(0);
  described.shape = shapeOf(value).vec();
  described.bytes = bytesOf(value);
  described.traffic = trafficOf(op);
  describeWork(op, described);
  if (op->getNumResults() == 0) return;
  described.hasGradient = active_.contains(value);
  for (const Value operand : op->getOperands()) {
    if (!described.hasGradient || !active_.contains(operand)) continue;
    ++(comesFromState(operand) ? described.weightGradients : described.dataGradients);
  }
  described.isRecomputed = described.hasGradient && factOf(op->getLoc(), kRecomputeFact);
  if (kept_.contains(value)) {
    described.keptBytes = described.bytes * (described.isRecomputed ? kKeptOfRecomputed : 1);
  }
  if (const dist::ShardingAttr sharding = dist::shardingAttrOf(value)) {
    described.mark = markOf(sharding, rankOf(value));
  }
}

}  // namespace meshwright::planner
