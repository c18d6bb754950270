#include "passes/pipeline/scheduler/table.h"

#include <algorithm>
#include <array>
#include <optional>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

namespace meshwright::pipeline {
namespace {

constexpr std::string_view kLetters = "FBW";  // By Task::Kind.
constexpr size_t kForward = 0, kBackward = 1, kWeight = 2;

/// An entry as written. "B3.2" is a device's second backward task, for micro-batch 3.
struct Word {
  size_t letter;
  int microBatch;
  int number;
};

std::vector<std::string_view> wordsOf(std::string_view row) {
  return absl::StrSplit(row, absl::ByAnyChar(" \t\r\n,"), absl::SkipEmpty());
}

size_t letterOf(std::string_view word) { return kLetters.find(absl::ascii_toupper(word[0])); }

bool parseDigits(std::string_view text, int& value) {
  return std::ranges::all_of(text, absl::ascii_isdigit) && absl::SimpleAtoi(text, &value);
}

std::optional<Word> parseWord(std::string_view text) {
  Word word{letterOf(text), 0, 1};
  size_t dot = text.find('.');
  if (word.letter == std::string_view::npos) return std::nullopt;
  if (!parseDigits(text.substr(0, dot).substr(1), word.microBatch)) return std::nullopt;
  if (dot != std::string_view::npos && !parseDigits(text.substr(dot + 1), word.number)) {
    return std::nullopt;
  }
  return word;
}

class TableReader {
 public:
  TableReader(const Sweep& sweep, bool isShared)
      : sweep_(sweep),
        isShared_(isShared),
        listsWeights_(sweep.deviceCount()),
        named_(sweep.deviceCount()),
        numbers_(sweep.tasks.size()),
        listed_(sweep, 0) {
    for (int task = 0; task < sweep.taskCount(); ++task) giveName(task);
    forwardOnly_ = std::ranges::all_of(
        sweep.tasks, [](const Task& task) { return task.kind == Task::Kind::Forward; });
  }

  absl::StatusOr<Row> read(int device, std::string_view text) {
    std::vector<std::string_view> words = wordsOf(text);
    bool listsWeights = mentionsWeights({std::string(text)});
    listsWeights_[device] = listsWeights;
    Row row;
    for (size_t place = 0; place < words.size(); ++place) {
      auto refuse = [&](const auto&... reason) {
        return absl::InvalidArgumentError(absl::StrCat("the table's row for stage ", device,
                                                       " has '",
                                                       absl::CHexEscape(words[place].substr(0, 40)),
                                                       "' as entry ", place + 1, ", ", reason...));
      };
      std::optional<Word> word = parseWord(words[place]);
      if (!word) {
        return refuse("which is not F, B or W and a micro-batch, such as F0, or B3.2 for the ",
                      "stage's second backward task");
      }
      if (word->microBatch >= sweep_.microBatches) {
        return refuse("but the micro-batches are 0 to ", sweep_.microBatches - 1);
      }
      // Evaluation follows the table of training.
      if (forwardOnly_ && word->letter != kForward) continue;
      const Names& names = named_[device];
      // A stage that has nothing to differentiate still accepts a plain B and W.
      if (word->letter != kForward && word->number == 1 && names[kBackward].empty()) continue;
      bool isBeyond = word->number > static_cast<int>(names[word->letter].size());
      if (isBeyond && isShared_) continue;
      if (isBeyond || word->number < 1) {
        return refuse("but there is no such task; ", describeTasks(device));
      }
      size_t last = word->letter == kBackward && !listsWeights ? kWeight : word->letter;
      for (size_t letter = word->letter; letter <= last; ++letter) {
        Entry call{names[letter][word->number - 1], word->microBatch};
        if (call.task == kNoTask) continue;
        if (listed_[call]) return refuse("and already as entry ", listed_[call]);
        listed_[call] = static_cast<int>(place) + 1;
        row.push_back(call);
      }
    }
    for (int i = 0; i < sweep_.microBatches; ++i) {
      for (int task : sweep_.tasksOn[device]) {
        if (listed_[{task, i}]) continue;
        return absl::InvalidArgumentError(absl::StrCat("the table's row for stage ", device,
                                                       " lacks ", spell({task, i}), whyNeeded(task),
                                                       "; ", describeTasks(device)));
      }
    }
    return row;
  }

  /// Every stuck device waits for a call that some stuck device has yet to reach.
  std::string describeCycle(const Order& order, const std::vector<size_t>& done) const {
    PerCall<char> finished(sweep_, 0);
    int device = 0;
    for (int d = sweep_.deviceCount() - 1; d >= 0; --d) {
      for (size_t i = 0; i < done[d]; ++i) finished[order[d][i]] = 1;
      if (done[d] < order[d].size()) device = d;
    }
    std::vector<std::string> lines;
    std::vector<int> lineOf(order.size(), -1);
    while (lineOf[device] < 0) {
      lineOf[device] = static_cast<int>(lines.size());
      Entry stuck = order[device][done[device]];
      auto need = std::ranges::find_if(sweep_.tasks[stuck.task].needs, [&](const Task::Need& each) {
        return !finished[{each.task, stuck.microBatch}];
      });
      int next = sweep_.tasks[need->task].device;
      Entry lacking{need->task, stuck.microBatch}, obstacle = order[next][done[next]];
      std::string line = absl::StrCat("  ", spell(stuck), " of stage ", device, " needs ",
                                      spell(lacking), " of stage ", next);
      if (lacking.task != obstacle.task || lacking.microBatch != obstacle.microBatch) {
        absl::StrAppend(&line, ", which comes after ", spell(obstacle), " in its row");
      }
      lines.push_back(line);
      device = next;
    }
    return absl::StrJoin(lines.begin() + lineOf[device], lines.end(), "\n");
  }

