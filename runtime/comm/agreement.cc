#include "runtime/comm/agreement.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_split.h"
#include "runtime/comm/stalls.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"

namespace meshwright {
namespace {

constexpr std::string_view kComparing = "comparing the ranks' inputs";
constexpr char kFactSeparator = '\0';

struct Party {
  std::vector<int> ranks;
  std::vector<Fact> facts;

  std::string_view valueOf(const std::string& subject) const {
    const auto fact = std::ranges::find(facts, subject, &Fact::subject);
    return fact == facts.end() ? std::string_view("none") : fact->value;
  }
};

// Those of the processes that said the same, the largest first, and among equals the first's.
std::vector<Party> partiesOf(std::span<const std::string> texts) {
  std::map<std::string_view, std::vector<int>> alike;
  for (int rank = 0; const std::string& text : texts) alike[text].push_back(rank++);
  std::vector<Party> parties;
  for (auto& [text, ranks] : alike) {
    Party& party = parties.emplace_back(std::move(ranks));
    const std::vector<std::string> words = absl::StrSplit(text, kFactSeparator);
    for (size_t index = 0; index + 1 < words.size(); index += 2) {
      party.facts.push_back({words[index], words[index + 1]});
    }
  }
  std::ranges::sort(parties, {}, [](const Party& party) {
    return std::pair(-std::ssize(party.ranks), party.ranks.front());
  });
  return parties;
}

absl::Status compareParties(const Party& most, const Party& odd) {
  for (const Party* party : {&most, &odd}) {
    for (const Fact& fact : party->facts) {
      const std::string_view theirs = odd.valueOf(fact.subject);
      const std::string_view usual = most.valueOf(fact.subject);
      if (theirs == usual) continue;
      return invalidInput(formatRanks(odd.ranks), odd.ranks.size() > 1 ? " differ" : " differs",
                          " from ", formatRanks(most.ranks), " in ", fact.subject, ": ", theirs,
                          " against ", usual, "; give all ranks the same");
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status checkAgreement(ProcessGroup& processes, std::span<const Fact> facts) {
  if (processes.size() == 1) return absl::OkStatus();
  std::string own;
  for (const auto& [subject, value] : facts) {
    own.append(subject).append(1, kFactSeparator).append(value).append(1, kFactSeparator);
  }
  MW_ASSIGN_OR_RETURN(const std::vector<std::string> texts,
                      processes.gather(std::move(own), kComparing));
  const std::vector<Party> parties = partiesOf(texts);
  return processes.agree(
      parties.size() > 1 ? compareParties(parties[0], parties[1]) : absl::OkStatus(), kComparing);
}

}  // namespace meshwright
