#include "passes/pipeline/costs.h"

#include "passes/sharding/factor_split.h"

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
  if (isa<nn::View, nn::Repeat, dist::UnpackOp, dist::AgainOp>(op)) return 0;
  const double moving = static_cast<double>(localBytes(op->getResult(0))) / kBytesPerSecond;
  auto product = dyn_cast<nn::Contraction>(op);
  if (!product) return moving;
  const Shape elements = llvm::map_to_vector(
      tensorsOf(op), [](Value tensor) { return dist::shardingOf(tensor).largestLocalElements(); });
  return moving + (product.estimateFlops(elements) / kFlopsPerSecond);
}

double secondsToSend(int64_t bytes) {
  return bytes == 0 ? 0 : kLatency + (static_cast<double>(bytes) / kBytesPerSecond);
}

}  // namespace meshwright
