#include "frontend/python/native/graph.h"

#include "dialects/nn/precision.h"
#include "dialects/nn/random.h"
#include "frontend/functions/checks.h"
#include "frontend/search/search.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Path.h"
#include "mlir/IR/Verifier.h"
#include "passes/codegen/target.h"
#include "passes/locations.h"
#include "passes/model.h"
#include "passes/registry.h"
#include "passes/training/history.h"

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

Place placeAt(Graph& graph, const Body& body, const std::string& file, unsigned line,
              const std::vector<std::string>& scopes, const std::vector<std::string>& classes) {
  const Location location = FileLineColLoc::get(&graph.context(), file, line, 0);
  return {body.block, scopes.empty() ? location : inLayers(location, scopes, classes)};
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
  if (plan().message().has_cluster()) {
    plan_->setCluster(plan().message().cluster(), llvm::sys::path::parent_path(planName).str());
  }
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

Location inLayers(Location location, ArrayRef<std::string> scopes, ArrayRef<std::string> classes) {
  mlir::Builder builder(location.getContext());
  for (const auto& [key, list] : {std::pair("scopes", scopes), std::pair("classes", classes)}) {
    location =
        withFact(location, key, builder.getStrArrayAttr(llvm::to_vector_of<StringRef>(list)));
  }
  return NameLoc::get(builder.getStringAttr(scopes.empty() ? "" : scopes.back()), location);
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
      .def("count_own_steps",
           [](Graph& self, Value parameter) {
             parameter.getDefiningOp()->setAttr(kOwnStepsAttr, UnitAttr::get(&self.context()));
           })
      .def("keep_state",
           [](Graph& self, Value parameter) {
             parameter.getDefiningOp()->setAttr(kKeepsStateAttr, UnitAttr::get(&self.context()));
           })
      .def("set_precision",
           [](Graph& self, const std::string& name) {
             self.module()->setAttr(nn::kPrecisionAttr, StringAttr::get(&self.context(), name));
           })
      .def("set_cpu", [](Graph& self,
                         const std::string& name) { self.require(chooseCpu(self.module(), name)); })
      .def("call", callFunction)
      .def("take_warnings", &Graph::takeWarnings);
  bindCompilation(graph);
  bindSplice(graph);
  bindPipeline(module, graph);
  bindShardings(module, graph);
}

}  // namespace meshwright::python
