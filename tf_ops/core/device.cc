#include "tf_ops/core/device.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <vector>

namespace diffops {
namespace {

using Clock = std::chrono::steady_clock;

// Linux sometimes wakes a helper on the caller's core, and leaves both there for milliseconds while
// another core idles. So threads that have not arrived after this long are replaced, once.
constexpr auto kPatience = std::chrono::microseconds(200);

// Work stealing: each thread works forwards through its own range of the tasks, and then backwards
// through the others, so that threads seldom touch neighbouring memory. The caller waits for tasks,
// never for helpers to start, so a full pool cannot deadlock it; a helper that starts late finds
// nothing left to claim.
struct Loop : std::enable_shared_from_this<Loop> {
  struct alignas(128) Range {
    std::atomic<int64_t> left, back;  // How many are unclaimed, and where they end.
    int64_t front;                    // Where they begin. Only the range's own thread uses it.

    // Returns -1 if no task is left.
    int64_t Claim(bool own) {
      if (left.fetch_sub(1, std::memory_order_relaxed) <= 0) return -1;
      return own ? front++ : back.fetch_sub(1, std::memory_order_relaxed) - 1;
    }
  };

  const Cpu& cpu;  // Like `task`, this lives only until the last task has finished.
  const int64_t count;
  const std::function<void(int64_t)>& task;
  const int threads;
  std::vector<Range> ranges;
  std::atomic<int> arrived{0};
  const Clock::time_point start = Clock::now();
  int64_t finished = 0;
  std::exception_ptr error;
  std::mutex mutex;
  std::condition_variable done;

  Loop(const Cpu& cpu, int64_t count, int threads, const std::function<void(int64_t)>& task)
      : cpu(cpu), count(count), task(task), threads(threads), ranges(threads) {
    for (int i = 0; i < threads; ++i) {
      const int64_t front = count * i / threads, back = count * (i + 1) / threads;
      ranges[i].left.store(back - front, std::memory_order_relaxed);
      ranges[i].back.store(back, std::memory_order_relaxed);
      ranges[i].front = front;
    }
  }

  void CallHelpers(int helpers) {
    for (; helpers > 0; --helpers) cpu.schedule([loop = shared_from_this()] { loop->Work(); });
  }

  void Work() {
    const int thread = arrived.fetch_add(1, std::memory_order_relaxed);
    if (thread >= threads) return;
    bool watches = thread == 0;
    int64_t ran = 0;
    for (int offset = 0; offset < threads; ++offset) {
      Range& range = ranges[(thread + offset) % threads];
      for (int64_t i; (i = range.Claim(offset == 0)) >= 0; ++ran) {
        if (watches && Clock::now() - start > kPatience) {
          watches = false;
          CallHelpers(threads - arrived.load(std::memory_order_relaxed));
        }
        Run(i);
      }
    }
    const std::lock_guard lock(mutex);
    if ((finished += ran) == count) done.notify_one();
  }

  void Run(int64_t i) {
    try {
      task(i);
    } catch (...) {
      const std::lock_guard lock(mutex);
      error = std::current_exception();
    }
  }
};

}  // namespace

void Cpu::ParallelFor(int64_t count, const std::function<void(int64_t)>& task) const {
  const int64_t helpers = std::min<int64_t>(threads, count) - 1;
  if (helpers <= 0) {
    for (int64_t i = 0; i < count; ++i) task(i);
    return;
  }
  const auto loop = std::make_shared<Loop>(*this, count, helpers + 1, task);
  loop->CallHelpers(helpers);
  loop->Work();
  std::unique_lock lock(loop->mutex);
  loop->done.wait(lock, [&] { return loop->finished == count; });
  if (loop->error) std::rethrow_exception(loop->error);
}

void Cpu::ParallelRanges(int64_t count, int64_t grain,
                         const std::function<void(int64_t, int64_t)>& task) const {
  grain = std::max<int64_t>(grain, 1);
  ParallelFor(CeilDiv(count, grain),
              [&](int64_t i) { task(i * grain, std::min(count, (i + 1) * grain)); });
}

}  // namespace diffops
