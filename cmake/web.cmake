# The browser's runtime, in four builds: with SIMD and threads, with SIMD, with neither, and for a
# GPU. They share every object file but the kernels', the device's and the one that calls the system.
include(cmake/inference_sources.cmake)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cc)
keep_inference_sources(sources)
list(FILTER sources EXCLUDE REGEX "/src/(api|bindings|serve|ops/custom|runtime/(engines|plugin_devices))/")
# src/web/ stands in for these.
foreach(name core/os formats/files formats/onnx/external_data formats/paddle/file_layouts
             formats/paddle/import/custom runtime/inspection runtime/shape_collector)
  list(REMOVE_ITEM sources "${PROJECT_SOURCE_DIR}/src/${name}.cc")
endforeach()
# Each build picks among these.
list(FILTER sources EXCLUDE REGEX "/src/web/(gpu/|(no_gpu|os)\\.cc$)")

set(vector_sources "")
foreach(source IN LISTS sources)
  file(STRINGS "${source}" uses_vectors REGEX "^#include (<hwy/|\".*-inl\\.h\")" LIMIT_COUNT 1)
  if(uses_vectors AND source MATCHES "/src/(backends|codegen)/")
    list(APPEND vector_sources "${source}")
  endif()
endforeach()
list(REMOVE_ITEM sources ${vector_sources})

set(CMAKE_CXX_FLAGS_RELEASE "-DNDEBUG")
target_include_directories(sculler_internal INTERFACE include "${op_api_include}")
target_include_directories(sculler_internal SYSTEM INTERFACE ${json_include} ${eigen_include})
# Atomic instructions are valid on memory that is not shared, too.
target_compile_options(
  sculler_internal INTERFACE -fwasm-exceptions -matomics -mbulk-memory -mnontrapping-fptoint
                             -fvisibility=hidden -fno-c++-static-destructors -Qunused-arguments
                             "SHELL:-include web/without_training.h")
target_compile_definitions(sculler_internal INTERFACE HWY_COMPILE_ONLY_STATIC)

function(add_web_objects name)
  cmake_parse_arguments(PARSE_ARGV 1 given "" "" "SOURCES;OPTIONS")
  add_library(${name} OBJECT ${given_SOURCES})
  add_dependencies(${name} sculler_op_api)
  target_link_libraries(${name} PRIVATE sculler_internal)
  target_compile_options(${name} PRIVATE ${given_OPTIONS})
endfunction()

add_web_objects(web_common SOURCES ${sources} ${op_api_sources} OPTIONS -Oz)
add_web_objects(web_simd SOURCES ${vector_sources} OPTIONS -O2 -msimd128)
# The integer kernels pack several levels into a lane, so without SIMD they emulate vectors.
set(integer_sources ${vector_sources})
list(FILTER integer_sources INCLUDE REGEX "/int8/")
list(REMOVE_ITEM vector_sources ${integer_sources})
add_web_objects(web_emulated SOURCES ${integer_sources} OPTIONS -Os)
add_web_objects(web_scalar SOURCES ${vector_sources} OPTIONS -Os "SHELL:-include web/one_lane.h")

file(GLOB gpu_sources CONFIGURE_DEPENDS src/web/gpu/*.cc)
add_web_objects(web_gpu SOURCES ${gpu_sources} OPTIONS -Oz)
add_web_objects(web_no_gpu SOURCES src/web/no_gpu.cc OPTIONS -Oz)

option(SCULLER_WEB_QUICK "Link in seconds, with function names and without optimising" OFF)
set(imports "${PROJECT_SOURCE_DIR}/src/web/imports.js")

function(add_web_runtime name)
  cmake_parse_arguments(PARSE_ARGV 1 given "" "" "OBJECTS;OPTIONS;LINK")
  add_executable(${name} src/web/os.cc)
  target_link_libraries(${name} PRIVATE sculler_internal web_common ${given_OBJECTS})
  target_compile_options(${name} PRIVATE -Oz ${given_OPTIONS})
  set_target_properties(${name} PROPERTIES SUFFIX .mjs LINK_DEPENDS "${imports}")
  # With the stack first, its overflow traps. exports.js keeps the names that web/src/ uses.
  target_link_options(
    ${name} PRIVATE "$<IF:$<BOOL:${SCULLER_WEB_QUICK}>,-O0;-sASSERTIONS=0;--profiling-funcs,-Oz>"
    -fwasm-exceptions --no-entry -sENVIRONMENT=web,worker -sFILESYSTEM=0 -sWASM_BIGINT
    -sALLOW_MEMORY_GROWTH -sMAXIMUM_MEMORY=4GB -sSTACK_SIZE=4MB -Wl,--stack-first -lexports.js
    -sDYNAMIC_EXECUTION=0 -sINCOMING_MODULE_JS_API=instantiateWasm,wasmMemory
    -sEXPORTED_RUNTIME_METHODS=wasmMemory "--js-library=${imports}" "-Wl,--Map=${name}.map"
    ${given_OPTIONS} ${given_LINK})
endfunction()

add_web_runtime(
  threads OBJECTS web_simd web_no_gpu OPTIONS -msimd128 -pthread
  LINK -sEXPORTED_RUNTIME_METHODS=wasmMemory,PThread -sDEFAULT_PTHREAD_STACK_SIZE=2MB
       -Wno-pthreads-mem-growth)
add_web_runtime(simd OBJECTS web_simd web_no_gpu OPTIONS -msimd128)
add_web_runtime(plain OBJECTS web_scalar web_emulated web_no_gpu)
# A browser may have WebGL and lack SIMD.
add_web_runtime(gpu OBJECTS web_scalar web_emulated web_gpu)
