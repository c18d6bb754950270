// What dist-compile's command line asks for.
#pragma once

#include <string>

#include "absl/status/status.h"

namespace meshwright {

struct Request {
  std::string model;
  std::string plan;
  std::string output;
  std::string target;
  std::string report;
  std::string kernels;
  std::string explain;
  bool listPasses = false;
  bool timePasses = false;
  std::string cluster;
  std::string timeline;
  bool showCluster = false;
  bool calibrate = false;
  std::string cpu;
  std::string dumps;
  std::string trace;
  bool noSource = false;
  bool oneRank = false;
  std::string expose;
};

Request parseRequest(int argc, char** argv);

/// Fails if the options do not go together, or if a file could not be written. Nothing has been
/// read by then.
absl::Status checkRequest(const Request& request);

bool isOnlyAboutCluster(const Request& request);
bool wantsPage(const Request& request);
bool wantsVariant(const Request& request);

}  // namespace meshwright
