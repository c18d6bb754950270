// Splits PTX into tokens.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"

namespace meshwright::ptx {

// The text of the 1-based `line`, without its comment and with single spaces.
std::string quoteLine(std::string_view text, uint32_t line);

// The bits of an integer, or of a float that is written in hexadecimal.
std::optional<uint64_t> parseNumber(std::string_view token);

// A cursor. The first failure is kept and puts it at the end for good, which ends every loop.
class Tokens {
 public:
  explicit Tokens(std::string_view text);

  bool atEnd() const { return position_ >= tokens_.size() || !status_.ok(); }
  std::string_view peek() const { return atEnd() ? "" : tokens_[position_].text; }
  std::string_view take();
  bool accept(std::string_view token);
  void expect(std::string_view token);
  // Whether a list goes on. If not, `closer` has been taken.
  bool before(std::string_view closer) { return !accept(closer) && !exhausted(); }
  uint64_t takeNumber();

  size_t position() const { return position_; }
  void seek(size_t position) { position_ = position; }

  // Both concern the token that was taken last.
  uint32_t line() const;
  void fail(std::string_view reason);

  const absl::Status& status() const { return status_; }

 private:
  struct Token {
    std::string_view text;
    uint32_t line;
  };

  bool exhausted();

  std::string_view text_;
  std::vector<Token> tokens_;
  size_t position_ = 0;
  absl::Status status_;
};

}  // namespace meshwright::ptx
