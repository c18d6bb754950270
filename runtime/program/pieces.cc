#include "runtime/program/pieces.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "runtime/program/data_type.h"
#include "runtime/program/element_type.h"

namespace meshwright {
namespace {

// The indices that two sets share, as positions within each.
std::vector<ElementRun> sharedIndices(const IndexRanges& source, const IndexRanges& destination) {
  std::vector<ElementRun> runs;
  int64_t sourceBase = 0;
  int64_t destinationBase = 0;
  auto from = source.begin();
  auto to = destination.begin();
  while (from != source.end() && to != destination.end()) {
    const int64_t begin = std::max(from->begin, to->begin);
    const int64_t end = std::min(from->end, to->end);
    if (begin < end) {
      runs.push_back(
          {sourceBase + (begin - from->begin), destinationBase + (begin - to->begin), end - begin});
    }
    if (from->end == end) {
      sourceBase += (from++)->length();
    } else {
      destinationBase += (to++)->length();
    }
  }
  return runs;
}

class RunWalker {
 public:
  RunWalker(const TensorPart& source, const TensorPart& destination,
            absl::FunctionRef<void(const ElementRun&)> visit)
      : sourceShape_(partShape(source)), destinationShape_(partShape(destination)), visit_(visit) {
    size_t dims = source.size();
    for (; dims > 0 && source[dims - 1] == destination[dims - 1]; --dims) {
      innerElements_ *= sourceShape_[dims - 1];
    }
    for (size_t dim = 0; dim < dims; ++dim) {
      shared_.push_back(sharedIndices(source[dim], destination[dim]));
    }
  }

  void walkAll() {
    if (innerElements_ == 0 || std::ranges::any_of(shared_, &std::vector<ElementRun>::empty))
      return;
    if (shared_.empty()) return visit_({0, 0, innerElements_});
    walk(0, 0, 0);
    visit_(pending_);
  }

 private:
  void walk(size_t dim, int64_t sourceOuter, int64_t destinationOuter) {
    for (const ElementRun& run : shared_[dim]) {
      const int64_t source = sourceOuter * sourceShape_[dim] + run.source;
      const int64_t destination = destinationOuter * destinationShape_[dim] + run.destination;
      if (dim + 1 == shared_.size()) {
        add({source * innerElements_, destination * innerElements_, run.count * innerElements_});
        continue;
      }
      for (int64_t i = 0; i < run.count; ++i) walk(dim + 1, source + i, destination + i);
    }
  }

  void add(const ElementRun& run) {
    if (run.source == pending_.source + pending_.count &&
        run.destination == pending_.destination + pending_.count) {
      pending_.count += run.count;
      return;
    }
    if (pending_.count > 0) visit_(pending_);
    pending_ = run;
  }

  const std::vector<int64_t> sourceShape_;
  const std::vector<int64_t> destinationShape_;
  const absl::FunctionRef<void(const ElementRun&)> visit_;
  int64_t innerElements_ = 1;  // Of the trailing dimensions in which the parts are equal.
  std::vector<std::vector<ElementRun>> shared_;  // For each dimension before those.
  ElementRun pending_;
};

template <typename From, typename To>
void widen(const std::byte* source, std::byte* destination, int64_t count) {
  if constexpr (sizeof(From) < sizeof(To) && std::is_integral_v<From> == std::is_integral_v<To>) {
    for (int64_t i = 0; i < count; ++i) {
      From from;
      std::memcpy(&from, source + i * sizeof from, sizeof from);
      const auto to = static_cast<To>(from);  // NOLINT(bugprone-signed-char-misuse)
      std::memcpy(destination + i * sizeof to, &to, sizeof to);
    }
  }
}

bool partitions(const std::set<IndexRanges>& sets, int64_t size) {
  IndexRanges all;
  for (const IndexRanges& ranges : sets) {
    if (ranges.empty() || !std::ranges::is_sorted(ranges)) return false;
    all.insert(all.end(), ranges.begin(), ranges.end());
  }
  std::ranges::sort(all);
  int64_t covered = 0;
  for (const IndexRange& range : all) {
    if (range.begin != covered || range.end <= range.begin) return false;
    covered = range.end;
  }
  return covered == size;
}

}  // namespace

std::vector<OwnedPart> distinctParts(const program::Program& program,
                                     const program::Tensor& tensor) {
  std::vector<OwnedPart> parts;
  std::set<TensorPart> seen;
  for (int rank : program.meshes(tensor.mesh()).ranks()) {
    TensorPart part = heldPart(program, tensor, rank);
    if (partElements(part) > 0 && seen.insert(part).second)
      parts.push_back({std::move(part), rank});
  }
  return parts;
}

bool partsTile(std::span<const TensorPart> parts, std::span<const int64_t> shape) {
  if (std::ranges::count(shape, 0) > 0) return parts.empty();
  size_t cells = 1;
  for (const TensorPart& part : parts) {
    if (part.size() != shape.size()) return false;
  }
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    std::set<IndexRanges> sets;
    for (const TensorPart& part : parts) sets.insert(part[dim]);
    cells *= sets.size();
    if (cells > parts.size() || !partitions(sets, shape[dim])) return false;
  }
  return cells == parts.size() && std::set(parts.begin(), parts.end()).size() == cells;
}

void forEachSharedRun(const TensorPart& source, const TensorPart& destination,
                      absl::FunctionRef<void(const ElementRun&)> visit) {
  RunWalker(source, destination, visit).walkAll();
}

bool convertsExactly(program::DataType from, program::DataType to) {
  const bool sameKind =
      (isIntegral(from) && isIntegral(to)) || (isFloatingPoint(from) && isFloatingPoint(to));
  return from == to || (sameKind && byteWidth(from) < byteWidth(to));
}

void copyRun(const ElementRun& run, program::DataType sourceType, const std::byte* source,
             program::DataType destinationType, std::byte* destination) {
  const int64_t width = byteWidth(sourceType);
  source += run.source * width;
  destination += run.destination * byteWidth(destinationType);
  if (sourceType == destinationType) {
    std::memcpy(destination, source, run.count * width);
    return;
  }
  visitElementType(sourceType, [&]<typename From>(std::type_identity<From>) {
    visitElementType(destinationType, [&]<typename To>(std::type_identity<To>) {
      widen<From, To>(source, destination, run.count);
    });
  });
}

void copyShared(const TensorPiece& piece, const TensorPart& part, program::DataType type,
                std::span<std::byte> destination) {
  forEachSharedRun(piece.part, part, [&](const ElementRun& run) {
    copyRun(run, piece.values.type, piece.values.data.data(), type, destination.data());
  });
}

}  // namespace meshwright
