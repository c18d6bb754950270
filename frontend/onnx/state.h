// What a file says about its stored tensors: which are trained, and what has become of them.
#pragma once

#include "frontend/onnx/metadata.h"
#include "frontend/onnx/model_file.h"
#include "llvm/ADT/StringMap.h"

namespace meshwright::onnx_import {

bool holdsFloats(const onnx::TensorProto& tensor);

/// Whether PyTorch's exporter says that an input is a parameter, a buffer or a constant.
bool isModulesOwn(const onnx::ValueInfoProto& input);

/// The role of each initializer of the file, in order.
std::vector<Role> initializerRoles(const ModelFile& file);

/// One of the original model's tensors.
struct State {
  StringRef name;
  Role role = Role::Constant;
};

/// By what the recorded calls name them: "p_norm_weight".
llvm::StringMap<State> stateByPlaceholder(const onnx::GraphProto& graph);
/// The original model's, whether or not the file holds them.
SmallVector<StringRef> parameterNames(const onnx::GraphProto& graph);

/// The other names of each tied parameter, by the name that the exporter kept.
llvm::StringMap<SmallVector<StringRef>> parameterAliases(const onnx::GraphProto& graph);

/// The buffers and parameters that the model's `forward` changes in place.
SmallVector<StringRef> updatedState(const onnx::GraphProto& graph);

/// For each value that the exporter's optimizer has computed, all that went into it.
llvm::StringMap<SmallVector<std::string>> foldedValues(const onnx::GraphProto& graph);

/// Whether the model is from PyTorch's exporter that records its state and its calls.
bool recordsCalls(const onnx::ModelProto& model);
/// Whether such a model bears a mark of that exporter's optimizer.
bool isOptimized(const onnx::ModelProto& model);
/// Also true if the optimizer may have run without leaving one.
bool mayBeOptimized(const onnx::ModelProto& model);

}  // namespace meshwright::onnx_import
