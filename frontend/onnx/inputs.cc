#include "frontend/onnx/inputs.h"

#include "absl/strings/str_join.h"
#include "frontend/functions/checks.h"
#include "frontend/onnx/tensors.h"
#include "llvm/ADT/StringSet.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"

namespace meshwright::onnx_import {
namespace {

using Dimension = onnx::TensorShapeProto::Dimension;
using Inputs = std::vector<const onnx::ValueInfoProto*>;

struct Binding {
  int64_t size;
  std::string input;
};
using Symbols = std::map<std::string, Binding>;

// Some writers mark an unknown size with -1.
bool isStatic(const Dimension& dim) { return dim.has_dim_value() && dim.dim_value() >= 0; }

absl::StatusOr<Inputs> dataInputs(const onnx::GraphProto& graph) {
  llvm::StringSet<> stored;
  for (const onnx::TensorProto& tensor : graph.initializer()) stored.insert(tensor.name());
  llvm::StringSet<> seen;
  Inputs inputs;
  for (const onnx::ValueInfoProto& input : graph.input()) {
    if (stored.contains(input.name())) continue;
    if (input.name().empty() || !seen.insert(input.name()).second) {
      return invalidInput("the input name '", input.name(), "' is empty or repeated; export the ",
                          "model with distinct input_names");
    }
    if (!input.type().has_tensor_type()) {
      return invalidInput("input '", input.name(), "' is not a tensor; export the model with ",
                          "tensors as its inputs");
    }
    inputs.push_back(&input);
  }
  return inputs;
}

absl::StatusOr<Symbols> bindSymbols(const Inputs& inputs, const InputShapes& shapes) {
  std::vector<std::string> names;
  for (const onnx::ValueInfoProto* input : inputs) names.push_back(input->name());
  Symbols symbols;
  for (const auto& [name, shape] : shapes) {
    const auto found = llvm::find(names, name);
    if (found == names.end()) {
      return invalidInput("the plan gives a shape to '", name, "', which is not an input; the ",
                          "model's inputs are ", formatNames(names));
    }
    const onnx::TypeProto::Tensor& declared = inputs[found - names.begin()]->type().tensor_type();
    if (declared.has_shape() && !agrees(declared.shape(), shape)) {
      return invalidInput("the plan gives input '", name, "' the shape ", formatShape(shape),
                          ", but the model fixes it as ", declaredShapeText(declared.shape()),
                          "; change the plan, or export the model with that shape or with ",
                          "dynamic_shapes");
    }
    for (auto [dim, size] : llvm::zip(declared.shape().dim(), shape)) {
      if (dim.dim_param().empty()) continue;
      const Binding& first = symbols.try_emplace(dim.dim_param(), size, name).first->second;
      if (first.size == size) continue;
      return invalidInput("the plan makes the dimension '", dim.dim_param(), "' ", first.size,
                          " in input '", first.input, "' and ", size, " in input '", name,
                          "'; give it one size");
    }
  }
  return symbols;
}

/// The shape, and whether it is known. If it is not, it is an example for the message.
std::pair<Shape, bool> boundShape(const onnx::TypeProto::Tensor& declared, const Symbols& symbols) {
  constexpr int64_t kExampleSize = 8;
  if (!declared.has_shape()) return {{kExampleSize}, false};
  Shape shape;
  bool known = true;
  for (const Dimension& dim : declared.shape().dim()) {
    const auto symbol = symbols.find(dim.dim_param());
    if (isStatic(dim) || symbol != symbols.end()) {
      shape.push_back(isStatic(dim) ? dim.dim_value() : symbol->second.size);
    } else {
      shape.push_back(kExampleSize);
      known = false;
    }
  }
  return {shape, known};
}

}  // namespace

std::string declaredShapeText(const onnx::TensorShapeProto& shape) {
  std::vector<std::string> sizes;
  for (const Dimension& dim : shape.dim()) {
    sizes.push_back(isStatic(dim) ? std::to_string(dim.dim_value()) : dim.dim_param());
    if (sizes.back().empty()) sizes.back() = "?";
  }
  return absl::StrCat("[", absl::StrJoin(sizes, ", "), "]");
}

bool agrees(const onnx::TensorShapeProto& declared, ArrayRef<int64_t> shape) {
  return std::ranges::equal(declared.dim(), shape, [](const Dimension& dim, int64_t size) {
    return !isStatic(dim) || dim.dim_value() == size;
  });
}

absl::StatusOr<InputTypes> bindInputs(MLIRContext* context, const onnx::GraphProto& graph,
                                      const InputShapes& shapes) {
  MW_ASSIGN_OR_RETURN(const Inputs inputs, dataInputs(graph));
  MW_ASSIGN_OR_RETURN(const Symbols symbols, bindSymbols(inputs, shapes));
  InputTypes types;
  std::string unbound;
  for (const onnx::ValueInfoProto* input : inputs) {
    const std::string& name = input->name();
    const onnx::TypeProto::Tensor& declared = input->type().tensor_type();
    const absl::StatusOr<Type> element = elementTypeFromOnnx(context, declared.elem_type());
    if (!element.ok()) return withPrefix(element.status(), "input '" + name + "' has ");
    auto [shape, known] = boundShape(declared, symbols);
    if (const auto given = shapes.find(name); given != shapes.end()) {
      shape.assign(given->second.begin(), given->second.end());
    } else if (!known) {
      absl::StrAppend(&unbound, "\n  input { name: \"", name, "\" shape: ", listText(shape),
                      " }  # the model has ",
                      declared.has_shape() ? declaredShapeText(declared.shape()) : "no shape");
    }
    if (const std::string fault = fn::shapeFault(shape); !fault.empty()) {
      return invalidInput("the shape ", listText(shape), " of input '", name, "' ", fault,
                          "; give it the shape of one batch");
    }
    types.emplace_back(name, RankedTensorType::get(shape, *element));
  }
  if (unbound.empty()) return types;
  return invalidInput("inputs have symbolic dimensions, but a program's shapes are static; give ",
                      "the sizes in the plan, for example:", unbound);
}

}  // namespace meshwright::onnx_import
