#include "core/allocator.h"

#include <algorithm>
#include <cstdlib>
#include <iterator>
#include <map>
#include <mutex>
#include <set>

#include "core/os.h"
#include "core/os_heap.h"
#include "sculler/error.h"

namespace sculler {
namespace {

constexpr size_t kMebibyte = size_t{1} << 20;
// Below this, malloc's per-thread caches are quicker than any lock.
constexpr size_t kSmallBytes = 4096;
// As in WebAssembly, where addresses are scarce and a phone may refuse those that go unused.
constexpr bool kHas32Bits = sizeof(size_t) == 4;
constexpr size_t kSegmentBytes = (kHas32Bits ? 16 : 64) * kMebibyte;
constexpr size_t kBlocksPerSegment = kHas32Bits ? 4 : 8;

size_t round_up(size_t value, size_t unit) { return (value + unit - 1) / unit * unit; }

// Three extra lines keep equal power-of-two tensors from falling on the same cache sets.
size_t block_bytes(size_t bytes) { return round_up(bytes, kAlignment) + 3 * kAlignment; }

// malloc's own pointer is kept just before the aligned block; aligned_alloc is several times
// slower.
void* allocate_small(size_t bytes) {
  char* raw = static_cast<char*>(std::malloc(bytes + kAlignment));
  if (raw == nullptr) fail(ErrorKind::kMemory, "out of memory while allocating {} bytes", bytes);
  char* aligned = raw + kAlignment - reinterpret_cast<uintptr_t>(raw) % kAlignment;
  reinterpret_cast<void**>(aligned)[-1] = raw;
  return aligned;
}

// Workers all take their scratch memory at the start of a kernel. One that slept on the lock would
// wake long after it was free, and hold up the others.
class SpinningMutex {
 public:
  void lock() {
    constexpr int kAttempts = 4096;
    for (int attempt = 0; attempt < kAttempts; ++attempt) {
      if (mutex_.try_lock()) return;
    }
    mutex_.lock();
  }
  void unlock() { mutex_.unlock(); }

 private:
  std::mutex mutex_;
};

// Best fit with coalescing, in huge pages. Freed neighbours merge, so memory serves any later size
// and changing shapes cannot grow the process, as per-size free lists would. The pages form one
// heap that grows at its end or, where the system cannot do that, separate segments.
class HostAllocator final : public Allocator {
 public:
  void* allocate(size_t bytes) override {
    if (bytes < kSmallBytes) return allocate_small(bytes);
    const std::scoped_lock lock(mutex_);
    if (bytes > memory_limit_ - std::min(stats_.live_bytes, memory_limit_)) refuse(bytes);
    const size_t size = block_bytes(bytes);
    auto fit = free_by_size_.lower_bound({size, nullptr});
    // The heap's end comes last, since only the gap there can grow to fit any request.
    if (fit != free_by_size_.end() && fit->second + fit->first == heap_end_ &&
        std::next(fit) != free_by_size_.end())
      ++fit;
    if (fit == free_by_size_.end()) {
      if (!grow_heap(size)) add_segment(size);
      fit = free_by_size_.lower_bound({size, nullptr});
    }
    const auto [available, start] = *fit;
    if (is_segment(start, available)) idle_bytes_ -= available;
    unlist(start, available);
    if (available > size) list(start + size, available - size);
    stats_.live_bytes += size;
    stats_.peak_bytes = std::max(stats_.peak_bytes, stats_.live_bytes);
    return start;
  }

  void deallocate(void* data, size_t bytes) noexcept override {
    if (bytes < kSmallBytes) return std::free(static_cast<void**>(data)[-1]);
    const std::scoped_lock lock(mutex_);
    char* start = static_cast<char*>(data);
    size_t size = block_bytes(bytes);
    stats_.live_bytes -= size;
    const size_t freed = size;
    size_t largest_neighbour = 0;
    const auto after = free_by_address_.find(start + size);
    if (after != free_by_address_.end() && !segments_.contains(after->first)) {
      largest_neighbour = after->second;
      size += after->second;
      unlist(after->first, after->second);
    }
    const auto next = free_by_address_.lower_bound(start);
    if (next != free_by_address_.begin() && !segments_.contains(start)) {
      const auto [before, before_size] = *std::prev(next);
      if (before + before_size == start) {
        unlist(before, before_size);
        start = before;
        size += before_size;
        largest_neighbour = std::max(largest_neighbour, before_size);
      }
    }
    if (is_segment(start, size)) {
      if (idle_bytes_ + size > cache_limit_) return remove_segment(start, size);
      idle_bytes_ += size;
    }
    list(start, size);
    if (size <= cache_limit_ || start < heap_start_ || start >= heap_end_) return;
    if (start + size == heap_end_) return shrink_heap(cache_limit_);
    // A neighbour that was over the limit has given its pages back already.
    largest_neighbour > cache_limit_ ? os::discard_pages(data, freed)
                                     : os::discard_pages(start, size);
  }

  void release_cache() override {
    const std::scoped_lock lock(mutex_);
    release_idle_segments();
    shrink_heap(0);
    discard_free_pages();
  }

  MemoryStats stats() override {
    const std::scoped_lock lock(mutex_);
    return stats_;
  }

  SpinningMutex& mutex() { return mutex_; }

 private:
  void list(char* start, size_t size) {
    free_by_address_.emplace(start, size);
    free_by_size_.emplace(size, start);
  }

