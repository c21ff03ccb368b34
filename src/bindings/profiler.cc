// The event recorder behind paddle.profiler.
#include "ops/profiler.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "bindings/bindings.h"

namespace sculler::python {
namespace {

nb::tuple stop_recording() {
  const profiler::Recording recording = profiler::stop();
  nb::list events;
  for (const profiler::Event& event : recording.events) {
    events.append(nb::make_tuple(event.name, static_cast<int>(event.category), event.thread,
                                 event.start, event.end, event.shapes, event.work.flops,
                                 event.work.least_flops, event.work.bytes));
  }
  return nb::make_tuple(events, recording.dropped);
}

}  // namespace

void bind_profiler(nb::module_& module) {
  using profiler::Category;
  using profiler::Scope;
  module.def("start_recording", [](bool shapes, bool work) { profiler::start({shapes, work}); });
  module.def("stop_recording", stop_recording);
  // It takes no lock, since the thread that held it at a fork is gone.
  module.def("abandon_recording", [] { profiler::recording_flag = false; });
  nb::class_<Scope>(module, "ProfilerScope", "An event, from its making until `close`.")
      .def("__init__",
           [](Scope* self, std::string_view name, bool is_step) {
             new (self) Scope(is_step ? Category::kStep : Category::kUser, name);
           })
      .def("close", &Scope::close);
}

}  // namespace sculler::python
