# A CMake toolchain file for the clang in PyPI's `ziglang`, which carries the headers and libraries
# of every system that it builds for. Set LN_ZIG to the zig program, and LN_ZIG_TARGET to a target
# such as x86_64-windows-gnu.
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES LN_ZIG LN_ZIG_TARGET)

string(REGEX MATCH "^[^-]+" CMAKE_SYSTEM_PROCESSOR ${LN_ZIG_TARGET})
if(LN_ZIG_TARGET MATCHES windows)
  set(CMAKE_SYSTEM_NAME Windows)
elseif(LN_ZIG_TARGET MATCHES macos)
  set(CMAKE_SYSTEM_NAME Darwin)
else()
  set(CMAKE_SYSTEM_NAME Linux)
endif()

# zig compiles its C++ library anew for other -O and -s options, so CMake's probes get these too.
set(CMAKE_CXX_COMPILER ${LN_ZIG} c++ -target ${LN_ZIG_TARGET} -O2 -s)
# zig's linkers write no list of what they read.
set(CMAKE_LINK_DEPENDS_USE_LINKER OFF)
