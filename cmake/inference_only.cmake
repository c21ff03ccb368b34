# Cuts the library down to what runs model files. Most sources compile as they do in the full build,
# so ccache serves both; the linker then drops what the exported names never reach.
if(SCULLER_PYTHON OR SCULLER_TESTS)
  message(FATAL_ERROR "SCULLER_PYTHON and SCULLER_TESTS need the full library; "
                      "turn SCULLER_INFERENCE_ONLY off")
endif()

include(cmake/inference_sources.cmake)
keep_inference_sources(sources)
# Engines read subgraphs as ONNX, which this library cannot write. It still loads plug-ins.
list(FILTER sources EXCLUDE REGEX "/src/runtime/engines/")
list(APPEND sources "${PROJECT_SOURCE_DIR}/src/runtime/engines/plugins.cc")
set_property(TARGET sculler PROPERTY SOURCES ${sources} ${op_api_sources})

# These have a function for every op, and running a model calls few of them.
set_property(SOURCE ${op_api_sources} APPEND PROPERTY COMPILE_OPTIONS -ffunction-sections -fdata-sections)

set(exported_names "${CMAKE_CURRENT_LIST_DIR}/inference_only.map")
target_link_options(sculler PRIVATE "LINKER:--version-script=${exported_names}" LINKER:--gc-sections)
set_property(TARGET sculler APPEND PROPERTY LINK_DEPENDS "${exported_names}")
