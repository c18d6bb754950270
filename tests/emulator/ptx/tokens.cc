#include "tests/emulator/ptx/tokens.h"

#include <algorithm>
#include <charconv>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

namespace meshwright::ptx {
namespace {

bool isWordCharacter(char c) {
  return absl::ascii_isalnum(c) || c == '_' || c == '$' || c == '%' || c == '.';
}

// The length of the token or the comment with which `rest` starts.
size_t leadingLength(std::string_view rest) {
  const auto through = [&](std::string_view closer, size_t from) {
    const size_t found = rest.find(closer, from);
    return found == std::string_view::npos ? rest.size() : found + closer.size();
  };
  if (rest.starts_with("//")) return through("\n", 2);
  if (rest.starts_with("/*")) return through("*/", 2);
  if (rest[0] == '"') return through("\"", 1);
  return std::max<size_t>(1, std::ranges::find_if_not(rest, isWordCharacter) - rest.begin());
}

}  // namespace

std::string quoteLine(std::string_view text, uint32_t line) {
  for (; line > 1; --line) text.remove_prefix(text.find('\n') + 1);
  text = text.substr(0, text.find('\n'));
  std::string quoted(text.substr(0, std::min<size_t>(text.find("//"), 200)));
  std::ranges::replace(quoted, '\t', ' ');
  absl::RemoveExtraAsciiWhitespace(&quoted);
  return quoted;
}

std::optional<uint64_t> parseNumber(std::string_view token) {
  if (token.empty() || !absl::ascii_isdigit(token[0])) return std::nullopt;
  int base = token[0] == '0' ? 8 : 10;
  if (base == 8 && token.size() > 2 && std::string_view("xXfFdD").find(token[1]) != token.npos) {
    base = 16;
    token.remove_prefix(2);
  }
  if (token.ends_with('U')) token.remove_suffix(1);
  uint64_t value = 0;
  const auto result = std::from_chars(token.begin(), token.end(), value, base);
  if (result.ec != std::errc() || result.ptr != token.end()) return std::nullopt;
  return value;
}

Tokens::Tokens(std::string_view text) : text_(text) {
  uint32_t line = 1;
  while (!text.empty()) {
    const std::string_view token = text.substr(0, leadingLength(text));
    const bool isComment = token.size() > 1 && token[0] == '/';
    if (isComment || absl::ascii_isspace(token[0])) {
      line += std::ranges::count(token, '\n');
    } else {
      tokens_.push_back({token, line});
    }
    text.remove_prefix(token.size());
  }
}

bool Tokens::exhausted() {
  if (atEnd()) fail("the text ends too early");
  return atEnd();
}

std::string_view Tokens::take() { return exhausted() ? "" : tokens_[position_++].text; }

bool Tokens::accept(std::string_view token) {
  if (atEnd() || peek() != token) return false;
  ++position_;
  return true;
}

void Tokens::expect(std::string_view token) {
  const std::string_view found = take();
  if (found != token) fail(absl::StrCat("expected '", token, "' and found '", found, "'"));
}

uint64_t Tokens::takeNumber() {
  const bool isNegative = accept("-");
  const std::string_view token = take();
  const std::optional<uint64_t> value = parseNumber(token);
  if (!value) fail(absl::StrCat("expected a number and found '", token, "'"));
  return isNegative ? -value.value_or(0) : value.value_or(0);
}

uint32_t Tokens::line() const { return position_ ? tokens_[position_ - 1].line : 1; }

void Tokens::fail(std::string_view reason) {
  if (!status_.ok()) return;
  status_ = absl::InvalidArgumentError(
      absl::StrCat("PTX line ", line(), ": ", reason, ": `", quoteLine(text_, line()), "`"));
}

}  // namespace meshwright::ptx
