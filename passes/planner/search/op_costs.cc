#include "passes/planner/search/op_costs.h"

#include "llvm/ADT/STLExtras.h"

namespace meshwright::planner {
namespace {

using program::Start;

/// The memory traffic of an op's derivative, over its own.
constexpr double kBackwardTraffic = 1.5;
/// Blocks of other lengths along the same dimension: about this share of one changes hands.
constexpr double kShiftedShare = 0.5;

double shareWhere(const Parts& parts, llvm::function_ref<bool(const Split&)> counts) {
  double share = 1;
  for (const auto* part = parts.begin(); part != parts.end(); ++part) {
    const auto isAlong = [&](const Part& other) { return other.split->isAlong(*part->split); };
    if (part->split->isWhole() || !counts(*part->split) ||
        std::any_of(parts.begin(), part, isAlong)) {
      continue;
    }
    int64_t count = 1;
    for (const Part& other : llvm::make_filter_range(parts, isAlong)) count *= other.count;
    share *= blockShare(part->split->size, count);
  }
  return share;
}

}  // namespace

double blockShare(int64_t size, int64_t count) {
  const int64_t block = (size + count - 1) / count;
  return size == 0 ? 1 : static_cast<double>(block) / static_cast<double>(size);
}

double workShare(const Parts& parts) {
  return shareWhere(parts, [](const Split& /*split*/) { return true; });
}

double resultShare(const Parts& parts) {
  return shareWhere(parts, [](const Split& split) { return !split.result.isWhole(); });
}

void PassTimes::add(const PassTimes& other, double factor) {
  forward += factor * other.forward;
  backward += factor * other.backward;
  weights += factor * other.weights;
}

bool liesAlike(const Cut& made, const Cut& needed, int64_t count) {
  return made.dim == needed.dim && made.outer == needed.outer &&
         blockShare(made.size, count) == blockShare(needed.size, count);
}

OpCosts::OpCosts(const Graph& graph, const CostModel& model) : graph_(graph), model_(model) {
  for (const Op& op : graph.ops) reach_ += op.count * (stateBytes(op) + op.keptBytes);
  reach_ /= model.ranks();
}

PassTimes OpCosts::compute(const Op& op, const Parts& parts) const {
  PassTimes times;
  if (const auto* whole = std::get_if<Product>(&op.work)) {
    Product product = *whole;
    for (const auto extent : {&Product::batch, &Product::m, &Product::n, &Product::k}) {
      product.*extent *=
          shareWhere(parts, [&](const Split& split) { return split.extent == extent; });
    }
    times.forward = model_.product(product, reach_);
    Product derived = product;
    std::swap(derived.n, derived.k);
    if (op.dataGradients > 0) times.backward = op.dataGradients * model_.product(derived, reach_);
    derived = product;
    std::swap(derived.m, derived.k);
    if (op.weightGradients > 0)
      times.weights = op.weightGradients * model_.product(derived, reach_);
  } else if (const auto* convolution = std::get_if<program::Convolution>(&op.work)) {
    times.forward = workShare(parts) * model_.convolution(*convolution, reach_);
    times.backward = op.dataGradients * times.forward;
    times.weights = op.weightGradients * times.forward;
  } else if (const auto* heads = std::get_if<Attention>(&op.work)) {
    Attention attention = *heads;
    attention.batch *= workShare(parts);
    // A ring computes the blocks that a mask hides, too.
    attention.causal &= llvm::none_of(parts, [](Part part) { return part.split->keptBytes > 0; });
    times.forward = model_.attention(attention, reach_);
    attention.backward = true;
    if (op.hasGradient) times.backward = model_.attention(attention, reach_);
  } else if (op.traffic > 0) {
    const double bytes = op.traffic * workShare(parts);
    // One that is fused into another's kernel has no launch of its own.
    times.forward = op.traffic > op.bytes ? stream(bytes) : model_.streaming(bytes, reach_);
    if (op.hasGradient) times.backward = kBackwardTraffic * times.forward;
  }
  if (op.isRecomputed) times.backward += times.forward;
  return times;
}

PassTimes OpCosts::halo(const Op& op, const Split& split, double bytes, Spread spread) const {
  if (split.halo == 0) return {};
  const double seconds = model_.collective(Start::SEND_RECV, bytes * split.halo, spread);
  return {seconds, op.hasGradient ? seconds : 0};
}

bool OpCosts::reducesWeightGradient(const Edge& edge, const Split& from, const Split& to) const {
  const Op& maker = graph_.ops[edge.from];
  return maker.hasGradient && !maker.fromInputs && from.isWhole() && !from.sumsGradients &&
         leavesPartialGradient(to, edge.operand);
}

PassTimes OpCosts::reshard(const Edge& edge, const Split& from, const Split& to, double bytes,
                           Spread spread) const {
  const Cut& made = from.result;
  const Cut& needed = to.operands[edge.operand];
  const bool isPartialGradient = leavesPartialGradient(to, edge.operand);
  const auto time = [&](Start::Kind kind) { return model_.collective(kind, bytes, spread); };
  PassTimes times;
  if (from.sumsGradients || reducesWeightGradient(edge, from, to)) return times;
  if (!made.isWhole() && !needed.isWhole()) {
    if (liesAlike(made, needed, spread.members)) return times;
    const bool isShifted = made.dim == needed.dim && made.outer == needed.outer;
    bytes *= (isShifted ? kShiftedShare : 1) / spread.members;
    times.forward = times.backward = time(Start::ALL_TO_ALL);
  } else if (!made.isWhole()) {
    times.forward = time(Start::ALL_GATHER);
    if (isPartialGradient) times.backward = time(Start::REDUCE_SCATTER);
  } else {
    if (from.isPartial) {
      times.forward = time(needed.isWhole() ? Start::ALL_REDUCE : Start::REDUCE_SCATTER);
    }
    if (!needed.isWhole()) times.backward = time(Start::ALL_GATHER);
    if (isPartialGradient) times.backward = time(Start::ALL_REDUCE);
  }
  const Op& maker = graph_.ops[edge.from];
  if (!maker.hasGradient) times.backward = 0;
  if (maker.isRecomputed) times.backward += times.forward;
  return times;
}

/// It reads the gradient, and reads and writes the weight and its state.
double OpCosts::update(double elements) const {
  return model_.streaming(elements * ((3 * sizeof(float)) + (2 * graph_.optimizerBytes)), reach_);
}

double OpCosts::stateBytes(const Op& op) const {
  if (op.role != Op::Role::Parameter && op.role != Op::Role::Buffer) return 0;
  return op.bytes + (op.hasGradient ? op.elements() * (sizeof(float) + graph_.optimizerBytes) : 0);
}

}  // namespace meshwright::planner
