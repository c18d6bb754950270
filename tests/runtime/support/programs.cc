#include "tests/runtime/support/programs.h"

#include <cmath>

#include "absl/strings/str_join.h"
#include "absl/strings/substitute.h"
#include "runtime/io/file.h"
#include "tests/runtime/support/helpers.h"

namespace meshwright {
namespace {

constexpr int kRows = 6;
constexpr int kFeatures = 5;
constexpr int kBatches = 3;
constexpr std::array<float, 2> kRateAndMomentum = {0.03125F, 0.5F};
constexpr std::array<float, kFeatures> kInitialWeights = {0.5F, -1, 0.25F, 2, -0.75F};

std::vector<int> ceilBlocks(int size, int ranks) {
  const int most = (size + ranks - 1) / ranks;
  std::vector<int> blocks(ranks);
  for (int rank = 0; rank < ranks; ++rank) blocks[rank] = std::clamp(size - rank * most, 0, most);
  return blocks;
}

// Each buffer has 128 bytes of the arena.
enum Buffer : uint8_t {
  kX,
  kY,
  kWeights,
  kVelocity,
  kPrediction,
  kLoss,
  kSettings,
  kAllWeights,
  kResidual,
  kOwnLoss,
  kOwnGradient,
  kGradient,
  kBufferCount
};
constexpr int kBufferBytes = 128;

std::string operand(Buffer buffer) {
  return absl::Substitute("{ offset: $0 bytes: $1 }", buffer * kBufferBytes, kBufferBytes);
}

// `result` = a matrix of m by k, with the given strides, times `vector`.
std::string matrixTimesVector(int m, int k, Buffer matrix, int rowStride, int columnStride,
                              Buffer vector, Buffer result) {
  if (m == 0 || k == 0) return "";
  return absl::Substitute(R"(instructions { matmul { type: F32 m: $0 n: 1 k: $1
      lhs { data $2 row_stride: $3 column_stride: $4 }
      rhs { data $5 row_stride: 1 column_stride: 1 }
      result { data $6 row_stride: 1 column_stride: 1 } } })",
                          m, k, operand(matrix), rowStride, columnStride, operand(vector),
                          operand(result));
}

std::string collective(std::string_view kind, std::string_view counts, Buffer source,
                       Buffer destination) {
  return absl::Substitute(R"(instructions { start {
      kind: $0 type: F32 counts: [$1] source $2 destination $3 } } instructions { wait {} })",
                          kind, counts, operand(source), operand(destination));
}

std::string launch(program::Program& program, const char* symbol, int items,
                   const std::vector<Buffer>& buffers) {
  program::Kernel& kernel = *program.add_kernels();
  kernel.set_symbol(symbol);
  kernel.set_work_items(items);
  std::string text = absl::StrCat("instructions { launch { kernel: ", program.kernels_size() - 1);
  for (Buffer buffer : buffers) absl::StrAppend(&text, " operands ", operand(buffer));
  return text + " } }";
}

void addRegressionRank(program::Program& program, int rank) {
  const int rows = ceilBlocks(kRows, program.world_size())[rank];
  const std::vector<int> shares = ceilBlocks(kFeatures, program.world_size());
  const std::string counts = absl::StrJoin(shares, ",");
  const std::string forward =
      collective("ALL_GATHER", counts, kWeights, kAllWeights) +
      matrixTimesVector(rows, kFeatures, kX, kFeatures, 1, kAllWeights, kPrediction) +
      launch(program, "subtract", rows, {kPrediction, kY, kResidual}) +
      matrixTimesVector(1, rows, kResidual, rows, 1, kResidual, kOwnLoss) +
      collective("ALL_REDUCE", "1", kOwnLoss, kLoss);
  const std::string update =
      matrixTimesVector(kFeatures, rows, kX, 1, kFeatures, kResidual, kOwnGradient) +
      collective("REDUCE_SCATTER", counts, kOwnGradient, kGradient) +
      launch(program, "descend", shares[rank], {kWeights, kVelocity, kGradient, kSettings});
  program::RankClass& rankClass = *program.add_rank_classes();
  parseInto(absl::Substitute(R"(ranks: $0 arena_bytes: $1
      tasks { name: "forward" $2 } tasks { name: "update" $3 }
      train { calls { task: 0 } calls { task: 1 } } eval { calls { task: 0 } })",
                             rank, kBufferCount * kBufferBytes, forward, update),
            rankClass);
  // The first buffers are the tensors, in order. "lr" is the first of the settings.
  for (int tensor = 0; tensor <= kSettings; ++tensor) {
    program::RankClass::Placement& placement = *rankClass.add_placements();
    placement.set_tensor(tensor);
    placement.set_offset(int64_t{tensor} * kBufferBytes);
    placement.set_written_by_eval(tensor == kPrediction || tensor == kLoss);
  }
  program::RankClass::Constant& settings = *rankClass.add_constants();
  settings.set_offset(int64_t{kSettings} * kBufferBytes);
  settings.add_data(asText(std::as_bytes(std::span(kRateAndMomentum))));
}

}  // namespace

