// The optimizer removes what does nothing in inference: detach(), and the dropout in attention.
#include "frontend/onnx/metadata.h"
#include "frontend/onnx/recovery/editor.h"
#include "frontend/onnx/recovery/readings.h"

namespace meshwright::onnx_import {
namespace {

struct Slot {
  onnx::NodeProto* node;
  int index;
};

/// Where the nodes of `group` read its argument `name`, which has vanished. Empty if unclear.
SmallVector<Slot> slotsOf(StringRef name, const Calls::Group& group, const Calls& calls,
                          const Editor& editor) {
  SmallVector<Slot> known;
  SmallVector<Slot> leftOver;
  for (onnx::NodeProto* node : group.nodes) {
    for (const int slot : llvm::seq(node->input_size())) {
      const std::string& value = node->input(slot);
      const Reading reading = readingOf(*node, group.call, slot);
      if (reading.tensor() == name) known.push_back({node, slot});
      const bool isOwn = value.empty() || calls.makerOf(value) == &group ||
                         (isTemporaryName(value) && !calls.makerOf(value));
      if (!isOwn && reading.argument.empty() && !calls.isArgumentOf(value, group.call) &&
          (!editor.stored(value) || group.call.tensors.size() == 1)) {
        leftOver.push_back({node, slot});
      }
    }
  }
  if (!known.empty()) return known;
  const bool isOnlyOne = calls.vanishedArguments(group.call).size() == 1 &&
                         llvm::all_equal(llvm::map_range(leftOver, [](Slot slot) {
                           return StringRef(slot.node->input(slot.index));
                         }));
  return isOnlyOne ? leftOver : SmallVector<Slot>();
}

/// The converter of Identity then knows it for a detach().
void markAsDetach(onnx::NodeProto& node) {
  for (onnx::StringStringEntryProto& entry : *node.mutable_metadata_props()) {
    if (entry.key() != "pkg.torch.onnx.class_hierarchy") continue;
    const std::string outer = StringRef(entry.value()).rsplit(", ").first.str();
    entry.set_value(outer + ", 'aten.detach.default']");
  }
}

void restoreDetaches(const Calls::Group& group, const Calls& calls, Editor& editor) {
  for (const StringRef name : calls.vanishedArguments(group.call)) {
    if (operatorOfName(name) != "detach") continue;
    const std::string place = Origin(*group.nodes[0]).describe();
    const SmallVector<Slot> slots = slotsOf(name, group, calls, editor);
    if (slots.empty()) {
      editor.found.losses.push_back({"", {}, "it dropped a detach() before " + place});
      continue;
    }
    for (auto [node, slot] : slots) markAsDetach(editor.interpose(*node, slot, "Identity"));
    editor.found.repairs.push_back("a detach() was dropped");
  }
}

void restoreAttentionDropout(const Calls::Group& group, Editor& editor) {
  const auto has = [&](StringRef op) {
    return llvm::any_of(group.nodes, [&](auto* node) { return node->op_type() == op; });
  };
  float rate = 0;
  if (group.call.op != "scaled_dot_product_attention" || has("Dropout") ||
      !llvm::to_float(group.call.argument(4), rate) || rate == 0) {
    return;
  }
  onnx::NodeProto& last = *group.nodes.back();
  if (last.op_type() != "MatMul" || last.input().empty()) {
    editor.found.losses.push_back({"", {}, "it dropped the dropout of " + Origin(last).describe()});
    return;
  }
  onnx::TensorProto ratio;
  ratio.set_data_type(onnx::TensorProto::FLOAT);
  ratio.add_float_data(rate);
  editor.interpose(last, 0, "Dropout").add_input(editor.storeConstant(ratio));
  editor.found.repairs.push_back("attention's dropout was dropped");
}

}  // namespace

void restoreDroppedCalls(Editor& editor) {
  const Calls calls(editor.graph());
  for (const Calls::Group& group : calls.groups()) {
    restoreDetaches(group, calls, editor);
    restoreAttentionDropout(group, editor);
  }
}

}  // namespace meshwright::onnx_import
