#include "frontend/report.h"

#include <numeric>

#include "dialects/dist/remembered.h"
#include "dialects/exec/ops.h"
#include "frontend/plan/plan_text.h"
#include "frontend/prediction_report.h"
#include "frontend/search/search.h"
#include "frontend/sent_bytes.h"
#include "frontend/work_report.h"
#include "llvm/Support/JSON.h"
#include "passes/model.h"
#include "passes/pipeline/options.h"
#include "passes/zero/options.h"
#include "runtime/program/layout.h"

namespace meshwright {
namespace {

namespace json = llvm::json;
using exec::Role;

/// Which part of the tensor's bucket each of the ranks has.
const Shape& partsOf(exec::TensorOp op, const program::RankClass& ranks) {
  const dist::MeshAttr mesh = op.getSharding().getMesh();
  const ArrayRef<int64_t> axes =
      op.getBucket() ? op.getCutAxesAttr().asArrayRef() : ArrayRef<int64_t>();
  return dist::remembered(mesh.getContext(), dist::Facts(mesh, axes, ranks.ranks()), [&] {
    const dist::Factor cut{1, {axes.begin(), axes.end()}};
    return llvm::map_to_vector(ranks.ranks(), [&](int rank) {
      return dist::blockIndex(mesh.getSizes(), cut, mesh.getCoordinatesOf(rank).value());
    });
  });
}

/// Of a block of `elements`, those that fall into that part of their bucket.
IndexRange ownRange(exec::TensorOp op, int64_t elements, int64_t member) {
  if (!op.getBucket()) return {0, elements};
  const auto within = [&](int64_t cut) {
    return std::clamp(cut - static_cast<int64_t>(op.getPosition()), int64_t{0}, elements);
  };
  return {within(op.getCutsAttr()[member]), within(op.getCutsAttr()[member + 1])};
}

/// A rank's share of a tensor whose block has `elements`, and of its gradient.
int64_t stateBytes(exec::TensorOp op, int64_t elements, int64_t part, bool cutsGradients) {
  const int64_t width = byteWidthOf(op.getType().getElementType());
  const int64_t own = ownRange(op, elements, part).length();
  int64_t bytes = (op.getWhole() ? elements : own) * width;
  if (op.getRole() == Role::Parameter && op.getAssigned()) {
    bytes += (cutsGradients ? own : elements) * std::max<int64_t>(width, sizeof(float));
  }
  return bytes;
}

json::Object describeClass(ModuleOp lowered, const program::Program& program,
                           const program::RankClass& ranks) {
  const int first = ranks.ranks(0);
  const bool cutsGradients = zeroOf(lowered).value_or(plan::Zero()).stage() >= 2;
  Shape states(ranks.ranks_size());
  json::Array parameters;
  for (auto op : lowered.getOps<exec::TensorOp>()) {
    const std::optional<Shape> coordinates = op.getSharding().getMesh().getCoordinatesOf(first);
    const bool isParameter = op.getRole() == Role::Parameter;
    if (!coordinates || (!isParameter && op.getRole() != Role::OptimizerState)) continue;
    const dist::Sharding sharding = dist::Sharding::from(op.getSharding(), op.getType().getShape());
    const Shape local = sharding.localShape(*coordinates);
    const Shape& parts = partsOf(op, ranks);
    const auto byPart = llvm::map_to_vector(
        llvm::seq(*llvm::max_element(parts) + 1),
        [&](int64_t part) { return stateBytes(op, elementsIn(local), part, cutsGradients); });
    for (auto [part, bytes] : llvm::zip_equal(parts, states)) bytes += byPart[part];
    if (!isParameter) continue;
    json::Object entry{{"name", json::fixUTF8(op.getLabel())},
                       {"global_shape", json::Array(sharding.shape)},
                       {"local_shape", json::Array(local)},
                       {"spec", op.getSharding().getDimsText()}};
    if (op.getBucket() && !op.getWhole()) {
      const IndexRange own = ownRange(op, elementsIn(local), parts[0]);
      entry["flattened_range"] = json::Array{own.begin, own.end};
    }
    parameters.push_back(std::move(entry));
  }
  return json::Object{{"ranks", json::Array(ranks.ranks())},
                      {"peak_bytes", ranks.arena_bytes()},
                      {"state_bytes", *llvm::max_element(states)},
                      {"sent_bytes", busiestSender(program, ranks).bytes},
                      {"work", describeWork(lowered, program, ranks)},
                      {"parameters", std::move(parameters)}};
}

json::Object describeSearch(const SearchResult& search) {
  json::Array finalists;
  for (const SearchResult::Entry& entry : search.finalists) {
    const bool compiles = entry.predictedMs.has_value();
    finalists.push_back(
        json::Object{{"plan", json::fixUTF8(entry.plan)},
                     {"summary", json::fixUTF8(entry.summary)},
                     {"predicted_step_ms", entry.predictedMs},
                     {"peak_bytes", compiles ? json::Value(entry.peakBytes) : nullptr},
                     {"verdict", json::fixUTF8(entry.verdict)}});
  }
  return json::Object{{"candidates", search.candidates}, {"finalists", std::move(finalists)}};
}

}  // namespace

json::Object describeProgram(ModuleOp lowered, const program::Program& program,
                             const PlanFile& plan, const SearchResult* search) {
  json::Array classes;
  for (const program::RankClass& ranks : program.rank_classes()) {
    classes.push_back(describeClass(lowered, program, ranks));
  }
  auto bubbles = lowered->getAttrOfType<FloatAttr>(exec::kBubbleRateAttr);
  json::Object report{
      {"plan", json::fixUTF8(planText(completePlan(lowered, plan.message(), !search)))},
      {"bubble_rate", bubbles ? bubbles.getValueAsDouble() : 0},
      {"rank_classes", std::move(classes)}};
  if (search) report["search"] = describeSearch(*search);
  return report;
}

std::string jsonReport(ModuleOp lowered, const program::Program& program, const PlanFile& plan,
                       const SearchResult* search) {
  json::Object report = describeProgram(lowered, program, plan, search);
  addPrediction(report, lowered, program, plan);
  return llvm::formatv("{0:2}\n", json::Value(std::move(report)));
}

}  // namespace meshwright
