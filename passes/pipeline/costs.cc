#include "passes/pipeline/costs.h"

#include <cmath>

#include "dialects/nn/ops/attention.h"

namespace meshwright {
namespace {

// Schedules depend only on the tasks' times relative to each other, so rough rates do.
constexpr double kFlopsPerSecond = 5e10;
constexpr double kBytesPerSecond = 2e10;
constexpr double kLatency = 1e-6;

}  // namespace

int64_t localBytes(Value value) {
  return dist::shardingOf(value).largestLocalElements() *
         byteWidthOf(typeOf(value).getElementType());
}

double secondsFor(Operation* op) {
  if (isa<nn::View, nn::FillOp, dist::UnpackOp, dist::AgainOp>(op)) return 0;
  const double moving = static_cast<double>(localBytes(op->getResult(0))) / kBytesPerSecond;
  if (isa<nn::TiledAttentionOp, nn::TiledAttentionGradOp>(op)) {
    const int64_t elements = dist::shardingOf(op->getOperand(0)).largestLocalElements();
    return moving + (nn::flopsOf(op, elements) / kFlopsPerSecond);
  }
  auto shardable = dyn_cast<nn::Shardable>(op);
  if (!shardable || isa<nn::Elementwise>(op) || shardable.getFactorRule().linearSets.size() < 2) {
    return moving;
  }
  // A product's three tensors are mk, kn and mn.
  double sizes = 1;
  for (const Value each : {op->getOperand(0), op->getOperand(1), Value(op->getResult(0))}) {
    sizes *= static_cast<double>(dist::shardingOf(each).largestLocalElements());
  }
  return moving + (2 * std::sqrt(sizes) / kFlopsPerSecond);
}

double secondsToSend(int64_t bytes) {
  return bytes == 0 ? 0 : kLatency + (static_cast<double>(bytes) / kBytesPerSecond);
}

}  // namespace meshwright
