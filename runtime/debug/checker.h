// Takes each step twice from the same state: with a session's program, and on one rank.
#pragma once

#include <optional>
#include <string>

#include "runtime/debug/comparison.h"
#include "runtime/debug/variant.h"

namespace meshwright {

// Every process makes the same calls, and gets the same answers. The first runs the one rank.
class Checker {
 public:
  // `slack` multiplies the tolerances.
  Checker(Session& session, VariantSource source, double slack)
      : session_(session), source_(std::move(source)), slack_(slack) {}

  // Compiles and loads the program for one rank.
  absl::Status prepare();
  // Fails if the two differ, and then names the first value that does.
  absl::Status step(StepKind kind, const Dataset& data, StepObserver observer);
  // What has been found to agree, for the first process.
  std::string summary() const;

 private:
  absl::Status loadReference();
  absl::StatusOr<StepResults> repeat(Variant& variant, StepKind kind) const;
  absl::Status compareWithReference(StepKind kind, const StepResults& found,
                                    const TensorSet& after);
  absl::StatusOr<std::string> findFirst(StepKind kind, Exposure exposure) const;
  std::string locate(StepKind kind) const;

  Session& session_;
  const VariantSource source_;
  const double slack_;
  std::optional<Variant> reference_;
  Tolerance tolerance_;
  bool hasLocalMap_ = false;
  TensorSet before_;  // The state before the present step, and likewise the progress.
  Progress progress_;
  int64_t steps_ = 0;
};

}  // namespace meshwright
