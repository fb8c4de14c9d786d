// Checks that a parallel loop runs each task once, whenever its helpers arrive.
#include <atomic>
#include <cstdio>
#include <mutex>
#include <thread>
#include <vector>

#include "tf_ops/core/device.h"

namespace {

// Helpers either start at once, or wait until the loop is over, as they would in a full pool.
class Pool {
 public:
  explicit Pool(bool full) : full_(full) {}

  ~Pool() {
    for (const auto& helper : waiting_) helper();
    for (std::thread& thread : started_) thread.join();
  }

  void Schedule(std::function<void()> helper) {
    const std::lock_guard lock(mutex_);
    full_ ? void(waiting_.push_back(helper)) : void(started_.emplace_back(helper));
  }

 private:
  const bool full_;
  std::mutex mutex_;
  std::vector<std::function<void()>> waiting_;
  std::vector<std::thread> started_;
};

// Each task is a loop of its own.
bool RunsEachOnce(int threads, int outer, int inner, bool full) {
  std::vector<std::atomic<int>> runs(outer * inner);
  Pool pool(full);
  const diffops::Cpu cpu{nullptr, threads, [&](auto helper) { pool.Schedule(helper); }};
  cpu.ParallelFor(outer, [&](int64_t i) {
    cpu.ParallelFor(inner, [&](int64_t j) {
      std::this_thread::yield();
      ++runs.at(i * inner + j);
    });
  });
  for (const auto& count : runs) {
    if (count != 1) return false;
  }
  return true;
}

}  // namespace

int main() {
  int failures = 0;
  for (const int threads : {1, 2, 3, 16}) {
    for (const int outer : {0, 1, 2, 5, 37}) {
      for (const int inner : {1, 3, 1000}) {
        for (const bool full : {false, true}) {
          if (RunsEachOnce(threads, outer, inner, full)) continue;
          std::printf("Failed: %d threads, %d x %d tasks, full %d\n", threads, outer, inner, full);
          ++failures;
        }
      }
    }
  }
  return failures != 0;
}
