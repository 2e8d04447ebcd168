// Opens shared libraries at run time, on any system.
#ifndef LN_OPS_ADAPTER_DYNAMIC_H_
#define LN_OPS_ADAPTER_DYNAMIC_H_

#ifdef _WIN32
// Without these, windows.h makes macros of `min`, `ERROR` and more.
#define NOGDI
#define WIN32_LEAN_AND_MEAN
#ifndef NOMINMAX
#define NOMINMAX
#endif
#include <windows.h>
#else
#include <dlfcn.h>
#endif

#include <string>

namespace ln {

// `path` is as Python's os.fsencode gives it. On failure the result is null, and `error` says why.
inline void* OpenLibrary(const char* path, std::string& error) {
#ifdef _WIN32
  std::wstring wide(MultiByteToWideChar(CP_UTF8, 0, path, -1, nullptr, 0), L'\0');
  MultiByteToWideChar(CP_UTF8, 0, path, -1, wide.data(), static_cast<int>(wide.size()));
  void* const library = LoadLibraryW(wide.c_str());
  if (!library) error = "Windows error " + std::to_string(GetLastError()) + " in loading " + path;
#else
  void* const library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!library) error = dlerror();
#endif
  return library;
}

// Null if there is none.
inline void* FindSymbol(void* library, const char* name) {
#ifdef _WIN32
  return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(library), name));
#else
  return dlsym(library, name);
#endif
}

}  // namespace ln

#endif  // LN_OPS_ADAPTER_DYNAMIC_H_
