#include "frontend/html_report/collectives.h"

#include "frontend/sent_bytes.h"
#include "passes/locations.h"
#include "runtime/program/data_type.h"
#include "runtime/program/instruction.h"

namespace meshwright::html {
namespace {

using Place = std::pair<int, int>;  // A task, and an instruction of it.

struct Seconds {
  double moving = 0;
  double waiting = 0;
};

/// Over a whole step. Empty if the timeline has only calls.
std::map<Place, Seconds> secondsByStart(const ClassView& view) {
  std::map<Place, Seconds> seconds;
  if (!view.predicted) return seconds;
  for (const planner::Span& span : view.predicted->timeline) {
    if (span.kind == planner::Span::Kind::Transfer) {
      seconds[{span.task, span.instruction}].moving += span.end - span.begin;
    } else if (span.kind == planner::Span::Kind::Wait) {
      seconds[{span.task, span.instruction}].waiting += span.end - span.begin;
    }
  }
  return seconds;
}

StringRef factText(Operation* op, StringRef name) {
  auto text = dyn_cast_if_present<StringAttr>(factOf(op->getLoc(), name));
  return text ? text.getValue() : "";
}

/// The group, or for a send/receive just `member` and those with which it exchanges pieces.
std::vector<int> partnersOf(const program::GroupSet::Group& group, int member) {
  if (group.pieces().empty()) return {group.ranks().begin(), group.ranks().end()};
  std::set<int> partners{group.ranks(member)};
  for (const program::Piece& piece : group.pieces()) {
    if (piece.sender() == member) partners.insert(group.ranks(piece.receiver()));
    if (piece.receiver() == member) partners.insert(group.ranks(piece.sender()));
  }
  return {partners.begin(), partners.end()};
}

class Lister {
 public:
  Lister(const ClassView& view, int sender, Texts& texts)
      : view_(view), sender_(sender), texts_(texts) {}

  json::Object describe(const program::Instruction& instruction, exec::StartOp op) {
    const program::Start& start = instruction.start();
    const program::GroupSet::Group& group =
        *findGroup(view_.program.group_sets(start.group_set()), sender_);
    const auto member =
        static_cast<int>(llvm::find(group.ranks(), sender_) - group.ranks().begin());
    const auto [known, isNew] = positions_.try_emplace(start.group_set(), groups_.size());
    if (isNew) groups_.push_back(json::Array(partnersOf(group, member)));
    return json::Object{
        {"kind", texts_.add(instructionName(view_.program, instruction))},
        {"group", known->second},
        {"type", texts_.add(dataTypeName(start.type()))},
        {"source", start.source().bytes()},
        {"destination", start.destination().bytes()},
        {"bytes", sentBytes(start, group)[member]},
        {"location", texts_.add(locationText(view_.program, instruction.location()))},
        {"derived", factOf(op.getLoc(), kDerivedFact) != nullptr},
        {"value", texts_.add(factText(op, kNameFact))},
        {"reason", texts_.add(factText(op, kReasonFact))}};
  }

  json::Array takeGroups() { return std::move(groups_); }

 private:
  const ClassView& view_;
  int sender_;
  Texts& texts_;
  std::map<int, int64_t> positions_;  // In `groups_`, by group set.
  json::Array groups_;
};

}  // namespace

void addCollectives(json::Object& entry, const ClassView& view, int classIndex,
                    const planner::Routes* routes, Texts& texts) {
  const int sender = busiestSender(view.program, view.ranks).rank;
  std::map<Place, Seconds> seconds = secondsByStart(view);
  const bool isDetailed = !seconds.empty();
  Lister lister(view, sender, texts);
  json::Array collectives;
  for (const auto [task, calls] : callsByTask(view.ranks)) {
    exec::TaskOp source = view.tasks[task];
    auto op = source.getOps<exec::StartOp>().begin();
    for (auto [index, instruction] : llvm::enumerate(view.ranks.tasks(task).instructions())) {
      if (!instruction.has_start()) continue;
      json::Object row = lister.describe(instruction, *op++);
      row["calls"] = calls;
      if (isDetailed) {
        const Seconds& own = seconds[{task, static_cast<int>(index)}];
        row["moving"] = nanoseconds(own.moving);
        row["waiting"] = nanoseconds(own.waiting);
      } else if (routes) {
        row["moving"] = nanoseconds(static_cast<double>(calls) *
                                    routes->seconds(classIndex, instruction.start()));
      }
      collectives.push_back(std::move(row));
    }
  }
  entry["sender"] = sender;
  entry["groups"] = lister.takeGroups();
  entry["collectives"] = std::move(collectives);
}

}  // namespace meshwright::html
