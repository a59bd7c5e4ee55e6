// How the scheduler calls a kernel, and how Python learns a kernel's parameters.
#pragma once

namespace emulator {

// library.py has the same fields. `type` is what a pointer points to, or else the type itself.
struct ParameterFacts {
  unsigned bytes, is_pointer, is_const, is_enum;
  const char* type;
};

// g++ writes T into the function's name, with every alias resolved.
template <class T> constexpr const char* name_of() { return __PRETTY_FUNCTION__; }

template <class T> struct Described {
  static constexpr ParameterFacts FACTS{sizeof(T), false, false, __is_enum(T), name_of<T>()};
};
template <class T> struct Described<T*> {
  static constexpr ParameterFacts FACTS{sizeof(T*), true, false, false, name_of<T>()};
};
template <class T> struct Described<const T*> {
  static constexpr ParameterFacts FACTS{sizeof(T*), true, true, false, name_of<T>()};
};

// The list ends with an entry of no bytes.
template <class... Parameters>
const ParameterFacts* describe(void (*)(Parameters...)) {
  static constexpr ParameterFacts ALL[] = {Described<Parameters>::FACTS..., {}};
  return ALL;
}

// The bytes of an argument need not be aligned, and its type may have no default constructor.
template <class T>
EMULATOR_INLINE T unpack(const void* bytes) {
  alignas(T) char aligned[sizeof(T)];
  __builtin_memcpy(aligned, bytes, sizeof(T));
  return *reinterpret_cast<T*>(aligned);
}

template <size_t...> struct Positions {};

template <class... Parameters, size_t... AT>
EMULATOR_INLINE void call(void (*kernel)(Parameters...), void** arguments, Positions<AT...>) {
  kernel(unpack<Parameters>(arguments[AT])...);
}

// Calls a kernel with its arguments given as the driver takes them: an array of pointers.
template <class... Parameters>
EMULATOR_INLINE void call(void (*kernel)(Parameters...), void** arguments) {
  call(kernel, arguments, Positions<__integer_pack(sizeof...(Parameters))...>{});
}

// It stands where the source has something that cannot be emulated. The call graph then shows
// which kernels can come to it.
template <unsigned NUMBER>
[[noreturn]] __attribute__((noipa)) void refused() { refuse(NUMBER); }

}  // namespace emulator

#define EMULATOR_HIDDEN extern "C" __attribute__((visibility("hidden"), no_sanitize_thread))

// `__shared__` variables are compiled as thread-local ones, whose addresses g++ gets from this
// function. Taking its place gives each block its own, with nothing to copy when blocks take turns.
EMULATOR_HIDDEN void* __tls_get_addr(const size_t* module_and_offset) {
  return emulator::current->shared + module_and_offset[1];
}
