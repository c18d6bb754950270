#include "frontend/onnx/torch_call.h"

#include "frontend/onnx/metadata.h"

namespace meshwright::onnx_import {
namespace {

SmallVector<StringRef> splitOutsideBrackets(StringRef text) {
  SmallVector<StringRef> items;
  size_t start = 0;
  int depth = 0;
  for (auto [at, letter] : llvm::enumerate(text)) {
    if (letter == '[' || letter == '(') ++depth;
    if (letter == ']' || letter == ')') --depth;
    if (letter != ',' || depth != 0) continue;
    items.push_back(text.slice(start, at).trim());
    start = at + 1;
  }
  if (const StringRef last = text.substr(start).trim(); !last.empty()) items.push_back(last);
  return items;
}

StringRef leadingName(StringRef text) {
  return text.take_while([](char c) { return llvm::isAlnum(c) || c == '_' || !llvm::isASCII(c); });
}

}  // namespace

// "%NAME : [...] = call_function[target=torch.ops.aten.OP.default](args = (...), kwargs = {...})"
TorchCall::TorchCall(const onnx::NodeProto& node) {
  const auto [head, rest] = property(node, "pkg.torch.onnx.fx_node").split("(args = (");
  const auto [positional, named] = rest.split("), kwargs");
  name = leadingName(head.substr(1));
  op = leadingName(head.split("torch.ops.aten.").second);
  arguments = splitOutsideBrackets(positional);
  keywords = named;
  for (const StringRef text : llvm::drop_begin(llvm::split(rest, '%'))) {
    tensors.push_back(leadingName(text));
  }
}

StringRef TorchCall::argument(int position) const {
  return position >= 0 && position < std::ssize(arguments) ? arguments[position] : "";
}

StringRef operatorOfName(StringRef name) {
  const auto [stem, number] = name.rsplit('_');
  return !number.empty() && llvm::all_of(number, llvm::isDigit) ? stem : name;
}

}  // namespace meshwright::onnx_import
