// Loads and stores with cache hints, and dynamic shared memory.
#pragma once

template <class T> T __ldg(const T* address) { return *address; }
template <class T> T __ldca(const T* address) { return *address; }
template <class T> T __ldcs(const T* address) { return *address; }
template <class T> T __ldlu(const T* address) { return *address; }
template <class T> void __stwb(T* address, emulator::Same<T> value) { *address = value; }
template <class T> void __stcg(T* address, emulator::Same<T> value) { *address = value; }
template <class T> void __stcs(T* address, emulator::Same<T> value) { *address = value; }
template <class T> void __stwt(T* address, emulator::Same<T> value) { *address = value; }

// These two bypass the L1 cache, so a loop may wait on them.
template <class T> T __ldcv(const T* address) { return emulator::poll(address); }
template <class T>
T __ldcg(const T* address) {
  // It is also the usual load for data in bulk, so it only now and then lets other threads run.
  static const T* last;
  static unsigned char calls;
  if (last == address) emulator::before_poll(address);
  else if (++calls == 0) emulator::let_others_run();
  return *(last = address);
}

// The entry points define it, in a module that has `extern __shared__`.
extern "C" __thread char emulator_dynamic_shared[];

namespace emulator {

// Inside a function, `extern __shared__ float a[];` becomes `float (*const a) = DynamicShared{};`.
struct DynamicShared {
  template <class T>
  operator T*() const { return reinterpret_cast<T*>(emulator_dynamic_shared); }
};

inline uint4* as_vector(const void* address) {
  if (reinterpret_cast<size_t>(address) % 16) fail("misaligned 16-byte access");
  return static_cast<uint4*>(const_cast<void*>(address));
}

}  // namespace emulator
