#include "passes/planner/cluster/description.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "google/protobuf/text_format.h"
#include "passes/planner/cluster/tables.h"

namespace meshwright::planner {
namespace {

namespace protobuf = google::protobuf;
using Field = protobuf::FieldDescriptor;

struct Preset {
  std::string_view name;
  std::string_view text;
};

// docs/predictions.md says where each number comes from.
constexpr Preset kPresets[] = {
    {"a100", R"pb(
       device {
         memory_gib: 80
         memory_gb_per_s: 2039
         memory_efficiency: 0.8
         f32_tflops: 19.5
         f16_tflops: 312
         f64_tflops: 19.5
         product_efficiency: 0.8
         attention_efficiency: 0.5
         multiprocessors: 108
         launch_us: 3
         step_us: 20
       }
       devices_per_node: 8
       within_node { gb_per_s: 300 efficiency: 0.8 latency_us: 1.5 }
       between_nodes { gb_per_s: 25 efficiency: 0.9 latency_us: 8 }
     )pb"},
    {"h100", R"pb(
       device {
         memory_gib: 80
         memory_gb_per_s: 3350
         memory_efficiency: 0.8
         f32_tflops: 67
         f16_tflops: 989
         f64_tflops: 67
         product_efficiency: 0.62
         attention_efficiency: 0.5
         multiprocessors: 132
         launch_us: 3
         step_us: 20
       }
       devices_per_node: 8
       within_node { gb_per_s: 450 efficiency: 0.8 latency_us: 1.5 }
       between_nodes { gb_per_s: 50 efficiency: 0.9 latency_us: 8 }
     )pb"},
};

// Beyond these, times would overflow or vanish.
constexpr double kLeastRate = 1e-9;
constexpr double kMostValue = 1e12;

/// A field's name ends in its unit, which tells what values it can have.
std::optional<std::string> faultOfNumber(std::string_view name, double value) {
  const bool mayBeZero =
      name.ends_with("_us") || name.ends_with("_ns") || name.ends_with("_percent");
  const bool isShare = name.ends_with("efficiency");
  if (value >= (mayBeZero ? 0 : kLeastRate) && value <= (isShare ? 1 : kMostValue)) return {};
  if (!isShare && value > kMostValue && std::isfinite(value)) {
    return absl::StrCat(name, " is ", value,
                        ", which is too large; give it in the unit that ends its name");
  }
  const std::string_view wanted = isShare     ? "a share above 0 and at most 1, such as 0.8"
                                  : mayBeZero ? "a finite number that is not negative"
                                              : "a finite number above 0";
  return absl::StrCat(name, " is ", value, "; give ", wanted);
}

std::optional<std::string> faultOfField(const protobuf::Message& message, const Field& field) {
  const protobuf::Reflection& access = *message.GetReflection();
  if (field.is_repeated() || !access.HasField(message, &field)) return {};
  if (field.cpp_type() == Field::CPPTYPE_DOUBLE) {
    return faultOfNumber(field.name(), access.GetDouble(message, &field));
  }
  if (field.cpp_type() == Field::CPPTYPE_INT32) {
    return faultOfNumber(field.name(), access.GetInt32(message, &field));
  }
  for (int index = 0; field.message_type() && index < field.message_type()->field_count();
       ++index) {
    auto fault =
        faultOfField(access.GetMessage(message, &field), *field.message_type()->field(index));
    if (fault) return absl::StrCat(field.name(), ".", *fault);
  }
  return {};
}

std::optional<std::string> faultOfTable(const plan::Cluster::Table& table) {
  const auto* kind = std::ranges::find(kTableKinds, table.name(), &TableKind::name);
  if (kind == kTableKinds.end()) return "is of no known kind";
  if (table.axis_size() != kind->axes) return absl::StrCat("needs ", kind->axes, " axes");
  double points = 1;
  for (const plan::Cluster::Table::Axis& axis : table.axis()) {
    const auto& sizes = axis.sizes();
    const auto isInRange = [](double size) { return size >= 1 && size <= kMostValue; };
    if (sizes.size() < 2 || !std::ranges::all_of(sizes, isInRange) ||
        std::ranges::adjacent_find(sizes, std::greater_equal()) != sizes.end()) {
      return "needs two or more sizes on each axis, ascending from 1 or more";
    }
    points *= sizes.size();
  }
  const auto isTime = [](float us) { return us >= 0 && us <= kMostValue; };
  if (table.us_size() == points && std::ranges::all_of(table.us(), isTime)) return {};
  return absl::StrCat("needs ", points, " times that are finite and not negative");
}

std::optional<ClusterFault> findMissing(const plan::Cluster& cluster) {
  const plan::Cluster::Device& device = cluster.device();
  const bool hasLink = cluster.within_node().has_gb_per_s();
  const std::tuple<bool, const char*, const char*> needs[] = {
      {device.has_memory_gib(), "device", "device.memory_gib"},
      {device.has_memory_gb_per_s(), "device", "device.memory_gb_per_s"},
      {device.has_f32_tflops(), "device", "device.f32_tflops"},
      {cluster.has_devices_per_node(), "devices_per_node", "devices_per_node"},
      {hasLink, "within_node", "within_node.gb_per_s"},
      {!cluster.has_between_nodes() || cluster.between_nodes().has_gb_per_s(), "between_nodes",
       "between_nodes.gb_per_s"}};
  for (const auto& [isGiven, field, path] : needs) {
    if (isGiven) continue;
    return ClusterFault{field, absl::StrCat("the cluster lacks ", path,
                                            "; add it, or start from a preset: base: \"h100\"")};
  }
  return {};
}

}  // namespace

std::vector<std::string> presetNames() {
  std::vector<std::string> names;
  for (const Preset& preset : kPresets) names.emplace_back(preset.name);
  return names;
}

std::optional<plan::Cluster> presetCluster(std::string_view name) {
  const Preset* preset = std::ranges::find(kPresets, name, &Preset::name);
  plan::Cluster cluster;
  if (preset == std::end(kPresets) ||
      !protobuf::TextFormat::ParseFromString(preset->text, &cluster)) {
    return std::nullopt;
  }
  cluster.set_version(kClusterVersion);
  cluster.set_name(name);
  return cluster;
}

plan::Cluster derivedCluster(plan::Cluster base, const plan::Cluster& changes) {
  for (int index = base.cpu().table_size() - 1; index >= 0; --index) {
    const auto hasItsName = [&](const plan::Cluster::Table& table) {
      return table.name() == base.cpu().table(index).name();
    };
    if (std::ranges::any_of(changes.cpu().table(), hasItsName)) {
      base.mutable_cpu()->mutable_table()->DeleteSubrange(index, 1);
    }
  }
  base.MergeFrom(changes);
  base.clear_base();
  return base;
}

std::optional<ClusterFault> findFault(const plan::Cluster& cluster) {
  const protobuf::Descriptor& schema = *plan::Cluster::descriptor();
  for (int index = 0; index < schema.field_count(); ++index) {
    if (auto fault = faultOfField(cluster, *schema.field(index))) {
      return ClusterFault{std::string(schema.field(index)->name()), *fault};
    }
  }
  for (const plan::Cluster::Table& table : cluster.cpu().table()) {
    if (auto fault = faultOfTable(table)) {
      return ClusterFault{"cpu", absl::StrCat("the table '", table.name(), "' ", *fault,
                                              "; dist-compile --show-cluster prints valid ones")};
    }
  }
  return findMissing(cluster);
}

std::string clusterText(const plan::Cluster& cluster) {
  protobuf::TextFormat::Printer printer;
  printer.SetUseUtf8StringEscaping(true);
  printer.SetUseShortRepeatedPrimitives(true);
  std::string text;
  std::ignore = printer.PrintToString(cluster, &text);
  return text;
}

}  // namespace meshwright::planner
