// The math library and the floating-point intrinsics. The host's library does the work, so a fast
// intrinsic such as __expf is as exact here as expf.
// The overloads for float are templates, which give way to those of <math.h> if that is included.
#pragma once

// nvcc gives every file these, although the file includes nothing.
#define INFINITY (__builtin_inff())
#define HUGE_VALF INFINITY
#define NAN (__builtin_nanf(""))
#define M_E __builtin_exp(1.0)
#define M_LN2 __builtin_log(2.0)
#define M_LN10 __builtin_log(10.0)
#define M_LOG2E (1 / M_LN2)
#define M_LOG10E __builtin_log10(M_E)
#define M_PI 3.14159265358979323846
#define M_PI_2 (M_PI / 2)
#define M_PI_4 (M_PI / 4)
#define M_1_PI (1 / M_PI)
#define M_2_PI (2 / M_PI)
#define M_2_SQRTPI (2 / __builtin_sqrt(M_PI))
#define M_SQRT2 __builtin_sqrt(2.0)
#define M_SQRT1_2 __builtin_sqrt(0.5)

#define EMULATOR_FLOAT template <class T> emulator::If<emulator::is_one_of<T, float>, float>

#define EMULATOR_MATH_1(name)                \
  extern "C" float name##f(float) noexcept;  \
  extern "C" double name(double) noexcept;   \
  EMULATOR_FLOAT name(T x) { return name##f(x); }
#define EMULATOR_MATH_2(name)                       \
  extern "C" float name##f(float, float) noexcept;  \
  extern "C" double name(double, double) noexcept;  \
  EMULATOR_FLOAT name(T x, T y) { return name##f(x, y); }
// The second parameter is no float, or the result is none.
#define EMULATOR_MATH_WITH(name, Second)             \
  extern "C" float name##f(float, Second) noexcept;  \
  extern "C" double name(double, Second) noexcept;   \
  EMULATOR_FLOAT name(T x, Second y) { return name##f(x, y); }
#define EMULATOR_MATH_TO(name, Result) \
  extern "C" Result name##f(float) noexcept; extern "C" Result name(double) noexcept;

EMULATOR_MATH_1(sqrt) EMULATOR_MATH_1(cbrt) EMULATOR_MATH_1(fabs)
EMULATOR_MATH_1(exp) EMULATOR_MATH_1(exp2) EMULATOR_MATH_1(exp10) EMULATOR_MATH_1(expm1)
EMULATOR_MATH_1(log) EMULATOR_MATH_1(log2) EMULATOR_MATH_1(log10) EMULATOR_MATH_1(log1p)
EMULATOR_MATH_1(sin) EMULATOR_MATH_1(cos) EMULATOR_MATH_1(tan)
EMULATOR_MATH_1(asin) EMULATOR_MATH_1(acos) EMULATOR_MATH_1(atan)
EMULATOR_MATH_1(sinh) EMULATOR_MATH_1(cosh) EMULATOR_MATH_1(tanh)
EMULATOR_MATH_1(asinh) EMULATOR_MATH_1(acosh) EMULATOR_MATH_1(atanh)
EMULATOR_MATH_1(erf) EMULATOR_MATH_1(erfc) EMULATOR_MATH_1(lgamma) EMULATOR_MATH_1(tgamma)
EMULATOR_MATH_1(floor) EMULATOR_MATH_1(ceil) EMULATOR_MATH_1(trunc) EMULATOR_MATH_1(round)
EMULATOR_MATH_1(rint) EMULATOR_MATH_1(nearbyint) EMULATOR_MATH_1(logb)
EMULATOR_MATH_2(pow) EMULATOR_MATH_2(atan2) EMULATOR_MATH_2(hypot) EMULATOR_MATH_2(fmod)
EMULATOR_MATH_2(remainder) EMULATOR_MATH_2(copysign) EMULATOR_MATH_2(fdim)
EMULATOR_MATH_2(nextafter) EMULATOR_MATH_2(fmin) EMULATOR_MATH_2(fmax)
EMULATOR_MATH_WITH(ldexp, int) EMULATOR_MATH_WITH(scalbn, int) EMULATOR_MATH_WITH(frexp, int*)
EMULATOR_MATH_TO(lrint, long) EMULATOR_MATH_TO(llrint, long long) EMULATOR_MATH_TO(ilogb, int)
EMULATOR_MATH_TO(lround, long) EMULATOR_MATH_TO(llround, long long)

extern "C" {
float fmaf(float, float, float) noexcept;
double fma(double, double, double) noexcept;
float modff(float, float*) noexcept;
double modf(double, double*) noexcept;
void sincosf(float, float*, float*) noexcept;
void sincos(double, double*, double*) noexcept;
float nanf(const char*) noexcept;
double nan(const char*) noexcept;
// The library's own are calls, and these two are in the innermost loop of many kernels.
inline float fmaxf(float a, float b) noexcept { return max(a, b); }
inline float fminf(float a, float b) noexcept { return min(a, b); }
}

EMULATOR_FLOAT fma(T a, T b, T c) { return fmaf(a, b, c); }
EMULATOR_FLOAT modf(T x, T* whole) { return modff(x, whole); }
template <class T>
emulator::If<emulator::is_one_of<T, float>, void> sincos(T x, T* sine, T* cosine) { sincosf(x, sine, cosine); }

#define EMULATOR_CLASSIFY(name) \
  template <class T> emulator::If<emulator::is_float<T>, bool> name(T x) { return __builtin_##name(x); }
EMULATOR_CLASSIFY(isnan) EMULATOR_CLASSIFY(isinf) EMULATOR_CLASSIFY(isfinite)
EMULATOR_CLASSIFY(signbit)

namespace emulator {

// The angle is folded into a quarter turn first, so that a whole number gives exactly zero.
inline double sin_pi(double x) {
  const double angle = remainder(x, 2.0);
  return sin(M_PI * (fabs(angle) > 0.5 ? copysign(1.0, angle) - angle : angle));
}

// Finds the x at which erfc(x) is y, by Newton's method on the logarithm, which is concave.
inline double inverse_erfc(double y) {
  if (y > 1) return -inverse_erfc(2 - y);
  double x = sqrt(-log(y));
  for (int step = 0; step < 12 && y > 0; ++step)
    x += log(erfc(x) / y) * erfc(x) * exp(x * x) * sqrt(M_PI) / 2;
  return x;
}

inline double inverse_erf(double y) {
  if (fabs(y) > 0.5) return copysign(inverse_erfc(1 - fabs(y)), y);
  double x = y;
  for (int step = 0; step < 6; ++step) x -= (erf(x) - y) * exp(x * x) * sqrt(M_PI) / 2;
  return x;
}

// `value` is exact, since a long double holds every 64-bit integer.
template <class Float>
Float round_to(long double value, Rounding rounding) {
  const Float nearest = value, infinity = __builtin_inff();
  if (rounding == TO_ZERO) rounding = value < 0 ? UP : DOWN;
  if (rounding == UP && nearest < value) return nextafter(nearest, infinity);
  if (rounding == DOWN && nearest > value) return nextafter(nearest, -infinity);
  return nearest;
}

}  // namespace emulator

// The functions that CUDA adds. Newer C libraries declare some of them, hence the C linkage.
#define EMULATOR_CUDA_MATH(name, formula)                                 \
  extern "C" inline double name(double x) noexcept { return formula; }    \
  extern "C" inline float name##f(float x) noexcept { return name(double(x)); } \
  EMULATOR_FLOAT name(T x) { return name##f(x); }

EMULATOR_CUDA_MATH(rsqrt, 1 / sqrt(x))
EMULATOR_CUDA_MATH(rcbrt, 1 / cbrt(x))
EMULATOR_CUDA_MATH(sinpi, emulator::sin_pi(x))
EMULATOR_CUDA_MATH(cospi, emulator::sin_pi(0.5 - fabs(remainder(x, 2.0))))
EMULATOR_CUDA_MATH(normcdf, erfc(-x / sqrt(2.0)) / 2)
EMULATOR_CUDA_MATH(normcdfinv, -sqrt(2.0) * emulator::inverse_erfc(2 * x))
EMULATOR_CUDA_MATH(erfinv, emulator::inverse_erf(x))
EMULATOR_CUDA_MATH(erfcinv, emulator::inverse_erfc(x))

inline void sincospi(double x, double* sine, double* cosine) { *sine = sinpi(x), *cosine = cospi(x); }
inline void sincospif(float x, float* sine, float* cosine) { *sine = sinpif(x), *cosine = cospif(x); }
inline double rhypot(double x, double y) { return 1 / hypot(x, y); }
inline float rhypotf(float x, float y) { return rhypot(x, y); }
inline double norm3d(double x, double y, double z) { return hypot(hypot(x, y), z); }
inline float norm3df(float x, float y, float z) { return norm3d(x, y, z); }
inline double rnorm3d(double x, double y, double z) { return 1 / norm3d(x, y, z); }
inline float rnorm3df(float x, float y, float z) { return rnorm3d(x, y, z); }
inline double norm4d(double x, double y, double z, double w) { return hypot(norm3d(x, y, z), w); }
inline float norm4df(float x, float y, float z, float w) { return norm4d(x, y, z, w); }
inline float fdividef(float x, float y) { return x / y; }

// The C library declares these names too.
#define EMULATOR_FAST(name) extern "C" inline float __##name(float x) noexcept { return name(x); }
EMULATOR_FAST(expf) EMULATOR_FAST(exp10f) EMULATOR_FAST(logf) EMULATOR_FAST(log2f)
EMULATOR_FAST(log10f) EMULATOR_FAST(sinf) EMULATOR_FAST(cosf) EMULATOR_FAST(tanf)
EMULATOR_FAST(tanhf)
// As on a GPU, a negative base gives a NaN.
extern "C" inline float __powf(float x, float y) noexcept { return x < 0 ? nanf("") : powf(x, y); }
extern "C" inline void __sincosf(float x, float* sine, float* cosine) noexcept {
  sincosf(x, sine, cosine);
}

inline float __fdividef(float x, float y) { return x / y; }
inline float __saturatef(float x) { return x > 0 ? min(x, 1.0f) : 0.0f; }

#define EMULATOR_NEAREST(letter, T)                                  \
  inline T __##letter##add_rn(T a, T b) { return a + b; }            \
  inline T __##letter##sub_rn(T a, T b) { return a - b; }            \
  inline T __##letter##mul_rn(T a, T b) { return a * b; }            \
  inline T __##letter##div_rn(T a, T b) { return a / b; }            \
  inline T __##letter##rcp_rn(T x) { return 1 / x; }                 \
  inline T __##letter##sqrt_rn(T x) { return sqrt(x); }
EMULATOR_NEAREST(f, float)
EMULATOR_NEAREST(d, double)
inline float __frsqrt_rn(float x) { return rsqrtf(x); }
inline float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }
inline double __fma_rn(double a, double b, double c) { return fma(a, b, c); }

#define EMULATOR_TO_INTEGER(suffix, rounding, name, From, To) \
  inline To name##suffix(From x) { return emulator::to_integer<To>(x, rounding); }
#define EMULATOR_TO_FLOAT(suffix, rounding, name, From, To) \
  inline To name##suffix(From x) { return emulator::round_to<To>(x, rounding); }
#define EMULATOR_CONVERSIONS(name, Integer)                                          \
  EMULATOR_ROUNDINGS(EMULATOR_TO_INTEGER, __float2##name, float, Integer)            \
  EMULATOR_ROUNDINGS(EMULATOR_TO_INTEGER, __double2##name, double, Integer)          \
  EMULATOR_ROUNDINGS(EMULATOR_TO_FLOAT, __##name##2float, Integer, float)            \
  EMULATOR_ROUNDINGS(EMULATOR_TO_FLOAT, __##name##2double, Integer, double)

EMULATOR_CONVERSIONS(int, int)
EMULATOR_CONVERSIONS(uint, unsigned)
EMULATOR_CONVERSIONS(ll, long long)
EMULATOR_CONVERSIONS(ull, unsigned long long)
EMULATOR_ROUNDINGS(EMULATOR_TO_FLOAT, __double2float, double, float)

inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline int __double2hiint(double x) { return __double_as_longlong(x) >> 32; }
inline int __double2loint(double x) { return __double_as_longlong(x); }
inline double __hiloint2double(int high, int low) {
  return __longlong_as_double((long long)high << 32 | unsigned(low));
}
