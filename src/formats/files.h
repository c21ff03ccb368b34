// Reading untrusted files, and saving several so that a failure loses none. Errors are kPath or
// kFormat.
#pragma once

#include <cstdint>
#include <cstdio>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/function_ref.h"
#include "sculler/error.h"

namespace sculler::formats {

// Bytes read in order, from a file or from memory. Its size is known, so that a count in it can be
// checked before anything is allocated.
class Source {
 public:
  static Source open(const std::string& path);
  explicit Source(std::string_view bytes) : memory_(bytes), size_(bytes.size()) {}

  uint64_t size() const { return size_; }
  uint64_t remaining() const { return size_ - position_; }
  // Enough of the first bytes to tell what it is (foreign_files.h).
  std::string_view start() const;

  // Each raises kFormat, without the file's name, if too few bytes remain.
  void need(uint64_t count) const;
  void read(void* target, uint64_t count);
  std::string read(uint64_t count);
  // All of an open file, mapped until the last copy of the result ends. Null if the system refuses.
  std::shared_ptr<const void> map() const;

 private:
  struct Close {
    void operator()(std::FILE* file) const;
  };

  std::string_view memory_;
  std::unique_ptr<std::FILE, Close> file_;
  std::string file_start_;
  uint64_t size_;
  uint64_t position_ = 0;
};

// If `owner` came from Source::map, `part` of it takes no memory until it is read again.
void release_pages(const std::shared_ptr<const void>& owner, std::string_view part);

// What `body` returns. An error that it raises gets `place`, such as a file's name, put before it.
template <class Body>
decltype(auto) naming(std::string_view place, const Body& body) {
  try {
    return body();
  } catch (Error& error) {
    error.add_context(place);
    throw;
  }
}

// False too where the system cannot tell.
bool is_file(const std::string& path);
bool is_folder(const std::string& path);
bool is_same_file(const std::string& a, const std::string& b);
// Raises if the system would take the path for another, or for none.
void check_path(const std::string& path);

using Sink = FunctionRef<void(std::string_view)>;

struct FileToSave {
  std::string path;
  std::function<void(Sink)> write;

  // The bytes must outlive the result.
  static FileToSave of(std::string path, std::string_view bytes);
};

// Replaces all the files, durably, or raises and leaves all as they were. It creates folders,
// follows symbolic links and keeps permissions.
void save_files(const std::vector<FileToSave>& files);

}  // namespace sculler::formats
