# Builds the shipped CUDA source for the host, under ASan and UBSan, against the headers here.
cmake_minimum_required(VERSION 3.24)
project(ln_layers_emulator LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
get_filename_component(root ${PROJECT_SOURCE_DIR}/../../.. ABSOLUTE)
include_directories(${PROJECT_SOURCE_DIR} ${root})
add_compile_options(-O1 -g1 -Wall -Wextra -Wno-unknown-pragmas -fno-strict-aliasing)

# ASan does not know the emulated threads' stacks, so UBSan's bounds check covers local arrays.
set(sanitizers -fsanitize=address,alignment,bounds,signed-integer-overflow,integer-divide-by-zero)
set(checks ${sanitizers} -fno-sanitize-recover=all --param=asan-stack=0)
add_link_options(${sanitizers})

file(GLOB kernels CONFIGURE_DEPENDS ${root}/ops/cuda/*.cu ${root}/cells/cuda/*.cu)
file(GLOB api ${root}/ops/api*.cc ${root}/cells/api*.cc)
file(GLOB host CONFIGURE_DEPENDS ${root}/ops/cuda/*.cc ${root}/cells/cuda/*.cc)
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS "-xc++;${checks}")
set_source_files_properties(cublas.cc PROPERTIES COMPILE_OPTIONS "${checks}")
set_source_files_properties(${host} PROPERTIES COMPILE_OPTIONS "${checks}")

set(emulator conversions.cc mma.cc runtime.cc scheduler.cc stream.cc)
set_source_files_properties(mma.cc scheduler.cc PROPERTIES COMPILE_OPTIONS -O2)
add_library(ln_layers_emulated SHARED ${kernels} ${host} ${api} ${emulator})
target_compile_definitions(ln_layers_emulated PRIVATE LN_CUDA_TARGET="emulated")
target_link_libraries(ln_layers_emulated PRIVATE ${CMAKE_DL_LIBS})

add_library(cublas SHARED cublas.cc conversions.cc)
set_target_properties(cublas PROPERTIES SOVERSION 12 LIBRARY_OUTPUT_DIRECTORY cublas)
