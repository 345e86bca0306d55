/* Compiles a matmul for two devices and runs it, with no Python.
 *
 *   cmake -S examples/c_program -B out -Dmeshloom_DIR="$(meshloom cmake-dir)"
 *   cmake --build out && out/run_module
 */
#include <meshloom/c_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char kProgram[] =
    "mesh @m = [model=2]\n"
    "func @main(%x: f32[n, 4] on @m[_, model], %w: f32[4, 2]) {\n"
    "  %y = matmul(%x, %w)\n"
    "  return %y\n"
    "}\n";

/* These values borrow what they point to, and need no release. */

static const MeshloomValue kNone = {MESHLOOM_NONE, 0, {0}};

static MeshloomValue integer(int64_t number) {
  return (MeshloomValue){MESHLOOM_INT, 0, {.integer = number}};
}

static MeshloomValue bytes(const void* first, int64_t size) {
  return (MeshloomValue){MESHLOOM_STRING, size, {.string = first}};
}

static MeshloomValue text(const char* string) { return bytes(string, (int64_t)strlen(string)); }

static MeshloomValue list(const MeshloomValue* items, int64_t size) {
  return (MeshloomValue){MESHLOOM_LIST, size, {.items = items}};
}

/* Calls a function of the registry, or exits. The result is the caller's to release. */
static MeshloomValue call(const char* name, int64_t count, const MeshloomValue* arguments) {
  MeshloomObject* function = NULL;
  MeshloomValue result;
  if (meshloom_get_function(name, &function) != MESHLOOM_OK ||
      meshloom_call(function, arguments, count, &result) != MESHLOOM_OK) {
    fprintf(stderr, "%s\n", meshloom_last_error());
    exit(1);
  }
  meshloom_release(function);
  return result;
}

static MeshloomValue matrix(int64_t rows, int64_t columns, const float* elements) {
  const MeshloomValue shape[] = {integer(rows), integer(columns)};
  const MeshloomValue data = bytes(elements, rows * columns * (int64_t)sizeof(float));
  return call("tensor.from_bytes", 3, (MeshloomValue[]){text("f32"), list(shape, 2), data});
}

int main(void) {
  MeshloomValue module = call("ir.parse", 2, (MeshloomValue[]){text(kProgram), text("matmul")});
  MeshloomValue compiled =
      call("codegen.compile", 4, (MeshloomValue[]){module, text("cpu"), kNone, kNone});
  const MeshloomValue executable = compiled.as.items[0];

  const float x[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};
  const float w[] = {0, 1, 2, 3, 4, 5, 6, 7};
  MeshloomValue inputs[] = {matrix(3, 4, x), matrix(4, 2, w)};
  MeshloomValue results = call("runtime.call", 2, (MeshloomValue[]){executable, list(inputs, 2)});
  MeshloomValue gathered = call("runtime.gather", 1, &results.as.items[0]);
  MeshloomValue elements = call("tensor.to_bytes", 1, &gathered);

  float y[3][2];
  memcpy(y, elements.as.string, sizeof y);
  for (int row = 0; row < 3; ++row) printf("%g %g\n", y[row][0], y[row][1]);

  MeshloomValue* owned[] = {&elements,  &gathered, &results, &inputs[0],
                            &inputs[1], &compiled, &module};
  for (size_t i = 0; i < sizeof owned / sizeof *owned; ++i) meshloom_release_value(owned[i]);
  return 0;
}
