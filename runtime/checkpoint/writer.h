// Saves a session's state as checkpoints.
#pragma once

#include <atomic>
#include <memory>
#include <set>
#include <string>

#include "absl/status/status.h"
#include "runtime/checkpoint/claim.h"
#include "runtime/checkpoint/save_plan.h"
#include "runtime/session/session.h"

namespace meshwright {

// The folder is created if need be. At every moment it holds the earlier checkpoint or the new one,
// and other files in it are left alone. A failure to write does not harm the session.
//
// Every process makes the same calls, with a folder that they share, and gets the same answers.
class CheckpointWriter {
 public:
  // The folder keeps the last `keep` checkpoints. With 0, each replaces the newest.
  // The first process's `run` is the writer's alone while a save is under way.
  CheckpointWriter(std::string folder, Session& session, int64_t keep = 0,
                   std::shared_ptr<RunInFolder> run = std::make_shared<RunInFolder>());
  // Gives a save that is under way a short while to finish, with no call to another process.
  ~CheckpointWriter();

  // Training does not change these parameters, so their infinities are no sign that it diverged.
  void trust(std::set<std::string> parameters) { trusted_ = std::move(parameters); }
  // A save that takes a while fails as soon as `flag`, which outlives the writer, is set.
  void giveUpWhen(const std::atomic<bool>& flag) { givesUp_ = &flag; }

  // Finishes the previous save, and begins one of the present state. It becomes visible as soon as
  // all ranks have written, with no further call. With `snapshots` the ranks copy their pieces to
  // memory if they have enough, and write them in the background; otherwise only the wait for the
  // disk is left to that.
  absl::Status start(bool snapshots);
  // Whether finish() would return an error that this process has met.
  bool hasFailed() const;
  // Waits for the save that is under way, if any.
  absl::Status finish();
  absl::Status save();

  // What the values of one checkpoint take on the disk.
  uint64_t checkpointBytes() const;

 private:
  struct Save;

  absl::Status capture(Save& save, bool snapshots);
  absl::Status describe(Save& save);
  absl::Status checkInfinities(const Save& save);
  absl::Status awaitWrites(const Save& save);
  absl::Status conclude(Save& save);

  const std::string folder_;
  Session& session_;
  const int64_t keep_;
  const std::shared_ptr<RunInFolder> run_;
  std::set<std::string> trusted_;
  const std::atomic<bool>* givesUp_ = nullptr;
  const SavePlan plan_;
  std::unique_ptr<Save> underWay_;
};

absl::Status saveCheckpoint(const std::string& folder, Session& session, int64_t keep = 0);

}  // namespace meshwright
