// The core's errors as Python exceptions.
#include "bindings/bindings.h"

namespace sculler::python {
namespace {

PyObject* dtype_error = nullptr;
PyObject* out_of_range_error = nullptr;
PyObject* capture_error = nullptr;
PyObject* path_error = nullptr;
PyObject* format_error = nullptr;

PyObject* exception_type(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::kValue:
      return PyExc_ValueError;
    case ErrorKind::kDType:
      return dtype_error;
    case ErrorKind::kOutOfRange:
      return out_of_range_error;
    case ErrorKind::kMemory:
      return PyExc_MemoryError;
    case ErrorKind::kNotImplemented:
      return PyExc_NotImplementedError;
    case ErrorKind::kCapture:
      return capture_error;
    case ErrorKind::kPath:
      return path_error;
    case ErrorKind::kFormat:
      return format_error;
    case ErrorKind::kRuntime:
      break;
  }
  return PyExc_RuntimeError;
}

PyObject* add_exception(nb::module_& module, const char* name, const char* doc,
                        const nb::tuple& bases) {
  const std::string full_name = format("sculler._core.{}", name);
  PyObject* type = PyErr_NewExceptionWithDoc(full_name.c_str(), doc, bases.ptr(), nullptr);
  if (type == nullptr) throw nb::python_error();
  module.attr(name) = nb::handle(type);
  return type;
}

}  // namespace

void set_python_error() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    // A message may quote names from a file, which need not be UTF-8.
    PyErr_Format(exception_type(error.kind()), "%s", error.what());
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
}

// Paddle's choice of exception for these faults varies by op, so each type is all of them.
void bind_errors(nb::module_& module) {
  const nb::handle value_error = PyExc_ValueError;
  dtype_error = add_exception(
      module, "DTypeError", "An argument has a type or a dtype that the op does not take.",
      nb::make_tuple(nb::handle(PyExc_TypeError), value_error, nb::handle(PyExc_RuntimeError)));
  out_of_range_error =
      add_exception(module, "OutOfRangeError", "An axis or an index is out of range.",
                    nb::make_tuple(nb::handle(PyExc_IndexError), value_error));
  capture_error = add_exception(module, "CaptureError",
                                "The code is right in eager mode, but no graph can express it.",
                                nb::make_tuple(nb::handle(PyExc_RuntimeError)));
  const nb::handle runtime_error = PyExc_RuntimeError;
  path_error =
      add_exception(module, "PathError", "A file is missing, or cannot be read or written.",
                    nb::make_tuple(nb::handle(PyExc_OSError), value_error, runtime_error));
  format_error =
      add_exception(module, "FormatError", "A file is damaged or foreign, or does not fit another.",
                    nb::make_tuple(value_error, runtime_error));
  nb::register_exception_translator([](const std::exception_ptr& thrown, void*) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Error&) {
      set_python_error();
    }
  });
}

}  // namespace sculler::python
