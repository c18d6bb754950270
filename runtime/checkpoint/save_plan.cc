#include "runtime/checkpoint/save_plan.h"

#include <algorithm>
#include <tuple>

#include "runtime/program/data_type.h"
#include "runtime/program/pieces.h"
#include "runtime/program/roles.h"

namespace meshwright {
namespace {

// A portion that is small beside a rank's fair share goes to one rank, and keeps its shape.
constexpr int64_t kLeastCutBytes = 8 << 20;
constexpr int64_t kCutsPerShare = 4;

struct Job {
  int tensor = 0;
  size_t saved = 0;
  int64_t bytes = 0;
  HeldPortion held;
};

std::vector<Job> listJobs(const program::Program& program, SavePlan& plan) {
  std::vector<Job> jobs;
  for (int index = 0; index < program.tensors_size(); ++index) {
    const program::Tensor& tensor = program.tensors(index);
    if (!isState(tensor.role())) continue;
    for (HeldPortion& held : distinctPortions(program, tensor)) {
      const int64_t bytes = held.portion.elements() * byteWidth(tensor.type());
      jobs.push_back({index, plan.tensors.size(), bytes, std::move(held)});
    }
    plan.tensors.push_back({.name = tensor.name(),
                            .role = tensor.role(),
                            .type = tensor.type(),
                            .shape = globalShape(tensor),
                            .masterOf = tensor.master_of(),
                            .aliases = {tensor.aliases().begin(), tensor.aliases().end()}});
  }
  return jobs;
}

struct Assignment {
  const Job* job = nullptr;
  int rank = 0;
  int64_t first = 0;
  int64_t count = 0;
};

// The jobs with the fewest ranks to choose from go first, and of those the largest.
std::vector<Assignment> assign(const std::vector<Job>& jobs, int worldSize) {
  std::vector<const Job*> order;
  int64_t share = 0;
  for (const Job& job : jobs) {
    order.push_back(&job);
    share += job.bytes / worldSize;
  }
  std::ranges::stable_sort(
      order, {}, [](const Job* job) { return std::pair(job->held.ranks.size(), -job->bytes); });
  const int64_t cutBytes = std::max(kLeastCutBytes, share / kCutsPerShare);
  std::vector<int64_t> loads(worldSize);
  std::vector<Assignment> assignments;
  for (const Job* job : order) {
    std::vector<int> ranks = job->held.ranks;
    const int64_t cuts = std::clamp<int64_t>(job->bytes / cutBytes, 1, std::ssize(ranks));
    std::ranges::partial_sort(ranks, ranks.begin() + cuts, {},
                              [&](int rank) { return std::pair(loads[rank], rank); });
    const int64_t elements = job->held.portion.elements();
    for (int64_t cut = 0, first = 0; cut < cuts; ++cut) {
      const int64_t count = (elements - first) / (cuts - cut);
      assignments.push_back({job, ranks[cut], first, count});
      loads[ranks[cut]] += job->bytes / cuts;
      first += count;
    }
  }
  std::ranges::sort(assignments, {},
                    [](const Assignment& each) { return std::pair(each.job, each.first); });
  return assignments;
}

}  // namespace

SavePlan planSave(const program::Program& program) {
  SavePlan plan;
  const std::vector<Job> jobs = listJobs(program, plan);
  for (const auto& [job, rank, first, count] : assign(jobs, program.world_size())) {
    Manifest::Tensor& saved = plan.tensors[job->saved];
    plan.shards[rank][saved.name] = {job->tensor, job->saved, saved.pieces.size(), first};
    saved.pieces.push_back({.portion = job->held.portion.slice(first, count),
                            .isFlat = isPartitioned(program.tensors(job->tensor)) ||
                                      count < job->held.portion.elements()});
  }
  return plan;
}

}  // namespace meshwright
