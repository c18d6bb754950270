// Reads checkpoints, whatever layout wrote them.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/checkpoint/manifest.h"
#include "runtime/program/pieces.h"

namespace meshwright {

class CheckpointReader {
 public:
  // Takes a folder or a manifest. Maps the files, so a later save to the folder does no harm, and
  // verifies all but the pieces' values, whose checksums go with them.
  static absl::StatusOr<CheckpointReader> open(const std::string& checkpoint);

  const Manifest& manifest() const { return manifest_; }
  // Null if there is none of that name.
  const Manifest::Tensor* find(const std::string& name) const;
  // The tensor's float32 master, or else itself. Here and below it is one of the manifest's.
  const Manifest::Tensor& mostPrecise(const Manifest::Tensor& tensor) const;
  const std::vector<TensorPiece>& pieces(const Manifest::Tensor& tensor) const {
    return pieces_.at(tensor.name);
  }
  // Verifies the values of a share of the pieces. The `shares` of them cover all.
  absl::Status verify(int share = 0, int shares = 1) const;

 private:
  absl::Status mapFiles(const std::string& checkpoint);

  Manifest manifest_;
  std::map<std::string, size_t> indices_;  // In the manifest, by name.
  std::map<std::string, size_t> masters_;  // Likewise, by the parameter's name.
  std::map<std::string, std::vector<TensorPiece>> pieces_;
};

}  // namespace meshwright
