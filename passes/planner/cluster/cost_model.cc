#include "passes/planner/cluster/cost_model.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "passes/units.h"
#include "runtime/program/data_type.h"

namespace meshwright::planner {
namespace {

using program::Start;

constexpr double kNano = 1e-9;
constexpr double kGiga = 1e9;
constexpr double kTera = 1e12;
// The products' tables are measured on operands that fit in about this much.
constexpr double kWarmBytes = 1 << 20;

bool isHalf(program::DataType type) { return type == program::F16 || type == program::BF16; }

double widthOf(program::DataType type) { return static_cast<double>(byteWidth(type)); }

double roundedUp(double size, double unit) { return std::ceil(size / unit) * unit; }

double bytesPerSecond(const plan::Cluster::Link& link) {
  return link.gb_per_s() * kGiga * link.efficiency();
}

/// The work of a GPU's product, counting the idle lanes of its tiles and of its last wave.
double paddedFlops(const Product& product, double multiprocessors) {
  constexpr double kTile = 128;
  constexpr double kLeastTile = 16;
  constexpr double kLeastDepth = 256;  // Of a part, when few tiles share out the sum.
  const double tiles = product.batch * std::ceil(product.m / kTile) * std::ceil(product.n / kTile);
  const double parts = std::clamp(std::floor(multiprocessors / tiles), 1.0,
                                  std::max(1.0, std::floor(product.k / kLeastDepth)));
  Product padded = product;
  padded.m = roundedUp(product.m, kLeastTile);
  padded.n = roundedUp(product.n, kLeastTile);
  return padded.flops() * roundedUp(tiles * parts, multiprocessors) / (tiles * parts);
}

}  // namespace

CostModel::CostModel(plan::Cluster cluster, int ranks)
    : cluster_(std::make_shared<plan::Cluster>(std::move(cluster))),
      ranks_(ranks),
      ranksPerNode_(cluster_->has_between_nodes() ? std::min(ranks, cluster_->devices_per_node())
                                                  : ranks) {
  if (cluster_->has_cpu()) threads_ = std::max(1, cluster_->devices_per_node() / ranksPerNode_);
  for (const plan::Cluster::Table& measured : cluster_->cpu().table()) {
    const auto* kind = std::ranges::find(kTableKinds, measured.name(), &TableKind::name);
    tables_[kind - kTableKinds.begin()] = &measured;
  }
}

std::optional<Table> CostModel::table(TableId id) const {
  const plan::Cluster::Table* measured = tables_[static_cast<size_t>(id)];
  return measured ? std::optional(Table(*measured)) : std::nullopt;
}

double CostModel::memoryBytes() const {
  const double own = cluster_->device().memory_gib() * kGib;
  return cluster_->has_cpu() ? own * cluster_->devices_per_node() / ranksPerNode_ : own;
}

double CostModel::crowding() const {
  if (!cluster_->has_cpu()) return 1;
  return std::max(1.0, static_cast<double>(ranksPerNode_) / cluster_->devices_per_node());
}

double CostModel::peakFlopsPerSecond(program::DataType type) const {
  const plan::Cluster::Device& device = cluster_->device();
  double tflops = device.f32_tflops();
  if (isHalf(type) && device.has_f16_tflops()) tflops = device.f16_tflops();
  if (type == program::F64) tflops = device.has_f64_tflops() ? device.f64_tflops() : tflops / 2;
  return tflops * kTera * threads_;
}

double CostModel::launched(double secondsOnOneDevice) const {
  const plan::Cluster::Cpu& cpu = cluster_->cpu();
  const double shared =
      (secondsOnOneDevice / (threads_ * cpu.thread_efficiency())) + (cpu.fork_us() * kMicro);
  return std::min(secondsOnOneDevice, shared) + (cluster_->device().launch_us() * kMicro);
}

double CostModel::fromRates(double flops, program::DataType type, double efficiency,
                            double bytes) const {
  return std::max(flops * threads_ / (peakFlopsPerSecond(type) * efficiency),
                  streaming(bytes, kUncached));
}

double CostModel::streaming(double bytes, double reach) const {
  if (const auto stream = table(TableId::Stream)) {
    return bytes * stream->secondsPerUnit(reach / threads_);
  }
  const plan::Cluster::Device& device = cluster_->device();
  return bytes / (device.memory_gb_per_s() * kGiga * device.memory_efficiency());
}

double CostModel::fetching(double bytes, double reach) const {
  const auto cold = table(TableId::ColdProduct);
  if (!cold || reach / threads_ <= kWarmBytes) return 0;
  return bytes * cold->secondsPerUnit(reach / threads_) / threads_;
}

double CostModel::withFetching(double seconds, double fetching) {
  constexpr double kPower = 1.5;
  return fetching > 0 ? std::pow(std::pow(seconds, kPower) + std::pow(fetching, kPower), 1 / kPower)
                      : seconds;
}

double CostModel::product(const Product& product, double reach) const {
  const auto [batch, m, n, k, type, lhsTransposed, rhsTransposed] = product;
  const double read = batch * (m + n) * k * widthOf(type);
  const double written = batch * m * n * widthOf(type);
  const TableId first = isHalf(type) ? TableId::HalfProductNn : TableId::ProductNn;
  const auto measured = table(first + (lhsTransposed ? 2 : (rhsTransposed ? 1 : 0)));
  if (measured && type != program::F64) {
    const double least = 2 * m * n * k * threads_ / peakFlopsPerSecond(type);
    return withFetching(launched(batch * measured->extrapolated({m, n, k}, least)),
                        fetching(read + written, reach));
  }
  const plan::Cluster::Device& device = cluster_->device();
  const double flops = device.has_multiprocessors() ? paddedFlops(product, device.multiprocessors())
                                                    : product.flops();
  // Loads hide behind the arithmetic, but a tile is stored after its last product.
  return launched(fromRates(flops, type, device.product_efficiency(), read) +
                  streaming(written, kUncached));
}

double CostModel::convolution(const program::Convolution& convolution, double reach) const {
  const auto groups = static_cast<double>(convolution.groups());
  const auto inputs = static_cast<double>(convolution.inputs());
  const auto outputs = static_cast<double>(convolution.outputs());
  double taps = 1;
  auto windows = static_cast<double>(convolution.batch());
  auto pixels = windows;
  for (const program::Convolution::Dim& dim : convolution.dims()) {
    taps *= static_cast<double>(dim.w_size());
    windows *= static_cast<double>(dim.y_size());
    pixels *= static_cast<double>(dim.x_size());
  }
  const double flops = 2 * inputs * outputs * taps * windows;
  const double bytes = groups * widthOf(convolution.type()) *
                       ((inputs * pixels) + (outputs * windows) + (inputs * outputs * taps));
  const int kind = convolution.kind() - program::Convolution::FORWARD;
  const bool isDepthwise = groups > 1 && inputs == 1 && outputs == 1;
  const auto measured = table((isDepthwise ? TableId::Depthwise : TableId::Convolution) + kind);
  if (!measured) {
    return launched(fromRates(groups * flops, convolution.type(),
                              cluster_->device().product_efficiency(), bytes));
  }
  const double least = flops * threads_ / peakFlopsPerSecond(program::F32);
  const double seconds =
      isDepthwise ? measured->seconds({groups, taps, windows})
                  : groups * measured->extrapolated({inputs, outputs, taps, windows}, least);
  return withFetching(launched(seconds), fetching(bytes, reach));
}

double CostModel::attention(const Attention& attention, double reach) const {
  const auto [batch, queries, keys, width, type, causal, backward] = attention;
  constexpr double kKeysPerTile = 64;
  constexpr double kWithScoresAgain = 1.25;  // Five products, where `flops()` counts four.
  const double unmasked =
      causal ? std::min(1.0, (std::min(queries, keys) + kKeysPerTile) / (2 * keys)) : 1;
  const double bytes = (backward ? 4 : 2) * batch * (queries + keys) * width * widthOf(type);
  const double flops = attention.flops() * (backward ? kWithScoresAgain : 1);
  if (const auto measured = table(backward ? TableId::AttentionGradient : TableId::Attention)) {
    const double least = flops / batch * threads_ / peakFlopsPerSecond(program::F32);
    const double each = measured->extrapolated({queries, keys * unmasked, width}, least * unmasked);
    return withFetching(launched(batch * each), fetching(bytes, reach));
  }
  const plan::Cluster::Device& device = cluster_->device();
  const double efficiency = device.has_attention_efficiency() ? device.attention_efficiency()
                                                              : device.product_efficiency();
  return launched(fromRates(flops * unmasked, type, efficiency, bytes));
}

double CostModel::kernel(double streamingSeconds, const Arithmetic& arithmetic) const {
  const plan::Cluster::Cpu& cpu = cluster_->cpu();
  const double computing = kNano * ((arithmetic.vectorOps * cpu.vector_op_ns()) +
                                    (arithmetic.libraryCalls * cpu.library_call_ns()));
  // A core overlaps the two only in part.
  return launched(std::hypot(streamingSeconds, computing));
}

double CostModel::memoryBound(double bytes, double reach) const {
  return kernel(streaming(bytes, reach), {});
}

double CostModel::stepOverhead(double inputBytes) const {
  const double fixed = cluster_->device().step_us() * kMicro;
  // A GPU's next inputs arrive while it computes.
  return cluster_->has_cpu() ? fixed + streaming(2 * inputBytes, inputBytes) : fixed;
}

Spread CostModel::spreadOf(std::span<const int> ranks) const {
  std::vector<int> nodes;
  for (const int rank : ranks) {
    const int node = rank / ranksPerNode_;
    if (nodes.empty() || nodes.back() != node) nodes.push_back(node);
  }
  std::ranges::sort(nodes);
  const auto distinct = std::ranges::unique(nodes).begin() - nodes.begin();
  return {static_cast<int>(ranks.size()), static_cast<int>(distinct)};
}

double CostModel::overLinks(Start::Kind kind, double bytes, Spread spread) const {
  const plan::Cluster::Link& near = cluster_->within_node();
  const plan::Cluster::Link& far = cluster_->has_between_nodes() ? cluster_->between_nodes() : near;
  const double members = spread.members;
  const double nodes = spread.nodes;
  const double neighbours = members / nodes;
  if (kind == Start::SEND_RECV) {
    const plan::Cluster::Link& link = nodes > 1 ? far : near;
    return (link.latency_us() * kMicro) + (bytes / bytesPerSecond(link));
  }
  if (kind == Start::ALL_TO_ALL) {
    return ((nodes > 1 ? far : near).latency_us() * kMicro) +
           std::max(bytes * (neighbours - 1) / members / bytesPerSecond(near),
                    bytes * (members - neighbours) / members / bytesPerSecond(far));
  }
  // A ring within each node, and at the same time each member's share between the nodes.
  const double hops =
      ((neighbours - 1) * near.latency_us()) + (std::ceil(std::log2(nodes)) * far.latency_us());
  const double moving = std::max(bytes * (neighbours - 1) / neighbours / bytesPerSecond(near),
                                 bytes / neighbours * (nodes - 1) / nodes / bytesPerSecond(far));
  return (kind == Start::ALL_REDUCE ? 2 : 1) * ((hops * kMicro) + moving);
}

double CostModel::collective(Start::Kind kind, double bytes, Spread spread) const {
  if (spread.members <= 1) return 0;
  const double waking = crowding() > 1 ? cluster_->cpu().wake_us() * kMicro : 0;
  // A core's share of the work hardly depends on how many others there are.
  const auto measured =
      table(kind <= Start::REDUCE_SCATTER ? TableId::AllReduce + (kind - Start::ALL_REDUCE)
                                          : TableId::Exchange);
  if (measured && spread.nodes == 1) return waking + measured->seconds({bytes});
  return waking + (cluster_->device().launch_us() * kMicro) + overLinks(kind, bytes, spread);
}

double CostModel::send(double bytes, int sender, int receiver) const {
  if (sender == receiver) return memoryBound(2 * bytes);
  const bool leavesNode = sender / ranksPerNode_ != receiver / ranksPerNode_;
  return collective(Start::SEND_RECV, bytes, {.members = 2, .nodes = leavesNode ? 2 : 1});
}

}  // namespace meshwright::planner