program::Program withTestKernels(program::Program program) {
  program.mutable_target()->set_kind(program::Target::CPU);
  program.set_kernel_image(readFile(MESHWRIGHT_TEST_KERNELS).value());
  return program;
}

ProgramFile regressionProgram(int ranks) {
  const auto split = [&](int size) {
    return absl::Substitute("shape: $0 layout { factors { size: $0 axes: 0 blocks: [$1] } }", size,
                            absl::StrJoin(ceilBlocks(size, ranks), ","));
  };
  auto program = parsed<program::Program>(
      absl::Substitute(R"(
      world_size: $0
      meshes { axes { name: "dp" size: $0 } ranks: [$1] }
      group_sets { groups { ranks: [$1] } }
      locations: "model.mlir:3:5"
      tensors { name: "x" role: INPUT type: F32 $2 shape: 5 layout {} }
      tensors { name: "y" role: INPUT type: F32 $2 }
      tensors { name: "w" role: PARAMETER type: F32 $3 initializer: STORED }
      tensors { name: "w.velocity" role: OPTIMIZER_STATE type: F32 $3 initializer: ZEROS }
      tensors { name: "prediction" role: OUTPUT type: F32 $2 }
      tensors { name: "loss" role: METRIC type: F32 }
      tensors { name: "lr" role: METRIC type: F32 })",
                       ranks, absl::StrJoin(counting(ranks), ","), split(kRows), split(kFeatures)));
  for (int rank = 0; rank < ranks; ++rank) addRegressionRank(program, rank);
  return {withTestKernels(std::move(program)),
          {{"w", floats({kFeatures}, {kInitialWeights.begin(), kInitialWeights.end()})}}};
}

TensorSet regressionData() {
  constexpr size_t kAllRows = size_t{kBatches} * kRows;
  std::vector<float> x = counting(kAllRows * kFeatures);
  std::vector<float> y = counting(kAllRows);
  for (float& value : x) value = std::sin(value * value);
  for (float& value : y) value = std::cos(value);
  return {{"x", floats({kAllRows, kFeatures}, x)}, {"y", floats({kAllRows}, y)}};
}

RegressionResult expectedRegression(int steps) {
  const std::vector<float> x = valuesOf(regressionData().at("x"));
  const std::vector<float> y = valuesOf(regressionData().at("y"));
  RegressionResult result{.weights = {kInitialWeights.begin(), kInitialWeights.end()}};
  std::array<double, kFeatures> velocity{};
  for (int step = 0; step < steps; ++step) {
    double& loss = result.losses.emplace_back(0);
    result.lastPrediction.clear();
    for (double& value : velocity) value *= kRateAndMomentum[1];
    for (int row = step % kBatches * kRows, end = row + kRows; row < end; ++row) {
      double& prediction = result.lastPrediction.emplace_back(0);
      for (int i = 0; i < kFeatures; ++i) prediction += x[row * kFeatures + i] * result.weights[i];
      const double residual = prediction - y[row];
      loss += residual * residual;
      for (int i = 0; i < kFeatures; ++i) velocity[i] += x[row * kFeatures + i] * residual;
    }
    for (int i = 0; i < kFeatures; ++i) result.weights[i] -= kRateAndMomentum[0] * velocity[i];
  }
  return result;
}

