// What the bindings of model files share.
#pragma once

#include <string>
#include <string_view>

#include "bindings/bindings.h"

namespace sculler::python {

inline std::string_view view_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }
inline nb::bytes bytes_of(std::string_view bytes) { return nb::bytes(bytes.data(), bytes.size()); }

// Names come from files, and need not be UTF-8.
inline nb::str text_to_python(std::string_view text) {
  return nb::steal<nb::str>(PyUnicode_DecodeUTF8(text.data(), text.size(), "replace"));
}

// A str, bytes or path object, as the system spells it, which need not be UTF-8.
inline std::string path_in(nb::handle path) {
  return std::string(
      view_of(nb::cast<nb::bytes>(nb::module_::import_("os").attr("fsencode")(path))));
}

inline nb::object path_object(const std::string& path) {
  return nb::module_::import_("os").attr("fsdecode")(bytes_of(path));
}

template <class Items, class Convert>
nb::list list_of(const Items& items, const Convert& convert) {
  nb::list list;
  for (const auto& item : items) list.append(convert(item));
  return list;
}

template <class Body>
auto without_gil(const Body& body) {
  const nb::gil_scoped_release release;
  return body();
}

}  // namespace sculler::python
