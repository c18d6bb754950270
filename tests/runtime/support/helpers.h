// Small things that many tests use.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <initializer_list>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/io/tensor_set.h"

#define ASSERT_OK(expression) ASSERT_EQ(::meshwright::statusOf(expression), ::absl::OkStatus())
#define EXPECT_OK(expression) EXPECT_EQ(::meshwright::statusOf(expression), ::absl::OkStatus())

namespace meshwright {

// For a test that stalls a rank. It also covers the set-up, which a busy machine must not exceed.
inline constexpr std::chrono::milliseconds kShortTimeout(500);

inline absl::Status statusOf(const absl::Status& status) { return status; }

template <typename T>
absl::Status statusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

// Whether `text` holds each of `phrases`.
testing::AssertionResult mentions(std::string_view text,
                                  std::initializer_list<std::string_view> phrases);

template <typename Result>
testing::AssertionResult failsWith(const Result& result,
                                   std::initializer_list<std::string_view> phrases) {
  if (result.ok()) return testing::AssertionFailure() << "it succeeded";
  return mentions(statusOf(result).message(), phrases);
}

// A new folder that is removed with its contents.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::filesystem::path& path() const { return path_; }
  std::string operator/(std::string_view name) const { return path_ / name; }
  // Creates the folders above the file too, and returns its path.
  std::string write(std::string_view name, std::string_view contents) const;

 private:
  std::filesystem::path path_;
};

// Sorted.
std::vector<std::string> filesIn(const std::filesystem::path& folder);

// A path under tests/runtime/data.
std::string storedFile(std::string_view name);

HostTensor tensorFromBytes(program::DataType type, std::vector<int64_t> shape,
                           std::span<const std::byte> bytes);

template <typename T>
HostTensor tensorOf(program::DataType type, std::vector<int64_t> shape,
                    const std::vector<T>& values) {
  return tensorFromBytes(type, std::move(shape), std::as_bytes(std::span(values)));
}

inline HostTensor floats(std::vector<int64_t> shape, const std::vector<float>& values) {
  return tensorOf(program::F32, std::move(shape), values);
}

template <typename T = float>
std::vector<T> valuesOf(const HostTensor& tensor) {
  std::vector<T> values(tensor.data.size() / sizeof(T));
  std::ranges::copy(tensor.data, reinterpret_cast<std::byte*>(values.data()));
  return values;
}

// 0, 1, 2...
std::vector<float> counting(size_t count);

// Parses protobuf's text format.
void parseInto(std::string_view text, google::protobuf::Message& message);

template <typename Message>
Message parsed(std::string_view text) {
  Message message;
  parseInto(text, message);
  return message;
}

}  // namespace meshwright
