/* call_overhead ROUNDS PROGRAM: prints the microseconds that a call takes in each round, with the
 * release of its result. PROGRAM doubles an f32[4]. */
#include <meshloom/c_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { kCalls = 10000 };

static const MeshloomValue kNone = {MESHLOOM_NONE, 0, {0}};

static MeshloomValue integer(int64_t number) {
  return (MeshloomValue){MESHLOOM_INT, 0, {.integer = number}};
}

static MeshloomValue bytes(const void* first, int64_t size) {
  return (MeshloomValue){MESHLOOM_STRING, size, {.string = first}};
}

static MeshloomValue text(const char* string) { return bytes(string, (int64_t)strlen(string)); }

static MeshloomValue list_of(const MeshloomValue* item) {
  return (MeshloomValue){MESHLOOM_LIST, 1, {.items = item}};
}

static void require(int holds, const char* otherwise) {
  if (holds) return;
  fprintf(stderr, "call_overhead: %s\n", otherwise ? otherwise : meshloom_last_error());
  exit(1);
}

static MeshloomObject* find(const char* name) {
  MeshloomObject* function = NULL;
  require(meshloom_get_function(name, &function) == MESHLOOM_OK, NULL);
  return function;
}

static MeshloomValue call(MeshloomObject* function, int64_t count, const MeshloomValue* arguments) {
  MeshloomValue result;
  require(meshloom_call(function, arguments, count, &result) == MESHLOOM_OK, NULL);
  return result;
}

static double microseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

int main(int argc, char** argv) {
  require(argc == 3, "expected ROUNDS and PROGRAM");
  const float x[] = {1, 2, 3, 4}, doubled[] = {2, 4, 6, 8};
  const MeshloomValue length = integer(4);
  const MeshloomValue tensor =
      call(find("tensor.from_bytes"), 3,
           (MeshloomValue[]){text("f32"), list_of(&length), bytes(x, sizeof x)});
  const MeshloomValue module =
      call(find("ir.parse"), 2, (MeshloomValue[]){text(argv[2]), text("program")});
  const MeshloomValue executable =
      call(find("codegen.compile"), 4, (MeshloomValue[]){module, text("cpu"), kNone, kNone})
          .as.items[0];
  const MeshloomValue placed =
      call(find("runtime.place"), 3, (MeshloomValue[]){executable, integer(0), tensor});

  MeshloomObject* run = find("runtime.call");
  const MeshloomValue arguments[] = {executable, list_of(&placed)};
  MeshloomValue results = call(run, 2, arguments);
  for (int round = atoi(argv[1]); round > 0; --round) {
    const double start = microseconds();
    for (int i = 0; i < kCalls; ++i) {
      meshloom_release_value(&results);
      results = call(run, 2, arguments);
    }
    printf("%g\n", (microseconds() - start) / kCalls);

    const MeshloomValue gathered = call(find("runtime.gather"), 1, results.as.items);
    const MeshloomValue y = call(find("tensor.to_bytes"), 1, &gathered);
    require(y.size == sizeof x && memcmp(y.as.string, doubled, sizeof x) == 0, "a wrong result");
  }
  return 0;
}
