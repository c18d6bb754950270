#include "frontend/paddle/origins.h"

#include "dialects/limits.h"
#include "frontend/import/imported_model.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/ADT/StringSet.h"

namespace meshwright::paddle_import {
namespace {

/// The outermost layers of `path`. Each gets a path of its own, so all would take its square.
StringRef outerLayers(StringRef path, char separator) {
  size_t end = 0;
  for (int64_t depth = 0; depth < limits::kDeepestNesting && end != StringRef::npos; ++depth) {
    end = path.find(separator, end + 1);
  }
  return path.take_front(end);
}

/// "Linear_2", the third call of a Linear in its parent, is a "Linear".
StringRef withoutCount(StringRef name) {
  const auto [stem, count] = name.rsplit('_');
  return !count.empty() && llvm::all_of(count, llvm::isDigit) ? stem : name;
}

/// "batch_norm2d_0.w_0" belongs to a "BatchNorm2D".
std::string classOfOwner(StringRef parameter) {
  std::string name = llvm::convertToCamelFromSnakeCase(withoutCount(parameter.split('.').first),
                                                       /*capitalizeFirst=*/true);
  if (name.size() > 1 && name.back() == 'd' && llvm::isDigit(name[name.size() - 2])) {
    name.back() = 'D';
  }
  return name;
}

/// Pipelines are cut between numbered layers. So the members of a Sequential get their positions,
/// and blocks that repeat get their counts: "Sequential.3", "Encoder.Block.1". The counts
/// are made anew, since the file's go on from whatever its process had saved before.
class CallPaths {
 public:
  explicit CallPaths(const SavedModel& model) {
    for (const SavedOp& op : model.ops) {
      for (StringRef call = outerLayers(op.calls, '/').rtrim('/'); call.contains('/');) {
        call = call.rsplit('/').first;
        blocks_[withoutCount(call)].insert(call);
      }
    }
  }

  Origin originOf(StringRef calls) {
    Origin origin;
    SmallVector<StringRef> names;
    calls.split(names, '/', /*MaxSplit=*/-1, /*KeepEmpty=*/false);
    for (const StringRef name : names) {
      const StringRef call = calls.take_front(name.end() - calls.begin());
      std::string& path = paths_[call];
      if (path.empty()) path = newPath(origin, call, name);
      origin.scopes.push_back(path);
      origin.classes.push_back(withoutCount(name).str());
    }
    return origin;
  }

 private:
  std::string newPath(const Origin& parent, StringRef call, StringRef name) {
    std::string path = parent.scopes.empty() ? "" : parent.scopes.back() + ".";
    if (parent.classes.empty() || parent.classes.back() != "Sequential") {
      const StringRef kind = withoutCount(name);
      path += kind;
      if (kind == "Sequential" || blocks_[withoutCount(call)].size() < 2) {
        const int count = counts_[path]++;
        return count == 0 ? path : path + "_" + std::to_string(count);
      }
      path += ".";
    }
    return path + std::to_string(counts_[path]++);
  }

  llvm::StringMap<llvm::StringSet<>> blocks_;  // The calls with others inside, by kind.
  llvm::StringMap<std::string> paths_;
  llvm::StringMap<int> counts_;
};

Origin originOfReader(const SavedModel& model, const SavedOp& op) {
  for (const Slot& slot : op.operands) {
    for (const VariableId id : slot.variables) {
      const auto stored = model.stored.find(model.variables[id].name);
      if (stored == model.stored.end()) continue;
      Origin origin;
      const StringRef path = outerLayers(stored->second.structuredName, '.');
      for (size_t dot = 0; (dot = path.find('.', dot + 1)) != StringRef::npos;) {
        origin.scopes.push_back(path.take_front(dot).str());
      }
      if (origin.scopes.empty()) continue;
      origin.classes.resize(origin.scopes.size());
      if (stored->second.role != StoredTensor::Role::Buffer) {
        origin.classes.back() = classOfOwner(stored->first);
      }
      return origin;
    }
  }
  return {};
}

}  // namespace

std::string Origin::describe(const SavedOp& op) const {
  return llvm::formatv("op {0} ({1})", op.position, op.type).str() +
         (scopes.empty() ? "" : " in " + scopes.back());
}

Location Origin::location(MLIRContext* context, StringRef name) const {
  return nodeLocation(UnknownLoc::get(context), name, scopes, classes);
}

std::vector<Origin> findOrigins(const SavedModel& model) {
  CallPaths paths(model);
  std::vector<Origin> origins;
  origins.reserve(model.ops.size());
  for (const SavedOp& op : model.ops) {
    origins.push_back(model.isProtobuf ? originOfReader(model, op)
                                       : paths.originOf(outerLayers(op.calls, '/')));
  }
  return origins;
}

}  // namespace meshwright::paddle_import
