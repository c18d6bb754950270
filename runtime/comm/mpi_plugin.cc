#include "runtime/comm/mpi_plugin.h"

#include <mpi.h>

#include <array>
#include <vector>

namespace {

struct Posted {
  int* pending;
  bool isSend;
};

bool ownsMpi = false;  // Or another library has started it, such as mpi4py.
MPI_Comm world = MPI_COMM_NULL;
std::vector<MPI_Request> requests;
std::vector<Posted> posted;  // One for each request.
std::vector<int> finished;
std::vector<MPI_Status> statuses;

const char* errorText(int code) {
  if (code == MPI_SUCCESS) return nullptr;
  static std::array<char, MPI_MAX_ERROR_STRING + 1> text;
  int length = 0;
  return MPI_Error_string(code, text.data(), &length) == MPI_SUCCESS ? text.data()
                                                                     : "unknown error";
}

const char* initialize(int* rank, int* size, int* largestTag) {
  int isStarted = 0;
  int hasEnded = 0;
  MPI_Initialized(&isStarted);
  MPI_Finalized(&hasEnded);
  if (hasEnded != 0) return "this process has already ended it";
  ownsMpi = isStarted == 0;
  int provided = 0;
  if (const int code = ownsMpi ? MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided)
                               : MPI_Query_thread(&provided)) {
    return errorText(code);
  }
  if (ownsMpi && provided < MPI_THREAD_SERIALIZED) {
    return "it was built without MPI_THREAD_SERIALIZED";
  }
  if (!ownsMpi && provided < MPI_THREAD_MULTIPLE) {
    return "another library of this process has started it without MPI_THREAD_MULTIPLE";
  }
  // Its own communicator keeps the tags and the error handler apart from another library's.
  if (const int code = MPI_Comm_dup(MPI_COMM_WORLD, &world)) return errorText(code);
  MPI_Comm_set_errhandler(world, MPI_ERRORS_RETURN);
  MPI_Comm_rank(world, rank);
  MPI_Comm_size(world, size);
  int* bound = nullptr;
  int found = 0;
  MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, static_cast<void*>(&bound), &found);
  constexpr int kLeastBound = 32767;
  *largestTag = found != 0 ? *bound : kLeastBound;
  return nullptr;
}

const char* post(int isSend, void* data, int bytes, int peer, int tag, int* pending) {
  MPI_Request request = MPI_REQUEST_NULL;
  const int code = isSend != 0 ? MPI_Isend(data, bytes, MPI_BYTE, peer, tag, world, &request)
                               : MPI_Irecv(data, bytes, MPI_BYTE, peer < 0 ? MPI_ANY_SOURCE : peer,
                                           tag, world, &request);
  if (code != MPI_SUCCESS) return errorText(code);
  requests.push_back(request);
  posted.push_back({pending, isSend != 0});
  ++*pending;
  return nullptr;
}

const char* progress() {
  finished.resize(requests.size());
  statuses.resize(requests.size());
  int count = 0;
  int code = MPI_Testsome(static_cast<int>(requests.size()), requests.data(), &count,
                          finished.data(), statuses.data());
  for (int index = 0; code == MPI_ERR_IN_STATUS && index < count; ++index) {
    if (statuses[index].MPI_ERROR != MPI_SUCCESS) code = statuses[index].MPI_ERROR;
  }
  if (count <= 0) return errorText(code);
  size_t kept = 0;
  for (size_t index = 0; index < requests.size(); ++index) {
    if (requests[index] == MPI_REQUEST_NULL) {
      --*posted[index].pending;
    } else {
      requests[kept] = requests[index];
      posted[kept++] = posted[index];
    }
  }
  requests.resize(kept);
  posted.resize(kept);
  return errorText(code);
}

const char* finalize() {
  for (size_t index = 0; index < requests.size(); ++index) {
    if (posted[index].isSend) {
      MPI_Request_free(&requests[index]);
    } else {
      // Only the wait makes sure that nothing is written to the buffer any more.
      MPI_Cancel(&requests[index]);
      MPI_Wait(&requests[index], MPI_STATUS_IGNORE);
    }
  }
  requests.clear();
  posted.clear();
  MPI_Comm_free(&world);
  if (!ownsMpi) return nullptr;
  return MPI_Finalize() == MPI_SUCCESS ? nullptr : "MPI_Finalize failed";
}

}  // namespace

const MeshwrightMpi* meshwrightMpi() {
  static constexpr MeshwrightMpi kFunctions = {kMeshwrightMpiVersion, initialize, post, progress,
                                               finalize};
  return &kFunctions;
}
