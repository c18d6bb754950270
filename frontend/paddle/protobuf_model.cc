// PaddlePaddle 2's format: a block of ops that read and write variables by name.
#include "dialects/limits.h"
#include "frontend/paddle/pdmodel.pb.h"
#include "frontend/paddle/saved_model.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"

namespace meshwright::paddle_import {
namespace {

void addNumber(const pdmodel::Attribute::Number& number, Setting& setting) {
  if (number.has_real()) return setting.add(number.real());
  setting.add(number.has_flag() ? int64_t{number.flag()} : number.integer());
}

Setting settingOf(const pdmodel::Attribute& attribute) {
  Setting setting{.text = attribute.text()};
  if (attribute.has_int32_value()) setting.add(int64_t{attribute.int32_value()});
  if (attribute.has_int64_value()) setting.add(attribute.int64_value());
  if (attribute.has_flag()) setting.add(int64_t{attribute.flag()});
  if (attribute.has_float_value()) setting.add(attribute.float_value());
  if (attribute.has_double_value()) setting.add(attribute.double_value());
  if (attribute.has_number()) addNumber(attribute.number(), setting);
  for (const int64_t value : attribute.int32_list()) setting.add(value);
  for (const int64_t value : attribute.int64_list()) setting.add(value);
  for (const int64_t value : attribute.flag_list()) setting.add(value);
  for (const double value : attribute.float_list()) setting.add(value);
  for (const double value : attribute.double_list()) setting.add(value);
  for (const auto& number : attribute.number_list()) addNumber(number, setting);
  return setting;
}

class ProtobufReader {
 public:
  absl::Status declare(const pdmodel::Variable& declared) {
    if (!declared.kind().has_dense()) return absl::OkStatus();
    const pdmodel::TensorType& type = declared.kind().dense().type();
    // Paddle keeps an operand's shape for the gradient in a tensor with one dimension more.
    if (type.shape_size() > limits::kMostDimensions + 1) {
      return invalidInput("'", declared.name(), "' has ", type.shape_size(),
                          " dimensions, and the ", "limit is ", limits::kMostDimensions,
                          "; merge some");
    }
    const Variable& variable = declared_[declared.name()] = {
        declared.name(), typeOfCode(type.element()), {type.shape().begin(), type.shape().end()}};
    if (!declared.is_stored()) return absl::OkStatus();
    model_.stored[variable.name] = {.first = define(variable.name),
                                    .role = declared.stops_gradient()
                                                ? StoredTensor::Role::Frozen
                                                : StoredTensor::Role::Trained};
    return absl::OkStatus();
  }

  absl::Status read(const pdmodel::Op& op, int position) {
    SavedOp saved{.type = op.type(), .position = position};
    if (saved.type != "feed") {
      for (const pdmodel::Op::Slot& slot : op.inputs()) {
        for (const std::string& name : slot.variables()) {
          MW_RETURN_IF_ERROR(addOperand(saved, slot.name(), name));
        }
      }
    }
    for (const pdmodel::Attribute& attribute : op.attributes()) {
      saved.settings[attribute.name()] = settingOf(attribute);
      if (attribute.has_variable()) {
        MW_RETURN_IF_ERROR(addOperand(saved, attribute.name(), attribute.variable()));
      }
      for (const std::string& name : attribute.variable_list()) {
        MW_RETURN_IF_ERROR(addOperand(saved, attribute.name(), name));
      }
    }
    for (const pdmodel::Op::Slot& slot : op.outputs()) {
      Slot result{slot.name()};
      for (const std::string& name : slot.variables()) result.variables.push_back(define(name));
      if (!result.variables.empty()) saved.results.push_back(std::move(result));
    }
    if (saved.type != "feed" && saved.type != "fetch") {
      model_.ops.push_back(std::move(saved));
      return absl::OkStatus();
    }
    const std::vector<Slot>& slots = saved.type == "feed" ? saved.results : saved.operands;
    const std::vector<int64_t>& column = saved.settings["col"].integers;
    if (slots.empty() || column.empty()) {
      return invalidInput("op ", position, " (", saved.type, ") is malformed; ", kSaveAgain);
    }
    (saved.type == "feed" ? inputs_ : outputs_).emplace(column[0], slots[0].variables[0]);
    return absl::OkStatus();
  }

  SavedModel finish() {
    model_.isProtobuf = true;
    for (auto& [name, tensor] : model_.stored) tensor.last = latest_.at(name);
    for (const auto& [column, id] : inputs_) model_.inputs.push_back(id);
    for (const auto& [column, id] : outputs_) {
      model_.outputs.emplace_back(model_.variables[id].name, id);
    }
    return std::move(model_);
  }

 private:
  VariableId define(const std::string& name) {
    const auto declared = declared_.find(name);
    return latest_[name] =
               model_.add(declared == declared_.end() ? Variable{name} : declared->second);
  }

  absl::Status addOperand(SavedOp& op, const std::string& slot, const std::string& name) {
    const auto found = latest_.find(name);
    if (found == latest_.end()) {
      return invalidInput("op ", op.position, " (", op.type, ") reads '", name,
                          "', which no earlier op defines; ", kSaveAgain);
    }
    if (op.operands.empty() || op.operands.back().name != slot) op.operands.push_back({slot});
    op.operands.back().variables.push_back(found->second);
    return absl::OkStatus();
  }

  SavedModel model_;
  std::map<std::string, Variable> declared_;
  std::map<std::string, VariableId> latest_;
  std::multimap<int64_t, VariableId> inputs_;
  std::multimap<int64_t, VariableId> outputs_;
};

}  // namespace

program::DataType typeOfCode(int64_t code) {
  static const std::map<int64_t, program::DataType> kTypes = {
      {0, program::BOOL}, {1, program::I16},  {2, program::I32}, {3, program::I64},
      {4, program::F16},  {5, program::F32},  {6, program::F64}, {20, program::U8},
      {21, program::I8},  {22, program::BF16}};
  const auto found = kTypes.find(code);
  return found == kTypes.end() ? program::DATA_TYPE_UNSPECIFIED : found->second;
}

absl::StatusOr<SavedModel> parseProtobufModel(std::string_view bytes) {
  pdmodel::Model file;
  if (!file.ParseFromString(bytes) || file.blocks().empty()) {
    return invalidInput("its ", bytes.size(), " bytes are not a Paddle model, or the file is ",
                        "truncated; ", kSaveAgain);
  }
  if (file.blocks_size() > 1) {
    return invalidInput("the model has an `if` or a loop that depends on a tensor, which is not ",
                        "supported; use paddle.where, or save it with static shapes");
  }
  ProtobufReader reader;
  for (const pdmodel::Variable& variable : file.blocks(0).variables()) {
    MW_RETURN_IF_ERROR(reader.declare(variable));
  }
  for (int position = 0; const pdmodel::Op& op : file.blocks(0).ops()) {
    MW_RETURN_IF_ERROR(reader.read(op, position++));
  }
  return reader.finish();
}

}  // namespace meshwright::paddle_import
