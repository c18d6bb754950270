#include "passes/planner/simulator/timeline.h"

#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"
#include "runtime/program/instruction.h"

namespace meshwright::planner {
namespace {

namespace json = llvm::json;

void writeName(json::OStream& out, const char* of, int track, const std::string& name) {
  out.value(json::Object{{"ph", "M"},
                         {"name", of},
                         {"pid", 0},
                         {"tid", track},
                         {"args", json::Object{{"name", json::fixUTF8(name)}}}});
}

void writeSpan(json::OStream& out, const program::Program& program, const program::RankClass& ranks,
               const Span& span) {
  constexpr double kMicroseconds = 1e6;
  constexpr std::array kCategories{"task", "compute", "communication", "transfer"};
  const program::Task& task = ranks.tasks(span.task);
  const bool isTransfer = span.kind == Span::Kind::Transfer;
  out.object([&] {
    std::string name = task.name();
    json::Object details{{"micro_batch", span.microBatch}};
    if (span.kind != Span::Kind::Call) {
      const program::Instruction& instruction = task.instructions(span.instruction);
      name = (span.kind == Span::Kind::Wait ? "wait " : "") + instructionName(program, instruction);
      details["location"] = json::fixUTF8(locationText(program, instruction.location()));
    }
    out.attribute("ph", "X");
    out.attribute("cat", kCategories[static_cast<size_t>(span.kind)]);
    out.attribute("name", json::fixUTF8(name));
    out.attribute("pid", 0);
    out.attribute("tid", ranks.ranks(0) + (isTransfer ? program.world_size() : 0));
    out.attribute("ts", span.begin * kMicroseconds);
    out.attribute("dur", (span.end - span.begin) * kMicroseconds);
    out.attribute("args", std::move(details));
  });
}

}  // namespace

std::string timelineJson(const program::Program& program, const Prediction& prediction,
                         const std::string& clusterName) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  json::OStream out(stream);
  out.object([&] {
    out.attributeArray("traceEvents", [&] {
      writeName(out, "process_name", 0, "predicted for " + clusterName);
      for (auto [ranks, own] : llvm::zip_equal(program.rank_classes(), prediction.classes)) {
        std::string name = llvm::formatv("rank {0}", ranks.ranks(0));
        if (ranks.ranks_size() > 1) name += llvm::formatv(" and {0} more", ranks.ranks_size() - 1);
        writeName(out, "thread_name", ranks.ranks(0), name);
        writeName(out, "thread_name", ranks.ranks(0) + program.world_size(), name + ": transfers");
        for (const Span& span : own.timeline) writeSpan(out, program, ranks, span);
      }
    });
  });
  return text + "\n";
}

}  // namespace meshwright::planner
