#include "frontend/onnx/recovery/missing_parameters.h"

#include "frontend/onnx/state.h"

namespace meshwright::onnx_import {
namespace {

/// Whether `group` reads the result of one call in place of that of an equal one.
bool readsTwin(const Calls& calls, const Calls::Group& group, StringRef vanished) {
  return llvm::any_of(group.nodes, [&](const onnx::NodeProto* node) {
    return llvm::any_of(node->input(), [&](StringRef value) {
      const Calls::Group* maker = calls.makerOf(value);
      return maker && maker != &group && operatorOfName(value) == operatorOfName(vanished) &&
             (!isView(vanished) || operatorOfName(vanished) == "getitem");
    });
  });
}

}  // namespace

void findMissingParameters(Editor& editor, const Calls& calls, bool hasMerged) {
  const auto lose = [&](StringRef name, const std::string& how) {
    editor.found.losses.push_back({name.str(), {}, how + " '" + name.str() + "'"});
  };
  const llvm::StringMap<State> state = stateByPlaceholder(editor.graph());
  llvm::StringSet<> explained;
  for (const Loss& loss : editor.found.losses) explained.insert(loss.parameter);
  bool lacksArithmetic = false;
  for (const Calls::Group& group : calls.groups()) {
    for (const StringRef placeholder : group.call.tensors) {
      const auto [name, role] = state.lookup(placeholder);
      if (role != Role::Parameter || editor.stored(name)) continue;
      if (explained.insert(name).second) lose(name, "it merged or dropped");
    }
    for (const StringRef name : calls.vanishedArguments(group.call)) {
      hasMerged |= readsTwin(calls, group, name);
      lacksArithmetic |=
          llvm::is_contained<StringRef>({"add", "sub", "mul", "div"}, operatorOfName(name));
    }
  }

  for (const auto& tied : parameterAliases(editor.graph())) explained.insert_range(tied.second);
  std::vector<std::string> absent;
  for (const StringRef name : parameterNames(editor.graph())) {
    if (editor.stored(name) || explained.contains(name)) continue;
    // The optimizer drops a factor that is the scalar 1, and a term that is the scalar 0.
    const bool mayBeScalar = !name.ends_with("weight") && !name.ends_with("bias");
    if (hasMerged || (lacksArithmetic && mayBeScalar)) {
      lose(name, "it may have merged or dropped");
    } else {
      absent.push_back(name.str());
    }
  }
  if (absent.empty()) return;
  editor.found.doubts.push_back("The file lacks " + someOf(absent, "'") +
                                ", which is right only for what is unused or tied");
}

}  // namespace meshwright::onnx_import
