// The interface of libmeshwright_mpi.so, the only code that is compiled against an MPI. MPIs differ
// in ABI, so nothing but C's own types passes through it.
#pragma once

extern "C" {

// Raised with every change below. `version` stays the first field.
inline constexpr int kMeshwrightMpiVersion = 1;

// One thread at a time calls these. Each returns null, or the text of an error.
struct MeshwrightMpi {
  int version;
  // Called once, and from the thread that later calls finalize.
  const char* (*initialize)(int* rank, int* size, int* largestTag);
  // Adds 1 to `*pending`. A receive from peer -1 takes the message of any.
  const char* (*post)(int isSend, void* data, int bytes, int peer, int tag, int* pending);
  // Takes 1 from the `*pending` of each message that has finished. Does not block.
  const char* (*progress)();
  // Cancels the receives that are left, and ends MPI unless another library had started it.
  const char* (*finalize)();
};

const MeshwrightMpi* meshwrightMpi();
}
