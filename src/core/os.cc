#include "core/os.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <random>
#include <string>
#include <vector>

#include "core/os_cores.h"
#include "core/os_files.h"
#include "core/os_heap.h"
#include "core/os_library.h"
#include "core/os_transport.h"
#include "sculler/error.h"

namespace sculler::os {
namespace {

// The numbers that a file starts with. A cgroup file that says "max" gives none.
std::vector<int64_t> read_numbers(const std::string& path) {
  std::ifstream file(path);
  std::vector<int64_t> numbers;
  for (int64_t number = 0; file >> number;) numbers.push_back(number);
  return numbers;
}

// This process's version-2 cgroup and its ancestors, since each may set a limit.
std::vector<std::string> cgroup_folders() {
  const std::string root = "/sys/fs/cgroup";
  std::vector<std::string> folders = {root};
  std::ifstream file("/proc/self/cgroup");
  for (std::string line; std::getline(file, line);) {
    if (!line.starts_with("0::/")) continue;
    for (std::string path = line.substr(3); path.size() > 1; path.resize(path.rfind('/'))) {
      folders.push_back(root + path);
    }
  }
  return folders;
}

}  // namespace

void* map_pages(size_t bytes) {
  void* mapped = mmap(nullptr, bytes + kHugePageBytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  const size_t lead = -reinterpret_cast<uintptr_t>(mapped) % kHugePageBytes;
  char* aligned = static_cast<char*>(mapped) + lead;
  if (lead > 0) munmap(mapped, lead);
  munmap(aligned + bytes, kHugePageBytes - lead);
  madvise(aligned, bytes, MADV_HUGEPAGE);
  return aligned;
}

// The system hands out addresses from near the stack downwards, so it never gets halfway. Reserving
// a range instead would count against a limit on the address space.
char* open_address() {
  if (sizeof(size_t) < 8) return nullptr;
  const auto stack = reinterpret_cast<uintptr_t>(__builtin_frame_address(0));
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<char*>(stack / 2 / kHugePageBytes * kHugePageBytes);
}

bool map_pages_at(char* start, size_t bytes) {
  void* mapped = mmap(start, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == start) madvise(start, bytes, MADV_HUGEPAGE);
  if (mapped != start && mapped != MAP_FAILED) munmap(mapped, bytes);
  return mapped == start;
}

void* map_code(const void* code, size_t bytes) {
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) return nullptr;
  std::memcpy(pages, code, bytes);
  if (mprotect(pages, bytes, PROT_READ | PROT_EXEC) == 0) return pages;
  munmap(pages, bytes);
  return nullptr;
}

void unmap_pages(void* pages, size_t bytes) { munmap(pages, bytes); }

void discard_pages(void* start, size_t bytes) {
  const size_t lead = -reinterpret_cast<uintptr_t>(start) % kHugePageBytes;
  if (bytes < lead + kHugePageBytes) return;
  madvise(static_cast<char*>(start) + lead, (bytes - lead) / kHugePageBytes * kHugePageBytes,
          MADV_DONTNEED);
}

size_t memory_limit() {
  struct sysinfo info{};
  if (sysinfo(&info) != 0) return SIZE_MAX / 2;
  size_t limit = info.totalram * info.mem_unit;
  std::vector<std::string> files = {"/sys/fs/cgroup/memory/memory.limit_in_bytes"};
  for (const std::string& folder : cgroup_folders()) files.push_back(folder + "/memory.max");
  for (const std::string& file : files) {
    for (const int64_t bytes : read_numbers(file)) limit = std::min<size_t>(limit, bytes);
  }
  return limit + info.totalswap * info.mem_unit;
}

int allowed_cores() {
  cpu_set_t mask;
  return sched_getaffinity(0, sizeof mask, &mask) == 0 ? CPU_COUNT(&mask) : get_nprocs();
}

int current_core() { return sched_getcpu(); }

void leave_core(int core) {
  cpu_set_t mask;
  if (sched_getaffinity(0, sizeof mask, &mask) != 0) return;
  cpu_set_t others = mask;
  CPU_CLR(core, &others);
  if (sched_setaffinity(0, sizeof others, &others) == 0) sched_setaffinity(0, sizeof mask, &mask);
}

int usable_cores() {
  int64_t cores = allowed_cores();
  const auto apply = [&](const std::vector<int64_t>& quota_and_period) {
    if (quota_and_period.size() != 2 || quota_and_period[0] <= 0) return;
    cores = std::min(cores, quota_and_period[0] / std::max<int64_t>(quota_and_period[1], 1));
  };
  for (const std::string& folder : cgroup_folders()) apply(read_numbers(folder + "/cpu.max"));
  std::vector<int64_t> version1 = read_numbers("/sys/fs/cgroup/cpu/cpu.cfs_quota_us");
  for (const int64_t period : read_numbers("/sys/fs/cgroup/cpu/cpu.cfs_period_us")) {
    version1.push_back(period);
  }
  apply(version1);
  return static_cast<int>(std::max<int64_t>(cores, 1));
}

bool start_thread(void* (*body)(void*), void* argument) {
  sigset_t asynchronous;
  sigset_t previous;
  sigfillset(&asynchronous);
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGPROF})
    sigdelset(&asynchronous, fault);
  pthread_sigmask(SIG_SETMASK, &asynchronous, &previous);
  pthread_t thread{};
  const bool started = pthread_create(&thread, nullptr, body, argument) == 0;
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  if (started) {
    pthread_setname_np(thread, "sculler-worker");
    pthread_detach(thread);
  }
  return started;
}

