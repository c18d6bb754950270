#include "runtime/executor/dataset.h"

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
  return *reinterpret_cast<const float*>(data.batch(input, position).data);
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

TEST(Dataset, NamesWhatIsWrong) {
  EXPECT_TRUE(failsWith(bindInputs({{"X", floats({2, 3}, counting(6))}}),
                        {"inputs 'x', 'scale'", "holds 'X'"}));
  EXPECT_TRUE(
      failsWith(bindX(floats({2, 4}, counting(8))), {"'x'", "[2, 4]", "[2, 3]", "reshape"}));
  EXPECT_TRUE(failsWith(bindX(floats({}, {1})), {"shape []"}));
  EXPECT_TRUE(failsWith(bindX(floats({5, 3}, counting(15))), {"[5, 3]", "multiple of 2"}));
  EXPECT_TRUE(failsWith(bindX(floats({0, 3}, {})), {"at least one"}));
  EXPECT_TRUE(failsWith(bindX(floats({4, 3}, counting(6))), {"has 24 bytes"}));
  EXPECT_TRUE(failsWith(bindX(tensorOf(program::F64, {2, 3}, std::vector<double>(6))),
                        {"'x' is float64", "convert it to float32"}));
  EXPECT_TRUE(failsWith(
      bindInputs({{"x", floats({4, 3}, counting(12))}, {"scale", floats({3}, counting(3))}}),
      {"'x' holds 2 batches", "'scale' holds 3"}));
}

}  // namespace
}  // namespace meshwright
