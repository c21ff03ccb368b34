// Errors, and the message formatting behind them.
#pragma once

#include <cstdint>
#include <exception>
#include <initializer_list>
#include <string>
#include <string_view>
#include <type_traits>

#include "sculler/small_vector.h"

namespace sculler {

// Each kind becomes the Python exception that Paddle raises for it.
enum class ErrorKind : uint8_t {
  kValue,       // a wrong shape or argument
  kDType,       // an element type that the op does not take
  kOutOfRange,  // an axis or an index
  kMemory,
  kRuntime,
  kNotImplemented,
  kCapture,  // right in eager mode, but no graph can express it
  kPath,     // a file is missing, or cannot be read or written
  kFormat,   // a file is damaged or foreign, or does not fit another
};

class Error : public std::exception {
 public:
  Error(ErrorKind kind, std::string message);
  ErrorKind kind() const { return kind_; }
  const char* what() const noexcept override { return message_.c_str(); }
  // Puts "place: " before the message. The dispatcher names the op this way, so rules need not.
  void add_context(std::string_view place);
  // The same for the user's "file:line". Only the first, which is the innermost, is kept.
  void add_source_line(std::string_view line);

 private:
  ErrorKind kind_;
  bool has_source_line_ = false;
  std::string message_;
};

std::string number_text(int64_t value);
std::string number_text(double value);

// Text for numbers, strings and lists. Other types give their own `to_string`.
template <class T>
std::string text_of(const T& value) {
  if constexpr (std::is_same_v<T, bool>) {
    return value ? "True" : "False";
  } else if constexpr (std::is_integral_v<T>) {
    return number_text(static_cast<int64_t>(value));
  } else if constexpr (std::is_floating_point_v<T>) {
    return number_text(static_cast<double>(value));
  } else if constexpr (std::is_convertible_v<const T&, std::string_view>) {
    return std::string(std::string_view(value));
  } else if constexpr (requires { value.begin(); }) {
    std::string text = "[";
    for (const auto& item : value) text.append(text.size() > 1 ? ", " : "").append(text_of(item));
    return text += ']';
  } else {
    return to_string(value);
  }
}

// A value for a "{}", turned into text only when the message is needed.
struct FormatArgument {
  template <class T>
  FormatArgument(const T& argument)
      : value(&argument), text([](const void* p) { return text_of(*static_cast<const T*>(p)); }) {}
  const void* value;
  std::string (*text)(const void*);
};

std::string format_text(std::string_view pattern, std::initializer_list<FormatArgument> arguments);
[[noreturn, gnu::cold]] void throw_error(ErrorKind kind, std::string_view pattern,
                                         std::initializer_list<FormatArgument> arguments);

// Replaces each "{}" by the next argument.
template <class... Arguments>
std::string format(std::string_view pattern, const Arguments&... arguments) {
  return format_text(pattern, {FormatArgument(arguments)...});
}

template <class... Arguments>
[[noreturn]] void fail(ErrorKind kind, std::string_view pattern, const Arguments&... arguments) {
  throw_error(kind, pattern, {FormatArgument(arguments)...});
}

// Raises a value error unless `condition` holds.
template <class... Arguments>
void require(bool condition, std::string_view pattern, const Arguments&... arguments) {
  if (!condition) fail(ErrorKind::kValue, pattern, arguments...);
}

}  // namespace sculler
