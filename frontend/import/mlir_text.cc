#include "frontend/import/mlir_text.h"

#include "dialects/limits.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"
#include "mlir/Parser/Parser.h"

namespace meshwright {
namespace {

constexpr StringLiteral kOpeners = "([{<";
constexpr StringLiteral kClosers = ")]}>";

/// A comment, a string, a name with any sigil, an arrow, or one other character.
StringRef firstMlirToken(StringRef text) {
  if (text.starts_with("//")) return text.take_front(text.find_first_of("\r\n"));
  if (text.starts_with("->") || text.starts_with("<=")) return text.take_front(2);
  size_t end = 1;
  if (text[0] == '"') {
    while (end < text.size() && text[end] != '"') end += text[end] == '\\' ? 2 : 1;
    return text.take_front(end + 1);
  }
  const bool hasSigil = StringRef("#!%^").contains(text[0]);
  const auto isInName = [&](char c) {
    return llvm::isAlnum(c) || c == '_' || c == '$' || c == '.' || (hasSigil && c == '-');
  };
  if (!hasSigil && text[0] != '@' && !isInName(text[0])) return text.take_front();
  // A name that is a number ends with its digits.
  const bool isNumbered = hasSigil && text.size() > 1 && llvm::isDigit(text[1]);
  while (end < text.size() && (isNumbered ? llvm::isDigit(text[end]) : isInName(text[end]))) ++end;
  return text.take_front(end);
}

/// "i9999", alone or at the end of a shape. Each number of such a type takes its whole width.
bool isVastInteger(StringRef word) {
  constexpr size_t kMostDigits = 3;
  StringRef stem = word.rtrim("0123456789");
  if (word.size() - stem.size() <= kMostDigits || !stem.consume_back("i")) return false;
  if (!stem.consume_back("s")) stem.consume_back("u");
  return stem.ltrim("0123456789x").empty();
}

class MlirTextChecker {
 public:
  MlirTextChecker(MLIRContext& context, StringRef text, StringRef name)
      : context_(context), text_(text), name_(name) {}

  LogicalResult run() {
    for (StringRef rest = text_; !(rest = rest.ltrim(kBlanks)).empty();) {
      token_ = firstMlirToken(rest);
      rest = rest.drop_front(token_.size());
      if (token_.starts_with("//")) {
        if (failed(checkComment())) return failure();
        continue;
      }
      followDefinition();
      if (failed(followBrackets()) || failed(checkWord()) || failed(expandAlias()))
        return failure();
      previous_ = token_;
    }
    return success();
  }

 private:
  static constexpr StringLiteral kBlanks = StringLiteral::withInnerNUL(" \t\r\n\0");

  /// What an alias would be with those inside it written out.
  struct Alias {
    int64_t depth = 0;
    int64_t ownBytes = 0;
    int64_t borrowedBytes = 0;
  };

  InFlightDiagnostic error() const {
    const StringRef before = text_.take_front(token_.begin() - text_.begin());
    return emitError(FileLineColLoc::get(&context_, name_, before.count('\n') + 1,
                                         before.size() - (before.rfind('\n') + 1) + 1));
  }

  // Within a dialect's attribute MLIR counts a comment's brackets once, and skips them once.
  LogicalResult checkComment() const {
    if (!open_.str().contains('<') || token_.find_first_of("()[]{}<>") == StringRef::npos) {
      return success();
    }
    return error() << "a comment inside <...> may not hold brackets; move it out";
  }

  void followDefinition() {
    if (!open_.empty()) return;
    if (token_ == "=" && (previous_.starts_with('#') || previous_.starts_with('!'))) {
      defined_ = &aliases_[previous_];
      return;
    }
    const bool continues = token_.find_first_of("=:-([{<") == 0 ||
                           llvm::is_contained<StringRef>({"=", ":", "->", "-"}, previous_);
    if (!continues) defined_ = nullptr;
  }

