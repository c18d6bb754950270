#include "passes/planner/simulator/task_costs.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "passes/planner/simulator/cache_model.h"
#include "passes/planner/simulator/routes.h"
#include "runtime/program/attention.h"
#include "runtime/program/data_type.h"
#include "runtime/program/direct_input.h"
#include "runtime/program/instruction.h"
#include "runtime/program/layout.h"

namespace meshwright::planner {
namespace {

using program::Instruction;
using program::Operand;

double productOf(const auto& sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), 1.0, std::multiplies());
}

/// An operand, and how much of the memory from its first element to its last is touched.
struct Use {
  const Operand* operand;
  double share = 1;
};

bool areTheSame(const Operand& a, const Operand& b) {
  return a.slot() == b.slot() && a.offset() == b.offset() && a.bytes() == b.bytes();
}

Use useOf(const Operand& operand, double bytes) {
  return {&operand, std::min(1.0, bytes / std::max(1.0, static_cast<double>(operand.bytes())))};
}

/// What a kernel leaves out, such as a table's other rows, is taken from its largest operands.
std::vector<Use> usesOf(const program::Launch& launch, const program::Kernel& kernel,
                        double transientBytes) {
  std::vector<Use> uses;
  double untouched = transientBytes - static_cast<double>(kernel.touched_bytes());
  for (const Operand& operand : launch.operands()) {
    uses.push_back({&operand});
    untouched += static_cast<double>(operand.bytes());
  }
  if (kernel.touched_bytes() == 0) return uses;
  std::ranges::stable_sort(uses, std::greater(),
                           [](const Use& use) { return use.operand->bytes(); });
  for (Use& use : uses) {
    const auto bytes = static_cast<double>(use.operand->bytes());
    const double spared = std::min(untouched, bytes);
    if (spared > 0) use = useOf(*use.operand, bytes - spared);
    untouched -= spared;
  }
  return uses;
}

Product productOf(const program::Matmul& matmul) {
  return {productOf(matmul.batch()),
          static_cast<double>(matmul.m()),
          static_cast<double>(matmul.n()),
          static_cast<double>(matmul.k()),
          resultTypeOf(matmul) == program::F64 ? program::F64 : matmul.type(),
          !isRowMajor(matmul.lhs(), matmul.k()),
          !isRowMajor(matmul.rhs(), matmul.n())};
}

Attention attentionOf(const program::Attention& attention) {
  return {productOf(attention.batch()),
          static_cast<double>(attention.queries()),
          static_cast<double>(attention.keys()),
          static_cast<double>(attention.features() + attention.value_features()) / 2,
          attention.matrices(0).type(),
          attention.causal(),
          isBackward(attention)};
}

/// Times one task's instructions in order, each with the caches as those before it left them.
class TaskTimer {
 public:
  TaskTimer(const program::Program& program, std::span<const Arithmetic> arithmetic,
            const CostModel& costs, double coldReach)
      : program_(program), arithmetic_(arithmetic), costs_(costs), cache_(coldReach) {}

  double secondsOf(const Instruction& instruction) {
    switch (instruction.kind_case()) {
      case Instruction::kLaunch:
        return secondsOf(instruction.launch());
      case Instruction::kMatmul:
        return secondsOf(instruction.matmul());
      case Instruction::kConvolution:
        return withFetching(costs_.convolution(instruction.convolution(), 0), wholly(instruction));
      case Instruction::kAttention:
        return secondsOf(instruction.attention());
      case Instruction::kCopy:
        return costs_.kernel(streaming(wholly(instruction)), {});
      case Instruction::kStart:
        return secondsOf(instruction.start());
      default:
        return 0;
    }
  }

 private:
  static std::vector<Use> wholly(const Instruction& instruction) {
    std::vector<Use> uses;
    for (const Operand* operand : operandsOf(instruction)) uses.push_back({operand});
    return uses;
  }

  Arithmetic arithmeticOf(const program::Launch& launch) const {
    return arithmetic_.empty() ? Arithmetic() : arithmetic_[launch.kernel()];
  }

  double secondsOf(const program::Launch& launch) {
    return costs_.kernel(streaming(usesOf(launch, program_.kernels(launch.kernel()), 0)),
                         arithmeticOf(launch));
  }

  /// The kernel finds the product in the cache, and its other operands arrive during the product.
  double withEpilogue(double seconds, const program::Matmul& matmul) {
    const program::Launch& launch = matmul.epilogue().launch();
    const double transient = matmul.epilogue().transient()
                                 ? static_cast<double>(matmul.m() * matmul.n()) * sizeof(float)
                                 : 0;
    std::vector<Use> uses = usesOf(launch, program_.kernels(launch.kernel()), transient);
    const Operand& product = matmul.result().data();
    std::erase_if(uses, [&](const Use& use) { return areTheSame(*use.operand, product); });
    return std::hypot(seconds + costs_.kernel(0, arithmeticOf(launch)),
                      costs_.kernel(streaming(uses), {}));
  }

