#include "frontend/calibration/calibrate.h"

#include <algorithm>
#include <cmath>

#include "frontend/calibration/kernel_probes.h"
#include "frontend/calibration/library_probes.h"
#include "frontend/calibration/transfer_probes.h"
#include "passes/planner/cluster/description.h"
#include "runtime/program/instruction.h"
#include "runtime/support/host.h"
#include "runtime/support/status_macros.h"

namespace meshwright::planner {
namespace {

constexpr double kMicroseconds = 1e6;
constexpr double kNanoseconds = 1e9;
// More cores than this would measure the same, and need more memory for it.
constexpr int kMostBusyCores = 32;

/// For each core: from what fits its nearest cache to what fits in none.
std::vector<double> workingSets(int cores) {
  constexpr double kMib = 1 << 20;
  const auto available = static_cast<double>(availableMemory().value_or(UINT64_MAX));
  const double largest = std::min(std::clamp(384 * kMib / cores, 24 * kMib, 96 * kMib),
                                  std::max(available / 4 / cores, 3 * kMib));
  std::vector<double> sets{3 * KernelProbes::kSumBytes, 0.375 * kMib};
  for (const double mib : {1.5, 3.0, 6.0, 12.0, 24.0, 96.0}) {
    if (mib * kMib <= largest) sets.push_back(mib * kMib);
  }
  return sets;
}

/// Runs all the probes in one go, and then makes a cluster's numbers of their times.
class Calibrator {
 public:
  explicit Calibrator(KernelProbes kernels)
      : kernels_(std::move(kernels)),
        cores_(std::min(usableCores(), kMostBusyCores)),
        sets_(workingSets(cores_)) {}

  absl::StatusOr<Calibration> run() {
    cluster_.set_version(kClusterVersion);
    cluster_.set_name(kLocalCluster);
    cluster_.set_devices_per_node(usableCores());
    addLibraryProbes(cpu(), probes_);
    addMemoryProbes();
    probes_.push_back(kernels_.trivial);
    for (const auto& [probe, arithmetic] : kernels_.computing) probes_.push_back(probe);
    MW_ASSIGN_OR_RETURN(timings_, timeProbes(kernels_.program, probes_, cores_));
    // More than this is a disturbance, and not the machine's nature.
    constexpr double kMostLag = 0.08;
    cpu().set_lag_percent(100 * std::clamp(timings_.lag, 0.0, kMostLag));
    readLibraries();
    readMemory();
    readKernels();
    MW_RETURN_IF_ERROR(measureThreads());
    MW_RETURN_IF_ERROR(measureTransfers(kernels_.program, cluster_));
    MW_ASSIGN_OR_RETURN(const double step, timeEmptyStep(std::min(cores_, 2)));
    cluster_.mutable_device()->set_step_us(step * kMicroseconds);
    constexpr double kLeastQuietShare = 0.8;
    return Calibration{cluster_, timings_.coreShare < kLeastQuietShare};
  }

 private:
  plan::Cluster::Cpu& cpu() { return *cluster_.mutable_cpu(); }
  double nextSeconds() { return timings_.seconds[read_++]; }

  /// For each working set: a kernel, a product that reads weights, and one that writes gradients.
  void addMemoryProbes() {
    for (const double bytes : sets_) {
      addSweep(kernels_.sum, {0, 1, 2}, bytes);
      addSweep(productProbe(program::F32, 1, 32, 96, 256), {1}, bytes);
      addSweep(productProbe(program::F32, 2, 96, 256, 32), {2}, bytes);
    }
  }

  void addSweep(Probe probe, const std::vector<size_t>& swept, double bytes) {
    const std::vector<const program::Operand*> operands = operandsOf(probe.instruction);
    const uint64_t each = static_cast<uint64_t>(bytes) / swept.size();
    probe.laps = std::max<int64_t>(1, static_cast<int64_t>(each / operands[swept[0]]->bytes()));
    probe.advance.resize(operands.size());
    for (uint64_t offset = kSweptRegion; const size_t index : swept) {
      const_cast<program::Operand*>(operands[index])->set_offset(offset);
      probe.advance[index] = operands[index]->bytes();
      offset += each;
    }
    probes_.push_back(std::move(probe));
  }

  void readLibraries() {
    plan::Cluster::Device& device = *cluster_.mutable_device();
    for (plan::Cluster::Table& table : *cpu().mutable_table()) {
      int points = 1;
      for (const plan::Cluster::Table::Axis& axis : table.axis()) points *= axis.sizes_size();
      for (; points > 0; --points) {
        const program::Matmul& matmul = probes_[read_].instruction.matmul();
        const double seconds = nextSeconds();
        table.add_us(static_cast<float>(seconds * kMicroseconds));
        const double tflops =
            2e-12 * static_cast<double>(matmul.m() * matmul.n() * matmul.k()) / seconds;
        if (matmul.type() == program::F32) {
          device.set_f32_tflops(std::max(device.f32_tflops(), tflops));
        } else if (matmul.type() == program::BF16) {
          device.set_f16_tflops(std::max(device.f16_tflops(), tflops));
        }
      }
    }
  }

