// Atomics and fences. Only one thread runs at a time, so an atomic is a plain access before which
// other threads may run.
#pragma once

namespace emulator {

inline void before_poll(const volatile void* word) {
  note_poll(word);
  let_others_run();
}

inline void before_write() {
  let_others_run();
  note_write();
}

template <class Word>
Word poll(const Word* word) {
  before_poll(word);
  return *word;
}

// Replaces the word by `change(word)` and returns the old one.
template <class Word, class Change>
Word update(Word* word, Change change) {
  let_others_run();
  const Word old = *word, changed = change(old);
  *word = changed;
  // An atomic that changes nothing, such as a failed compare-and-swap, is how threads wait.
  if (__builtin_memcmp(&old, &changed, sizeof old)) note_write();
  else note_poll(word);
  return old;
}

template <class Word>
void publish(Word* word, Same<Word> value) {
  update(word, [=](Word) { return value; });
}

}  // namespace emulator

#define EMULATOR_ATOMIC_IN(name, result)                          \
  template <class T>                                              \
  T name(T* word, emulator::Same<T> value) {                      \
    return emulator::update(word, [=](T old) -> T { return result; }); \
  }
#define EMULATOR_ATOMIC(name, result)      \
  EMULATOR_ATOMIC_IN(name, result)         \
  EMULATOR_ATOMIC_IN(name##_block, result) \
  EMULATOR_ATOMIC_IN(name##_system, result)

EMULATOR_ATOMIC(atomicAdd, old + value)
EMULATOR_ATOMIC(atomicSub, old - value)
EMULATOR_ATOMIC(atomicExch, value)
EMULATOR_ATOMIC(atomicMin, value < old ? value : old)
EMULATOR_ATOMIC(atomicMax, value > old ? value : old)
EMULATOR_ATOMIC(atomicInc, old >= value ? 0 : old + 1)
EMULATOR_ATOMIC(atomicDec, old == 0 || old > value ? value : old - 1)
EMULATOR_ATOMIC(atomicAnd, old & value)
EMULATOR_ATOMIC(atomicOr, old | value)
EMULATOR_ATOMIC(atomicXor, old ^ value)

#define EMULATOR_COMPARE_AND_SWAP(name)                                              \
  template <class T>                                                                 \
  T name(T* word, emulator::Same<T> expected, emulator::Same<T> value) {             \
    return emulator::update(word, [=](T old) {                                       \
      return __builtin_memcmp(&old, &expected, sizeof old) ? old : value;            \
    });                                                                              \
  }

EMULATOR_COMPARE_AND_SWAP(atomicCAS)
EMULATOR_COMPARE_AND_SWAP(atomicCAS_block)
EMULATOR_COMPARE_AND_SWAP(atomicCAS_system)

// A loop may wait on a plain word with a fence in its body, so a fence lets other threads run.
inline void __threadfence() { emulator::let_others_run(); }
inline void __threadfence_block() { __threadfence(); }
inline void __threadfence_system() { __threadfence(); }

enum {
  __NV_ATOMIC_RELAXED, __NV_ATOMIC_CONSUME, __NV_ATOMIC_ACQUIRE, __NV_ATOMIC_RELEASE,
  __NV_ATOMIC_ACQ_REL, __NV_ATOMIC_SEQ_CST
};
enum {
  __NV_THREAD_SCOPE_THREAD, __NV_THREAD_SCOPE_BLOCK, __NV_THREAD_SCOPE_CLUSTER,
  __NV_THREAD_SCOPE_DEVICE, __NV_THREAD_SCOPE_SYSTEM
};

#define EMULATOR_NV_ATOMIC(name, function)                                \
  template <class T>                                                      \
  T __nv_atomic_##name(T* word, emulator::Same<T> value, int, int = 0) {  \
    return function(word, value);                                         \
  }
#define EMULATOR_NV_ATOMICS(name, function) \
  EMULATOR_NV_ATOMIC(name, function) EMULATOR_NV_ATOMIC(fetch_##name, function)

EMULATOR_NV_ATOMICS(add, atomicAdd)
EMULATOR_NV_ATOMICS(sub, atomicSub)
EMULATOR_NV_ATOMICS(min, atomicMin)
EMULATOR_NV_ATOMICS(max, atomicMax)
EMULATOR_NV_ATOMICS(and, atomicAnd)
EMULATOR_NV_ATOMICS(or, atomicOr)
EMULATOR_NV_ATOMICS(xor, atomicXor)
EMULATOR_NV_ATOMIC(exchange_n, atomicExch)
EMULATOR_NV_ATOMIC(store_n, atomicExch)
template <class T> T __nv_atomic_load_n(const T* word, int, int = 0) { return emulator::poll(word); }
inline void __nv_atomic_thread_fence(int, int = 0) { __threadfence(); }

// A vector is added an element at a time.
inline float2 atomicAdd(float2* to, float2 value) {
  return {atomicAdd(&to->x, value.x), atomicAdd(&to->y, value.y)};
}
inline float4 atomicAdd(float4* to, float4 value) {
  return {atomicAdd(&to->x, value.x), atomicAdd(&to->y, value.y), atomicAdd(&to->z, value.z),
          atomicAdd(&to->w, value.w)};
}
