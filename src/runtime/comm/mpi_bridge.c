#include "mpi_bridge.h"

#include <mpi.h>
#include <string.h>

_Static_assert(sizeof(MPI_Request) <= sizeof(uint64_t), "a request fits its word");

static MPI_Comm lanes[kMeshloomMpiLanes];
static int was_started_by_others;

static const char* explain(int code) {
  static char text[MPI_MAX_ERROR_STRING];
  int length = 0;
  if (code == MPI_SUCCESS) return NULL;
  return MPI_Error_string(code, text, &length) == MPI_SUCCESS ? text : "an unknown error";
}

static int is_open(void) {
  int closed = 0;
  MPI_Finalized(&closed);
  return !closed;
}

static const char* open_world(struct MeshloomMpiWorld* world) {
  if (!is_open()) return "the program has called MPI_Finalize";
  int level = 0;
  MPI_Initialized(&was_started_by_others);
  int code = was_started_by_others ? MPI_Query_thread(&level)
                                   : MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &level);
  if (code != MPI_SUCCESS) return explain(code);
  if (level < MPI_THREAD_SERIALIZED) return "it was started with less than MPI_THREAD_SERIALIZED";
  for (int i = 0; i < kMeshloomMpiLanes; ++i) {
    code = MPI_Comm_dup(MPI_COMM_WORLD, &lanes[i]);
    if (code != MPI_SUCCESS) return explain(code);
    MPI_Comm_set_errhandler(lanes[i], MPI_ERRORS_RETURN);
  }
  int* max_tag = NULL;
  int found = 0;
  MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, &max_tag, &found);
  world->max_tag = found ? *max_tag : 32767;
  MPI_Comm_rank(MPI_COMM_WORLD, &world->process);
  return explain(MPI_Comm_size(MPI_COMM_WORLD, &world->processes));
}

static MPI_Request unpacked(const uint64_t* word) {
  MPI_Request request;
  memcpy(&request, word, sizeof request);
  return request;
}

static const char* send_to(int lane, int process, int tag, const void* data, int bytes,
                           uint64_t* word) {
  MPI_Request request = MPI_REQUEST_NULL;
  const int code = MPI_Isend(data, bytes, MPI_BYTE, process, tag, lanes[lane], &request);
  memcpy(word, &request, sizeof request);
  return explain(code);
}

static const char* receive_from(int lane, int process, int tag, void* data, int bytes,
                                uint64_t* word) {
  MPI_Request request = MPI_REQUEST_NULL;
  const int code = MPI_Irecv(data, bytes, MPI_BYTE, process, tag, lanes[lane], &request);
  memcpy(word, &request, sizeof request);
  return explain(code);
}

static void describe(const MPI_Status* from, struct MeshloomMpiStatus* to) {
  to->process = from->MPI_SOURCE;
  to->tag = from->MPI_TAG;
  MPI_Get_count(from, MPI_BYTE, &to->bytes);
}

static const char* test(uint64_t* word, struct MeshloomMpiStatus* out) {
  MPI_Request request = unpacked(word);
  MPI_Status status;
  const int code = MPI_Test(&request, &out->ready, &status);
  memcpy(word, &request, sizeof request);
  if (code == MPI_SUCCESS && out->ready) {
    MPI_Test_cancelled(&status, &out->cancelled);
    describe(&status, out);
  }
  return explain(code);
}

static const char* cancel(uint64_t* word) {
  MPI_Request request = unpacked(word);
  return explain(MPI_Cancel(&request));
}

static const char* probe(int lane, int process, struct MeshloomMpiStatus* out) {
  MPI_Status status;
  const int source = process < 0 ? MPI_ANY_SOURCE : process;
  const int code = MPI_Iprobe(source, MPI_ANY_TAG, lanes[lane], &out->ready, &status);
  if (code == MPI_SUCCESS && out->ready) describe(&status, out);
  return explain(code);
}

static void close_world(void) {
  if (!was_started_by_others) MPI_Finalize();
}

static void (*close_hook)(void*);

static int run_close_hook(MPI_Comm comm, int key, void* context, void* unused) {
  (void)comm, (void)key, (void)unused;
  close_hook(context);
  return MPI_SUCCESS;
}

// MPI_Finalize begins by deleting the attributes of MPI_COMM_SELF.
static void on_foreign_close(void (*hook)(void*), void* context) {
  if (!was_started_by_others) return;
  close_hook = hook;
  int key = 0;
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, run_close_hook, &key, NULL);
  MPI_Comm_set_attr(MPI_COMM_SELF, key, context);
}

static void abort_world(int status) { MPI_Abort(MPI_COMM_WORLD, status); }

__attribute__((visibility("default"))) const struct MeshloomMpi meshloom_mpi_1 = {
    open_world, send_to, receive_from, test,        cancel,
    probe,      is_open, close_world,  abort_world, on_foreign_close,
};
