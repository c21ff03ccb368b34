// Every call to the operating system, so that a port replaces one file.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>

namespace sculler::os {

inline constexpr size_t kHugePageBytes = size_t{2} << 20;

// Zeroed pages aligned to a huge page, or null. `bytes` is a multiple of kHugePageBytes.
void* map_pages(size_t bytes);
void unmap_pages(void* pages, size_t bytes);
// The huge pages that lie wholly in the range go back to the system, but stay mapped.
void discard_pages(void* start, size_t bytes);
// A copy of machine code in pages that are never writable and executable at once, for unmap_pages
// to free. Null if the system refuses.
void* map_code(const void* code, size_t bytes);

// Memory and swap, or the cgroup's limit where that is lower.
size_t memory_limit();
// Cores in the affinity mask, capped by the cgroup's quota.
int usable_cores();

// Runs `body(argument)` on a detached thread that receives no signals. False if none can start.
bool start_thread(void* (*body)(void*), void* argument);
void yield_thread();
// Sleeps while `word` holds `value`; may return early.
void sleep_while(const std::atomic<uint32_t>& word, uint32_t value);
void wake(const std::atomic<uint32_t>& word);

void on_fork(void (*before)(), void (*in_parent)(), void (*in_child)());

// Waits until a file's contents, or a folder's entries, are on the disk. False if that fails.
bool sync_to_disk(const char* path);

// Null when the variable is unset or empty.
const char* environment_text(const char* name);
// Raises unless the variable, where set, is a whole number from `least` to `most`.
std::optional<int64_t> environment_number(const char* name, int64_t least, int64_t most);

uint64_t random_seed();

}  // namespace sculler::os