  void unlist(char* start, size_t size) {
    free_by_size_.erase({size, start});
    free_by_address_.erase(start);
  }

  bool is_segment(char* start, size_t size) const {
    if (size < kSegmentBytes) return false;
    const auto segment = segments_.find(start);
    return segment != segments_.end() && segment->second == size;
  }

  size_t free_at_heap_end() const {
    const auto next = free_by_address_.lower_bound(heap_end_);
    if (next == free_by_address_.begin()) return 0;
    const auto [start, size] = *std::prev(next);
    return start + size == heap_end_ ? size : 0;
  }

  // Makes room for a block at the heap's end, if the system allows.
  bool grow_heap(size_t least) {
    const size_t spare = free_at_heap_end(), added = round_up(least - spare, os::kHugePageBytes);
    if (heap_end_ == nullptr || !os::map_pages_at(heap_end_, added)) return false;
    if (spare > 0) unlist(heap_end_ - spare, spare);
    if (added > kSegmentBytes) discard_free_pages();
    list(heap_end_ - spare, spare + added);
    heap_end_ += added;
    stats_.reserved_bytes += added;
    return true;
  }

  // Leaves at most `kept` free bytes at the end, or the rest of a page that is in use.
  void shrink_heap(size_t kept) {
    const size_t spare = free_at_heap_end();
    if (spare <= kept) return;
    const size_t removed = std::min(round_up(spare - kept, os::kHugePageBytes),
                                    spare / os::kHugePageBytes * os::kHugePageBytes);
    if (removed == 0) return;
    unlist(heap_end_ - spare, spare);
    if (spare > removed) list(heap_end_ - spare, spare - removed);
    heap_end_ -= removed;
    os::unmap_pages(heap_end_, removed);
    stats_.reserved_bytes -= removed;
  }

  // The idle segments were all too small for this request, so they go before the process grows.
  void add_segment(size_t least) {
    release_idle_segments();
    if (least > kSegmentBytes) discard_free_pages();
    // With room for only one such block, any small one that moved in would call for another
    // segment.
    const size_t roomy = std::max(std::min(kBlocksPerSegment * least, cache_limit_), kSegmentBytes);
    const size_t size = round_up(least > kSegmentBytes ? least : roomy, os::kHugePageBytes);
    char* start = static_cast<char*>(os::map_pages(size));
    if (start == nullptr) refuse(least);
    segments_.emplace(start, size);
    list(start, size);
    idle_bytes_ += size;
    stats_.reserved_bytes += size;
  }

  // A block larger than a segment, such as a graph's arena, rarely fits the gaps between others.
  void discard_free_pages() {
    for (auto block = free_by_size_.lower_bound({os::kHugePageBytes, nullptr});
         block != free_by_size_.end(); ++block)
      os::discard_pages(block->second, block->first);
  }

  void remove_segment(char* start, size_t size) {
    segments_.erase(start);
    os::unmap_pages(start, size);
    stats_.reserved_bytes -= size;
  }

  void release_idle_segments() {
    for (auto block = free_by_size_.lower_bound({kSegmentBytes, nullptr});
         block != free_by_size_.end();) {
      const auto [size, start] = *block++;
      if (!is_segment(start, size)) continue;
      unlist(start, size);
      remove_segment(start, size);
    }
    idle_bytes_ = 0;
  }

  [[noreturn]] void refuse(size_t bytes) const {
    fail(ErrorKind::kMemory,
         "cannot allocate {} MiB: tensors hold {} MiB of this machine's {} MiB; "
         "use a smaller shape or batch",
         bytes / kMebibyte, stats_.live_bytes / kMebibyte, memory_limit_ / kMebibyte);
  }

  size_t default_cache_limit() const {
    const auto chosen = os::environment_number("SCULLER_CACHE_LIMIT_MB", 0, int64_t{1} << 30);
    return chosen ? *chosen * kMebibyte : memory_limit_ / 4;
  }

  SpinningMutex mutex_;
  char* const heap_start_ = os::open_address();
  char* heap_end_ = heap_start_;
  std::map<char*, size_t> segments_;
  std::map<char*, size_t> free_by_address_;
  std::set<std::pair<size_t, char*>> free_by_size_;
  MemoryStats stats_;
  size_t idle_bytes_ = 0;  // in segments with nothing live
  size_t memory_limit_ = os::memory_limit();
  size_t cache_limit_ = default_cache_limit();
};

}  // namespace

Allocator& host_allocator() {
  // Never destroyed, because tensors in static objects may be freed after it would be.
  static HostAllocator* const allocator = [] {
    auto* made = new HostAllocator;
    const auto unlock = [] { allocator->mutex().unlock(); };
    os::on_fork([] { allocator->mutex().lock(); }, unlock, unlock);
    return made;
  }();
  return *allocator;
}

size_t checked_bytes(int64_t count, size_t item_bytes) {
  ptrdiff_t bytes = 0;
  if (count < 0 || __builtin_mul_overflow(count, item_bytes, &bytes)) {
    if constexpr (kHas32Bits) {
      fail(ErrorKind::kMemory, "cannot allocate {} elements of {} bytes: {}", count, item_bytes,
           "with 32-bit addresses, a tensor must be under 2 GiB");
    }
    fail(ErrorKind::kMemory, "cannot allocate {} elements of {} bytes", count, item_bytes);
  }
  return bytes;
}

}  // namespace sculler
