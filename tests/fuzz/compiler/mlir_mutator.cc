// Changes MLIR text by tokens and lines. Changed bytes would seldom reach a verifier.
#include <algorithm>
#include <array>
#include <cctype>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "tests/fuzz/compiler/message_mutator.h"

namespace meshwright::fuzz {
namespace {

enum class Kind : uint8_t { kNumber, kValue, kType, kOp, kWord, kOther };
constexpr size_t kKindCount = 6;

struct Token {
  Kind kind;
  std::string text;
};

Token firstToken(std::string_view text) {
  constexpr std::string_view kNameLetters =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.";
  const auto upTo = [&](Kind kind, size_t end) {
    return Token{kind, std::string(text.substr(0, end))};
  };
  const auto first = static_cast<unsigned char>(text[0]);
  if (text.starts_with("tensor<") && text.find('>') != std::string_view::npos) {
    return upTo(Kind::kType, text.find('>') + 1);
  }
  if (std::isdigit(first) != 0) return upTo(Kind::kNumber, text.find_first_not_of("0123456789"));
  const size_t end = text.find_first_not_of(kNameLetters, 1);
  if (first == '%') return upTo(Kind::kValue, end);
  if (std::isalpha(first) == 0) return upTo(Kind::kOther, 1);
  return upTo(text.substr(0, end).find('.') == std::string::npos ? Kind::kWord : Kind::kOp, end);
}

std::vector<Token> tokensOf(std::string_view text) {
  std::vector<Token> tokens;
  for (; !text.empty(); text.remove_prefix(tokens.back().text.size())) {
    tokens.push_back(firstToken(text));
  }
  return tokens;
}

// Pieces of earlier inputs. It forgets some, so that it stays small.
class Pool {
 public:
  std::string trade(const std::string& piece, MessageMutator& random) {
    constexpr size_t kMostPieces = 512;
    if (std::ranges::find(pieces_, piece) == pieces_.end()) {
      if (pieces_.size() == kMostPieces) pieces_.erase(pieces_.begin() + random.below(kMostPieces));
      pieces_.push_back(piece);
    }
    return random.pick(pieces_);
  }

 private:
  std::vector<std::string> pieces_;
};

std::string otherType(std::string_view type, MessageMutator& random) {
  constexpr std::array kElements{"f32", "f64", "f16", "bf16", "i1", "i8", "i32", "i64", "index"};
  type.remove_prefix(std::string_view("tensor<").size());
  type.remove_suffix(1);
  std::vector<std::string> parts = absl::StrSplit(type, 'x');
  const auto at = parts.begin() + random.below(parts.size());
  const std::string size = std::to_string(random.oneIn(3) ? random.integer() : random.below(7));
  if (random.oneIn(4)) {
    parts.insert(at, size);
  } else if (at + 1 == parts.end()) {
    *at = random.pick(kElements);
  } else if (random.oneIn(4)) {
    parts.erase(at);
  } else {
    *at = size;
  }
  return "tensor<" + absl::StrJoin(parts, "x") + ">";
}

std::string withOtherToken(std::string_view input, MessageMutator& random) {
  static std::array<Pool, kKindCount> pools;
  const std::vector<Token> tokens = tokensOf(input);
  const auto kind = static_cast<Kind>(random.below(kKindCount - 1));
  std::vector<const Token*> alike;
  for (const Token& token : tokens) {
    if (token.kind == kind) alike.push_back(&token);
  }
  if (alike.empty()) return std::string(input);
  const Token* chosen = random.pick(alike);
  std::string other = pools[static_cast<size_t>(kind)].trade(chosen->text, random);
  if (kind == Kind::kValue) other = random.pick(alike)->text;
  if (kind == Kind::kNumber) other = std::to_string(random.integer());
  if (kind == Kind::kType) other = otherType(chosen->text, random);
  // A value's type stands at each of its uses.
  const bool isEverywhere = kind == Kind::kType ? !random.oneIn(6) : random.oneIn(8);
  std::string text;
  for (const Token& token : tokens) {
    text += &token == chosen || (isEverywhere && token.text == chosen->text) ? other : token.text;
  }
  return text;
}

std::string withOtherLine(std::string_view input, MessageMutator& random) {
  static Pool pool;
  std::vector<std::string> lines = absl::StrSplit(input, '\n');
  const auto at = lines.begin() + random.below(lines.size());
  const std::string other = pool.trade(*at, random);
  if (random.oneIn(3)) {
    lines.erase(at);
  } else if (random.oneIn(2)) {
    *at = other;
  } else {
    lines.insert(at, other);
  }
  return absl::StrJoin(lines, "\n");
}

}  // namespace
}  // namespace meshwright::fuzz

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer fixes the name.
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t room, unsigned seed) {
  using namespace meshwright::fuzz;  // NOLINT(google-build-using-namespace)
  MessageMutator random(seed);
  if (size == 0 || random.oneIn(6)) return LLVMFuzzerMutate(data, size, room);
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  const auto change = random.oneIn(6) ? withOtherLine : withOtherToken;
  return offer(change(input, random), data, size, room);
}
