// Groups the uses of something into visits, between which it is better made anew than kept.
#pragma once

#include <deque>
#include <map>

#include "passes/pipeline/moments.h"

namespace meshwright {

struct Visit {
  int64_t number = 0;
  /// Its task's micro-batches, as `dist.again` takes them.
  int64_t first = 0;
  int64_t count = 0;
  IRMapping copies;

  /// Before `user`: `value`, such that what is computed from it in this visit stays apart.
  Value again(Value value, Operation* user);
  /// Before `user`: a copy of the op that makes `value`, on these operands.
  Value copy(Value value, ValueRange operands, Operation* user);
};

class Visits {
 public:
  /// A visit ends with its task, or once `patience` other subjects have been visited since.
  Visits(Block& body, size_t patience);

  /// Ask in the order of the users, which were in the body from the start. Visits of different
  /// `lane`s have nothing to do with each other.
  Visit& of(const void* subject, Operation* user, const void* lane);

  /// Each task's visits of one lane, in order.
  SmallVector<ArrayRef<Visit*>> sequences() const;
  const OpMoments& moments() const { return moments_; }

 private:
  struct Task {
    SmallVector<std::pair<const void*, Visit*>> recent;  // The latest is last.
    SmallVector<Visit*> all;
  };

  OpMoments moments_;
  size_t patience_;
  int64_t next_ = 0;
  std::deque<Visit> visits_;
  std::map<std::tuple<Moment, int64_t, int64_t, const void*>, Task> tasks_;
};

}  // namespace meshwright
