// What paddle.jit.save wrote, in one form for both of its formats.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/io/tensor_set.h"

namespace meshwright::paddle_import {

inline constexpr std::string_view kSaveAgain = "copy it again, or save it with paddle.jit.save";

/// An index in SavedModel::variables. Each is written once: a write in place makes a new one.
using VariableId = int;

struct Variable {
  std::string name;                                         // Only a .pdmodel names them all.
  program::DataType type = program::DATA_TYPE_UNSPECIFIED;  // For one that we lack too.
  std::vector<int64_t> shape;                               // -1 for a dynamic size.
  bool stopsGradient = false;
};

/// An op's operand or result: a tensor, a list of them, or nothing.
struct Slot {
  std::string name;  // In a .json file it has none, and its position counts.
  std::vector<VariableId> variables;
};

struct Setting {
  void add(int64_t value) {
    integers.push_back(value);
    numbers.push_back(static_cast<double>(value));
  }
  void add(double value) { numbers.push_back(value); }

  std::vector<double> numbers;
  std::vector<int64_t> integers;  // The same exactly, if they are all integers or flags.
  std::string text;
};

struct SavedOp {
  std::string type;
  int position = 0;  // In the file.
  std::vector<Slot> operands;
  std::vector<Slot> results;
  std::map<std::string, Setting> settings;
  /// The calls of layers around it: "/Sequential/Linear_1/". A .pdmodel has none.
  std::string calls;
};

/// A parameter or a buffer.
struct StoredTensor {
  enum class Role : uint8_t { Trained, Frozen, Buffer };
  VariableId first = 0;
  VariableId last = 0;  // After the model's own writes to it.
  Role role = Role::Trained;
  std::string structuredName;  // "encoder.0.weight", if the files tell it.
};

struct SavedModel {
  VariableId add(Variable variable) {
    variables.push_back(std::move(variable));
    return static_cast<VariableId>(variables.size()) - 1;
  }

  bool isProtobuf = false;
  std::vector<Variable> variables;
  std::vector<SavedOp> ops;
  std::map<std::string, StoredTensor> stored;  // In the order of the .pdiparams file.
  std::vector<VariableId> inputs;
  std::vector<std::pair<std::string, VariableId>> outputs;
};

// The messages of these do not name the file.

/// PaddlePaddle 3's NAME.json.
absl::StatusOr<SavedModel> parseJsonModel(std::string_view text);
/// PaddlePaddle 2's NAME.pdmodel.
absl::StatusOr<SavedModel> parseProtobufModel(std::string_view bytes);
/// Takes roles and structured names from NAME.pdiparams.info, a pickle that is never executed.
absl::Status applyParameterInfo(std::string_view pickle, SavedModel& model);
/// NAME.pdiparams. The tensors point into `bytes`, which `owner` keeps alive.
absl::StatusOr<TensorSet> parseWeights(std::string_view bytes,
                                       const std::shared_ptr<const void>& owner,
                                       const SavedModel& model);

/// The element type that the protobuf format gives this number.
program::DataType typeOfCode(int64_t code);

}  // namespace meshwright::paddle_import
