// The little of <type_traits> and <bit> that the other headers need.
#pragma once

namespace emulator {

// A parameter of the type `Same<T>` takes no part in deducing T, so its argument is converted.
template <class T> struct Identity { using Type = T; };
template <class T> using Same = typename Identity<T>::Type;

template <bool, class T> struct Enabled {};
template <class T> struct Enabled<true, T> : Identity<T> {};
template <bool CONDITION, class T> using If = typename Enabled<CONDITION, T>::Type;

template <class T, class... Others> constexpr bool is_one_of = (__is_same(T, Others) || ...);
template <class T> constexpr bool is_float = is_one_of<T, float, double>;
template <class T>
constexpr bool is_integer =
    is_one_of<T, bool, char, signed char, unsigned char, short, unsigned short, int, unsigned, long,
              unsigned long, long long, unsigned long long>;
template <class T> constexpr bool is_number = is_float<T> || is_integer<T>;

// Reinterprets the bytes. Where `To` is the larger, its further bytes are zero.
template <class To, class From>
EMULATOR_INLINE To as(const From& value) {
  To result{};
  __builtin_memcpy((void*)&result, &value, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return result;
}

}  // namespace emulator
