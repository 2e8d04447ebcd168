# libln_layers_cpu: the kernel sources are compiled once per instruction set, and dispatch.cc picks.
file(GLOB ln_simd_sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}
     ${PROJECT_SOURCE_DIR}/ops/cpu/*.cc ${PROJECT_SOURCE_DIR}/cells/cpu/*.cc)
set(ln_plain_sources ops/cpu/dispatch.cc ops/cpu/features.cc ops/cpu/parallel.cc
                     cells/cpu/dispatch.cc)
list(REMOVE_ITEM ln_simd_sources ${ln_plain_sources})

# Lowest first. Where objects share an inline function of the standard library, the linker keeps
# the first copy, which every object that calls it can then run.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$")
  # An old assembler lacks some instructions: binutils 2.35 has no AMX or AVX-VNNI.
  include(CheckCXXSourceCompiles)
  check_cxx_source_compiles([[int main() { asm("vdpbf16ps %zmm0, %zmm1, %zmm2"); }]] LN_HAS_DOT)
  check_cxx_source_compiles([[int main() { asm("tilezero %tmm0"); }]] LN_HAS_AMX)
  check_cxx_source_compiles([[int main() { asm("{vex} vpdpbusd %ymm0, %ymm1, %ymm2"); }]] LN_HAS_VNNI)
  set(ln_targets baseline avx2)
  if(LN_HAS_DOT)
    list(APPEND ln_targets avx512)
  endif()
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  set(ln_targets baseline neon)
else()
  set(ln_targets baseline)
endif()
# GCC's generic tuning copies structs 16 bytes at a time, and a wider load of the copy then stalls.
if(LN_ZIG)  # It would take -mtune for -mcpu, which also allows that processor's instructions.
  set(ln_tune "SHELL:-Xclang -tune-cpu -Xclang ")
else()
  set(ln_tune -mtune=)
endif()
set(ln_flags_avx2 -mavx2 -mfma -mf16c ${ln_tune}skylake)
set(ln_flags_avx512 -mavx2 -mfma -mf16c -mavx512f -mavx512bw -mavx512dq -mavx512vl
                    ${ln_tune}skylake-avx512 -mprefer-vector-width=512)
if(NOT LN_HAS_AMX)
  list(APPEND ln_flags_avx512 -DLN_WITHOUT_AMX)
endif()
if(NOT LN_HAS_VNNI)
  list(APPEND ln_flags_avx2 -DLN_WITHOUT_VNNI)
endif()
# On Arm, GCC's first scheduling pass hoists loads until the tile's sums no longer fit the registers.
set_source_files_properties(cells/cpu/tile.cc cells/cpu/int8.cc PROPERTIES COMPILE_OPTIONS
                            $<$<CXX_COMPILER_ID:GNU>:-fno-schedule-insns>)
# GCC would put each chain of operations back together, which these interleave on purpose.
set_source_files_properties(cells/cpu/activations.cc PROPERTIES COMPILE_OPTIONS
                            $<$<CXX_COMPILER_ID:GNU>:-fno-tree-ter>)
set(LN_CPU_TARGETS ${ln_targets} CACHE STRING "Instruction sets to build, lowest first")

add_library(ln_cpu_common OBJECT ${LN_API_SOURCES} ${ln_plain_sources})
string(JOIN "," ln_built ${LN_CPU_TARGETS})
target_compile_definitions(ln_cpu_common PRIVATE LN_TARGETS="${ln_built}")
ln_add_library(ln_layers_cpu $<TARGET_OBJECTS:ln_cpu_common>)
foreach(target IN LISTS LN_CPU_TARGETS)
  string(TOUPPER ${target} upper)
  add_library(ln_cpu_${target} OBJECT ${ln_simd_sources})
  target_compile_definitions(ln_cpu_${target} PRIVATE LN_TARGET=${target} LN_TARGET_${upper})
  target_compile_options(ln_cpu_${target} PRIVATE
                         ${ln_flags_${target}} -ffp-contract=fast -fno-math-errno -Wno-psabi)
  if(LN_SANITIZE)
    # This build is for the tests, which must reach bfloat16 and VNNI on any processor.
    target_compile_definitions(ln_cpu_${target} PRIVATE LN_EMULATE_PAIRS)
  else()
    # The loops are vectorised by hand: -O3 only adds build time.
    target_compile_options(ln_cpu_${target} PRIVATE -O2)
  endif()
  target_sources(ln_layers_cpu PRIVATE $<TARGET_OBJECTS:ln_cpu_${target}>)
endforeach()
