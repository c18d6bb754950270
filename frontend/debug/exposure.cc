#include "frontend/debug/exposure.h"

#include "dialects/nn/derivatives.h"
#include "dialects/nn/precision.h"
#include "passes/locations.h"
#include "passes/model.h"
#include "passes/settings.h"

namespace meshwright {
namespace {

using Kind = Probe::Kind;
using nn::Tensor;

constexpr StringLiteral kOpFact = "op";
constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// Whether its result has all of its operand's numbers, and no others.
bool onlyMoves(Operation* op) {
  return isa<nn::Identity>(op) ||
         (isa<nn::View>(op) && elementsIn(op->getResult(0)) >= elementsIn(op->getOperand(0)));
}

bool isConstant(Operation* op) { return isa<nn::FillOp, nn::ConstantOp>(op); }

/// "nn.dot ('hidden') at model.mlir:5:8".
std::string describeOp(Operation* op) {
  const Location location = op->getLoc();
  const auto fact = [&](StringRef name) {
    return dyn_cast_if_present<StringAttr>(factOf(location, name));
  };
  std::string text = (fact(kOpFact) ? fact(kOpFact) : op->getName().getIdentifier()).str();
  if (isConstant(op)) text = "the constant";
  if (fact(kNameFact)) text += " ('" + fact(kNameFact).str() + "')";
  if (fact(kPlanFieldFact)) return text + " in the plan's " + fact(kPlanFieldFact).str();
  const std::string place = describeLocation(location);
  return place.empty() ? text : text + " at " + place;
}

std::string describeSource(nn::Source source) {
  StringRef role = "the buffer '";
  if (isa<nn::InputOp>(source)) role = "the input '";
  if (isa<nn::ParameterOp>(source)) role = "the parameter '";
  if (isa<nn::OptimizerStateOp>(source)) role = "the optimizer's '";
  return (role + source.getLabel() + "'").str();
}

std::string describeValue(Value value) {
  Operation* op = value.getDefiningOp();
  auto source = dyn_cast<nn::Source>(op);
  if (source) return describeSource(source);
  if (op->getNumResults() == 1) return "the result of " + describeOp(op);
  return llvm::formatv("result {0} of {1}", cast<OpResult>(value).getResultNumber(),
                       describeOp(op));
}

/// Null if there is none.
Value lossOf(Block& body) {
  for (auto metric : body.getOps<nn::MetricOp>()) {
    if (metric.getLabel() == kLossMetric) return metric.getValue();
  }
  return nullptr;
}

/// What some result of the step needs. The rest is never computed, and need not be computable.
DenseSet<Value> liveValues(Block& body) {
  DenseSet<Value> live;
  for (Operation& op : llvm::reverse(body)) {
    const auto isLive = [&](Value result) { return live.contains(result); };
    if (op.getNumResults() == 0 || llvm::any_of(op.getResults(), isLive)) {
      live.insert_range(op.getOperands());
    }
  }
  return live;
}

/// The chosen values, in order, and which of them each is computed from.
class ProbeGraph {
 public:
  ProbeGraph(Block& body, function_ref<bool(Value)> isChosen) {
    const DenseSet<Value> live = liveValues(body);
    for (Operation& op : body) {
      SetVector<int> reads;
      for (const Value operand : op.getOperands()) {
        if (const int read = probeOf(operand); read >= 0) reads.insert(read);
      }
      if (op.getNumResults() == 0 && !op.getOperands().empty()) {
        const int result = probeOf(op.getOperands().back());
        if (result >= 0) list.probes[result].isResult = true;
      }
      for (const Value result : op.getResults()) {
        if (onlyMoves(&op)) {
          probes_[result] = probeOf(op.getOperand(0));
        } else if (live.contains(result) && elementsIn(result) > 0 && isChosen(result)) {
          probes_[result] = static_cast<int>(values.size());
          values.push_back(result);
          list.probes.push_back({.reads = {reads.begin(), reads.end()}});
        }
      }
    }
    list.loss = probeOf(lossOf(body));
  }

  /// -1 if it has none.
  int probeOf(Value value) const { return probes_.lookup_or(value, -1); }

  SmallVector<Value> values;
  ProbeList list;

