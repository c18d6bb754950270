// PaddlePaddle 3's format: a block of ops in JSON, whose values are numbered.
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "dialects/limits.h"
#include "frontend/paddle/saved_model.h"
#include "runtime/program/data_type.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"

namespace meshwright::paddle_import {
namespace {

using Json = nlohmann::json;
using Variables = std::vector<VariableId>;

/// Where brackets first nest too deeply. Each costs the parser far more than its byte.
std::optional<size_t> findDeepNesting(std::string_view text) {
  int64_t depth = 0;
  bool isInString = false;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '"') isInString = !isInString;
    if (text[at] == '\\') {
      ++at;
    } else if (!isInString) {
      depth += int{text[at] == '[' || text[at] == '{'} - int{text[at] == ']' || text[at] == '}'};
      if (depth > limits::kDeepestBrackets) return at;
    }
  }
  return std::nullopt;
}

/// The library would convert a fraction too, or a number that no integer holds.
int64_t integerOf(const Json& number) {
  if (number.is_number_unsigned()) return static_cast<int64_t>(number.get<uint64_t>());
  return number.get_ref<const Json::number_integer_t&>();
}

/// "1.matmul" is "matmul": the number is its dialect's.
std::string kindOf(const Json& item) {
  const auto tag = item.at("#").get<std::string>();
  return tag.substr(tag.find('.') + 1);
}

const Json& listAt(const Json& object, const char* key) {
  static const Json kEmpty = Json::array();
  return object.contains(key) ? object.at(key) : kEmpty;
}

void collect(const Json& value, Setting& setting, int depth = 0) {
  constexpr int kDeepest = 8;
  if (depth > kDeepest) return;
  if (value.is_array()) {
    for (const Json& item : value) collect(item, setting, depth + 1);
  } else if (value.contains("D")) {
    collect(value.at("D"), setting, depth + 1);
  } else if (value.contains("VD")) {  // What JSON has no number for: "-INF", "NaN".
    double number = 0;
    if (absl::SimpleAtod(value.at("VD").get<std::string>(), &number)) setting.add(number);
  } else if (value.is_string()) {
    setting.text = value.get<std::string>();
  } else if (value.is_boolean()) {
    setting.add(int64_t{value.get<bool>()});
  } else if (value.is_number_integer()) {
    setting.add(value.get<int64_t>());
  } else if (value.is_number()) {
    setting.add(value.get<double>());
  }
}

std::map<std::string, Setting> settingsOf(const Json& attributes) {
  std::map<std::string, Setting> settings;
  for (const Json& item : attributes) collect(item.at("AT"), settings[item.at("N")]);
  return settings;
}

Variable variableOf(const Json& type) {
  if (!type.is_object() || kindOf(type) != "t_dtensor") return {};
  const std::string code = absl::AsciiStrToUpper(kindOf(type.at("D").at(0)));
  const auto element = dataTypeFromCode(code.starts_with("T_") ? code.substr(2) : code);
  Variable variable{.type = element.value_or(program::DATA_TYPE_UNSPECIFIED)};
  for (const Json& size : type.at("D").at(1)) variable.shape.push_back(integerOf(size));
  return variable;
}

class JsonReader {
 public:
  absl::Status read(const Json& op, int position) {
    const std::string type = kindOf(op);
    if (type == "p") return readStored(op);
    SavedOp saved{.type = type, .position = position, .settings = settingsOf(listAt(op, "A"))};
    Variables all;
    for (const Json& operand : listAt(op, "I")) {
      const auto found = values_.find(integerOf(operand.at("%")));
      if (found == values_.end()) {
        return invalidInput("op ", position, " (", type, ") reads the value ",
                            operand.at("%").dump(), ", which no earlier op defines; ", kSaveAgain);
      }
      // A list of lists would otherwise double with each op.
      tensorUses_ += std::ssize(found->second);
      if (std::ssize(all) + std::ssize(found->second) > limits::kLongestSequence ||
          tensorUses_ > limits::kMostTensorUses) {
        return invalidInput("op ", position, " (", type, ") passes the limit of ",
                            limits::kLongestSequence, " tensors for one op, or of ",
                            limits::kMostTensorUses, " for all; keep them in one tensor");
      }
      saved.operands.push_back({"", found->second});
      for (VariableId& id : saved.operands.back().variables) all.push_back(id = latest(id));
    }
    // Dialect 0 has the ops that make lists of tensors and take them apart.
    const bool isBuiltin = op.at("#").get<std::string>().starts_with("0.");
    if (isBuiltin && type == "combine") {
      values_[integerOf(op.at("O").at(0).at("%"))] = all;
    } else if (isBuiltin && (type == "split" || type == "slice")) {
      size_t index = type == "slice" ? saved.settings["index"].integers.at(0) : 0;
      for (const Json& result : op.at("O")) values_[integerOf(result.at("%"))] = {all.at(index++)};
    } else if (type == "fetch" || type == "shadow_output") {
      const std::string& name = saved.settings[type == "fetch" ? "name" : "output_name"].text;
      model_.outputs.emplace_back(name, all.at(0));
    } else {
      readResults(op, saved);
      add(std::move(saved));
    }
    return absl::OkStatus();
  }

