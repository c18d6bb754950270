#include "frontend/python/native/graph.h"

#include "dialects/nn/precision.h"
#include "dialects/nn/random.h"
#include "frontend/compile.h"
#include "frontend/functions/checks.h"
#include "frontend/html_report/html_report.h"
#include "frontend/plan/apply.h"
#include "frontend/report.h"
#include "frontend/search/search.h"
#include "llvm/ADT/StringExtras.h"
#include "mlir/IR/Verifier.h"
#include "passes/codegen/target.h"
#include "passes/locations.h"
#include "passes/model.h"
#include "passes/pipeline/options.h"
#include "passes/registry.h"

namespace meshwright::python {
namespace {

void describe(const Diagnostic& diagnostic, StringRef prefix, std::string& text) {
  const std::string place = describeLocation(diagnostic.getLocation());
  if (!text.empty()) text += "\n";
  // The path of a Sequential's child may be a bare number.
  const StringRef path = StringRef(place).split(" (").first;
  if (!path.empty() && llvm::all_of(path, llvm::isDigit)) text += "layer ";
  text += place + (place.empty() ? "" : ": ");
  text += prefix.str() + diagnostic.str();
  for (const Diagnostic& note : diagnostic.getNotes()) describe(note, "note: ", text);
}

LogicalResult verifyNewOp(Operation& op) {
  for (const Value result : op.getResults()) {
    const std::string fault = fn::shapeFault(shapeOf(result));
    if (fault.empty()) continue;
    return emitError(op.getLoc()) << "the shape " << listText(shapeOf(result)) << " " << fault;
  }
  return verify(&op);
}

/// In the form that the ONNX import gives its ops.
Location inLayers(Location location, ArrayRef<std::string> scopes, ArrayRef<std::string> classes) {
  mlir::Builder builder(location.getContext());
  for (const auto& [key, list] : {std::pair("scopes", scopes), std::pair("classes", classes)}) {
    location =
        withFact(location, key, builder.getStrArrayAttr(llvm::to_vector_of<StringRef>(list)));
  }
  return NameLoc::get(builder.getStringAttr(scopes.empty() ? "" : scopes.back()), location);
}

Place placeAt(Graph& graph, const Body& body, const std::string& file, unsigned line,
              const std::vector<std::string>& scopes, const std::vector<std::string>& classes) {
  const Location location = FileLineColLoc::get(&graph.context(), file, line, 0);
  return {body.block, scopes.empty() ? location : inLayers(location, scopes, classes)};
}

/// The strings that the import or `placeAt` has put under `key`.
std::vector<std::string> listIn(Location location, StringRef key) {
  auto named = dyn_cast<NameLoc>(location);
  auto list = named ? cast_if_present<ArrayAttr>(factOf(named.getChildLoc(), key)) : nullptr;
  std::vector<std::string> items;
  if (!list) return items;
  for (const StringRef item : list.getAsValueRange<StringAttr>()) items.push_back(item.str());
  return items;
}

/// An exported op's path starts with its wrapper's name for the module, for which the caller's path
/// stands in. So does the caller's line, for one in PyTorch itself.
Location splicedLocation(Location own, Location caller) {
  auto named = dyn_cast<NameLoc>(own);
  if (!named) return caller;
  std::vector<std::string> scopes = listIn(caller, "scopes");
  std::vector<std::string> classes = listIn(caller, "classes");
  const std::string prefix = scopes.empty() ? "" : scopes.back() + ".";
  for (auto [scope, kind] : llvm::zip(listIn(own, "scopes"), listIn(own, "classes"))) {
    const StringRef inner = StringRef(scope).split('.').second;
    if (inner.empty()) continue;
    scopes.push_back(prefix + inner.str());
    classes.push_back(kind);
  }
  if (auto outer = dyn_cast<NameLoc>(caller)) caller = outer.getChildLoc();
  auto file = own->findInstanceOf<FileLineColLoc>();
  const bool isUsers = file && !file.getFilename().getValue().contains("-packages/torch/") &&
                       !file.getFilename().getValue().starts_with("<eval_with_key>") &&
                       !file.getFilename().getValue().contains("/meshwright/_torch.py");
  return inLayers(isUsers ? named.getChildLoc() : caller, scopes, classes);
}

/// Copies an ONNX model's ops to `place`, with `bound` for its inputs and its state by name.
/// Returns its outputs by name, and as further outputs the values that it assigns to buffers.
nb::dict splice(Graph& graph, const Place& place, const std::string& path, const nb::dict& bound) {
  ImportedModel model = graph.require(importOnnx(graph.context(), path, {}));
  std::vector<std::string> names;
  const std::vector<Value> values = graph.build(place, [&](nn::Builder& builder) {
    SmallVector<Value> outputs;
    IRMapping mapping;
    for (Operation& op : modelBody(*model.module)->without_terminator()) {
      if (auto output = dyn_cast<nn::OutputOp>(op)) {
        names.push_back(output.getLabel().str());
        outputs.push_back(mapping.lookup(output.getValue()));
      } else if (auto assign = dyn_cast<nn::AssignOp>(op)) {
        names.push_back(
            (kUpdatePrefix + assign.getState().getDefiningOp<nn::Source>().getLabel()).str());
        outputs.push_back(mapping.lookup(assign.getValue()));
      } else if (auto source = dyn_cast<nn::Source>(op)) {
        const std::string label = source.getLabel().str();
        const auto stored = model.weights.find(label);
        const Value value =
            bound.contains(label.c_str()) || stored == model.weights.end()
                ? nb::cast<Value>(bound[label.c_str()])
                : builder.constant(toAttribute(&graph.context(), stored->second)).value();
        if (value.getType() != op.getResult(0).getType()) {
          throw Error("the export of '" + label + "' has another type than its tensor");
        }
        mapping.map(op.getResult(0), value);
      } else {
        builder.clone(op, mapping)->setLoc(splicedLocation(op.getLoc(), place.location));
      }
    }
    return outputs;
  });
  nb::dict outputs;
  for (auto [name, value] : llvm::zip_equal(names, values)) outputs[nb::cast(name)] = value;
  return outputs;
}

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

Graph::Graph(const std::string& planText, const std::string& planName, const std::string& mesh,
             int64_t seed)
    : context_(compilerDialects(), MLIRContext::Threading::DISABLED) {
  context_.loadAllAvailableDialects();
  context_.printOpOnDiagnostic(false);
  context_.getDiagEngine().registerHandler([this](Diagnostic& diagnostic) { record(diagnostic); });
  plan_ = require(planName.empty() ? PlanFile::read(context_, "")
                                   : PlanFile::parse(context_, planText, planName));
  // The second layer would keep a parameter of its own, which nothing trains.
  if (plan().message().tie_size() > 0) {
    emitError(plan().locate("tie", 0))
        << "`tie` is for models in files; in Python, assign one parameter to the other, as in "
        << "head.weight = embedding.weight";
    require(failure());
  }
  // A layer would go on showing the value that it has.
  if (plan().message().init_size() > 0) {
    emitError(plan().locate("init", 0))
        << "`init` is for models in files; in Python, use nn.init, as in "
        << "nn.init.normal_(layer.weight, std=0.02)";
    require(failure());
  }
  OpBuilder builder(&context_);
  const Location nowhere = builder.getUnknownLoc();
  module_ = ModuleOp::create(nowhere);
  builder.setInsertionPointToEnd(module_->getBody());
  main_ = builder.create<func::FuncOp>(nowhere, kMainFunction, builder.getFunctionType({}, {}))
              .addEntryBlock();
  if (seed != 0) module()->setAttr(nn::kSeedAttr, builder.getI64IntegerAttr(seed));
  if (mesh.empty()) return;
  const dist::MeshAttr parsed = parseMesh(nowhere, mesh);
  require(success(parsed != nullptr));
  module()->setAttr(dist::kMeshAttr, parsed);
}

void Graph::setSearched(SearchResult result) {
  searched_ = std::make_shared<const SearchResult>(std::move(result));
}

void Graph::record(const Diagnostic& diagnostic) {
  const bool isWarning = diagnostic.getSeverity() == DiagnosticSeverity::Warning;
  if (diagnostic.getSeverity() == DiagnosticSeverity::Remark && errors_.empty()) return;
  describe(diagnostic, "", isWarning ? warnings_.emplace_back() : errors_);
}

void Graph::require(LogicalResult result) {
  const std::string errors = std::exchange(errors_, {});
  if (failed(result))
    throw Error(errors.empty() ? "the compiler failed without a message" : errors);
}

std::vector<Value> Graph::build(const Place& place,
                                function_ref<FailureOr<SmallVector<Value>>(nn::Builder&)> builder) {
  Block& block = *place.block;
  Operation* last = block.empty() ? nullptr : &block.back();
  const auto newOps = [&] {
    return llvm::make_range(last ? std::next(last->getIterator()) : block.begin(), block.end());
  };
  try {
    nn::Builder at(place.location, &block, block.end());
    SmallVector<Value> results = require(builder(at));
    llvm::SmallDenseSet<Value> fresh;
    for (Operation& op : newOps()) {
      require(verifyNewOp(op));
      fresh.insert(op.result_begin(), op.result_end());
    }
    for (Value& result : results) {
      // A gradient with respect to it must not count the other uses of what it equals.
      if (!fresh.erase(result) && fn::isFloat(at(result))) {
        result = at.create<nn::WatchOp>(result.getType(), result);
      }
    }
    return {results.begin(), results.end()};
  } catch (...) {
    while (!newOps().empty()) block.back().erase();
    throw;
  }
}

Value Graph::source(Location location, const std::string& kind,
                    const std::vector<std::string>& names, RankedTensorType type) {
  nn::Builder builder(location, main_,
                      lastSource_ ? std::next(lastSource_->getIterator()) : main_->begin());
  if (kind == "input") {
    lastSource_ = builder.create<nn::InputOp>(type, names.at(0));
  } else if (kind == "buffer") {
    lastSource_ = builder.create<nn::BufferOp>(type, names.at(0), nullptr);
  } else {
    lastSource_ = builder.create<nn::ParameterOp>(type, names.at(0), nullptr, kind == "frozen");
  }
  if (names.size() > 1) {
    const auto aliases = llvm::to_vector_of<StringRef>(llvm::drop_begin(names));
    lastSource_->setAttr("nn.aliases", builder.getStrArrayAttr(aliases));
  }
  require(verifyNewOp(*lastSource_));
  return lastSource_->getResult(0);
}

ImportedModel Graph::finished() {
  ImportedModel model{module().clone()};
  Block& body = model.module->lookupSymbol<func::FuncOp>(kMainFunction).getBody().front();
  OpBuilder::atBlockEnd(&body).create<func::ReturnOp>(UnknownLoc::get(&context_));
  require(verify(*model.module));
  return model;
}

Type elementTypeNamed(MLIRContext* context, const std::string& name) {
  mlir::Builder builder(context);
  for (const Type type : std::initializer_list<Type>{
           builder.getF16Type(), builder.getBF16Type(), builder.getF32Type(), builder.getF64Type(),
           builder.getI1Type(), builder.getI8Type(), builder.getI16Type(), builder.getI32Type(),
           builder.getI64Type()}) {
    if (fn::typeName(type) == name) return type;
  }
  throw Error("there is no element type '" + name + "'");
}

DenseElementsAttr toAttribute(MLIRContext* context, const HostTensor& tensor) {
  const auto type = RankedTensorType::get(
      tensor.shape, elementTypeNamed(context, std::string(elementTypeName(tensor))));
  const ArrayRef bytes(reinterpret_cast<const char*>(tensor.data.data()), tensor.data.size());
  if (tensor.type != program::BOOL) return DenseElementsAttr::getFromRawBuffer(type, bytes);
  return DenseElementsAttr::get(type,
                                ArrayRef<bool>(SmallVector<bool>(bytes.begin(), bytes.end())));
}

void bindGraph(nb::module_& module) {
  const nb::class_<Place> place(module, "Place");
  nb::class_<Body>(module, "Body").def("arguments", [](const Body& body) {
    return std::vector<Value>(body.block->args_begin(), body.block->args_end());
  });
  nb::class_<Value>(module, "Value")
      .def_prop_ro("shape", [](Value value) { return shapeOf(value).vec(); })
      .def_prop_ro("dtype",
                   [](Value value) { return fn::typeName(typeOf(value).getElementType()); });
  nb::class_<Graph> graph(module, "Graph");
  graph.def(nb::init<const std::string&, const std::string&, const std::string&, int64_t>())
      .def("main", [](const Graph& self) { return Body{&self.main()}; })
      .def("plan_betas",
           [](const Graph& self) -> std::vector<double> {
             const plan::Optimizer& optimizer = self.plan().message().optimizer();
             if (optimizer.has_adam()) return {optimizer.adam().beta1(), optimizer.adam().beta2()};
             if (!optimizer.has_adamw()) return {};
             return {optimizer.adamw().beta1(), optimizer.adamw().beta2()};
           })
      .def("plan_trains", [](const Graph& self) { return self.plan().message().has_optimizer(); })
      .def("place", placeAt)
      .def("source",
           [](Graph& self, const Place& at, const std::string& kind,
              const std::vector<std::string>& names, const Sizes& shape, const std::string& type) {
             return self.source(
                 at.location, kind, names,
                 RankedTensorType::get(shape, elementTypeNamed(&self.context(), type)));
           })
      .def("freeze",
           [](Graph& /*self*/, Value parameter) {
             parameter.getDefiningOp<nn::ParameterOp>().setFrozen(true);
           })
      .def("set_precision",
           [](Graph& self, const std::string& name) {
             self.module()->setAttr(nn::kPrecisionAttr, StringAttr::get(&self.context(), name));
           })
      .def("set_cpu", [](Graph& self,
                         const std::string& name) { self.require(chooseCpu(self.module(), name)); })
      .def("call", callFunction)
      .def("splice", splice)
      .def("take_warnings", &Graph::takeWarnings)
      .def("search", search)
      .def("compile", compile)
      .def("explain", explain)
      .def("report", report)
      .def("report_page", reportPage)
      .def("save", save);
  bindPipeline(module, graph);
  bindShardings(module, graph);
}

}  // namespace meshwright::python
