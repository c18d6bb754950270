// What is made of a finished graph: a program, a report, an explanation or a model's file.
#include "dialects/exec/ops.h"
#include "dialects/nn/random.h"
#include "frontend/compile.h"
#include "frontend/html_report/html_report.h"
#include "frontend/plan/apply.h"
#include "frontend/python/native/graph.h"
#include "frontend/report.h"
#include "frontend/search/search.h"
#include "passes/locations.h"
#include "passes/model.h"
#include "passes/pipeline/options.h"
#include "passes/training/history.h"

namespace meshwright::python {
namespace {

/// The plan, as one that only runs the model if `trains` is false.
PlanFile planFor(const Graph& graph, bool trains) {
  if (graph.searched()) return graph.searched()->plan;
  return trains ? graph.plan() : graph.plan().withoutOptimizer();
}

void search(Graph& graph, bool trains, bool forCuda) {
  if (graph.searched() || !graph.plan().message().has_auto_()) return;
  const nb::gil_scoped_release release;
  const ImportedModel model = graph.finished();
  graph.setSearched(graph.require(searchPlan(*model.module, planFor(graph, trains), forCuda)));
}

ProgramFile compile(Graph& graph, bool trains, bool forCuda) {
  const nb::gil_scoped_release release;
  ImportedModel model = graph.finished();
  CompiledModel compiled =
      graph.require(compileModel(model, planFor(graph, trains), {.forCuda = forCuda}));
  std::vector<std::string> updated;
  for (exec::TensorOp tensor : model.module->getOps<exec::TensorOp>()) {
    if (tensor.getRole() != exec::Role::Parameter || !tensor.getAssigned()) continue;
    updated.push_back(tensor.getLabel().str());
  }
  graph.setUpdated(std::move(updated));
  graph.setSegment(graph.require(pipelineOf(*model.module)).segment());
  return {std::move(compiled.program), std::move(compiled.weights)};
}

std::string explain(Graph& graph, bool trains, const std::string& pattern) {
  const nb::gil_scoped_release release;
  ImportedModel model = graph.finished();
  return graph.require(compileModel(model, planFor(graph, trains), {.explain = true}))
      .explanation.about(pattern);
}

std::string report(Graph& graph, bool trains, bool forCuda) {
  const nb::gil_scoped_release release;
  ImportedModel model = graph.finished();
  const PlanFile plan = planFor(graph, trains);
  const CompiledModel compiled = graph.require(compileModel(model, plan, {.forCuda = forCuda}));
  return jsonReport(*model.module, compiled.program, plan, graph.searched());
}

std::string reportPage(Graph& graph, bool trains, bool forCuda, const std::string& title) {
  const nb::gil_scoped_release release;
  ImportedModel model = graph.finished();
  const PlanFile plan = planFor(graph, trains);
  const CompiledModel compiled =
      graph.require(compileModel(model, plan, {.forCuda = forCuda, .listActivations = true}));
  return require(htmlReport(*model.module, compiled, plan, graph.searched(), {title}));
}

/// `start` is as for `Program.set_starts`.
Attribute initFrom(nb::handle start, RankedTensorType type) {
  if (nb::isinstance<nb::tuple>(start)) {
    const auto distribution = nn::symbolizeDistribution(nb::cast<std::string>(start[0])).value();
    return nn::draw(type.getContext(), distribution, nb::cast<double>(start[1]),
                    nb::cast<double>(start[2]), nb::cast<std::string>(start[4]),
                    nb::cast<int64_t>(start[3]));
  }
  auto element = toAttribute(type.getContext(), borrowTensor(start)).getSplatValue<TypedAttr>();
  return DenseElementsAttr::get(type.clone(element.getType()), Attribute(element));
}

void save(Graph& graph, bool trains, const std::string& path, const nb::dict& weights,
          const nb::dict& starts) {
  ImportedModel model = graph.finished();
  model.weights = borrowTensors(weights);
  Block& body = *modelBody(*model.module);
  for (auto source : body.getOps<nn::Source>()) {
    // The saved model is to be trained by one program, with no other's state to look after.
    source->removeAttr(kKeepsStateAttr);
    const std::string label = source.getLabel().str();
    if (!starts.contains(label.c_str())) continue;
    source->setAttr("init", initFrom(starts[label.c_str()], typeOf(source->getResult(0))));
  }
  const nb::gil_scoped_release release;
  graph.require(applyPlan(*model.module, planFor(graph, trains)));
  // A later plan may refer to the values' names too.
  for (Operation& op : body) {
    const Attribute name = factOf(op.getLoc(), kNameFact);
    if (name && !isa<dist::ShardOp>(op)) op.setAttr(nn::kNameAttr, name);
  }
  graph.require(writeModel(model, path));
}

}  // namespace

void bindCompilation(nb::class_<Graph>& graph) {
  graph.def("updated", &Graph::updated)
      .def("search", search)
      .def("compile", compile)
      .def("explain", explain)
      .def("report", report)
      .def("report_page", reportPage)
      .def("save", save);
}

}  // namespace meshwright::python