 private:
  /// By letter and number. B and W of one number belong together, and either may be kNoTask.
  using Names = std::array<std::vector<int>, 3>;

  size_t letterOfTask(int task) const { return static_cast<size_t>(sweep_.tasks[task].kind); }

  void giveName(int task) {
    Names& names = named_[sweep_.tasks[task].device];
    size_t letter = letterOfTask(task);
    if (letter == kForward) {
      names[kForward].push_back(task);
      numbers_[task] = static_cast<int>(names[kForward].size());
      return;
    }
    int latest = sweep_.lastNeed(task);
    auto owner = std::ranges::find(names[kBackward], latest);
    size_t index = owner - names[kBackward].begin();
    if (letter == kBackward || latest == kNoTask || owner == names[kBackward].end() ||
        names[kWeight][index] != kNoTask) {
      index = names[kBackward].size();
      names[kBackward].push_back(kNoTask);
      names[kWeight].push_back(kNoTask);
    }
    names[letter][index] = task;
    numbers_[task] = static_cast<int>(index) + 1;
  }

  /// In a row with no W, a B stands for its weight gradients too.
  size_t letterInRow(int task) const {
    return std::min(letterOfTask(task),
                    listsWeights_[sweep_.tasks[task].device] ? kWeight : kBackward);
  }

  std::string spell(Entry call) const {
    int number = numbers_[call.task];
    return absl::StrCat(kLetters.substr(letterInRow(call.task), 1), call.microBatch,
                        number > 1 ? absl::StrCat(".", number) : "");
  }

  std::string whyNeeded(int task) const {
    if (letterInRow(task) == kWeight) return ", and a row that has any W entry needs them all";
    if (numbers_[task] == 1) return "";
    return absl::StrCat(", since a micro-batch comes to that stage more than once going ",
                        letterInRow(task) == kForward ? "forward" : "backward");
  }

  std::string describeTasks(int device) const {
    std::string text = "for micro-batch 0, the stage's tasks are:";
    for (int task : sweep_.tasksOn[device]) {
      bool isPartOfBackward = letterInRow(task) != letterOfTask(task) &&
                              named_[device][kBackward][numbers_[task] - 1] != kNoTask;
      if (isPartOfBackward) continue;
      std::vector<std::string> needs;
      for (const Task::Need& need : sweep_.tasks[task].needs) {
        needs.push_back(
            absl::StrCat(spell({need.task, 0}), " of stage ", sweep_.tasks[need.task].device));
      }
      absl::StrAppend(&text, "\n  ", spell({task, 0}), needs.empty() ? "" : ", which needs ",
                      absl::StrJoin(needs, " and "));
    }
    return text;
  }

  const Sweep& sweep_;
  bool isShared_;
  std::vector<bool> listsWeights_;  // By device.
  std::vector<Names> named_;        // By device.
  std::vector<int> numbers_;        // By task, from 1.
  PerCall<int> listed_;             // The place in its row, from 1.
  bool forwardOnly_;
};

}  // namespace

bool mentionsWeights(const std::vector<std::string>& table) {
  return std::ranges::any_of(table, [](const std::string& row) {
    return std::ranges::any_of(wordsOf(row),
                               [](std::string_view word) { return letterOf(word) == kWeight; });
  });
}

absl::StatusOr<Order> readTable(const Sweep& sweep, const std::vector<std::string>& table,
                                bool isShared) {
  if (table.size() < sweep.tasksOn.size() || (table.size() > sweep.tasksOn.size() && !isShared)) {
    return absl::InvalidArgumentError(
        absl::StrCat("the table needs a row for each stage, which is ", sweep.deviceCount(),
                     ", and has ", table.size()));
  }
  TableReader reader(sweep, isShared);
  Order order;
  for (int device = 0; device < sweep.deviceCount(); ++device) {
    absl::StatusOr<Row> row = reader.read(device, table[device]);
    if (!row.ok()) return row.status();
    order.push_back(*std::move(row));
  }
  Playback playback = play(sweep, order);
  if (playback.calls.size() == sweep.tasks.size() * sweep.microBatches) return order;
  return absl::InvalidArgumentError(
      absl::StrCat("the table can never finish, because its entries wait in a cycle:\n",
                   reader.describeCycle(order, playback.done),
                   "\nmove one of these entries after what it needs"));
}

}  // namespace meshwright::pipeline
