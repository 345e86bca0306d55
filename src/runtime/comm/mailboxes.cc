// A send leaves a copy in the queue for its pair and channel, and a receive takes it from there.
#include <deque>
#include <map>
#include <vector>

#include "core/error.h"
#include "runtime/comm/threads.h"

namespace meshloom::runtime {
namespace {

struct Letter {
  const Collective* send;
  std::vector<std::byte> data;
};

struct Mailbox {
  std::mutex mutex;
  std::deque<Letter> letters;
  std::atomic<int64_t> count = 0;
  Event changed;
};

class Mailboxes final : public Communicator {
 public:
  explicit Mailboxes(int64_t devices) : has_left_(devices) {}

  std::string_view name() const override { return "threads"; }

  void* link(const Collective& collective, const Extents& pair, int64_t /*rank*/) override {
    return &boxes_[{pair, collective.channel}];
  }

  void start(const Operation& op, Watch& /*watch*/) override {
    if (!op.seat->gives) return;
    Mailbox& box = *static_cast<Mailbox*>(op.seat->link);
    Letter letter{op.collective, {op.input, op.input + op.bytes()}};
    {
      const std::lock_guard lock(box.mutex);
      box.letters.push_back(std::move(letter));
    }
    ++box.count;
    box.changed.notify();
  }

  void wait(const Operation& op, Watch& watch) override {
    if (!op.seat->gets) return;
    Mailbox& box = *static_cast<Mailbox*>(op.seat->link);
    const auto explain = [&] {
      Delay delay = op.waits_for(op.seat->source);
      delay.hopeless = has_left_[op.seat->source];
      return delay;
    };
    watch.await(box.changed, [&] { return box.count > 0; }, explain);
    const Letter letter = take(box);
    if (letter.send->dtype != op.collective->dtype || std::ssize(letter.data) != op.bytes()) {
      fail("rank {} sent another type, in {}", op.seat->source, describe(*letter.send));
    }
    std::ranges::copy(letter.data, op.output);
  }

  void leave(int64_t rank, Watch& /*watch*/) override { has_left_[rank] = true; }

  void end_run() override {
    for (std::atomic<bool>& has_left : has_left_) has_left = false;
    for (const auto& [address, box] : boxes_) {
      if (box.letters.empty()) continue;
      fail("rank {} failed in {}: rank {} has finished without receiving it", address.first[0],
           describe(*box.letters.front().send), address.first[1]);
    }
  }

 private:
  static Letter take(Mailbox& box) {
    const std::lock_guard lock(box.mutex);
    Letter letter = std::move(box.letters.front());
    box.letters.pop_front();
    --box.count;
    return letter;
  }

  std::map<std::pair<Extents, int64_t>, Mailbox> boxes_;
  std::vector<std::atomic<bool>> has_left_;
};

}  // namespace

std::unique_ptr<Communicator> thread_mailboxes(int64_t devices) {
  return std::make_unique<Mailboxes>(devices);
}

}  // namespace meshloom::runtime
