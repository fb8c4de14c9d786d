#include "tf_ops/core/device.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <vector>

namespace diffops {
namespace {

// Each thread starts on its own stretch of the tasks, so that threads seldom touch neighbouring
// memory, and then helps with the others. The caller waits for tasks, never for helpers to start,
// so a full pool cannot deadlock it; a helper that starts late finds nothing left to claim.
struct Loop {
  struct alignas(128) Stretch {
    std::atomic<int64_t> next;
    int64_t end;
  };

  const int64_t count;
  const std::function<void(int64_t)>& task;
  std::vector<Stretch> stretches;
  int64_t finished = 0;
  std::exception_ptr error;
  std::mutex mutex;
  std::condition_variable done;

  Loop(int64_t count, int threads, const std::function<void(int64_t)>& task)
      : count(count), task(task), stretches(threads) {
    for (int i = 0; i < threads; ++i) {
      stretches[i].next.store(count * i / threads, std::memory_order_relaxed);
      stretches[i].end = count * (i + 1) / threads;
    }
  }

  void Work(int thread) {
    int64_t ran = 0;
    for (size_t turn = 0; turn < stretches.size(); ++turn) {
      auto& [next, end] = stretches[(thread + turn) % stretches.size()];
      for (int64_t i; (i = next.fetch_add(1, std::memory_order_relaxed)) < end; ++ran) Run(i);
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
  const auto loop = std::make_shared<Loop>(count, helpers + 1, task);
  for (int i = 1; i <= helpers; ++i) schedule([loop, i] { loop->Work(i); });
  loop->Work(0);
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
