#include "frontend/paddle/signature.h"

#include "llvm/ADT/StringExtras.h"

namespace meshwright::paddle_import {
namespace {

using Name = Signature::Name;

std::string plainSpelling(StringRef name) {
  std::string letters = name.lower();
  llvm::erase(letters, '_');
  StringRef stem = letters;
  if (!stem.consume_back("tensorlist")) stem.consume_back("tensor");
  return stem.str();
}

void parseNames(StringRef text, SmallVectorImpl<Name>& names) {
  SmallVector<StringRef> words;
  llvm::SplitString(text, words);
  for (const StringRef word : words) {
    Name& name = names.emplace_back();
    name.isOptional = word.contains('?');
    llvm::SplitString(word, name.spellings, "?=|");
  }
}

ArrayRef<VariableId> find(ArrayRef<Slot> slots, ArrayRef<Name> names, size_t index) {
  if (index >= names.size()) return {};
  for (auto [position, slot] : llvm::enumerate(slots)) {
    if (slot.name.empty() ? position == index : names[index].answersTo(slot.name)) {
      return slot.variables;
    }
  }
  return {};
}

const Name* named(ArrayRef<Name> names, StringRef name) {
  const auto* found = llvm::find_if(names, [&](const Name& n) { return n.spellings[0] == name; });
  return found == names.end() ? nullptr : found;
}

}  // namespace

bool Name::answersTo(StringRef written) const {
  const std::string wanted = plainSpelling(written);
  return llvm::any_of(spellings, [&](StringRef own) { return plainSpelling(own) == wanted; });
}

Signature::Signature(StringRef text) {
  const auto [arguments, results] = text.split("->");
  parseNames(arguments.split(';').first, operands_);
  parseNames(arguments.split(';').second, settings_);
  parseNames(results.empty() ? "out=Output|Y|Result|Loss" : results, results_);
}

ArrayRef<VariableId> Signature::operand(const SavedOp& op, StringRef name) const {
  const Name* known = named(operands_, name);
  return known ? find(op.operands, operands_, known - operands_.data()) : ArrayRef<VariableId>();
}

ArrayRef<VariableId> Signature::result(const SavedOp& op, size_t index) const {
  return find(op.results, results_, index);
}

const Setting* Signature::setting(const SavedOp& op, StringRef name) const {
  const Name own{{name}};
  const Name* known = named(settings_, name);
  if (!known) known = named(operands_, name);
  for (const auto& [written, setting] : op.settings) {
    if (setting.numbers.empty() && setting.text.empty()) continue;
    if ((known ? *known : own).answersTo(written)) return &setting;
  }
  return nullptr;
}

std::string Signature::mismatch(const SavedOp& op) const {
  for (auto [index, name] : llvm::enumerate(operands_)) {
    if (!name.isOptional && find(op.operands, operands_, index).empty()) {
      return ("it lacks the operand '" + name.spellings[0] + "'").str();
    }
  }
  for (auto [position, slot] : llvm::enumerate(op.operands)) {
    const auto answers = [&](const Name& name) { return name.answersTo(slot.name); };
    const bool isKnown =
        slot.name.empty() ? position < operands_.size() : llvm::any_of(operands_, answers);
    if (isKnown || slot.variables.empty()) continue;
    return "its operand " + (slot.name.empty() ? std::to_string(position) : slot.name) +
           " is not supported";
  }
  return "";
}

}  // namespace meshwright::paddle_import