ProgramFile lookupProgram(int delayMs) {
  constexpr std::string_view kClass = R"(rank_classes {
      ranks: $0 arena_bytes: 64
      placements { tensor: 0 offset: 0 }
      index_checks { offset: 16 bound: 10 inputs: "ids" subject: "the 10 rows of 'table'" }
      tasks {
        instructions { launch { kernel: $1 } }
        instructions { launch { operands { offset: 0 bytes: 16 } operands { offset: 16 bytes: 16 } } }
        instructions { location: 1 start { kind: ALL_REDUCE type: F32 counts: 1
            source { offset: 32 bytes: 4 } destination { offset: 32 bytes: 4 } } }
        instructions { wait {} }
      }
      eval { calls {} } })";
  return {withTestKernels(parsed<program::Program>(
      absl::Substitute(R"(
      world_size: 2
      meshes { axes { name: "dp" size: 2 } ranks: [0, 1] }
      group_sets { groups { ranks: [0, 1] } }
      locations: ["model.py:12", "model.py:40"]
      kernels { symbol: "checkBelowTen" work_items: 2 }
      kernels { symbol: "dawdle" }
      kernels { symbol: "dawdle" work_items: $0 }
      tensors { name: "ids" role: INPUT type: I64 shape: 4
                layout { factors { size: 4 axes: 0 blocks: [2, 2] } } }
      $1 $2)",
                       delayMs, absl::Substitute(kClass, 0, 1), absl::Substitute(kClass, 1, 2))))};
}

ProgramFile echoProgram(int microBatches, int lead) {
  constexpr std::string_view kClass = R"(rank_classes {
      ranks: $0 arena_bytes: $1 $2
      tasks { name: "out" instructions { location: 0 start {
          kind: SEND_RECV type: F32 group_set: 0 transfer: 0 $3 { slot: 1 bytes: 4 } } } }
      tasks { name: "turn" instructions { wait { transfer: 0 } } }
      tasks { name: "back" instructions { location: 1 start {
          kind: SEND_RECV type: F32 group_set: 1 transfer: 1 $4 { slot: $5 bytes: 4 } } } }
      tasks { name: "finish" instructions { wait { transfer: 1 } } } })";
  const int bytes = 4 * microBatches;
  const std::string placements = absl::Substitute(
      "placements { tensor: 0 } placements { tensor: 1 offset: $0 written_by_eval: true }", bytes);
  auto program = parsed<program::Program>(absl::Substitute(
      R"(world_size: 2
      meshes { axes { name: "dp" size: 1 } ranks: 0 }
      group_sets { groups { ranks: [0, 1] pieces { sender: 0 receiver: 1 count: 1 } } }
      group_sets { groups { ranks: [0, 1] pieces { sender: 1 receiver: 0 count: 1 } } }
      locations: ["model.py:5", "model.py:9"]
      tensors { name: "x" role: INPUT type: F32 shape: $0 layout {} }
      tensors { name: "y" role: OUTPUT type: F32 shape: $0 layout {} }
      $1 $2)",
      microBatches, absl::Substitute(kClass, 0, 2 * bytes, placements, "source", "destination", 2),
      absl::Substitute(kClass, 1, 2 * bytes, "", "destination", "source", 1)));
  for (program::RankClass& rankClass : *program.mutable_rank_classes()) {
    for (int round = 0; round <= microBatches + lead; ++round) {
      for (int task = 0; int lag : {0, lead, lead, lead + 1}) {
        const int microBatch = round - lag;
        if (microBatch >= 0 && microBatch < microBatches) {
          program::TaskCall& call = *rankClass.mutable_eval()->add_calls();
          call.set_task(task);
          call.set_micro_batch(microBatch);
          for (int base : {0, bytes}) call.add_slots(base + 4 * microBatch);
        }
        ++task;
      }
    }
  }
  return {withTestKernels(std::move(program))};
}

std::unique_ptr<Session> openSession(ProgramFile file, const SessionOptions& options) {
  return Session::create(std::move(file), options).value();
}

RunRecord runSteps(Session& session, int64_t steps, const TensorSet& data, StepKind kind) {
  RunRecord record;
  const Dataset dataset = Dataset::bind(session.program(), data).value();
  record.status = session.run(kind, steps, dataset, [&](const StepReport& report) {
    record.steps.push_back(report.step);
    for (const Metric& metric : report.metrics) {
      record.metrics[std::string(metric.name)].push_back(metric.value);
    }
    return absl::OkStatus();
  });
  return record;
}

}  // namespace meshwright
