#include "passes/planner/search/estimate.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"

namespace meshwright::planner {
namespace {

using program::Start;

/// The most that arithmetic hides of a transfer that runs beside it.
constexpr double kHiddenShare = 0.85;
/// How many of a layer's largest values are alive at once, besides those that are kept.
constexpr double kLiveValues = 3;

/// How many micro-batches' activations a stage holds at once.
double inFlight(const Candidate& candidate, double stages, double stage) {
  const auto all = static_cast<double>(candidate.microBatches);
  const auto chunks = static_cast<double>(candidate.virtualStages);
  if (candidate.schedule == "fthenb") return all;
  if (candidate.schedule == "zb-h2") return std::min(all, (2 * stages) - 1);
  if (candidate.schedule.starts_with("zb")) return std::min(all, stages);
  return std::min(all,
                  chunks > 1 ? stages + ((stages - 1 - (2 * stage)) / chunks) : stages - stage);
}

}  // namespace

void Load::add(const Load& other) {
  times.add(other.times);
  keptBytes += other.keptBytes;
  largestBytes = std::max(largestBytes, other.largestBytes);
  enteringBytes += other.enteringBytes;
  inputBytes += other.inputBytes;
  weightBytes += other.weightBytes;
  trainedElements += other.trainedElements;
  reductionSeconds += other.reductionSeconds;
}

struct Estimator::Stage : Load {
  double leastKeptBytes = 0;
  double mostKeptByLayer = 0;
  double mostStateByLayer = 0;
  double sendSeconds = 0;
  double onceSeconds = 0;  // After the last micro-batch.
  double stateBytes = 0;
};

Estimator::Estimator(const Graph& graph, const CostModel& model, const Layout& layout,
                     const AxisOrder& order, int64_t microBatches)
    : graph_(graph),
      model_(model),
      costs_(graph, model),
      layout_(layout),
      microBatches_(microBatches),
      spreads_(spreadsOf(layout, order, model.ranksPerNode())) {
  for (auto [axis, spread] : llvm::zip_equal(layout.axes, spreads_)) {
    if (axis.use == Use::Stages) stageSpread_.nodes = std::min(2, spread.nodes);
    if (!axis.dividesState) continue;
    zeroSpread_ = {zeroSpread_.members * spread.members, zeroSpread_.nodes * spread.nodes};
  }
  std::vector<Load> ops;
  std::vector<Load> edges;
  for (const int index : llvm::seq(static_cast<int>(graph.ops.size())))
    ops.push_back(loadOfOp(index));
  edges.reserve(graph.edges.size());
  for (const Edge& edge : graph.edges) edges.push_back(loadOfEdge(edge));
  for (const LayerKind& kind : graph.kinds) {
    Load& load = kinds_.emplace_back();
    for (const int op : kind.ops) load.add(ops[op]);
    for (const int edge : kind.edges) load.add(edges[edge]);
    for (const int op : kind.entering) {
      load.enteringBytes += graph.ops[op].bytes * resultShare(partsOf(op, microBatches));
    }
  }
}

Parts Estimator::partsOf(int op, int64_t microBatches) const {
  const Op& described = graph_.ops[op];
  Parts parts{{&described.splits[described.byRows], microBatches}};
  for (const Axis& axis : layout_.axes)
    parts.push_back({&described.splits[axis.splits[op]], axis.size});
  return parts;
}

Load Estimator::loadOfOp(int index) const {
  const Op& op = graph_.ops[index];
  const Parts parts = partsOf(index, microBatches_);
  const double share = resultShare(parts);
  Load load;
  // What the micro-batches do not split runs once for all of them.
  const double often = op.byRows == 0 ? 1 / static_cast<double>(microBatches_) : 1;
  load.times.add(costs_.compute(op, parts), often);
  load.keptBytes = op.keptBytes * share * often;
  for (auto [part, spread] : llvm::zip_equal(llvm::drop_begin(parts), spreads_)) {
    const double bytes = op.bytes * share * static_cast<double>(part.count);
    load.times.add(costs_.halo(op, *part.split, bytes, spread), often);
    load.keptBytes += part.split->keptBytes * share;
  }
  if (op.role == Op::Role::Input || op.role == Op::Role::Output) {
    load.inputBytes = op.bytes * workShare(partsOf(index, 1));
  } else if (op.isSource()) {
    load.weightBytes = op.bytes * share;
    if (op.hasGradient) load.trainedElements = op.elements() * share;
  } else if (op.keptBytes > 0 || op.traffic > op.bytes || op.work.index() > 0) {
    load.largestBytes = op.bytes * share;
  }
  return load;
}

Load Estimator::loadOfEdge(const Edge& edge) const {
  const Op& maker = graph_.ops[edge.from];
  Load load;
  for (auto [index, axis, spread] : llvm::enumerate(layout_.axes, spreads_)) {
    const Split& from = maker.splits[axis.splits[edge.from]];
    const Split& to = graph_.ops[edge.to].splits[axis.splits[edge.to]];
    if (from.isWhole() && to.isWhole() && !to.sumsGradients) continue;
    Parts others = partsOf(edge.from, microBatches_);
    others.erase(others.begin() + index + 1);
    const double share = resultShare(others);
    load.times.add(costs_.reshard(edge, from, to, maker.bytes * share, spread),
                   maker.byRows == 0 ? 1 / static_cast<double>(microBatches_) : 1);
    if (!axis.dividesState && costs_.reducesWeightGradient(edge, from, to)) {
      load.reductionSeconds +=
          model_.collective(Start::ALL_REDUCE, sizeof(float) * maker.elements() * share, spread);
    }
  }
  return load;
}

std::vector<pipeline::Layer> Estimator::layers() const {
  std::vector<pipeline::Layer> layers;
  layers.reserve(graph_.layers.size());
  for (const Graph::Layer& layer : graph_.layers) {
    const Load& load = kinds_[layer.kind];
    const double update = costs_.update(load.trainedElements / zeroSpread_.members);
    layers.push_back({layer.path, layer.className,
                      load.times.total() + (update / static_cast<double>(microBatches_))});
  }
  return layers;
}

std::vector<Estimator::Stage> Estimator::stagesOf(const Candidate& candidate) const {
  std::vector<Stage> stages(layout_.stages());
  std::vector<int64_t> stageOfLayer;
  for (int64_t chunk = 0; const auto [position, layer] : llvm::enumerate(graph_.layers)) {
    const auto index = static_cast<int64_t>(position);
    const int64_t before = chunk;
    if (candidate.cuts.empty()) chunk = index;
    while (!candidate.cuts.empty() && index >= candidate.cuts[chunk + 1]) ++chunk;
    stageOfLayer.push_back(
        pipeline::stageOfChunk(chunk, std::ssize(stages), candidate.schedule == "zb-v"));
    Stage& stage = stages[stageOfLayer.back()];
    const Load& load = kinds_[layer.kind];
    stage.add(load);
    stage.leastKeptBytes += std::min(load.keptBytes, load.enteringBytes);
    stage.mostKeptByLayer = std::max(stage.mostKeptByLayer, load.keptBytes);
    stage.mostStateByLayer =
        std::max(stage.mostStateByLayer, load.weightBytes + (sizeof(float) * load.trainedElements));
    if (chunk != before && stages.size() > 1) {
      stage.sendSeconds += model_.collective(Start::SEND_RECV, load.enteringBytes, stageSpread_);
    }
  }
  for (const Graph::Shared& shared : graph_.shared) {
    if (stageOfLayer[shared.firstLayer] == stageOfLayer[shared.lastLayer]) continue;
    const double bytes = graph_.ops[shared.op].bytes * resultShare(partsOf(shared.op, 1));
    Stage& owner = stages[stageOfLayer[shared.firstLayer]];
    owner.onceSeconds += 2 * model_.collective(Start::SEND_RECV, bytes, stageSpread_);
    stages[stageOfLayer[shared.lastLayer]].stateBytes += 2 * bytes;
  }
  for (Stage& stage : stages) addStateCosts(stage, candidate);
  return stages;
}

void Estimator::addStateCosts(Stage& stage, const Candidate& candidate) const {
  const double members = zeroSpread_.members;
  // Left to itself, the compiler divides the update on a CPU.
  const int zero = candidate.zero.value_or(model_.overlapsTransfers() ? 0 : 1);
  const auto from = [&](int least, double amount) {
    return zero >= least ? amount / members : amount;
  };
  const double gradientBytes = sizeof(float) * stage.trainedElements;
  // Unless gradients add up over micro-batches, many are used up before the others are made.
  const double keptGradients =
      microBatches_ > 1 ? from(2, gradientBytes) : from(1, gradientBytes) / 2;
  stage.stateBytes += stage.inputBytes + from(3, stage.weightBytes) + keptGradients +
                      from(1, graph_.optimizerBytes * stage.trainedElements);
  if (zero >= 2) stage.stateBytes += (zero - 1) * stage.mostStateByLayer;
  stage.onceSeconds += stage.reductionSeconds + costs_.update(from(1, stage.trainedElements));
  if (microBatches_ > 1) stage.times.weights += costs_.stream(from(2, gradientBytes));
  if (members == 1) return;

  const auto exposed = [&](Start::Kind kind, double bytes, double beside) {
    const double seconds = bytes > 0 ? model_.collective(kind, bytes, zeroSpread_) : 0;
    return seconds - (model_.overlapsTransfers() ? kHiddenShare * std::min(seconds, beside) : 0);
  };
  const PassTimes times = stage.times;
  const double backward = times.backward + times.weights;
  if (zero >= 2) {
    stage.times.weights += exposed(Start::REDUCE_SCATTER, gradientBytes, backward / (zero - 1));
  } else {
    stage.onceSeconds += exposed(zero == 0 ? Start::ALL_REDUCE : Start::REDUCE_SCATTER,
                                 gradientBytes, microBatches_ == 1 ? backward : 0);
  }
  if (zero == 3) {
    stage.times.forward += exposed(Start::ALL_GATHER, stage.weightBytes, times.forward);
    if (graph_.trains)
      stage.times.backward += exposed(Start::ALL_GATHER, stage.weightBytes, backward / 2);
  } else if (zero > 0 && graph_.trains) {
    stage.onceSeconds += exposed(Start::ALL_GATHER, stage.weightBytes, 0);
  }
}

/// The slowest stage's work, and the idle time of docs/pipelines.md for the average one.
double Estimator::pipelineSeconds(const std::vector<Stage>& stages,
                                  const Candidate& candidate) const {
  const auto count = static_cast<double>(stages.size());
  const auto batches = static_cast<double>(microBatches_);
  const auto chunks = static_cast<double>(candidate.virtualStages);
  const double passes = graph_.trains ? 2 : 1;
  // On a GPU sends and receives are hidden, unless a stage's own collectives queue behind them.
  const bool queues =
      candidate.zero >= 2 || std::ranges::any_of(layout_.axes, [](const Axis& axis) {
        return axis.size > 1 && axis.use != Use::Stages && !axis.dividesState;
      });
  const double exposedSends = model_.overlapsTransfers() ? (queues ? 2 * passes : 0) : passes;
  PassTimes mean;
  double slowest = 0;
  double once = 0;
  double sends = 0;
  for (const Stage& stage : stages) {
    mean.add(stage.times, 1 / count);
    const double sending = exposedSends * stage.sendSeconds;
    slowest = std::max({slowest, stage.times.total() + sending, passes * stage.sendSeconds});
    once = std::max(once, stage.onceSeconds);
    sends += passes * stage.sendSeconds;
  }
  const bool putsOffWeights = candidate.schedule.starts_with("zb") || candidate.schedule == "auto";
  double idle = mean.total() - (putsOffWeights ? 2 * mean.weights : 0);
  if (candidate.schedule == "zb-h2" || candidate.schedule == "zb-v") idle -= mean.weights;
  // The last stage cannot begin before a micro-batch has reached it.
  idle = (count - 1) * std::max(idle, mean.forward) / chunks;
  const double path = (count * (mean.total() - (putsOffWeights ? mean.weights : 0))) + sends;
  const double busy = batches * mean.total() * model_.crowding();
  return once * model_.crowding() + std::max({(batches * slowest) + idle + (sends / chunks),
                                              path + ((batches - 1) * slowest / chunks), busy});
}

Estimate Estimator::estimate(const Candidate& candidate) const {
  const std::vector<Stage> stages = stagesOf(candidate);
  Estimate estimate{pipelineSeconds(stages, candidate) + model_.stepOverhead(0)};
  for (auto [index, stage] : llvm::enumerate(stages)) {
    estimate.recomputeSeconds = std::max(estimate.recomputeSeconds,
                                         static_cast<double>(microBatches_) * stage.times.forward);
    const double held =
        inFlight(candidate, static_cast<double>(stages.size()), static_cast<double>(index));
    const double live = kLiveValues * stage.largestBytes;
    const double activations = live + (held * stage.keptBytes);
    if (stage.stateBytes + activations <= estimate.stateBytes + estimate.activationBytes) continue;
    estimate.stateBytes = stage.stateBytes;
    estimate.activationBytes = activations;
    estimate.leastActivationBytes =
        std::min(activations, live + stage.mostKeptByLayer + (held * stage.leastKeptBytes));
  }
  return estimate;
}

}  // namespace meshwright::planner