void yield_thread() { sched_yield(); }

void sleep_while(const std::atomic<uint32_t>& word, uint32_t value) {
  syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, value, nullptr, nullptr, 0);
}

void wake(const std::atomic<uint32_t>& word) {
  syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, 1, nullptr, nullptr, 0);
}

void on_fork(void (*before)(), void (*in_parent)(), void (*in_child)()) {
  pthread_atfork(before, in_parent, in_child);
}

bool sync_to_disk(const char* path) {
  const int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0) return false;
  const bool is_done = fsync(file) == 0;
  close(file);
  return is_done;
}

const char* map_file(std::FILE* file, size_t bytes) {
  void* pages = mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE, fileno(file), 0);
  return pages == MAP_FAILED ? nullptr : static_cast<const char*>(pages);
}

void* map_set_bits(size_t bytes) {
  constexpr size_t kTileBytes = size_t{32} << 20;
  static const int tile = [] {
    const int file = memfd_create("sculler-blank", MFD_CLOEXEC);
    const std::vector<char> bits(size_t{1} << 16, '\xff');
    for (size_t done = 0; file >= 0 && done < kTileBytes; done += bits.size()) {
      if (write(file, bits.data(), bits.size()) == std::ssize(bits)) continue;
      close(file);
      return -1;
    }
    return file;
  }();
  if (tile < 0) return nullptr;
  void* pages = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pages == MAP_FAILED) return nullptr;
  for (size_t start = 0; start < bytes; start += kTileBytes) {
    if (mmap(static_cast<char*>(pages) + start, std::min(kTileBytes, bytes - start),
             PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, tile,
             0) == MAP_FAILED) {
      munmap(pages, bytes);
      return nullptr;
    }
  }
  return pages;
}

void unmap_file(const char* start, size_t bytes) { munmap(const_cast<char*>(start), bytes); }

void release_file_pages(const char* start, size_t bytes) {
  const size_t lead = reinterpret_cast<uintptr_t>(start) % sysconf(_SC_PAGESIZE);
  madvise(const_cast<char*>(start - lead), lead + bytes, MADV_DONTNEED);
}

const char* environment_text(const char* name) {
  const char* text = std::getenv(name);
  return text != nullptr && *text != '\0' ? text : nullptr;
}

std::optional<int64_t> environment_number(const char* name, int64_t least, int64_t most) {
  const char* set = environment_text(name);
  if (set == nullptr) return std::nullopt;
  const std::string text = set;
  int64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  require(error == std::errc() && *end == '\0' && number >= least && number <= most,
          "the environment variable {} is '{}'; set it to a whole number from {} to {}", name, text,
          least, most);
  return number;
}

uint64_t random_seed() {
  std::random_device device;
  return (uint64_t{device()} << 31) ^ device();
}

void* load_library_globally(const char* path) {
  void* handle = dlopen(path, RTLD_NOW | RTLD_GLOBAL);
  if (handle == nullptr) fail(ErrorKind::kPath, "cannot load the library: {}", dlerror());
  return handle;
}

void* find_symbol(void* library, const char* name) { return dlsym(library, name); }

void sleep_while_for(const std::atomic<uint32_t>& word, uint32_t value, double seconds) {
  const auto whole = static_cast<time_t>(seconds);
  const timespec span = {whole, static_cast<long>((seconds - static_cast<double>(whole)) * 1e9)};
  syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, value, &span, nullptr, 0);
}

void at_exit(void (*handler)(int, void*)) { on_exit(handler, nullptr); }

void exit_at_once(int status) {
  std::fflush(nullptr);
  _exit(status);
}

std::string own_library_folder() {
  Dl_info info = {};
  dladdr(reinterpret_cast<void*>(&own_library_folder), &info);
  const std::string_view path = info.dli_fname != nullptr ? info.dli_fname : "";
  const size_t slash = path.rfind('/');
  return slash == std::string_view::npos ? "." : std::string(path.substr(0, slash));
}

const void* load_library(const char* path) {
  const void* handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) fail(ErrorKind::kPath, "cannot load the library: {}", dlerror());
  return handle;
}

}  // namespace sculler::os
