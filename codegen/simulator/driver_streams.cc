// The simulated driver's streams and events.
#include <algorithm>
#include <vector>

#include "codegen/simulator/context.h"

namespace meshloom::simulator {
namespace {

template <typename Handle>
auto find(std::list<Handle>& handles, const void* pointer, const char* what) {
  const auto found = std::ranges::find_if(handles, [&](Handle& it) { return &it == pointer; });
  if (found == handles.end())
    reject(Status::InvalidHandle, "there is no such {} on this GPU", what);
  return found;
}

// Stricter than a GPU, which would let the two streams race.
const char* refusal(StreamAbi* abi) {
  const auto& handle = *static_cast<StreamHandle*>(abi);
  const char* reason = "the thread is not in the context of the stream's GPU";
  in_current_context([&](const Context& context) {
    if (&context != handle.context) return;
    reason = handle.awaited == context.default_work
                 ? nullptr
                 : "the stream has not waited for the work on the default stream";
  });
  return reason;
}

void enqueue(StreamAbi* abi, void (*work)(void*), void* data) {
  static_cast<StreamHandle*>(abi)->stream->enqueue([=] { work(data); });
}

void* locate(StreamAbi* abi, const void* address, size_t bytes) {
  Context& context = *static_cast<StreamHandle*>(abi)->context;
  void* found = nullptr;
  guarded([&] {
    const std::lock_guard lock(context.mutex);
    found = context.gpu.locate(reinterpret_cast<Gpu::Address>(address), bytes);
  });
  return found;
}

// The streams' work takes the context's lock, so nothing here waits for it under that lock.
Driver::Status synchronize() {
  std::vector<std::shared_ptr<Stream>> streams;
  const Driver::Status status = in_current_context([&](const Context& context) {
    for (const StreamHandle& handle : context.streams) streams.push_back(handle.stream);
  });
  if (status != Driver::kSuccess) return status;
  return guarded([&] { std::ranges::for_each(streams, &Stream::synchronize); });
}

Driver::Status destroy_stream(Driver::Stream stream) {
  std::list<StreamHandle> doomed;
  return in_current_context([&](Context& context) {
    doomed.splice(doomed.end(), context.streams, find(context.streams, stream, "stream"));
  });
}

void add_event_functions(Driver& driver) {
  driver.create_event = [](Driver::Event* event, unsigned /*flags*/) {
    return in_current_context([&](Context& context) { *event = &context.events.emplace_back(); });
  };
  driver.destroy_event = [](Driver::Event event) {
    return in_current_context(
        [&](Context& context) { context.events.erase(find(context.events, event, "event")); });
  };
  driver.record_event = [](Driver::Event event, Driver::Stream stream) {
    return in_current_context([&](Context& context) {
      EventHandle& record = *find(context.events, event, "event");
      record.stream = stream == nullptr ? nullptr : find(context.streams, stream, "stream")->stream;
      record.position = stream == nullptr ? context.default_work : record.stream->position();
    });
  };
  driver.wait_for_event = [](Driver::Stream stream, Driver::Event event, unsigned /*flags*/) {
    return in_current_context([&](Context& context) {
      const EventHandle& record = *find(context.events, event, "event");
      if (record.stream) reject(Status::InvalidValue, "only the default stream can be waited for");
      find(context.streams, stream, "stream")->awaited = record.position;
    });
  };
  driver.query_event = [](Driver::Event event) {
    bool is_ready = true;
    const Driver::Status status = in_current_context([&](Context& context) {
      const EventHandle& record = *find(context.events, event, "event");
      is_ready = !record.stream || record.stream->has_reached(record.position);
    });
    return is_ready ? status : Driver::kNotReady;
  };
}

}  // namespace

void add_stream_functions(Driver& driver) {
  driver.create_stream = [](Driver::Stream* stream, unsigned flags) {
    return in_current_context([&](Context& context) {
      if (flags != Driver::kNonBlockingStream) {
        reject(Status::InvalidValue, "only non-blocking streams are simulated");
      }
      *stream = &context.streams.emplace_back(StreamHandle{
          {context.ordinal, refusal, enqueue, locate}, &context, std::make_shared<Stream>(), 0});
    });
  };
  driver.destroy_stream = destroy_stream;
  driver.synchronize = synchronize;
  add_event_functions(driver);
}

}  // namespace meshloom::simulator
