# Builds libln_layers_cuda if a working nvcc 12 or 13 is found, and otherwise says why not.
#
# nvcc runs as a plain command. CMake's own CUDA language stops the whole configuration when the
# compiler is unusable, and expects a fuller toolkit than pip installs.

# Ends this file: a macro's return() acts on its caller.
macro(ln_skip_cuda reason)
  message(STATUS "ln-layers: building without CUDA: ${reason}")
  return()
endmacro()

string(TOLOWER "$ENV{LN_LAYERS_CUDA_ARCHS}" wanted_archs)
if(wanted_archs STREQUAL "none")
  ln_skip_cuda("LN_LAYERS_CUDA_ARCHS is none")
endif()

if(NOT "$ENV{CUDACXX}" STREQUAL "")
  set(nvcc "$ENV{CUDACXX}")
elseif(EXISTS "$ENV{CUDA_HOME}/bin/nvcc" AND NOT "$ENV{CUDA_HOME}" STREQUAL "")
  set(nvcc "$ENV{CUDA_HOME}/bin/nvcc")
else()
  find_program(nvcc nvcc NO_CACHE NO_DEFAULT_PATH PATHS ENV PATH)
  if(NOT nvcc)
    ln_skip_cuda("no nvcc in CUDACXX, CUDA_HOME or PATH")
  endif()
endif()

execute_process(COMMAND ${nvcc} --version OUTPUT_VARIABLE version ERROR_QUIET)
if(NOT version MATCHES "release (1[23]\\.[0-9]+)")
  ln_skip_cuda("${nvcc} is not nvcc 12 or 13")
endif()
set(nvcc_version ${CMAKE_MATCH_1})

# Machine code for x.0 runs on every x.y, so the default is the oldest of each major version. It
# adds 8.6, whose cards (RTX 30 and 40, A10, L4) reach their float32 rate only with their own code.
execute_process(COMMAND ${nvcc} --list-gpu-code OUTPUT_VARIABLE supported ERROR_QUIET)
string(REGEX MATCHALL "[0-9]+" supported "${supported}")
list(SORT supported COMPARE NATURAL)
string(REGEX REPLACE "sm_|\\." "" archs "${wanted_archs}")
string(REGEX MATCHALL "[^ ,;]+" archs "${archs}")
if(archs STREQUAL "")
  set(previous_major 0)
  foreach(arch IN LISTS supported)
    math(EXPR major "${arch} / 10")
    if(major GREATER previous_major OR arch EQUAL 86)
      list(APPEND archs ${arch})
      set(previous_major ${major})
    endif()
  endforeach()
endif()
list(REMOVE_DUPLICATES archs)
list(SORT archs COMPARE NATURAL)

# The kernels use nothing newer than compute_80's bfloat16 conversions. So the front end runs at
# most twice, once for the GPUs before that and once for the rest, and only ptxas runs for each.
set(old_code "")
set(new_code "")
foreach(arch IN LISTS archs)
  if(NOT arch IN_LIST supported)
    ln_skip_cuda("LN_LAYERS_CUDA_ARCHS names ${arch}, which nvcc ${nvcc_version} does not support")
  elseif(arch LESS 80)
    list(APPEND old_code sm_${arch})
  else()
    list(APPEND new_code sm_${arch})
  endif()
endforeach()
string(REGEX MATCH "^[0-9]+" oldest "${archs}")
if(new_code)
  list(APPEND new_code compute_80)
else()
  list(APPEND old_code compute_${oldest})
endif()

set(nvcc_flags -std=c++17 -O2 -I${PROJECT_SOURCE_DIR}
    --expt-relaxed-constexpr -Wno-deprecated-gpu-targets -Xfatbin=-compress-all
    -Xcompiler=-fPIC,-fvisibility=hidden,-Wall,-Wextra)
# Otherwise nvcc chooses, and a distribution may have pointed it at an older g++ that it accepts.
if(NOT "$ENV{CUDAHOSTCXX}" STREQUAL "")
  list(APPEND nvcc_flags -ccbin "$ENV{CUDAHOSTCXX}")
endif()
if(LN_WERROR)
  list(APPEND nvcc_flags -Werror=all-warnings -Xcompiler=-Werror)
endif()
if(old_code)
  list(JOIN old_code "," code)
  list(APPEND nvcc_flags "-gencode=arch=compute_${oldest},code=[${code}]")
endif()
if(new_code)
  list(JOIN new_code "," code)
  list(APPEND nvcc_flags "-gencode=arch=compute_80,code=[${code}]")
endif()
string(JOIN " " target ${old_code} ${new_code})

# This finds missing headers, or a host compiler that nvcc rejects, while there is time to skip.
set(objects_dir ${PROJECT_BINARY_DIR}/cuda)
file(WRITE ${objects_dir}/probe.cu "#include \"ops/cuda/reduce.cuh\"\n")
execute_process(COMMAND ${nvcc} ${nvcc_flags} --verbose -c probe.cu
                WORKING_DIRECTORY ${objects_dir}
                RESULT_VARIABLE failed OUTPUT_VARIABLE probe ERROR_VARIABLE probe)
if(failed)
  string(REGEX REPLACE "#\\$ [^\n]*" "" probe "${probe}")
  string(REGEX MATCH "[^\n]*(error|fatal)[^\n]*" first_error "${probe}")
  message(STATUS "ln-layers: building without CUDA: ${nvcc} cannot compile: ${first_error}")
  return()
endif()

# nvcc may be a link or a script, so ask it where its toolkit is.
string(REGEX MATCH "#\\$ TOP=([^\n]*)" top "${probe}")
set(top "${CMAKE_MATCH_1}")
file(GLOB target_libs "${top}/targets/*/lib")
find_library(cudart libcudart_static.a NO_CACHE HINTS ${top}/lib64 ${top}/lib ${target_libs})
if(NOT cudart)
  ln_skip_cuda("${nvcc} has no libcudart_static.a")
endif()
message(STATUS "ln-layers: building CUDA kernels with nvcc ${nvcc_version} for ${target}")

file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}
     ${PROJECT_SOURCE_DIR}/ops/cuda/*.cu ${PROJECT_SOURCE_DIR}/cells/cuda/*.cu
     ${PROJECT_SOURCE_DIR}/ops/cuda/*.cc ${PROJECT_SOURCE_DIR}/cells/cuda/*.cc)
set(objects "")
foreach(source IN LISTS sources)
  string(REPLACE "/" "_" name ${source})
  set(object ${objects_dir}/${name}.o)
  add_custom_command(
    OUTPUT ${object}
    COMMAND ${nvcc} ${nvcc_flags} "-DLN_CUDA_TARGET=\"${target}\"" -MD -MF ${object}.d
            -c ${PROJECT_SOURCE_DIR}/${source} -o ${object}
    DEPENDS ${PROJECT_SOURCE_DIR}/${source}
    DEPFILE ${object}.d
    COMMENT "Compiling ${source}"
    VERBATIM)
  list(APPEND objects ${object})
endforeach()

find_package(Threads REQUIRED)
add_library(ln_layers_cuda SHARED ${LN_API_SOURCES} ${objects})
target_link_libraries(ln_layers_cuda PRIVATE ${cudart} Threads::Threads ${CMAKE_DL_LIBS} rt)
target_link_options(ln_layers_cuda PRIVATE "LINKER:-z,defs"
                    "LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/exports.map")