  SavedModel finish() {
    for (auto& [name, tensor] : model_.stored) tensor.last = latest(tensor.first);
    return std::move(model_);
  }

 private:
  VariableId latest(VariableId first) {
    VariableId id = first;
    while (overwritten_.contains(id)) id = overwritten_.at(id);
    if (id != first) overwritten_[first] = id;
    return id;
  }

  absl::Status readStored(const Json& op) {
    Variable variable = variableOf(op.at("O").at("TT"));
    variable.name = op.at("A").at(3);
    // The flags are `persistable`, `stop_gradient` and `trainable`.
    const bool isTrained = op.at("OA").at(1) == 0;
    const auto [stored, isNew] = model_.stored.try_emplace(variable.name);
    if (isNew) {
      stored->second.first = model_.add(std::move(variable));
      stored->second.role = isTrained ? StoredTensor::Role::Trained : StoredTensor::Role::Frozen;
    }
    values_[integerOf(op.at("O").at("%"))] = {stored->second.first};
    return absl::OkStatus();
  }

  void readResults(const Json& op, SavedOp& saved) {
    const std::vector<int64_t> stops = settingsOf(listAt(op, "OA"))["stop_gradient"].integers;
    for (const Json& result : listAt(op, "O")) {
      const size_t index = saved.results.size();
      Variables& made = saved.results.emplace_back().variables;
      const auto define = [&](const Json& type) {
        made.push_back(model_.add(variableOf(type)));
        model_.variables.back().stopsGradient = index < stops.size() && stops[index] != 0;
      };
      const Json& type = result.at("TT");
      const std::string kind = type.contains("#") ? kindOf(type) : "NULL";
      if (kind == "t_vec") {
        for (const Json& element : type.at("D")) define(element);
      } else if (kind != "NULL") {
        define(type);
      }
      if (result.at("%") != 0) values_[integerOf(result.at("%"))] = made;
    }
  }

  void add(SavedOp op) {
    if (op.type == "data" || op.type == "feed") {
      model_.inputs.push_back(op.results.at(0).variables.at(0));
      model_.variables[model_.inputs.back()].name = op.settings["name"].text;
      return;
    }
    op.calls = op.settings["struct_name"].text;
    if (op.type.ends_with('_')) {
      op.type.pop_back();
      noteWritesInPlace(op);
    }
    model_.ops.push_back(std::move(op));
  }

  /// Later ops may still name the operand that an op has written to.
  void noteWritesInPlace(const SavedOp& op) {
    const auto note = [&](int operand, int result) {
      overwritten_[op.operands.at(operand).variables.at(0)] = op.results.at(result).variables.at(0);
    };
    if (op.type == "batch_norm" || op.type == "sync_batch_norm") {
      note(1, 1);
      note(2, 2);
    } else if (op.type != "share_data" && !op.operands.empty()) {
      note(op.type == "assign_out" ? 1 : 0, 0);
    }
  }

  SavedModel model_;
  std::map<int64_t, Variables> values_ = {{0, {}}};
  std::map<VariableId, VariableId> overwritten_;
  int64_t tensorUses_ = 0;
};

}  // namespace

absl::StatusOr<SavedModel> parseJsonModel(std::string_view text) {
  if (const std::optional<size_t> at = findDeepNesting(text)) {
    return invalidInput("at byte ", *at, " its brackets nest deeper than the limit of ",
                        limits::kDeepestBrackets, "; ", kSaveAgain);
  }
  std::string place = "its outline";
  try {
    const Json document = Json::parse(text);
    if (!document.contains("base_code") || !document.contains("program")) {
      return invalidInput("this JSON is not a Paddle model, which has \"base_code\" and ",
                          "\"program\"; give the NAME.json that paddle.jit.save wrote");
    }
    const Json& block = document.at("program").at("regions").at(0).at("blocks").at(0);
    JsonReader reader;
    for (int position = 0; const Json& op : block.at("ops")) {
      place = absl::StrCat("op ", position);
      MW_RETURN_IF_ERROR(reader.read(op, position++));
    }
    return reader.finish();
  } catch (const Json::parse_error& error) {
    return invalidInput(error.byte > text.size()
                            ? absl::StrCat("it is truncated after ", text.size(), " bytes")
                            : absl::StrCat("it is not valid JSON at byte ", error.byte),
                        "; ", kSaveAgain);
  } catch (const Json::exception& error) {
    const std::string_view reason = error.what();
    return invalidInput(place, " is malformed (", reason.substr(reason.find(' ') + 1), "); ",
                        kSaveAgain);
  } catch (const std::out_of_range&) {
    return invalidInput(place, " lacks an operand or a result; ", kSaveAgain);
  }
}

}  // namespace meshwright::paddle_import
