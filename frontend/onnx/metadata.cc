#include "frontend/onnx/metadata.h"

#include "dialects/limits.h"
#include "frontend/import/imported_model.h"

namespace meshwright::onnx_import {
namespace {

constexpr size_t kMostItemsShown = 4;

struct Frame {
  bool isInTorch() const { return file.contains("-packages/torch/"); }

  StringRef file;
  unsigned line = 0;
  bool isForward = false;
  StringRef source;
};

/// The Python stack that made `node`, outermost first.
SmallVector<Frame> stackOf(const onnx::NodeProto& node) {
  SmallVector<Frame> stack;
  for (StringRef text : llvm::split(property(node, "pkg.torch.onnx.stack_trace"), '\n')) {
    text = text.ltrim();
    if (!text.consume_front("File \"")) {
      if (!stack.empty() && stack.back().source.empty()) stack.back().source = text;
      continue;
    }
    auto [file, rest] = text.split("\", line ");
    unsigned line = 0;
    if (!rest.consumeInteger(10, line)) stack.push_back({file, line, rest == ", in forward", ""});
  }
  return stack;
}

StringRef callArguments(const onnx::NodeProto& node) {
  return property(node, "pkg.torch.onnx.fx_node")
      .split("(args = (")
      .second.split("), kwargs")
      .first;
}

/// The older exporter names a node "/blocks.0/up/MatMul". An entry of a list that was itself called
/// repeats the list's name: "/body/body.0/Gemm".
SmallVector<std::string> scopesInName(StringRef name) {
  SmallVector<std::string> scopes;
  if (!name.consume_front("/") || !name.contains('/')) return scopes;
  StringRef last;
  for (const StringRef part : llvm::split(name.rsplit('/').first, '/')) {
    if (std::ssize(scopes) == limits::kDeepestNesting) break;
    StringRef own = part;
    if (!last.empty() && part.starts_with((last + ".").str()))
      own = part.drop_front(last.size() + 1);
    scopes.push_back((scopes.empty() ? "" : scopes.back() + ".") + own.str());
    last = part;
  }
  return scopes;
}

}  // namespace

SmallVector<std::string> listItems(StringRef text) {
  SmallVector<std::string> items;
  for (size_t open = 0; (open = text.find_first_of("'\"")) != StringRef::npos;) {
    auto [item, rest] = text.drop_front(open + 1).split(text[open]);
    items.push_back(item.str());
    text = rest;
  }
  return items;
}

std::string someOf(ArrayRef<std::string> items, StringRef quote) {
  std::string shown =
      (quote + llvm::join(items.take_front(kMostItemsShown), (quote + ", " + quote).str()) + quote)
          .str();
  if (items.size() <= kMostItemsShown) return shown;
  return llvm::formatv("{0} and {1} more", shown, items.size() - kMostItemsShown);
}

Origin::Origin(const onnx::NodeProto& proto)
    : node(proto.name().empty() && !proto.output().empty() ? proto.output(0) : proto.name()),
      opType(proto.op_type()),
      scopes(listItems(property(proto, "pkg.torch.onnx.name_scopes"))),
      classes(listItems(property(proto, "pkg.torch.onnx.class_hierarchy"))),
      torchArguments(callArguments(proto)) {
  // Both lists end with the operator, and start with the model itself.
  if (!classes.empty()) torchOp = classes.pop_back_val();
  if (!scopes.empty()) scopes.pop_back();
  if (torchOp.empty() && scopes.empty()) scopes = scopesInName(proto.name());
  classes.resize(scopes.size());
  if (!scopes.empty() && scopes.front().empty()) {
    scopes.erase(scopes.begin());
    classes.erase(classes.begin());
  }
  for (const Frame& frame : stackOf(proto)) {
    if (!file.empty() && frame.isInTorch()) continue;
    file = frame.file;
    line = frame.line;
  }
}

std::string Origin::describe() const {
  std::string text = llvm::formatv("node '{0}' ({1})", node, opType);
  if (!scopes.empty()) text += " in " + scopes.back();
  if (!file.empty()) text += llvm::formatv(" at {0}:{1}", file, line).str();
  return text;
}

Location Origin::location(MLIRContext* context) const {
  const Location source = file.empty() ? Location(UnknownLoc::get(context))
                                       : FileLineColLoc::get(context, file, line, 0);
  return nodeLocation(source, node, scopes, classes);
}

bool isTemporaryName(StringRef name) {
  return name.consume_front("val_") && llvm::all_of(name, llvm::isDigit);
}

// The stack keeps only functions named `forward`. One that belongs to no module around the node,
// and was not called by name, is a Function's. A Function that returns its input leaves no frame.
std::string placeOfCustomFunction(const onnx::NodeProto& node) {
  const SmallVector<Frame> stack = stackOf(node);
  const auto place = [](const Frame& frame) {
    return llvm::formatv("{0}:{1}", frame.file, frame.line).str();
  };
  int64_t unexplained = -std::ssize(Origin(node).scopes) - 1;
  for (const Frame& frame : stack) {
    if (!frame.isInTorch() && frame.source.contains(".apply(")) return place(frame);
    if (frame.isForward) ++unexplained;
    if (&frame != &stack.back() && frame.source.contains(".forward(")) --unexplained;
  }
  // Installed packages call modules that the model does not own, as Hugging Face's rotary does.
  const bool isCustom = unexplained > 0 && !stack.back().file.contains("-packages/");
  return isCustom ? place(stack.back()) : "";
}

}  // namespace meshwright::onnx_import
