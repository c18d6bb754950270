#include "runtime/program/instruction.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "runtime/program/attention.h"

namespace meshwright {
namespace {

using program::Instruction;

const char* collectiveName(program::Start::Kind kind) {
  switch (kind) {
    case program::Start::ALL_REDUCE:
      return "all-reduce";
    case program::Start::ALL_GATHER:
      return "all-gather";
    case program::Start::REDUCE_SCATTER:
      return "reduce-scatter";
    case program::Start::ALL_TO_ALL:
      return "all-to-all";
    case program::Start::SEND_RECV:
      return "send/receive";
    default:
      return "transfer";
  }
}

}  // namespace

std::vector<const program::Operand*> operandsOf(const Instruction& instruction) {
  switch (instruction.kind_case()) {
    case Instruction::kLaunch: {
      std::vector<const program::Operand*> operands;
      for (const auto& operand : instruction.launch().operands()) operands.push_back(&operand);
      return operands;
    }
    case Instruction::kMatmul: {
      const program::Matmul& matmul = instruction.matmul();
      std::vector operands = {&matmul.lhs().data(), &matmul.rhs().data(), &matmul.result().data()};
      if (matmul.has_bias()) operands.push_back(&matmul.bias());
      for (const auto& operand : matmul.epilogue().launch().operands())
        operands.push_back(&operand);
      return operands;
    }
    case Instruction::kConvolution: {
      const program::Convolution& convolution = instruction.convolution();
      return {&convolution.x(), &convolution.w(), &convolution.y()};
    }
    case Instruction::kAttention: {
      std::vector<const program::Operand*> operands;
      for (const auto& each : instruction.attention().matrices()) operands.push_back(&each.data());
      return operands;
    }
    case Instruction::kCopy:
      return {&instruction.copy().source(), &instruction.copy().destination()};
    case Instruction::kStart:
      return {&instruction.start().source(), &instruction.start().destination()};
    case Instruction::kWait:
    case Instruction::KIND_NOT_SET:
      break;
  }
  return {};
}

std::array<std::vector<int64_t>, 3> shapesOf(const program::Convolution& convolution) {
  const int64_t outputs = convolution.groups() * convolution.outputs();
  std::vector<int64_t> x = {convolution.batch(), convolution.groups() * convolution.inputs()};
  std::vector<int64_t> w = {outputs, convolution.inputs()};
  std::vector<int64_t> y = {convolution.batch(), outputs};
  for (const program::Convolution::Dim& dim : convolution.dims()) {
    x.push_back(dim.x_size());
    w.push_back(dim.w_size());
    y.push_back(dim.y_size());
  }
  return {x, w, y};
}

const program::RankClass& classOf(const program::Program& program, int rank) {
  return *std::ranges::find_if(program.rank_classes(), [&](const program::RankClass& rankClass) {
    return std::ranges::count(rankClass.ranks(), rank) > 0;
  });
}

const program::GroupSet::Group* findGroup(const program::GroupSet& groups, int rank) {
  for (const program::GroupSet::Group& group : groups.groups()) {
    if (std::ranges::count(group.ranks(), rank) > 0) return &group;
  }
  return nullptr;
}

std::string instructionName(const program::Program& program, const Instruction& instruction) {
  switch (instruction.kind_case()) {
    case Instruction::kLaunch:
      return program.kernels(instruction.launch().kernel()).symbol();
    case Instruction::kMatmul: {
      const program::Matmul& matmul = instruction.matmul();
      std::string name = absl::StrCat("matmul ", isRowMajor(matmul.lhs(), matmul.k()) ? "N" : "T",
                                      isRowMajor(matmul.rhs(), matmul.n()) ? "N " : "T ");
      for (int64_t size : matmul.batch()) absl::StrAppend(&name, size, "*");
      return absl::StrCat(
          name, matmul.m(), "x", matmul.n(), "x", matmul.k(),
          matmul.has_epilogue()
              ? " + " + program.kernels(matmul.epilogue().launch().kernel()).symbol()
              : "");
    }
    case Instruction::kConvolution: {
      constexpr std::array kNames = {"", "conv ", "conv_transpose ", "conv_weight "};
      const auto [x, w, y] = shapesOf(instruction.convolution());
      return absl::StrCat(kNames[instruction.convolution().kind()], absl::StrJoin(x, "x"), " by ",
                          absl::StrJoin(w, "x"));
    }
    case Instruction::kAttention: {
      const program::Attention& attention = instruction.attention();
      std::string name = isBackward(attention) ? "attention_grad " : "attention ";
      for (int64_t size : attention.batch()) absl::StrAppend(&name, size, "*");
      return absl::StrCat(name, attention.queries(), "x", attention.keys(), "x",
                          attention.features(), attention.causal() ? " causal" : "");
    }
    case Instruction::kCopy:
      return "copy";
    case Instruction::kStart:
      return collectiveName(instruction.start().kind());
    case Instruction::kWait:
    case Instruction::KIND_NOT_SET:
      break;
  }
  return "wait";
}

std::string describePeers(const program::Program& program, const program::Start& start, int rank) {
  const program::GroupSet::Group& group = *findGroup(program.group_sets(start.group_set()), rank);
  std::vector<int> receivers, senders;
  for (const program::Piece& piece : group.pieces()) {
    const int sender = group.ranks(piece.sender());
    const int receiver = group.ranks(piece.receiver());
    if (sender == rank && receiver != rank) receivers.push_back(receiver);
    if (receiver == rank && sender != rank) senders.push_back(sender);
  }
  const auto list = [](std::string_view word, const std::vector<int>& ranks) -> std::string {
    if (ranks.empty()) return "";
    return absl::StrCat(word, ranks.size() > 1 ? " ranks " : " rank ", absl::StrJoin(ranks, ", "));
  };
  return list(" to", receivers) + list(receivers.empty() ? " from" : " and from", senders);
}

std::string_view locationText(const program::Program& program, int location) {
  if (location < 0 || location >= program.locations_size()) return "";
  return program.locations(location);
}

std::string atLocation(const program::Program& program, int location) {
  const std::string_view text = locationText(program, location);
  return text.empty() ? "" : absl::StrCat(" at ", text);
}

}  // namespace meshwright
