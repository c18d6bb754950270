#include "runtime/program/pieces.h"

#include <algorithm>
#include <map>
#include <set>

#include "runtime/io/mapped_pages.h"
#include "runtime/program/data_type.h"
#include "runtime/support/status_macros.h"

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

std::vector<HeldPortion> distinctPortions(const program::Program& program,
                                          const program::Tensor& tensor) {
  std::vector<HeldPortion> portions;
  std::map<Portion, size_t> seen;
  for (int rank : program.meshes(tensor.mesh()).ranks()) {
    Portion portion = heldPortion(program, tensor, rank);
    if (portion.elements() == 0) continue;
    const auto [entry, isNew] = seen.try_emplace(portion, portions.size());
    if (isNew) portions.push_back({std::move(portion)});
    portions[entry->second].ranks.push_back(rank);
  }
  return portions;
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

bool portionsTile(std::span<const Portion> portions, std::span<const int64_t> shape) {
  std::map<TensorPart, std::set<IndexRanges>> rangesByBlock;
  for (const Portion& portion : portions) {
    if (!rangesByBlock[portion.block].insert(IndexRanges(1, portion.range)).second) return false;
  }
  std::vector<TensorPart> blocks;
  blocks.reserve(rangesByBlock.size());
  for (const auto& [block, ranges] : rangesByBlock) blocks.push_back(block);
  return partsTile(blocks, shape) && std::ranges::all_of(rangesByBlock, [](const auto& entry) {
           return partitions(entry.second, partElements(entry.first));
         });
}

void forEachSharedRun(const TensorPart& source, const TensorPart& destination,
                      absl::FunctionRef<void(const ElementRun&)> visit) {
  RunWalker(source, destination, visit).walkAll();
}

void forEachSharedRun(const Portion& source, const Portion& destination,
                      absl::FunctionRef<void(const ElementRun&)> visit) {
  const std::vector<Box> sources = boxesOf(source);
  for (const Box& to : boxesOf(destination)) {
    for (const Box& from : sources) {
      forEachSharedRun(from.part, to.part, [&](const ElementRun& run) {
        visit({from.offset + run.source, to.offset + run.destination, run.count});
      });
    }
  }
}

void copyRun(const ElementRun& run, program::DataType sourceType, const std::byte* source,
             program::DataType destinationType, std::byte* destination) {
  convertElements(run.count, sourceType, source + (run.source * byteWidth(sourceType)),
                  destinationType, destination + (run.destination * byteWidth(destinationType)));
}

absl::Status verifyShared(const TensorPiece& piece, const Portion& portion) {
  if (piece.checksums == nullptr) return absl::OkStatus();
  const int64_t width = byteWidth(piece.values.type);
  absl::Status status;
  IndexRange pending;  // In bytes. It spans the gaps that are too short to hold a block.
  const auto verifyPending = [&] {
    status.Update(
        piece.checksums->verify(piece.values.data.subspan(pending.begin, pending.length())));
  };
  forEachSharedRun(piece.portion, portion, [&](const ElementRun& run) {
    const int64_t begin = run.source * width;
    if (pending.length() == 0 || std::cmp_greater_equal(begin - pending.end, kChecksumBlockBytes)) {
      verifyPending();
      pending.begin = begin;
    }
    pending.end = begin + (run.count * width);
  });
  verifyPending();
  return status;
}

void copyShared(const TensorPiece& piece, const Portion& portion, program::DataType type,
                std::span<std::byte> destination) {
  const int64_t width = byteWidth(piece.values.type);
  const int64_t newWidth = byteWidth(type);
  PageTrail trail;
  forEachSharedRun(piece.portion, portion, [&](const ElementRun& run) {
    std::byte* next = destination.data() + (run.destination * newWidth);
    trail.inChunks(piece.values.data.subspan(run.source * width, run.count * width),
                   [&](std::span<const std::byte> chunk) {
                     const int64_t count = std::ssize(chunk) / width;
                     convertElements(count, piece.values.type, chunk.data(), type, next);
                     next += count * newWidth;
                   });
  });
}

absl::StatusOr<HostTensor> assemble(std::span<const TensorPiece> pieces, program::DataType type,
                                    std::span<const int64_t> shape) {
  HostTensor whole{.type = type, .shape = {shape.begin(), shape.end()}};
  MW_ASSIGN_OR_RETURN(const std::span<std::byte> bytes, allocateTensorData(whole));
  const Portion all = allOf(wholePart(shape));
  for (const TensorPiece& piece : pieces) {
    MW_RETURN_IF_ERROR(verifyShared(piece, all));
    copyShared(piece, all, type, bytes);
  }
  return whole;
}

}  // namespace meshwright
