#include "frontend/summary.h"

#include "frontend/functions/checks.h"
#include "frontend/model_file.h"
#include "frontend/model_kind.h"
#include "frontend/onnx/model_file.h"
#include "frontend/paddle/files.h"
#include "frontend/plan/named_values.h"
#include "llvm/ADT/StringExtras.h"
#include "passes/model.h"
#include "passes/pipeline/layers.h"
#include "passes/sharding/annotations.h"

namespace meshwright {
namespace {

using Row = SmallVector<std::string>;
/// For each input with a symbolic dimension, its sizes as numbers, names or "?".
using SymbolicInputs = std::vector<std::pair<std::string, Row>>;

void addIfSymbolic(SymbolicInputs& inputs, const std::string& name, const Row& sizes) {
  const auto isNumber = [](StringRef size) { return llvm::all_of(size, llvm::isDigit); };
  if (!llvm::all_of(sizes, isNumber)) inputs.emplace_back(name, sizes);
}

/// A faulty file has none. The import then says what is wrong with it.
SymbolicInputs symbolicInputsOf(const ModelSource& source) {
  SymbolicInputs inputs;
  const auto sizeText = [](int64_t size) { return size < 0 ? "?" : std::to_string(size); };
  if (source.format == ModelSource::Format::Paddle) {
    const auto files = paddle_import::readModelFiles(source.path);
    if (!files.ok()) return inputs;
    for (const paddle_import::VariableId id : files->model.inputs) {
      const paddle_import::Variable& input = files->model.variables[id];
      addIfSymbolic(inputs, input.name, llvm::map_to_vector(input.shape, sizeText));
    }
  } else if (source.format == ModelSource::Format::Onnx) {
    const auto file = onnx_import::readModelFile(source.path);
    if (!file.ok()) return inputs;
    for (const onnx::ValueInfoProto& input : file->model->graph().input()) {
      Row sizes;
      for (const auto& dim : input.type().tensor_type().shape().dim()) {
        sizes.push_back(!dim.dim_param().empty()
                            ? dim.dim_param()
                            : sizeText(dim.has_dim_value() ? dim.dim_value() : -1));
      }
      addIfSymbolic(inputs, input.name(), sizes);
    }
  }
  return inputs;
}

PlanFile withExampleSizes(PlanFile plan, const SymbolicInputs& inputs, int64_t innerSize) {
  constexpr int64_t kBatchSize = 8;
  std::map<std::string, int64_t> symbols;
  for (const auto& [name, sizes] : inputs) {
    Shape shape(sizes.size());
    for (auto [dim, size] : llvm::enumerate(sizes)) {
      if (llvm::to_integer(size, shape[dim], 10)) continue;
      shape[dim] = dim == 0 ? kBatchSize : innerSize;
      if (size != "?") shape[dim] = symbols.try_emplace(size, shape[dim]).first->second;
    }
    plan.addInput(name, shape);
  }
  return plan;
}

/// Tries a short sequence's size, and then an image's. `plan` becomes the last that was tried.
FailureOr<ImportedModel> readWithExampleSizes(MLIRContext& context, const std::string& path,
                                              const SymbolicInputs& inputs, PlanFile& plan) {
  const PlanFile given = plan;
  {
    const ScopedDiagnosticHandler silence(&context, [](Diagnostic& diagnostic) {
      return success(diagnostic.getSeverity() != DiagnosticSeverity::Warning);
    });
    for (const int64_t size : {32, 224}) {
      plan = withExampleSizes(given, inputs, size);
      if (FailureOr<ImportedModel> model = readModel(context, path, plan); succeeded(model)) {
        return model;
      }
    }
  }
  // The remark would point to a plan that the user did not write.
  const ScopedDiagnosticHandler silence(&context, [](Diagnostic& diagnostic) {
    return success(diagnostic.getSeverity() == DiagnosticSeverity::Remark);
  });
  return readModel(context, path, plan);
}

void printTable(llvm::raw_ostream& out, const Twine& title, ArrayRef<Row> rows) {
  if (rows.empty()) return;
  SmallVector<size_t> widths;
  for (const Row& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (auto [width, cell] : llvm::zip(widths, row)) width = std::max(width, cell.size());
  }
  out << title << "\n";
  for (const Row& row : rows) {
    std::string line;
    for (auto [width, cell] : llvm::zip(widths, row)) {
      if (width > 0) line += "  " + cell + std::string(width - cell.size(), ' ');
    }
    out << StringRef(line).rtrim() << "\n";
  }
  out << "\n";
}

Row rowOf(StringRef name, Value value) {
  return {name.str(), fn::typeName(typeOf(value).getElementType()), listText(shapeOf(value))};
}

std::string sizesText(const Row& sizes) { return "[" + llvm::join(sizes, ", ") + "]"; }

void printBoundary(llvm::raw_ostream& out, Block& body, const SymbolicInputs& symbolic) {
  SmallVector<Row> inputs;
  for (auto input : body.getOps<nn::InputOp>()) {
    inputs.push_back(rowOf(input.getLabel(), input));
    for (const auto& [name, sizes] : symbolic) {
      if (name == input.getLabel()) inputs.back().back() = sizesText(sizes);
    }
  }
  printTable(out, "Inputs", inputs);
  SmallVector<Row> outputs;
  for (auto output : body.getOps<nn::OutputOp>()) {
    outputs.push_back(rowOf(output.getLabel(), output.getValue()));
  }
  printTable(out, "Outputs", outputs);
}

/// The parameter or buffer that `value` is, or is a view of.
Operation* stateBehind(Value value) {
  if (!comesFromState(value)) return nullptr;
  while (!isa<nn::Source>(value.getDefiningOp())) value = value.getDefiningOp()->getOperand(0);
  return value.getDefiningOp();
}

void printLayers(llvm::raw_ostream& out, Block& body) {
  const pipeline::Layers layers = pipeline::findLayers(body, 1);
  std::vector<DenseSet<Operation*>> held(layers.list.size());
  for (const auto& [op, position] : layers.positions) {
    for (const Value operand : op->getOperands()) {
      Operation* state = stateBehind(operand);
      if (isa_and_present<nn::ParameterOp>(state)) held[position].insert(state);
    }
  }
  SmallVector<Row> rows;
  for (auto [position, layer] : llvm::enumerate(layers.list)) {
    int64_t elements = 0;
    for (Operation* parameter : held[position]) elements += elementsIn(parameter->getResult(0));
    rows.push_back({std::to_string(position), layer.path, layer.className,
                    elements == 0 ? "" : llvm::formatv("{0:N} parameters", elements).str()});
  }
  printTable(out, "Layers, as a pipeline counts them", rows);
}

/// The innermost layer that first reads each parameter or buffer, where its name does not tell.
DenseMap<Operation*, std::string> findReaders(Block& body) {
  DenseMap<Operation*, std::string> readers;
  for (const pipeline::LayerCall& call : pipeline::callsOf(body)) {
    for (const Value operand : call.op->getOperands()) {
      Operation* state = stateBehind(operand);
      if (!state || call.scopes.empty() || !pipeline::readsState(call.op)) continue;
      const StringRef path = call.scopes.back().path;
      const bool isTold = cast<nn::Source>(state).getLabel().starts_with(path);
      readers.try_emplace(state, isTold ? "" : "in " + path.str());
    }
  }
  return readers;
}

template <typename Op>
void printState(llvm::raw_ostream& out, StringRef title, Block& body) {
  const DenseMap<Operation*, std::string> readers = findReaders(body);
  SmallVector<Row> rows;
  int64_t elements = 0;
  for (Op state : body.getOps<Op>()) {
    elements += elementsIn(state.getResult());
    Row& row = rows.emplace_back(rowOf(state.getLabel(), state));
    auto parameter = dyn_cast<nn::ParameterOp>(state.getOperation());
    row.emplace_back(parameter && parameter.getFrozen() ? "frozen" : "");
    auto aliases = state->template getAttrOfType<ArrayAttr>(kAliasesAttr);
    row.push_back(aliases
                      ? "also " + llvm::join(aliases.template getAsValueRange<StringAttr>(), ", ")
                      : readers.lookup(state));
  }
  printTable(out, llvm::formatv("{0}: {1:N} numbers", title, elements), rows);
}

}  // namespace

LogicalResult summarizeModel(MLIRContext& context, const std::string& path, const PlanFile& plan,
                             llvm::raw_ostream& out) {
  const absl::StatusOr<ModelSource> source = identifyModel(path);
  if (failed(check(context, source.status()))) return failure();
  const SymbolicInputs symbolic =
      plan.message().input().empty() ? symbolicInputsOf(*source) : SymbolicInputs();
  PlanFile bound = plan;
  FailureOr<ImportedModel> model = symbolic.empty()
                                       ? readModel(context, path, plan)
                                       : readWithExampleSizes(context, path, symbolic, bound);
  SmallVector<Row> examples;
  for (auto [declared, input] : llvm::zip(symbolic, bound.message().input())) {
    examples.push_back({"input { name: \"" + input.name() + "\"",
                        "shape: " + listText(input.shape()) + " }",
                        "# " + sizesText(declared.second)});
  }
  printTable(out,
             failed(model) ? "The import failed with these sizes; --plan can give others"
                           : "A plan must give the symbolic sizes. The shapes below are for",
             examples);
  Block* body = succeeded(model) ? modelBody(*model->module) : nullptr;
  if (!body) return failure();
  printBoundary(out, *body, symbolic);
  printLayers(out, *body);
  printState<nn::ParameterOp>(out, "Parameters", *body);
  printState<nn::BufferOp>(out, "Buffers", *body);
  return success();
}

}  // namespace meshwright
