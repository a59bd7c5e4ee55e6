// The integer intrinsics, and min, max and abs for all numbers.
#pragma once

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __popcll(unsigned long long bits) { return __builtin_popcountll(bits); }
inline int __clz(int bits) { return bits ? __builtin_clz(bits) : 32; }
inline int __clzll(long long bits) { return bits ? __builtin_clzll(bits) : 64; }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline int __ffsll(long long bits) { return __builtin_ffsll(bits); }

inline unsigned long long __brevll(unsigned long long bits) {
  unsigned long long reversed = 0;
  for (int at = 0; at < 64; ++at) reversed |= (bits >> at & 1) << (63 - at);
  return reversed;
}
inline unsigned __brev(unsigned bits) { return __brevll(bits) >> 32; }

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors) {
  const unsigned long long bytes = (unsigned long long)high << 32 | low;
  unsigned result = 0;
  for (int at = 0; at < 4; ++at) result |= (bytes >> 8 * (selectors >> 4 * at & 7) & 255) << 8 * at;
  return result;
}

inline unsigned __funnelshift_rc(unsigned low, unsigned high, unsigned by) {
  return ((unsigned long long)high << 32 | low) >> (by < 32 ? by : 32);
}
inline unsigned __funnelshift_lc(unsigned low, unsigned high, unsigned by) {
  return __funnelshift_rc(low, high, by < 32 ? 32 - by : 0);
}
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned by) {
  return __funnelshift_rc(low, high, by % 32);
}
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned by) {
  return __funnelshift_lc(low, high, by % 32);
}

inline int __mul24(int a, int b) { return (a << 8 >> 8) * (long long)(b << 8 >> 8); }
inline unsigned __umul24(unsigned a, unsigned b) { return (a & 0xffffff) * (b & 0xffffff); }
inline int __mulhi(int a, int b) { return (long long)a * b >> 32; }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline long long __mul64hi(long long a, long long b) { return __int128(a) * b >> 64; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return (unsigned __int128)a * b >> 64;
}

inline int __hadd(int a, int b) { return ((long long)a + b) >> 1; }
inline int __rhadd(int a, int b) { return ((long long)a + b + 1) >> 1; }
inline unsigned __uhadd(unsigned a, unsigned b) { return ((long long)a + b) >> 1; }
inline unsigned __urhadd(unsigned a, unsigned b) { return ((long long)a + b + 1) >> 1; }
inline unsigned __sad(int a, int b, unsigned sum) { return sum + (a < b ? b - a : a - b); }
inline unsigned __usad(unsigned a, unsigned b, unsigned sum) { return sum + (a < b ? b - a : a - b); }

inline int __dp4a(char4 a, char4 b, int sum) {
  return sum + a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;
}
inline unsigned __dp4a(uchar4 a, uchar4 b, unsigned sum) {
  return sum + a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;
}
inline int __dp4a(int a, int b, int sum) {
  return __dp4a(emulator::as<char4>(a), emulator::as<char4>(b), sum);
}
inline unsigned __dp4a(unsigned a, unsigned b, unsigned sum) {
  return __dp4a(emulator::as<uchar4>(a), emulator::as<uchar4>(b), sum);
}

// CUDA has these overloads, and no template, so a user's own template of the name does not clash.
#define EMULATOR_MIN_MAX(A, B, Result)                                          \
  inline Result min(A a, B b) { return (Result)b < (Result)a || a != a ? b : a; } \
  inline Result max(A a, B b) { return (Result)a < (Result)b || a != a ? b : a; }
#define EMULATOR_MIN_MAX_OF(Narrow, Wide)                                       \
  EMULATOR_MIN_MAX(Narrow, Narrow, Narrow) EMULATOR_MIN_MAX(Wide, Wide, Wide)   \
  EMULATOR_MIN_MAX(Narrow, Wide, Wide) EMULATOR_MIN_MAX(Wide, Narrow, Wide)

EMULATOR_MIN_MAX_OF(int, unsigned)
EMULATOR_MIN_MAX_OF(long, unsigned long)
EMULATOR_MIN_MAX_OF(long long, unsigned long long)
EMULATOR_MIN_MAX_OF(float, double)

inline unsigned umin(unsigned a, unsigned b) { return min(a, b); }
inline unsigned umax(unsigned a, unsigned b) { return max(a, b); }
inline long long llmin(long long a, long long b) { return min(a, b); }
inline long long llmax(long long a, long long b) { return max(a, b); }
inline unsigned long long ullmin(unsigned long long a, unsigned long long b) { return min(a, b); }
inline unsigned long long ullmax(unsigned long long a, unsigned long long b) { return max(a, b); }

extern "C" {
int abs(int) noexcept;
long labs(long) noexcept;
long long llabs(long long) noexcept;
}

template <class T>
emulator::If<emulator::is_one_of<T, long, long long, float, double>, T> abs(T value) {
  return value <= 0 ? 0 - value : value;
}