  LogicalResult followBrackets() {
    if (token_.size() != 1) return success();
    if (kOpeners.contains(token_[0])) {
      if (previous_.starts_with("affine_") && !affineDepth_) affineDepth_ = open_.size();
      open_ += token_;
      return reach(0);
    }
    const size_t kind = kClosers.find(token_[0]);
    if (kind != StringRef::npos && !open_.empty() && open_.back() == kOpeners[kind]) {
      open_.pop_back();
    }
    if (affineDepth_ == open_.size()) affineDepth_.reset();
    return success();
  }

  LogicalResult reach(int64_t further) {
    const int64_t depth = std::ssize(open_) + further;
    if (defined_) defined_->depth = std::max(defined_->depth, depth);
    if (depth <= limits::kDeepestBrackets) return success();
    return error() << "brackets nest " << depth << " deep here, counting those of aliases, and the "
                   << "limit is " << limits::kDeepestBrackets << "; flatten the text";
  }

  LogicalResult checkWord() {
    // An affine expression nests without brackets.
    affineTokens_ = affineDepth_ ? affineTokens_ + 1 : 0;
    if (affineTokens_ > limits::kDeepestBrackets) {
      return error() << "this affine map passes the limit of " << limits::kDeepestBrackets
                     << " terms and signs; a model needs none";
    }
    if (isVastInteger(token_)) return error() << "'" << token_ << "' is too wide; use i64";
    uint32_t number = 0;
    if (!previous_.starts_with('%') || !token_.starts_with('#') ||
        token_.drop_front().getAsInteger(10, number)) {
      return success();
    }
    // The parser makes room for all the results before the one that is named.
    uint32_t& highest = highestResults_[previous_];
    results_ += std::max(number, highest) - highest;
    highest = std::max(number, highest);
    if (results_ <= limits::kMostOps) return success();
    return error() << "with result number " << number << ", the ops' results pass the limit of "
                   << limits::kMostOps << "; name one that its op has";
  }

  LogicalResult expandAlias() {
    if (defined_) defined_->ownBytes += std::ssize(token_);
    if (token_[0] != '#' && token_[0] != '!') return success();
    const auto found = aliases_.find(token_);
    if (found == aliases_.end()) return success();
    const Alias used = found->second;
    const int64_t bytes = used.ownBytes + used.borrowedBytes;
    borrowedBytes_ += bytes;
    if (defined_) defined_->borrowedBytes += bytes;
    if (borrowedBytes_ <= limits::kMostMlirBytes &&
        (!defined_ || defined_->borrowedBytes <= limits::kMostAliasBytes)) {
      return reach(used.depth);
    }
    return error() << "'" << token_ << "' stands for " << bytes << " bytes here, and the limit is "
                   << limits::kMostAliasBytes << " for the aliases within one, and "
                   << limits::kMostMlirBytes << " for all; repeat it less";
  }

  MLIRContext& context_;
  StringRef text_;
  StringRef name_;
  StringRef token_;
  StringRef previous_;
  llvm::SmallString<32> open_;
  /// The depth outside the affine map that is being read.
  std::optional<size_t> affineDepth_;
  int64_t affineTokens_ = 0;
  llvm::StringMap<Alias> aliases_;
  Alias* defined_ = nullptr;
  int64_t borrowedBytes_ = 0;
  llvm::StringMap<uint32_t> highestResults_;
  int64_t results_ = 0;
};

}  // namespace

LogicalResult checkMlirText(MLIRContext& context, StringRef text, StringRef name) {
  if (!text.starts_with("ML\xefR")) return MlirTextChecker(context, text, name).run();
  return emitError(FileLineColLoc::get(&context, name, 0, 0),
                   "this is MLIR's bytecode, which is not read; write the model as text");
}

OwningOpRef<ModuleOp> parseMlirText(MLIRContext& context, const std::string& text, StringRef name) {
  if (failed(checkMlirText(context, text, name))) return nullptr;
  return parseSourceString<ModuleOp>(text, &context, name);
}

}  // namespace meshwright
