// A pipeline's settings and cuts, and functions that are traced on one micro-batch.
#include "dialects/nn/batching.h"
#include "dialects/nn/random.h"
#include "frontend/python/native/graph.h"
#include "passes/pipeline/options.h"
#include "passes/pipeline/scheduler.h"
#include "passes/pipeline/segments.h"

namespace meshwright::python {
namespace {

using nn::Tensor;

void declarePipeline(Graph& graph, const Place& place, const std::string& text) {
  if (graph.plan().message().has_pipeline()) {
    emitError(place.location, "the plan has a pipeline too; keep one of the two");
    graph.require(failure());
  }
  graph.module()->setAttr(kPipelineAttr, StringAttr::get(&graph.context(), text));
  graph.module()->setAttr(kPipelinePlaceAttr, LocationAttr(place.location));
  graph.require(pipelineOf(graph.module()));
}

pipeline::Cuts cutLayers(const std::vector<std::string>& classes, const std::string& segment,
                         int64_t chunks) {
  std::vector<pipeline::Layer> layers;
  layers.reserve(classes.size());
  for (auto [index, name] : llvm::enumerate(classes))
    layers.push_back({std::to_string(index), name});
  return require(pipeline::cutLayers(layers, segment, chunks));
}

/// The calls of a chain of equal chunks, as `_Call` in _native.pyi. F, B and W take a unit of time
/// each, and transfers none.
nb::list playSchedule(const std::string& name, const std::vector<std::string>& table, int stages,
                      int chunks, int microBatches) {
  using Kind = pipeline::Task::Kind;
  const pipeline::Policy policy{name, table};
  const bool splits = policy.splitsWeights();
  std::vector<pipeline::Task> tasks;
  std::vector<int> chunkOfTask;
  const auto add = [&](int chunk, Kind kind, double time, int64_t bytes, ArrayRef<int> needs) {
    const auto stage = static_cast<int>(pipeline::stageOfChunk(chunk, stages, name == "zb-v"));
    tasks.push_back({stage, kind, time, bytes});
    for (const int need : needs) tasks.back().needs.push_back({need});
    chunkOfTask.push_back(chunk);
    return static_cast<int>(tasks.size()) - 1;
  };
  int last = add(0, Kind::Forward, 1, 1, {});
  for (const int chunk : llvm::seq(1, chunks)) last = add(chunk, Kind::Forward, 1, 1, {last});
  for (const int chunk : llvm::reverse(llvm::seq(chunks))) {
    last = add(chunk, Kind::Backward, splits ? 1 : 2, splits ? 0 : -1, {last});
    if (splits) add(chunk, Kind::Weight, 1, -1, {last});
  }
  const pipeline::Timeline timeline = require(pipeline::schedule(tasks, microBatches, policy));
  nb::list calls;
  for (const pipeline::Call& call : timeline.calls) {
    const pipeline::Task& task = tasks[call.task];
    calls.append(nb::make_tuple(task.device, std::string(1, "FBW"[static_cast<int>(task.kind)]),
                                chunkOfTask[call.task], call.microBatch, call.begin, call.end));
  }
  return calls;
}

/// Ops on one micro-batch. They lie outside the module, and only copies of them enter it.
struct MicroBatch {
  func::FuncOp holder;
  Block* block;
  std::vector<Value> stacks;  // For each argument: every micro-batch's, along dimension 0.
  int64_t count;
};

MicroBatch openMicroBatch(Graph& graph, const Place& place, const std::vector<Value>& stacks,
                          int64_t count) {
  auto holder = func::FuncOp::create(place.location, "micro_batch",
                                     FunctionType::get(&graph.context(), {}, {}));
  MicroBatch traced{holder, holder.addEntryBlock(), stacks, count};
  for (const Value stack : stacks) {
    traced.block->addArgument(typeOf(stack).clone(shapeOf(stack).drop_front()), place.location);
  }
  return traced;
}

/// The micro-batches lie one after another, so with the stream that a draw has on the whole batch
/// each row gets the same numbers.
Tensor inSharedStream(Tensor stack) {
  if (Operation* op = stack.value().getDefiningOp()) op->removeAttr(nn::kPerRankAttr);
  return stack;
}

/// Does the traced ops for all micro-batches at once, along a new first dimension.
class Lifting {
 public:
  Lifting(nn::Builder& builder, const MicroBatch& traced) : builder_(builder), lead_{traced.count} {
    for (auto [argument, stack] : llvm::zip_equal(traced.block->getArguments(), traced.stacks)) {
      stacks_[argument] = builder(stack);
    }
    for (nn::Derivative request : traced.block->getOps<nn::Derivative>()) {
      variables_.insert_range(request.getVariables());
    }
  }

  LogicalResult lift(Operation& op) {
    builder_.setLoc(op.getLoc());
    const auto varies = [&](Value v) { return stacks_.contains(v) || variables_.contains(v); };
    if (auto random = dyn_cast<nn::RandomOp>(op)) {
      stacks_[random] = inSharedStream(nn::batchedRandom(builder_, random, lead_));
    } else if (llvm::any_of(op.getOperands(), varies) || isa<nn::DropoutOp>(op)) {
      const auto operands =
          llvm::map_to_vector(op.getOperands(), [&](Value v) { return stackOf(v); });
      const FailureOr<SmallVector<Tensor>> results = nn::batchOp(&op, operands, 1);
      if (failed(results)) return failure();
      for (auto [result, stack] : llvm::zip_equal(op.getResults(), *results))
        stacks_[result] = inSharedStream(stack);
    } else {
      builder_.clone(op, shared_);
    }
    return success();
  }

  Tensor stackOf(Value value) {
    if (stacks_.contains(value)) return stacks_.at(value);
    const Tensor repeated = nn::repeated(builder_(shared_.lookupOrDefault(value)), lead_);
    if (!variables_.contains(value)) return repeated;
    // A derivative is its micro-batch's own, so all ops must read one copy of the variable for
    // each.
    return stacks_[value] = builder_.make<nn::WatchOp>(repeated.type(), repeated.value());
  }

 private:
  nn::Builder& builder_;
  Shape lead_;
  DenseMap<Value, Tensor> stacks_;
  IRMapping shared_;  // What is the same in every micro-batch.
  DenseSet<Value> variables_;
};

std::vector<Value> closeMicroBatch(Graph& graph, const Place& place, const MicroBatch& traced,
                                   const std::vector<Value>& results) {
  return graph.build(place, [&](nn::Builder& builder) -> FailureOr<SmallVector<Value>> {
    Lifting lifting(builder, traced);
    for (Operation& op : *traced.block) {
      if (failed(lifting.lift(op))) return failure();
    }
    builder.setLoc(place.location);
    return llvm::map_to_vector(results, [&](Value v) { return lifting.stackOf(v).value(); });
  });
}

}  // namespace

void bindPipeline(nb::module_& module, nb::class_<Graph>& graph) {
  module.def("cut_layers", cutLayers);
  module.def("play_schedule", playSchedule);
  module.def("stage_of_chunk", pipeline::stageOfChunk);
  nb::class_<MicroBatch>(module, "MicroBatch")
      .def("body", [](const MicroBatch& self) { return Body{self.block}; })
      .def("discard", [](MicroBatch& self) { self.holder.erase(); });
  graph.def("declare_pipeline", declarePipeline)
      .def("open_micro_batch", openMicroBatch)
      .def("close_micro_batch", closeMicroBatch)
      .def("segment", &Graph::segment);
}

}  // namespace meshwright::python