  void readMemory() {
    plan::Cluster::Table& stream = *cpu().add_table() = emptyTable(TableId::Stream, {sets_});
    plan::Cluster::Table& cold = *cpu().add_table() = emptyTable(TableId::ColdProduct, {sets_});
    std::optional<double> warm;
    for (const double bytes : sets_) {
      const double kernel = nextSeconds() / (3 * KernelProbes::kSumBytes);
      const auto productBytes = static_cast<double>(2 * probes_[read_].advance[1]);
      double products = nextSeconds();
      products = (products + nextSeconds()) / productBytes;
      warm = std::min(products, warm.value_or(products));
      stream.add_us(static_cast<float>(kernel * bytes * kMicroseconds));
      cold.add_us(static_cast<float>((products - *warm) * bytes * kMicroseconds));
      cluster_.mutable_device()->set_memory_gb_per_s(1e-9 / kernel);
    }
  }

  /// Inverts CostModel::kernel(), and takes the geometric mean over the kernels.
  void readKernels() {
    cluster_.mutable_device()->set_launch_us(nextSeconds() * kMicroseconds);
    const CostModel costs(cluster_, cluster_.devices_per_node());
    double logarithms = 0;
    int count = 0;
    for (const auto& [probe, arithmetic] : kernels_.computing) {
      double bytes = 0;
      for (const auto& operand : probe.instruction.launch().operands()) {
        bytes += static_cast<double>(operand.bytes());
      }
      const double seconds = nextSeconds();
      const double streaming = std::min(costs.streaming(bytes, bytes), 0.9 * seconds);
      const double computing = kNanoseconds * std::sqrt(seconds * seconds - streaming * streaming);
      if (arithmetic.libraryCalls > 0) {
        cpu().set_library_call_ns(computing / arithmetic.libraryCalls);
      } else {
        logarithms += std::log(computing / arithmetic.vectorOps);
        ++count;
      }
    }
    cpu().set_vector_op_ns(std::exp(logarithms / count));
  }

  /// From a few products on one core, and on all of them.
  absl::Status measureThreads() {
    if (cores_ == 1) return absl::OkStatus();
    const int threads = std::min(cores_, 4);
    const std::array shapes{productProbe(program::F32, 1, 128, 128, 128),
                            productProbe(program::F32, 1, 480, 480, 480),
                            productProbe(program::F32, 0, 2048, 128, 128),
                            productProbe(program::F32, 2, 128, 128, 2048)};
    constexpr int kTries = 3;
    std::vector<Probe> probes;
    for (int attempt = 0; attempt < kTries; ++attempt) {
      probes.insert(probes.end(), shapes.begin(), shapes.end());
    }
    MW_ASSIGN_OR_RETURN(Timings alone, timeProbes(kernels_.program, probes, threads));
    MW_ASSIGN_OR_RETURN(Timings shared, timeProbes(kernels_.program, probes, 1, threads));
    // On a busy machine the threads wait for each other's cores, which says nothing of a run.
    for (std::vector<double>* seconds : {&alone.seconds, &shared.seconds}) {
      for (size_t index = 0; index < probes.size(); ++index) {
        double& best = (*seconds)[index % shapes.size()];
        best = std::min(best, (*seconds)[index]);
      }
    }
    double efficiency = 0;
    for (size_t index = 1; index < shapes.size(); ++index) {
      constexpr double kLeastEfficiency = 0.7;
      const double own = alone.seconds[index] / threads / shared.seconds[index];
      efficiency += std::clamp(own, kLeastEfficiency, 1.0);
    }
    efficiency /= shapes.size() - 1;
    constexpr double kLongestFork = 1e-5;
    const double fork = shared.seconds[0] - (alone.seconds[0] / threads / efficiency);
    cpu().set_thread_efficiency(efficiency);
    cpu().set_fork_us(std::clamp(fork, 0.0, kLongestFork) * kMicroseconds);
    return absl::OkStatus();
  }

  const KernelProbes kernels_;
  const int cores_;
  const std::vector<double> sets_;
  plan::Cluster cluster_;
  std::vector<Probe> probes_;
  Timings timings_;
  size_t read_ = 0;
};

}  // namespace

absl::StatusOr<Calibration> calibrate() {
  MW_ASSIGN_OR_RETURN(KernelProbes kernels, compileKernelProbes());
  return Calibrator(std::move(kernels)).run();
}

}  // namespace meshwright::planner
