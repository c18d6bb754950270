#include "runtime/io/weight_files.h"

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>

#include "runtime/io/file.h"
#include "runtime/io/folder_member.h"
#include "runtime/io/input_limits.h"
#include "runtime/io/safetensors.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"

namespace meshwright {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

absl::StatusOr<TensorSet> readIndexed(const std::string& path) {
  MW_ASSIGN_OR_RETURN(const auto text, MappedFile::open(path));
  MW_RETURN_IF_ERROR(withPrefix(checkJsonLimits(asText(text->bytes())),
                                absl::StrCat("cannot use '", path, "': ")));
  const Json index = Json::parse(asText(text->bytes()), nullptr, /*allow_exceptions=*/false);
  const auto files = index.find("weight_map");
  if (files == index.end() || !files->is_object() ||
      !std::ranges::all_of(*files, &Json::is_string)) {
    return invalidInput("'", path, "' is not JSON with a weight_map from tensors to files; name ",
                        "a model.safetensors.index.json, or a file of weights");
  }
  std::map<std::string, TensorSet> shards;
  TensorSet weights;
  for (const auto& [name, value] : files->items()) {
    const auto file = value.get<std::string>();
    const std::string place = absl::StrCat("'", path, "' puts '", name, "' in '", file, "'");
    if (!isShardName(file)) {
      return invalidInput(place, ", which is not a safetensors file beside it; save the model ",
                          "with save_pretrained(safe_serialization=True)");
    }
    if (!shards.contains(file)) {
      const absl::StatusOr<std::string> member = folderMember(path, file);
      absl::StatusOr<TensorSet> shard = member.ok() ? readSafetensors(*member) : member.status();
      MW_RETURN_IF_ERROR(withPrefix(shard.status(), place + ": "));
      shards[file] = *std::move(shard);
    }
    const auto found = shards[file].find(name);
    if (found == shards[file].end()) {
      return invalidInput(place, ", which lacks it; download or copy the model again");
    }
    weights.insert(*found);
  }
  return weights;
}

// A name in the model is `added`, and then a name in the file without `stripped`. One is empty.
struct Renaming {
  std::string added, stripped;

  auto operator<=>(const Renaming&) const = default;
};

bool hasAll(const TensorSet& weights, const Renaming& renaming,
            std::span<const std::vector<std::string>> parameters) {
  return std::ranges::all_of(parameters, [&](const std::vector<std::string>& names) {
    return std::ranges::any_of(names, [&](const std::string& name) {
      return name.starts_with(renaming.added) &&
             weights.contains(renaming.stripped + name.substr(renaming.added.size()));
    });
  });
}

}  // namespace

std::optional<std::string> findWeightsIn(const std::string& folder) {
  std::error_code error;
  for (const char* name : {"model.safetensors.index.json", "model.safetensors"}) {
    if (fs::exists(fs::path(folder) / name, error)) return fs::path(folder) / name;
  }
  std::vector<std::string> indices;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    if (entry->path().string().ends_with(".index.json")) indices.push_back(entry->path());
  }
  return indices.size() == 1 ? std::optional(indices.front()) : std::nullopt;
}

absl::StatusOr<TensorSet> readWeightFiles(const std::string& path) {
  const std::optional<std::string> found = findWeightsIn(path);
  if (found) MW_RETURN_IF_ERROR(checkIsPlainFile(*found));
  const std::string file = found.value_or(path);
  return file.ends_with(".json") ? readIndexed(file) : readTensorFile(file);
}

std::string fitPrefix(TensorSet& weights, std::span<const std::vector<std::string>> parameters) {
  if (hasAll(weights, {}, parameters)) return "";
  std::set<Renaming> fitting;
  for (const std::string& name : parameters.front()) {
    for (const auto& [stored, tensor] : weights) {
      if (name.ends_with("." + stored)) {
        fitting.insert({.added = name.substr(0, name.size() - stored.size())});
      } else if (stored.ends_with("." + name)) {
        fitting.insert({.stripped = stored.substr(0, stored.size() - name.size())});
      }
    }
  }
  std::erase_if(fitting, [&](const Renaming& each) { return !hasAll(weights, each, parameters); });
  if (fitting.size() != 1) return "";
  const auto& [added, stripped] = *fitting.begin();
  TensorSet renamed;
  for (const auto& [name, tensor] : weights) {
    if (name.starts_with(stripped)) {
      renamed[added + name.substr(stripped.size())] = tensor;
    } else {
      renamed.try_emplace(name, tensor);
    }
  }
  weights = std::move(renamed);
  return added.empty() ? absl::StrCat("without their prefix '", stripped, "'")
                       : absl::StrCat("with the prefix '", added, "'");
}

}  // namespace meshwright