 private:
  DenseMap<Value, int> probes_;
};

nn::Builder builderAfter(Value value) {
  return nn::Builder(value.getLoc(), value.getDefiningOp()->getNextNode());
}

Tensor healthOf(Tensor x) {
  if (nn::isHalf(x.value())) x = convert(x, x.builder().getF32Type());
  const auto code = [&](Health health) { return x.filled(static_cast<double>(health)); };
  // Every comparison with NaN is false.
  const Tensor codes = select(
      x < kInfinity, select(x > -kInfinity, code(Health::kFinite), code(Health::kMinusInfinity)),
      select(x > 0, code(Health::kInfinity), code(Health::kNan)));
  return x.rank() == 0 ? codes : reduce(nn::Reduction::Max, codes, range(0, x.rank()));
}

void describeForHealth(Probe& probe, Operation* op) {
  if (auto source = dyn_cast<nn::Source>(op)) {
    probe.kind = isa<nn::InputOp>(op) ? Kind::kInput : Kind::kState;
    probe.text = describeSource(source);
    return;
  }
  probe.kind = isConstant(op) ? Kind::kConstant : Kind::kOp;
  probe.text = describeOp(op);
  if (isConstant(op)) return;
  if (factOf(op->getLoc(), kDerivedFact)) probe.text = "the derivative of " + probe.text;
  if (!nn::isNarrowing(op) || !typeOf(op->getResult(0)).getElementType().isF16()) return;
  if (auto source = op->getOperand(0).getDefiningOp<nn::Source>()) {
    probe.text = "the rounding of " + describeSource(source) + " to float16";
  } else {
    probe.text += ", whose result is too large for float16";
  }
}

}  // namespace

ProbeList exposeValues(Block& body) {
  ProbeGraph graph(body, [](Value value) {
    return !isa<nn::Source>(value.getDefiningOp()) && !isConstant(value.getDefiningOp());
  });
  for (auto [index, value] : llvm::enumerate(graph.values)) {
    graph.list.probes[index].text = describeValue(value);
    builderAfter(value).create<nn::OutputOp>(probeName(index), value);
  }
  return graph.list;
}

ProbeList exposeGradients(Block& body) {
  const Value loss = lossOf(body);
  if (!loss) return {};
  const DenseSet<Value> learned = valuesFrom(body, [](Operation* op) {
    auto parameter = dyn_cast<nn::ParameterOp>(op);
    return parameter && !parameter.getFrozen();
  });
  const ProbeGraph graph(
      body, [&](Value value) { return isFloatTensor(value) && learned.contains(value); });
  if (graph.values.empty()) return {};

  nn::Builder builder(loss.getLoc(), body.getTerminator());
  const auto variables = llvm::map_to_vector(graph.values, [&](Value v) { return builder(v); });
  const SmallVector<Tensor> gradients =
      nn::grad(builder(loss), variables, {}, {.allowUnused = true});
  // Gradients flow the other way.
  const int last = static_cast<int>(graph.values.size()) - 1;
  ProbeList list{.probes = std::vector<Probe>(graph.values.size())};
  for (int index = 0; index <= last; ++index) {
    const Value value = graph.values[index];
    Probe& probe = list.probes[last - index];
    probe.text = "the loss's gradient for " + describeValue(value);
    probe.isResult = value.getDefiningOp<nn::ParameterOp>() != nullptr;
    for (const int read : graph.list.probes[index].reads) {
      list.probes[last - read].reads.push_back(last - index);
    }
    builder.create<nn::OutputOp>(probeName(last - index), gradients[index].value());
  }
  return list;
}

void noteOpNames(Block& body) {
  for (Operation& op : body)
    op.setLoc(withFact(op.getLoc(), kOpFact, op.getName().getIdentifier()));
}

ProbeList exposeHealth(Block& body) {
  ProbeGraph graph(body, [&, loss = lossOf(body)](Value value) {
    const std::optional<double> number = nn::fillOf(value);
    return isFloatTensor(value) && (!number || !std::isfinite(*number) || value == loss);
  });
  for (Operation& op : body) {
    if (!isa<nn::GradientOp, nn::AssignOp>(op)) continue;
    const int state = graph.probeOf(op.getOperand(0));
    const int update = graph.probeOf(op.getOperand(1));
    if (state >= 0 && update >= 0) graph.list.updates[state] = update;
  }
  for (auto [index, value] : llvm::enumerate(graph.values)) {
    describeForHealth(graph.list.probes[index], value.getDefiningOp());
    nn::Builder builder = builderAfter(value);
    builder.create<nn::OutputOp>(probeName(index), healthOf(builder(value)).value());
  }
  return graph.list;
}

}  // namespace meshwright
