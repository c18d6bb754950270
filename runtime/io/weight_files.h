// Reads a model's weights from one file, or from the several that Hugging Face shards them into.
#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "runtime/io/tensor_set.h"

namespace meshwright {

// The folder's model.safetensors.index.json or model.safetensors, or else its only index.
std::optional<std::string> findWeightsIn(const std::string& folder);

// `path` is safetensors, an .npz, an index (.json) of safetensors files, or a folder in which
// findWeightsIn() finds one. The tensors point into mappings of the files.
absl::StatusOr<TensorSet> readWeightFiles(const std::string& path);

// If `weights` lack some of the `parameters`, each a list of its names, and just one prefix gives
// them all when it is added or stripped, renames them so. Returns what it has done, or nothing.
std::string fitPrefix(TensorSet& weights, std::span<const std::vector<std::string>> parameters);

}  // namespace meshwright