  double secondsOf(const program::Matmul& matmul) {
    const Product product = productOf(matmul);
    const double matrices = product.batch * byteWidth(matmul.type());
    const double seconds = withFetching(
        costs_.product(product, 0), {useOf(matmul.lhs().data(), matrices * product.m * product.k),
                                     useOf(matmul.rhs().data(), matrices * product.k * product.n),
                                     {&matmul.result().data()}});
    return matmul.has_epilogue() ? withEpilogue(seconds, matmul) : seconds;
  }

  double secondsOf(const program::Attention& instruction) {
    const Attention attention = attentionOf(instruction);
    std::vector<Use> uses;
    for (const program::Attention::Matrix& matrix : instruction.matrices()) {
      uses.push_back(useOf(matrix.data(), attention.batch * attention.queries * attention.width *
                                              byteWidth(matrix.type())));
    }
    return withFetching(costs_.attention(attention, 0), uses);
  }

  /// Transfers between cores are measured on buffers that nothing else pushes out of the caches.
  double secondsOf(const program::Start& start) {
    if (costs_.overlapsTransfers()) return 0;
    const auto own = static_cast<double>(start.source().bytes() + start.destination().bytes());
    return std::max(
        0.0, streaming({{&start.source()}, {&start.destination()}}) - costs_.streaming(own, own));
  }

  double streaming(const std::vector<Use>& uses) { return visit(uses, &CostModel::streaming); }
  double withFetching(double seconds, const std::vector<Use>& uses) {
    return CostModel::withFetching(seconds, visit(uses, &CostModel::fetching));
  }

  double visit(const std::vector<Use>& uses, double (CostModel::*cost)(double, double) const) {
    double seconds = 0;
    if (!costs_.cluster().has_cpu()) {
      for (const auto [operand, share] : uses) {
        const double bytes = static_cast<double>(operand->bytes()) * share;
        seconds += (costs_.*cost)(bytes, CostModel::kUncached);
      }
      return seconds;
    }
    // What is updated in place is fetched once. Writing it back costs less than that.
    constexpr double kWriteBack = 0.3;
    for (auto use = uses.begin(); use != uses.end(); ++use) {
      const bool isRepeated = std::any_of(uses.begin(), use, [&](const Use& earlier) {
        return areTheSame(*earlier.operand, *use->operand);
      });
      cache_.look(*use->operand, [&](double bytes, double reach) {
        seconds += (costs_.*cost)(bytes * use->share * (isRepeated ? kWriteBack : 1), reach);
      });
    }
    for (const Use& use : uses) cache_.touch(*use.operand, use.share);
    cache_.advance();
    return seconds;
  }

  const program::Program& program_;
  const std::span<const Arithmetic> arithmetic_;
  const CostModel& costs_;
  CacheModel cache_;
};

/// How many of the part's first elements are consecutive in the whole tensor.
int64_t firstRunOf(const TensorPart& part, const program::Tensor& tensor) {
  int64_t run = 1;
  for (int dim = tensor.shape_size() - 1; dim >= 0; --dim) {
    const int64_t length = part[dim].empty() ? 0 : part[dim].front().length();
    run *= length;
    if (length < tensor.shape(dim)) break;
  }
  return run;
}

double copiedBytesOf(const program::Program& program, const program::RankClass& ranks) {
  double bytes = 0;
  for (const program::RankClass::Placement& placement : ranks.placements()) {
    const program::Tensor& tensor = program.tensors(placement.tensor());
    if (tensor.role() != program::Tensor::INPUT) continue;
    const auto coordinates = meshCoordinates(program.meshes(tensor.mesh()), ranks.ranks(0));
    if (!coordinates) continue;
    const TensorPart part = heldPart(program, tensor, ranks.ranks(0));
    const size_t own = partElements(part) * byteWidth(tensor.type());
    const size_t run = firstRunOf(part, tensor) * byteWidth(tensor.type());
    if (run < kLeastDirectBytes || own > kMostDirectRuns * run) bytes += static_cast<double>(own);
  }
  return bytes;
}

}  // namespace

ClassCosts costsOfClass(const program::Program& program, const program::RankClass& ranks,
                        std::span<const Arithmetic> arithmetic, const CostModel& costs) {
  ClassCosts own{std::vector<std::vector<double>>(ranks.tasks_size()),
                 costs.stepOverhead(costs.cluster().has_cpu() ? copiedBytesOf(program, ranks) : 0)};
  for (const program::TaskCall& call : stepOf(ranks).calls()) {
    std::vector<double>& seconds = own.seconds[call.task()];
    if (!seconds.empty()) continue;
    // Between two calls of a task, most of the arena has gone through the caches.
    TaskTimer timer(program, arithmetic, costs, static_cast<double>(ranks.arena_bytes()));
    for (const Instruction& instruction : ranks.tasks(call.task()).instructions()) {
      seconds.push_back(timer.secondsOf(instruction));
    }
  }
  return own;
}

}  // namespace meshwright::planner
