// The ops that Python builds directly: generators, derivatives, annotations, collectives and sinks.
// Python has checked what the builders rely on, and the ops' verifiers check the rest.
#include "dialects/nn/derivatives.h"
#include "dialects/nn/random.h"
#include "frontend/functions/broadcasting.h"
#include "frontend/python/native/function_table.h"
#include "frontend/python/native/samples.h"
#include "mlir/IR/Verifier.h"

namespace meshwright::python {

/// From (create_graph, allow_unused, batch_dims).
template <>
struct Argument<nn::DerivativeOptions> {
  static nn::DerivativeOptions read(nn::Builder& /*builder*/, nb::handle object) {
    return {nb::cast<bool>(object[0]), nb::cast<bool>(object[1]), nb::cast<int64_t>(object[2])};
  }
};

template <>
struct Argument<DenseElementsAttr> {
  static DenseElementsAttr read(nn::Builder& builder, nb::handle object) {
    return toAttribute(builder.getContext(), borrowTensor(object));
  }
};

namespace {

using fn::Tensors;
using nn::Tensor;
using Dims = ArrayRef<int64_t>;

LogicalResult checkShape(nn::Builder& builder, Dims shape) {
  const std::string fault = fn::shapeFault(shape);
  if (fault.empty()) return success();
  return emitError(builder.getLoc()) << "the shape " << listText(shape) << " " << fault;
}

Tensor constant(nn::Builder& builder, DenseElementsAttr value) { return builder.constant(value); }

fn::Result fill(nn::Builder& builder, Dims shape, DenseElementsAttr element) {
  if (failed(checkShape(builder, shape))) return failure();
  return builder.fill(shape, element.getSplatValue<TypedAttr>());
}

fn::Result iota(nn::Builder& builder, int64_t size) {
  if (failed(checkShape(builder, size))) return failure();
  return builder.iota({size}, 0);
}

fn::Result random(nn::Builder& builder, bool isNormal, Dims shape, Type element) {
  if (failed(checkShape(builder, shape))) return failure();
  return nn::random(builder, isNormal ? nn::Distribution::Normal : nn::Distribution::Uniform,
                    RankedTensorType::get(shape, element));
}

Tensor convert(Tensor x, Type element) {
  return element.isInteger(1) ? fn::asBool(x) : nn::convert(x, element);
}

Tensor identity(Tensor x) { return x; }

Tensor stopGradient(Tensor x) { return fn::isFloat(x) ? nn::apply<nn::StopGradientOp>(x) : x; }

/// Adds the check that each request among the new ops has something to differentiate, and
/// that its samples are independent.
Function checkingDependence(Function build) {
  return [build = std::move(build)](nn::Builder& builder, const nb::tuple& arguments) -> Values {
    Block& block = *builder.getBlock();
    Operation* last = block.empty() ? nullptr : &block.back();
    MW_TRY(SmallVector<Value> results, build(builder, arguments));
    for (Operation& op :
         llvm::make_range(last ? std::next(last->getIterator()) : block.begin(), block.end())) {
      auto request = dyn_cast<nn::Derivative>(op);
      if (request && (failed(verify(&op)) || failed(nn::verifyDependence(request)) ||
                      failed(verifySamplesStayApart(request)))) {
        return failure();
      }
    }
    return results;
  };
}

template <typename Op>
fn::Result annotation(Tensor x, const std::string& text) {
  const dist::ShardingAttr sharding = parseSharding(x.builder().getLoc(), text, x.shape());
  if (!sharding) return failure();
  return x.builder().make<Op>(x.value(), sharding);
}

/// Names the value itself if it can, and otherwise gives a copy that has the name.
Tensors named(Tensor x, StringRef name) {
  Tensors copy;
  Operation* op = x.value().getDefiningOp();
  if (!op || op->getNumResults() > 1 || isa<nn::Source>(op) || op->hasAttr(nn::kNameAttr)) {
    copy.push_back(x.builder().make<nn::ReshapeOp>(x.type(), x.value()));
    op = copy.back().value().getDefiningOp();
  }
  op->setAttr(nn::kNameAttr, x.builder().getStringAttr(name));
  return copy;
}

Tensor coordinate(nn::Builder& builder, StringRef axis) {
  return builder.make<dist::CoordinateOp>(RankedTensorType::get({}, builder.getI64Type()), axis);
}

fn::Result groupReduce(Tensor x, StringRef axis, Dims /*shape*/, StringRef kind) {
  const std::optional<nn::Reduction> reduction = nn::symbolizeReduction(kind);
  if (!reduction)
    return fn::refuse(x, "'{0}' is no reduction; use sum, avg, max, min or prod", kind);
  return x.builder().make<dist::GroupReduceOp>(x.type(), x.value(), axis, *reduction);
}

template <typename Op, typename... Numbers>
Tensor groupOp(Tensor x, StringRef axis, Dims shape, Numbers... numbers) {
  return x.builder().make<Op>(x.type().clone(shape), x.value(), axis, numbers...);
}

template <typename Op>
Tensors sink(Tensor x, StringRef label) {
  x.builder().create<Op>(label, x.value());
  return {};
}

Tensors minimize(Tensor loss, StringRef optimizer) {
  loss.builder().create<nn::MinimizeOp>(loss.value(), optimizer);
  return {};
}

Tensors assign(Tensor state, Tensor value) {
  state.builder().create<nn::AssignOp>(state.value(), value.value());
  return {};
}

FunctionTable makeTable() {
  FunctionTable table = {
      {"all_gather", adapt(groupOp<dist::GroupGatherOp, int64_t>)},
      {"all_reduce", adapt(groupReduce)},
      {"all_to_all", adapt(groupOp<dist::GroupExchangeOp, int64_t, int64_t>)},
      {"assign", adapt(assign)},
      {"constant", adapt(constant)},
      {"convert", adapt(convert)},
      {"coordinate", adapt(coordinate)},
      {"fill", adapt(fill)},
      {"grad", checkingDependence(adapt(nn::grad))},
      {"hessian", checkingDependence(adapt(nn::hessian))},
      {"hvp", checkingDependence(adapt(nn::hvp))},
      {"identity", adapt(identity)},
      {"iota", adapt(iota)},
      {"jacobian", checkingDependence(adapt(nn::jacobian))},
      {"jvp", checkingDependence(adapt(nn::jvp))},
      {"laplacian", checkingDependence(adapt(nn::laplacian))},
      {"metric", adapt(sink<nn::MetricOp>)},
      {"minimize", adapt(minimize)},
      {"name", adapt(named)},
      {"output", adapt(sink<nn::OutputOp>)},
      {"random", adapt(random)},
      {"reduce_scatter", adapt(groupOp<dist::GroupScatterOp, int64_t>)},
      {"reshard", adapt(annotation<dist::ReshardOp>)},
      {"shard", adapt(annotation<dist::ShardOp>)},
      {"shift", adapt(groupOp<dist::GroupShiftOp, int64_t>)},
      {"stop_gradient", adapt(stopGradient)},
  };
  addFormulas(table);
  return table;
}

}  // namespace

std::vector<Value> callFunction(Graph& graph, const Place& place, const std::string& name,
                                const nb::tuple& arguments) {
  static const FunctionTable table = makeTable();
  const auto found = table.find(name);
  if (found == table.end()) throw Error("there is no function '" + name + "'");
  try {
    return graph.build(place,
                       [&](nn::Builder& builder) { return found->second(builder, arguments); });
  } catch (const nb::cast_error&) {
    throw nb::type_error(("an argument of " + name +
                          " has the wrong type; sizes and dimensions are integers, and " +
                          "settings are numbers that are known while tracing")
                             .c_str());
  }
}

}  // namespace meshwright::python
