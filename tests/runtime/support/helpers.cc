#include "tests/runtime/support/helpers.h"

#include <google/protobuf/text_format.h>

#include <cstdlib>
#include <numeric>

#include "runtime/io/file.h"

namespace meshwright {

namespace fs = std::filesystem;

testing::AssertionResult mentions(std::string_view text,
                                  std::initializer_list<std::string_view> phrases) {
  for (std::string_view phrase : phrases) {
    if (text.find(phrase) == std::string_view::npos) {
      return testing::AssertionFailure() << '"' << phrase << "\" is not in \"" << text << '"';
    }
  }
  return testing::AssertionSuccess();
}

TemporaryFolder::TemporaryFolder() {
  std::string pattern = fs::temp_directory_path() / "meshwright-test-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) throw std::runtime_error("cannot create " + pattern);
  path_ = pattern;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

std::string TemporaryFolder::write(std::string_view name, std::string_view contents) const {
  fs::create_directories((path_ / name).parent_path());
  EXPECT_OK(openForWriting(*this / name).value().write(asBytes(contents), name));
  return *this / name;
}

std::vector<std::string> filesIn(const fs::path& folder) {
  std::vector<std::string> names;
  for (const auto& entry : fs::directory_iterator(folder)) names.push_back(entry.path().filename());
  std::ranges::sort(names);
  return names;
}

std::string storedFile(std::string_view name) { return fs::path(MESHWRIGHT_TEST_DATA) / name; }

HostTensor tensorFromBytes(program::DataType type, std::vector<int64_t> shape,
                           std::span<const std::byte> bytes) {
  HostTensor tensor{.type = type, .shape = std::move(shape)};
  std::ranges::copy(bytes, allocateTensorData(tensor, bytes.size()).value().begin());
  return tensor;
}

std::vector<float> counting(size_t count) {
  std::vector<float> values(count);
  std::iota(values.begin(), values.end(), 0.0F);
  return values;
}

void parseInto(std::string_view text, google::protobuf::Message& message) {
  if (!google::protobuf::TextFormat::ParseFromString(text, &message)) {
    throw std::invalid_argument("cannot parse " + std::string(text));
  }
}

}  // namespace meshwright
