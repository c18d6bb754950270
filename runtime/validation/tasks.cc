// Checks instructions one at a time, and their operands against the arena.
#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "absl/numeric/int128.h"
#include "runtime/program/data_type.h"
#include "runtime/program/instruction.h"
#include "runtime/support/status_macros.h"
#include "runtime/validation/checks.h"
#include "runtime/validation/places.h"
#include "runtime/validation/validate.h"

namespace meshwright::validation {
namespace {

using program::Instruction;
using program::Start;

absl::Status checkType(program::DataType type) {
  return byteWidth(type) > 0 ? absl::OkStatus() : invalidInput("the type ", type, " is unknown");
}

absl::Status checkHolds(std::string_view name, const program::Operand& operand,
                        absl::int128 elements, program::DataType type) {
  if (elements <= operand.bytes() / byteWidth(type)) return absl::OkStatus();
  return invalidInput("its ", name, " has ", operand.bytes(), " bytes, too few for ", elements,
                      " elements of ", dataTypeName(type));
}

absl::Status checkMatrix(std::string_view name, const program::Matmul& matmul,
                         const program::Matmul::Matrix& matrix, int64_t rows, int64_t columns) {
  const bool isResult = &matrix == &matmul.result();
  const bool columnMajor = matrix.row_stride() == 1 && matrix.column_stride() >= rows;
  if (!isRowMajor(matrix, columns) && (isResult || !columnMajor)) {
    return invalidInput("its ", name, " is ", rows, " by ", columns, " with the strides ",
                        matrix.row_stride(), " and ", matrix.column_stride());
  }
  if (matrix.batch_strides_size() != matmul.batch_size()) {
    return invalidInput("its ", name, " has ", matrix.batch_strides_size(), " strides for ",
                        matmul.batch_size(), " batch dimensions");
  }
  absl::int128 extent = absl::int128(rows - 1) * matrix.row_stride() +
                        absl::int128(columns - 1) * matrix.column_stride() + 1;
  for (int dim = 0; dim < matmul.batch_size(); ++dim) {
    const int64_t stride = matrix.batch_strides(dim);
    if (stride < 0 || (stride == 0 && isResult && matmul.batch(dim) > 1)) {
      return invalidInput("its ", name, " has the batch stride ", stride);
    }
    extent += absl::int128(matmul.batch(dim) - 1) * stride;
  }
  if (isResult && matmul.epilogue().transient()) return absl::OkStatus();
  return checkHolds(name, matrix.data(), extent, isResult ? resultTypeOf(matmul) : matmul.type());
}

absl::Status checkMatmul(const program::Matmul& matmul) {
  MW_RETURN_IF_ERROR(checkType(matmul.type()));
  const bool takesHalves = matmul.type() == program::F16 || matmul.type() == program::BF16;
  const bool isPrecise = matmul.type() == program::F32 && matmul.result_type() == program::F64 &&
                         matmul.batch().empty();
  if (resultTypeOf(matmul) != matmul.type() && !isPrecise &&
      (!takesHalves || matmul.result_type() != program::F32)) {
    return invalidInput("a matmul of ", dataTypeName(matmul.type()), " cannot give the type ",
                        matmul.result_type());
  }
  std::vector<int64_t> sizes(matmul.batch().begin(), matmul.batch().end());
  sizes.insert(sizes.end(), {matmul.m(), matmul.n(), matmul.k()});
  // With a product that fits in 64 bits, no extent overflows 128.
  if (std::ranges::min(sizes) < 1 || sizes.size() > kMostDimensions || !checkedByteSize(1, sizes)) {
    return invalidInput("a matmul cannot have the sizes ", formatShape(sizes));
  }
  MW_RETURN_IF_ERROR(checkMatrix("lhs", matmul, matmul.lhs(), matmul.m(), matmul.k()));
  MW_RETURN_IF_ERROR(checkMatrix("rhs", matmul, matmul.rhs(), matmul.k(), matmul.n()));
  return checkMatrix("result", matmul, matmul.result(), matmul.m(), matmul.n());
}

absl::Status checkEpilogue(const program::Program& program, const program::Matmul& matmul) {
  if (!matmul.has_epilogue()) return absl::OkStatus();
  const program::Matmul::Epilogue& epilogue = matmul.epilogue();
  const program::Launch& launch = epilogue.launch();
  MW_RETURN_IF_ERROR(checkIndex("kernel", launch.kernel(), program.kernels_size()));
  MW_RETURN_IF_ERROR(checkIndex("operand", epilogue.position(), launch.operands_size()));
  constexpr int64_t kMostColumns = 64;
  constexpr int64_t kMostTransientDepth = 512;
  const int64_t columns = epilogue.columns();
  if (program.target().kind() == program::Target::CUDA || !matmul.batch().empty() ||
      matmul.result().row_stride() != matmul.n() || columns < 1 || kMostColumns % columns != 0 ||
      (epilogue.transient() && matmul.k() > kMostTransientDepth) ||
      program.kernels(launch.kernel()).work_items() !=
          matmul.m() * ((matmul.n() - 1) / columns + 1)) {
    return invalidInput("its epilogue does not fit its target, its sizes or its kernel");
  }
  return absl::OkStatus();
}

absl::Status checkCudaFields(const program::Program& program, const program::Matmul& matmul) {
  if (needsCuda(matmul) && program.target().kind() != program::Target::CUDA) {
    return invalidInput("only on CUDA can a matmul have a bias, an activation or a fallback");
  }
  if (matmul.type() == program::F32 && matmul.result_type() == program::F64 &&
      program.target().kind() == program::Target::CUDA) {
    return invalidInput("only on the CPU can a matmul of float32 give float64");
  }
  if (!program::Matmul::Activation_IsValid(matmul.activation())) {
    return invalidInput("the activation ", matmul.activation(), " is unknown");
  }
  if (matmul.has_fallback_kernel()) {
    MW_RETURN_IF_ERROR(checkIndex("kernel", matmul.fallback_kernel(), program.kernels_size()));
  }
  if (!matmul.has_bias()) return absl::OkStatus();
  return checkHolds("bias", matmul.bias(), matmul.n(), resultTypeOf(matmul));
}

// How far into its source and its destination a rank reaches, in elements.
using Reach = std::pair<absl::int128, absl::int128>;

// By rank.
std::map<int, Reach> reachOfPieces(const program::GroupSet& groups) {
  std::map<int, Reach> reach;
  for (const program::GroupSet::Group& group : groups.groups()) {
    for (const program::Piece& piece : group.pieces()) {
      const absl::int128 count = piece.count();
      absl::int128& read = reach[group.ranks(piece.sender())].first;
      read = std::max(read, piece.source_offset() + count);
      absl::int128& written = reach[group.ranks(piece.receiver())].second;
      written = std::max(written, piece.destination_offset() + count);
    }
  }
  return reach;
}

Reach furthest(const Reach& a, const Reach& b) {
  return {std::max(a.first, b.first), std::max(a.second, b.second)};
}

// Where the ranks of a class stand in a set of groups.
struct Membership {
  std::set<int> places;
  Reach ofPieces;
};

absl::StatusOr<Membership> membershipOf(const program::GroupSet& groups,
                                        const program::RankClass& rankClass) {
  std::map<int, int> places;
  for (const program::GroupSet::Group& group : groups.groups()) {
    for (int place = 0; place < group.ranks_size(); ++place) places[group.ranks(place)] = place;
  }
  std::map<int, Reach> pieces = reachOfPieces(groups);
  Membership membership;
  for (int rank : rankClass.ranks()) {
    if (!places.contains(rank)) return invalidInput("rank ", rank, " is in none of its groups");
    membership.places.insert(places[rank]);
    membership.ofPieces = furthest(membership.ofPieces, pieces[rank]);
  }
  return membership;
}

// The furthest of the members at `places`.
Reach reachOfCounts(const Start& start, int members, const std::set<int>& places) {
  const std::span<const int64_t> counts = start.counts();
  if (start.kind() == Start::ALL_REDUCE) return {counts[0], counts[0]};
  const absl::int128 total = std::accumulate(counts.begin(), counts.end(), absl::int128(0));
  Reach most;
  for (const int64_t member : places) {
    Reach reach;
    if (start.kind() == Start::ALL_GATHER) reach = {counts[member], total};
    if (start.kind() == Start::REDUCE_SCATTER) reach = {total, counts[member]};
    for (int64_t peer = 0; start.kind() == Start::ALL_TO_ALL && peer < members; ++peer) {
      reach.first += counts[member * members + peer];
      reach.second += counts[peer * members + member];
    }
    most = furthest(most, reach);
  }
  return most;
}

// `known` is by group set, for this class.
absl::Status checkReach(const program::Program& program, const program::RankClass& rankClass,
                        const Start& start, std::map<int, Membership>& known) {
  const program::GroupSet& groups = program.group_sets(start.group_set());
  if (!known.contains(start.group_set())) {
    MW_ASSIGN_OR_RETURN(known[start.group_set()], membershipOf(groups, rankClass));
  }
  const Membership& own = known[start.group_set()];
  const auto [read, written] =
      start.kind() == Start::SEND_RECV
          ? own.ofPieces
          : reachOfCounts(start, groups.groups(0).ranks_size(), own.places);
  MW_RETURN_IF_ERROR(checkHolds("source", start.source(), read, start.type()));
  return checkHolds("destination", start.destination(), written, start.type());
}

absl::Status checkStart(const program::Program& program, const Start& start) {
  if (start.kind() == Start::KIND_UNSPECIFIED || !Start::Kind_IsValid(start.kind()) ||
      !Start::Reduction_IsValid(start.reduction())) {
    return invalidInput("the collective ", start.kind(), " with the reduction ", start.reduction(),
                        " is unknown");
  }
  MW_RETURN_IF_ERROR(checkType(start.type()));
  MW_RETURN_IF_ERROR(checkIndex("group set", start.group_set(), program.group_sets_size()));
  const program::GroupSet& groups = program.group_sets(start.group_set());
  const int members = groups.groups(0).ranks_size();
  int64_t expected = start.kind() == Start::ALL_REDUCE ? 1 : members;
  if (start.kind() == Start::ALL_TO_ALL) expected *= members;
  if (start.kind() == Start::SEND_RECV) expected = 0;
  if ((start.kind() == Start::SEND_RECV) == groups.groups(0).pieces().empty()) {
    return invalidInput("a send/receive needs groups with pieces, and no other collective has any");
  }
  if (start.counts_size() != expected ||
      std::ranges::any_of(start.counts(), [](int64_t count) { return count < 0; })) {
    return invalidInput("its counts are ", formatShape(start.counts()), ", where ", expected,
                        " lengths are needed");
  }
  return absl::OkStatus();
}

absl::Status checkInstruction(const program::Program& program, const program::RankClass& rankClass,
                              const Instruction& instruction) {
  switch (instruction.kind_case()) {
    case Instruction::kLaunch:
      return checkIndex("kernel", instruction.launch().kernel(), program.kernels_size());
    case Instruction::kMatmul:
      MW_RETURN_IF_ERROR(checkMatmul(instruction.matmul()));
      MW_RETURN_IF_ERROR(checkEpilogue(program, instruction.matmul()));
      return checkCudaFields(program, instruction.matmul());
    case Instruction::kConvolution:
      return checkConvolution(program, instruction.convolution());
    case Instruction::kAttention:
      return checkAttention(program, instruction.attention());
    case Instruction::kCopy: {
      const program::Copy& copy = instruction.copy();
      if (copy.source().bytes() == copy.destination().bytes()) return absl::OkStatus();
      return invalidInput("it copies ", copy.source().bytes(), " bytes into ",
                          copy.destination().bytes());
    }
    case Instruction::kStart:
      return checkStart(program, instruction.start());
    case Instruction::kWait:
      return absl::OkStatus();
    case Instruction::KIND_NOT_SET:
      break;
  }
  return invalidInput("its kind is unknown");
}

// Of the operand at `position` in operandsOf().
int64_t alignmentOf(const Instruction& instruction, size_t position) {
  const auto widthIn = [](const auto& product, bool isResult) {
    return byteWidth(isResult ? resultTypeOf(product) : product.type());
  };
  if (instruction.matmul().has_epilogue() && position > 2) return 1;
  if (instruction.has_matmul()) return widthIn(instruction.matmul(), position >= 2);
  if (instruction.has_attention()) {
    return byteWidth(instruction.attention().matrices(static_cast<int>(position)).type());
  }
  if (instruction.has_convolution()) {
    return widthIn(instruction.convolution(), position == writtenBy(instruction.convolution()));
  }
  return instruction.has_start() ? byteWidth(instruction.start().type()) : 1;
}

absl::Status checkOperands(const program::Program& program, const program::RankClass& rankClass,
                           const program::TaskCall& call, const Instruction& instruction) {
  size_t position = 0;
  for (const program::Operand* operand : operandsOf(instruction)) {
    const int64_t alignment = alignmentOf(instruction, position++);
    MW_RETURN_IF_ERROR(checkIndex("slot", operand->slot(), call.slots_size() + 1));
    // This keeps the sum with a slot from overflowing.
    MW_RETURN_IF_ERROR(checkInArena(rankClass, operand->offset(), operand->bytes(), 1));
    MW_RETURN_IF_ERROR(
        checkInArena(rankClass, arenaOffset(*operand, call), operand->bytes(), alignment));
    MW_RETURN_IF_ERROR(checkShift(rankClass, call, *operand, alignment));
  }
  if (!instruction.has_start()) return absl::OkStatus();
  return checkTransferPlaces(program, rankClass, call, instruction.start());
}

template <typename Check>
absl::Status checkEachInstruction(const program::Program& program, const program::Task& task,
                                  Check check) {
  for (int index = 0; index < task.instructions_size(); ++index) {
    const Instruction& instruction = task.instructions(index);
    if (const absl::Status status = check(instruction); !status.ok()) {
      return invalidInput("instruction ", index, " of task '", task.name(), "'",
                          atLocation(program, instruction.location()), ": ", status.message());
    }
  }
  return absl::OkStatus();
}

absl::Status checkSchedule(const program::Program& program, const program::RankClass& rankClass,
                           const program::Schedule& schedule) {
  int64_t instructions = 0;
  for (const program::TaskCall& call : schedule.calls()) {
    MW_RETURN_IF_ERROR(checkIndex("task", call.task(), rankClass.tasks_size()));
    instructions += rankClass.tasks(call.task()).instructions_size();
  }
  if (instructions > kMostInstructionsPerStep) {
    return invalidInput("a step has ", instructions, " instructions, and the limit is ",
                        kMostInstructionsPerStep);
  }
  for (const program::TaskCall& call : schedule.calls()) {
    for (uint64_t slot : call.slots()) {
      MW_RETURN_IF_ERROR(withPrefix(checkInArena(rankClass, slot, 0, 1), "a slot: "));
    }
    MW_RETURN_IF_ERROR(checkEachInstruction(
        program, rankClass.tasks(call.task()),
        [&](const Instruction& each) { return checkOperands(program, rankClass, call, each); }));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status checkTasks(const program::Program& program, const program::RankClass& rankClass) {
  std::map<int, Membership> memberships;
  for (const program::Task& task : rankClass.tasks()) {
    MW_RETURN_IF_ERROR(checkEachInstruction(program, task, [&](const Instruction& each) {
      MW_RETURN_IF_ERROR(checkInstruction(program, rankClass, each));
      if (!each.has_start()) return absl::OkStatus();
      return checkReach(program, rankClass, each.start(), memberships);
    }));
  }
  MW_RETURN_IF_ERROR(checkSchedule(program, rankClass, rankClass.train()));
  return checkSchedule(program, rankClass, rankClass.eval());
}

}  // namespace meshwright::validation
