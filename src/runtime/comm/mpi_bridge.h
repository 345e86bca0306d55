// The few MPI calls that the runtime makes, as a table. Each MPI has its own binary interface, so
// the table is filled by a small library that is built against one and opened only under a
// launcher.
#pragma once

#include <stdint.h>  // NOLINT(modernize-deprecated-headers): this is also C

// NOLINTNEXTLINE(performance-enum-size)
enum MeshloomMpiLane { kMeshloomMpiData, kMeshloomMpiNotices, kMeshloomMpiLanes };

struct MeshloomMpiWorld {
  int process;
  int processes;
  int max_tag;
};

struct MeshloomMpiStatus {
  int ready;  // the rest is set only if this is
  int cancelled;
  int process;
  int tag;
  int bytes;
};

// Each gives null, or a message that lasts until the next call. One thread calls at a time.
struct MeshloomMpi {
  const char* (*open)(struct MeshloomMpiWorld* world);
  const char* (*send)(int lane, int process, int tag, const void* data, int bytes,
                      uint64_t* request);
  const char* (*receive)(int lane, int process, int tag, void* data, int bytes, uint64_t* request);
  const char* (*test)(uint64_t* request, struct MeshloomMpiStatus* status);
  const char* (*cancel)(uint64_t* request);
  // The oldest message that nothing has received, from `process` or, if that is negative, from any.
  const char* (*probe)(int lane, int process, struct MeshloomMpiStatus* status);

  int (*is_open)(void);  // NOLINT(modernize-redundant-void-arg): the program may have closed MPI
  void (*close)(void);   // NOLINT(modernize-redundant-void-arg)
  void (*abort)(int status);
  void (*on_foreign_close)(void (*hook)(void*), void* context);
};
