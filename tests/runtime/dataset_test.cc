#include "runtime/executor/dataset.h"

#include <set>

#include "runtime/executor/shuffle.h"
#include "tests/runtime/support/helpers.h"

namespace meshwright {
namespace {

absl::StatusOr<Dataset> bindInputs(const TensorSet& tensors) {
  return Dataset::bind(parsed<program::Program>(R"(
      tensors { name: "x" role: INPUT type: F32 shape: [2, 3] }
      tensors { name: "scale" role: INPUT type: F32 }
      tensors { name: "w" role: PARAMETER type: F32 })"),
                       tensors);
}

absl::StatusOr<Dataset> bindX(HostTensor x) {
  return bindInputs({{"x", std::move(x)}, {"scale", floats({}, {7})}});
}

float firstValue(const Dataset& data, int input, int64_t position) {
  float value = 0;
  const ElementRun first{.count = 1};
  EXPECT_TRUE(data.read(input, position, {&first, 1}, reinterpret_cast<std::byte*>(&value)).ok());
  return value;
}

TEST(Dataset, StepsThroughBatchesAndWraps) {
  for (const std::vector<int64_t>& shape : {std::vector<int64_t>{6, 3}, {3, 2, 3}}) {
    const Dataset data = bindX(floats(shape, counting(18))).value();
    for (int position = 0; position < 7; ++position) {
      EXPECT_EQ(firstValue(data, 0, position), position % 3 * 6);
      EXPECT_EQ(firstValue(data, 1, position), 7);
    }
  }
}

TEST(Dataset, ScalarInputMayVaryByStep) {
  const Dataset data =
      bindInputs({{"x", floats({2, 3}, counting(6))}, {"scale", floats({2}, {5, 6})}}).value();
  EXPECT_EQ(firstValue(data, 1, 3), 6);
}

TEST(Dataset, ShufflingIsAPermutationThatFavoursNoOrder) {
  for (const int64_t count : {1, 2, 63, 64, 65, 1000}) {
    std::set<int64_t> seen;
    for (int64_t i = 0; i < count; ++i) seen.insert(shuffledEntry(7, 3, count, i));
    EXPECT_EQ(std::ssize(seen), count);
    EXPECT_EQ(*seen.rbegin(), count - 1);
  }
  // Each of the 12 ways to begin 4 entries is expected 500 times, with a deviation of 21.
  std::map<std::pair<int64_t, int64_t>, int> counts;
  for (int epoch = 0; epoch < 6000; ++epoch) {
    ++counts[{shuffledEntry(7, epoch, 4, 0), shuffledEntry(7, epoch, 4, 1)}];
  }
  EXPECT_EQ(counts.size(), 12);
  for (const auto& [start, count] : counts) EXPECT_NEAR(count, 500, 85);
}

TEST(Dataset, ReadsNoRowButThoseAskedFor) {
  const Dataset data =
      bindX(tensorOf(program::F64, {2, 3}, std::vector<double>{0.1, 0, 0, 0, 1e300, 0})).value();
  EXPECT_EQ(firstValue(data, 0, 0), 0.1F);
  std::array<std::byte, 12> row{};
  const ElementRun second{.source = 3, .count = 3};
  EXPECT_TRUE(failsWith(data.read(0, 0, {&second, 1}, row.data()), {"1e+300 at [1, 1]"}));
}

TEST(Dataset, NamesWhatIsWrong) {
  EXPECT_TRUE(failsWith(bindInputs({{"X", floats({2, 3}, counting(6))}}),
                        {"inputs 'x', 'scale'", "holds 'X'"}));
  EXPECT_TRUE(
      failsWith(bindX(floats({2, 4}, counting(8))), {"'x'", "[2, 4]", "[2, 3]", "reshape"}));
  EXPECT_TRUE(failsWith(bindX(floats({}, {1})), {"shape []"}));
  EXPECT_TRUE(failsWith(bindX(floats({5, 3}, counting(15))), {"[5, 3]", "multiple of 2"}));
  EXPECT_TRUE(failsWith(bindX(floats({0, 3}, {})), {"at least one"}));
  EXPECT_TRUE(failsWith(bindX(floats({4, 3}, counting(6))), {"has 24 bytes"}));
  EXPECT_TRUE(failsWith(bindX({.shape = {2, 3}, .foreignType = "C64"}),
                        {"'x' is C64", "convert it to float32"}));
  EXPECT_TRUE(failsWith(
      bindInputs({{"x", floats({4, 3}, counting(12))}, {"scale", floats({3}, counting(3))}}),
      {"'x' holds 2 batches", "'scale' holds 3"}));
}

}  // namespace
}  // namespace meshwright
