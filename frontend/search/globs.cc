#include "frontend/search/globs.h"

#include "frontend/plan/plan_file.h"
#include "llvm/ADT/StringExtras.h"

namespace meshwright {
namespace {

constexpr size_t kMostAlternatives = 256;

/// Such a name selects itself, but cannot be part of a glob.
bool hasGlobSigns(StringRef name) { return name.find_first_of("*?[]{},\\") != StringRef::npos; }

/// Replaces each run of digits, or only those that are a whole part of a path.
std::string withNumbersAs(StringRef name, StringRef wildcard, bool onlyParts) {
  std::string pattern;
  while (!name.empty()) {
    const StringRef text = name.take_until(llvm::isDigit);
    const StringRef number = name.drop_front(text.size()).take_while(llvm::isDigit);
    name = name.drop_front(text.size() + number.size());
    pattern += text;
    const bool isPart = (pattern.empty() || pattern.back() == '.') &&
                        (name.empty() || name[0] == '.' || name[0] == ':');
    pattern += !number.empty() && (isPart || !onlyParts) ? wildcard : number;
  }
  return pattern;
}

/// Joins the patterns that differ only in one part of their paths, counted from the end.
void joinAt(std::vector<std::string>& patterns, size_t fromEnd, const llvm::StringSet<>& literal) {
  using Frame = std::pair<std::string, std::string>;
  llvm::MapVector<Frame, SmallVector<std::string>, std::map<Frame, unsigned>> groups;
  for (const std::string& pattern : patterns) {
    SmallVector<StringRef> parts;
    StringRef(pattern).split(parts, '.');
    const StringRef part = fromEnd < parts.size() ? parts[parts.size() - 1 - fromEnd] : "";
    const size_t start = part.empty() ? 0 : part.data() - pattern.data();
    const Frame frame{pattern.substr(0, start), pattern.substr(start + part.size())};
    const bool staysAlone = part.empty() || hasGlobSigns(part) || literal.contains(pattern) ||
                            StringRef(pattern).count('{') > 1 ||
                            groups.lookup(frame).size() >= kMostAlternatives;
    // No frame has a null, so this one is the pattern's own.
    groups[staysAlone ? Frame{pattern, std::string(1, '\0')} : frame].push_back(part.str());
  }
  patterns.clear();
  for (const auto& [frame, parts] : groups) {
    if (StringRef(frame.second).contains('\0')) {
      patterns.push_back(frame.first);
    } else {
      const std::string middle = parts.size() == 1 ? parts[0] : "{" + llvm::join(parts, ",") + "}";
      patterns.push_back(frame.first + middle + frame.second);
    }
  }
}

}  // namespace

SmallVector<std::string> generalizationsOf(const std::string& name) {
  if (hasGlobSigns(name)) return {};
  SetVector<std::string, SmallVector<std::string>, std::set<std::string>> patterns;
  // An exporter numbers the second value of a kind, but not the first.
  const auto [stem, count] = StringRef(name).rsplit('_');
  if (!name.empty() && name.find_first_of(".:") == std::string::npos) {
    patterns.insert((!count.empty() && llvm::all_of(count, llvm::isDigit) ? stem.str() : name) +
                    "*");
  }
  patterns.insert(withNumbersAs(name, "*", /*onlyParts=*/true));
  patterns.insert(withNumbersAs(name, "*", /*onlyParts=*/false));
  for (const StringRef wildcard : {"?", "{?,??}", "{?,??,???}"}) {
    patterns.insert(withNumbersAs(name, wildcard, /*onlyParts=*/true));
  }
  patterns.remove(name);
  return patterns.takeVector();
}

std::vector<std::string> patternsFor(ArrayRef<std::string> wanted, const llvm::StringSet<>& allowed,
                                     ArrayRef<std::string> all) {
  std::vector<std::string> patterns;
  llvm::StringSet<> covered;
  llvm::StringSet<> tried;
  llvm::StringSet<> literal;
  const llvm::StringSet<> needed(llvm::from_range, wanted);
  for (const std::string& name : wanted) {
    if (covered.contains(name)) continue;
    std::vector<std::string> widest{name};
    std::string chosen = name;
    for (const std::string& pattern : generalizationsOf(name)) {
      if (tried.contains(pattern)) continue;
      std::vector<std::string> matches = matchNames(pattern, all);
      if (!llvm::all_of(matches, [&](const std::string& each) { return allowed.contains(each); })) {
        tried.insert(pattern);
        continue;
      }
      std::erase_if(matches, [&](const std::string& each) { return !needed.contains(each); });
      if (matches.size() <= widest.size() || !llvm::is_contained(matches, name)) continue;
      widest = std::move(matches);
      chosen = pattern;
    }
    covered.insert_range(widest);
    if (hasGlobSigns(name)) literal.insert(name);
    patterns.push_back(chosen);
  }
  constexpr size_t kDeepestPart = 8;
  for (const size_t fromEnd : llvm::seq(kDeepestPart)) {
    std::vector<std::string> joined = patterns;
    joinAt(joined, fromEnd, literal);
    // Braces multiply, and a glob may have only so many alternatives.
    if (joined.size() < patterns.size() && llvm::none_of(joined, [&](const std::string& each) {
          return matchNames(each, all).empty();
        })) {
      patterns = std::move(joined);
    }
  }
  return patterns;
}

}  // namespace meshwright
