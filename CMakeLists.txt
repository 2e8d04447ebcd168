# Builds the kernel libraries, and the adapters that serve every release of their framework. For
# another system, or with no compiler installed, use scripts/zig.cmake as the toolchain file.
cmake_minimum_required(VERSION 3.24)
project(ln_layers LANGUAGES CXX)

option(LN_CPU "Build the CPU library and the adapters" ON)
option(LN_CUDA "Build the CUDA library if nvcc is found" ON)
option(LN_WERROR "Treat warnings as errors" OFF)
set(LN_SANITIZE "" CACHE STRING "Sanitizers for host code, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
if(NOT CMAKE_LIBRARY_OUTPUT_DIRECTORY)
  set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endif()
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})  # for a DLL
include_directories(${PROJECT_SOURCE_DIR})

set(LN_HOST_FLAGS -Wall -Wextra)
if(LN_WERROR)
  list(APPEND LN_HOST_FLAGS -Werror)
endif()
if(LN_SANITIZE)
  set(sanitizers -fsanitize=${LN_SANITIZE} -fno-sanitize-recover=all)
  list(APPEND LN_HOST_FLAGS ${sanitizers} -O1 -g1)
  add_link_options(${sanitizers})
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${LN_HOST_FLAGS}>")

# A shared library that exports only its C functions, and needs no symbol from a framework.
function(ln_add_library name)
  add_library(${name} SHARED ${ARGN})
  # One translation unit: an adapter's headers take most of its time, and define its entry points.
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  if(NOT WIN32 AND NOT APPLE)  # There both hold by default.
    target_link_libraries(${name} PRIVATE ${CMAKE_DL_LIBS} -pthread)
    target_link_options(${name} PRIVATE
                        -Wl,--no-undefined -Wl,--version-script=${PROJECT_SOURCE_DIR}/ops/exports.map)
  endif()
endfunction()

# Both kernel libraries share the entry points and their argument checks.
file(GLOB LN_API_SOURCES ${PROJECT_SOURCE_DIR}/ops/api*.cc ${PROJECT_SOURCE_DIR}/cells/api*.cc)

if(LN_CPU)
  include(ops/cpu/cpu.cmake)
endif()
if(TARGET ln_layers_cpu AND NOT LN_SANITIZE)
  include(ops/xla/xla.cmake)
  include(ops/tensorflow/tensorflow.cmake)
endif()
if(LN_CUDA)
  include(ops/cuda/cuda.cmake OPTIONAL)
endif()
