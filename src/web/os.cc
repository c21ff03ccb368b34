// core/os.h and its kin in a browser, which has no files, no environment and no page tables.
#include <emscripten/heap.h>
#include <emscripten/threading.h>
#include <malloc.h>
#include <pthread.h>
#include <unistd.h>

#include <cmath>
#include <cstdlib>
#include <limits>

#include "core/os.h"
#include "core/os_cores.h"
#include "core/os_files.h"
#include "core/os_heap.h"
#include "web/heap.h"

#if defined(__wasm__) && !defined(__EMSCRIPTEN_PTHREADS__)
// Without shared memory the linker gives thread-local variables whole addresses, and would add its
// own base to them again. This one is 0.
asm(".globl __tls_base\n.globaltype __tls_base, i32\n__tls_base:");
#endif

size_t sculler::web::heap_bytes() { return mallinfo().uordblks; }

namespace sculler::os {

void* map_pages(size_t bytes) { return std::aligned_alloc(4096, bytes); }
void unmap_pages(void* pages, size_t /*bytes*/) { std::free(pages); }
void discard_pages(void* /*start*/, size_t /*bytes*/) {}
char* open_address() { return nullptr; }
bool map_pages_at(char* /*start*/, size_t /*bytes*/) { return false; }
void* map_code(const void* /*code*/, size_t /*bytes*/) { return nullptr; }

size_t memory_limit() { return emscripten_get_heap_max(); }

// The page sets the number of threads.
int usable_cores() { return 1; }
int current_core() { return -1; }
void leave_core(int /*core*/) {}
int allowed_cores() { return std::numeric_limits<int>::max(); }

#ifdef __EMSCRIPTEN_PTHREADS__

bool start_thread(void* (*body)(void*), void* argument) {
  pthread_t thread{};
  return pthread_create(&thread, nullptr, body, argument) == 0 && pthread_detach(thread) == 0;
}

void sleep_while(const std::atomic<uint32_t>& word, uint32_t value) {
  emscripten_futex_wait(const_cast<std::atomic<uint32_t>*>(&word), value, INFINITY);
}

void wake(const std::atomic<uint32_t>& word) {
  emscripten_futex_wake(const_cast<std::atomic<uint32_t>*>(&word), 1);
}

#else

bool start_thread(void* (* /*body*/)(void*), void* /*argument*/) { return false; }
void sleep_while(const std::atomic<uint32_t>& /*word*/, uint32_t /*value*/) {}
void wake(const std::atomic<uint32_t>& /*word*/) {}

#endif

void yield_thread() {}
void on_fork(void (* /*before*/)(), void (* /*in_parent*/)(), void (* /*in_child*/)()) {}

bool sync_to_disk(const char* /*path*/) { return false; }
const char* map_file(std::FILE* /*file*/, size_t /*bytes*/) { return nullptr; }
void* map_set_bits(size_t /*bytes*/) { return nullptr; }
void unmap_file(const char* /*start*/, size_t /*bytes*/) {}
void release_file_pages(const char* /*start*/, size_t /*bytes*/) {}

const char* environment_text(const char* /*name*/) { return nullptr; }

std::optional<int64_t> environment_number(const char* /*name*/, int64_t /*least*/,
                                          int64_t /*most*/) {
  return std::nullopt;
}

uint64_t random_seed() {
  uint64_t seed = 0;
  getentropy(&seed, sizeof seed);
  return seed >> 1;
}

}  // namespace sculler::os
