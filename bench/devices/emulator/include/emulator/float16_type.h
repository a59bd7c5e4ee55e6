// A 16-bit floating type and its pair. cuda_fp16.h and cuda_bf16.h each include this file, with:
//   _H, _H2, _RAW   the type, its pair and its bare bits
//   _FRACTION       how many bits the fraction has
//   _TO_FLOAT       the function that turns the bits into a float
//   _SPLAT          the name of the function that puts one value into both halves of a pair
//   _NAMED(a, b)    a function's name: a, the type's own word and b, pasted together
// The macros start with an underscore, since users have macros such as H.
// Arithmetic is done in double and then rounded, which gives the correctly rounded result.

struct alignas(2) _RAW {
  unsigned short x;
};

struct alignas(2) _H {
  unsigned short __x;

  _H() = default;
  _H(const _H&) = default;
  constexpr _H(_RAW raw) : __x(raw.x) {}
  template <class T, class = emulator::If<emulator::is_number<T>, T>>
  _H(T value) : __x(emulator::round_to_16_bits<_FRACTION>(value)) {}
  // From a volatile value, or from the other 16-bit type.
  template <class T, class = decltype(T::__x)>
  _H(const T& other) : _H(float(other)) {}
  _H& operator=(const _H&) = default;
  // As a template, it leaves the type trivially copyable.
  template <class = void>
  void operator=(const _H& value) volatile { __x = value.__x; }
  operator float() const { return _TO_FLOAT(__x); }
  operator float() const volatile { return _TO_FLOAT(__x); }
  operator _RAW() const { return {__x}; }
};

struct alignas(4) _H2 {
  _H x, y;

  _H2() = default;
  constexpr _H2(_H x, _H y) : x(x), y(y) {}
};

// Conversions

inline unsigned short _NAMED(__, _as_ushort)(_H a) { return a.__x; }
inline short _NAMED(__, _as_short)(_H a) { return a.__x; }
inline _H _NAMED(__ushort_as_, )(unsigned short bits) { return emulator::as<_H>(bits); }
inline _H _NAMED(__short_as_, )(short bits) { return emulator::as<_H>(bits); }
inline float _NAMED(__, 2float)(_H a) { return a; }
inline _H _NAMED(__float2, )(float a) { return a; }
inline _H _NAMED(__double2, )(double a) { return a; }

#define _ROUNDED_FROM(suffix, rounding, name, From)                                  \
  inline _H _NAMED(__##name##2, suffix)(From a) {                                     \
    return _NAMED(__ushort_as_, )(emulator::round_to_16_bits<_FRACTION>(a, rounding)); \
  }
#define _ROUNDED_TO(suffix, rounding, name, To) \
  inline To _NAMED(__, 2##name##suffix)(_H a) { return emulator::to_integer<To>(a, rounding); }
#define _INTEGER(name, T) \
  EMULATOR_ROUNDINGS(_ROUNDED_FROM, name, T) EMULATOR_ROUNDINGS(_ROUNDED_TO, name, T)

EMULATOR_ROUNDINGS(_ROUNDED_FROM, float, float)
_INTEGER(short, short) _INTEGER(ushort, unsigned short) _INTEGER(int, int) _INTEGER(uint, unsigned)
_INTEGER(ll, long long) _INTEGER(ull, unsigned long long)

inline _H2 _NAMED(make_, 2)(_H x, _H y) { return {x, y}; }
inline _H2 _NAMED(__halves2, 2)(_H x, _H y) { return {x, y}; }
inline _H2 _SPLAT(_H a) { return {a, a}; }
inline _H2 _NAMED(__float2, 2_rn)(float a) { return {a, a}; }
inline _H2 _NAMED(__floats2, 2_rn)(float x, float y) { return {x, y}; }
inline _H2 _NAMED(__float22, 2_rn)(float2 a) { return {a.x, a.y}; }
inline float2 _NAMED(__, 22float2)(_H2 a) { return {a.x, a.y}; }
inline float __low2float(_H2 a) { return a.x; }
inline float __high2float(_H2 a) { return a.y; }
inline _H _NAMED(__low2, )(_H2 a) { return a.x; }
inline _H _NAMED(__high2, )(_H2 a) { return a.y; }
inline _H2 _NAMED(__low2, 2)(_H2 a) { return {a.x, a.x}; }
inline _H2 _NAMED(__high2, 2)(_H2 a) { return {a.y, a.y}; }
inline _H2 _NAMED(__lows2, 2)(_H2 a, _H2 b) { return {a.x, b.x}; }
inline _H2 _NAMED(__highs2, 2)(_H2 a, _H2 b) { return {a.y, b.y}; }
inline _H2 __lowhigh2highlow(_H2 a) { return {a.y, a.x}; }

// Arithmetic. Each formula sees its operands as the doubles a, b and c.

#define _UNARY(one, pair, formula)                                        \
  inline _H one(_H first) { const double a = first; return formula; }      \
  inline _H2 pair(_H2 a) { return {one(a.x), one(a.y)}; }
#define _BINARY(one, pair, formula)                                                      \
  inline _H one(_H first, _H second) { const double a = first, b = second; return formula; } \
  inline _H2 pair(_H2 a, _H2 b) { return {one(a.x, b.x), one(a.y, b.y)}; }
#define _TERNARY(one, pair, formula)                   \
  inline _H one(_H first, _H second, _H third) {          \
    const double a = first, b = second, c = third;    \
    return formula;                                   \
  }                                                   \
  inline _H2 pair(_H2 a, _H2 b, _H2 c) { return {one(a.x, b.x, c.x), one(a.y, b.y, c.y)}; }
#define _OPERATION(name, sign)                                        \
  _BINARY(__h##name, __h##name##2, a sign b)                          \
  _BINARY(__h##name##_rn, __h##name##2_rn, a sign b)                  \
  _BINARY(__h##name##_sat, __h##name##2_sat, min(max(a sign b, 0.0), 1.0)) \
  _OPERATOR(sign, _H, __h##name) _OPERATOR(sign, _H2, __h##name##2)
#define _OPERATOR(sign, T, function)                             \
  inline T operator sign(T a, T b) { return function(a, b); }   \
  inline T& operator sign##=(T& a, T b) { return a = function(a, b); }
#define _FUNCTION(name, formula) _UNARY(h##name, h2##name, formula)

_OPERATION(add, +) _OPERATION(sub, -) _OPERATION(mul, *)
_BINARY(__hdiv, __h2div, a / b) _OPERATOR(/, _H, __hdiv) _OPERATOR(/, _H2, __h2div)
_BINARY(__hmax, __hmax2, max(a, b)) _BINARY(__hmin, __hmin2, min(a, b))
_BINARY(__hmax_nan, __hmax2_nan, a != a || b != b ? a + b : max(a, b))
_BINARY(__hmin_nan, __hmin2_nan, a != a || b != b ? a + b : min(a, b))
_TERNARY(__hfma, __hfma2, a * b + c)
_TERNARY(__hfma_sat, __hfma2_sat, min(max(a * b + c, 0.0), 1.0))
_TERNARY(__hfma_relu, __hfma2_relu, a * b + c < 0 ? 0 : a * b + c)
_UNARY(__hneg, __hneg2, -a) _UNARY(__habs, __habs2, fabs(a))
_FUNCTION(sqrt, sqrt(a)) _FUNCTION(rsqrt, 1 / sqrt(a)) _FUNCTION(rcp, 1 / a)
_FUNCTION(exp, exp(a)) _FUNCTION(exp2, exp2(a)) _FUNCTION(exp10, exp10(a))
_FUNCTION(log, log(a)) _FUNCTION(log2, log2(a)) _FUNCTION(log10, log10(a))
_FUNCTION(sin, sin(a)) _FUNCTION(cos, cos(a)) _FUNCTION(tanh, tanh(a)) _FUNCTION(tanh_approx, tanh(a))
_FUNCTION(floor, floor(a)) _FUNCTION(ceil, ceil(a)) _FUNCTION(trunc, trunc(a)) _FUNCTION(rint, rint(a))

inline _H operator+(_H a) { return a; }
inline _H2 operator+(_H2 a) { return a; }
inline _H operator-(_H a) { return __hneg(a); }
inline _H2 operator-(_H2 a) { return __hneg2(a); }
inline _H& operator++(_H& a) { return a += _H(1); }
inline _H& operator--(_H& a) { return a -= _H(1); }
inline _H operator++(_H& a, int) { const _H old = a; return ++a, old; }
inline _H operator--(_H& a, int) { const _H old = a; return --a, old; }

// Comparisons. Those that end in `u` are true where an operand is a NaN.

#define _PREDICATE(name, formula)                                                               \
  inline bool __h##name(_H first, _H second) { const float a = first, b = second; return formula; } \
  inline _H2 __h##name##2(_H2 a, _H2 b) { return {__h##name(a.x, b.x), __h##name(a.y, b.y)}; }    \
  inline bool __hb##name##2(_H2 a, _H2 b) { return __h##name(a.x, b.x) && __h##name(a.y, b.y); } \
  inline unsigned __h##name##2_mask(_H2 a, _H2 b) {                                              \
    return __h##name(a.x, b.x) * 0xffffu | __h##name(a.y, b.y) * 0xffff0000u;                  \
  }
#define _COMPARISON(name, sign, as_operator)                             \
  _PREDICATE(name, a == a && b == b && a sign b)                         \
  _PREDICATE(name##u, a != a || b != b || a sign b)                      \
  inline bool operator sign(_H a, _H b) { return __h##as_operator(a, b); } \
  inline bool operator sign(_H2 a, _H2 b) { return __hb##as_operator##2(a, b); }

_COMPARISON(eq, ==, eq) _COMPARISON(ne, !=, neu) _COMPARISON(lt, <, lt) _COMPARISON(le, <=, le)
_COMPARISON(gt, >, gt) _COMPARISON(ge, >=, ge)

inline bool __hisnan(_H a) { return isnan(float(a)); }
inline _H2 __hisnan2(_H2 a) { return {__hisnan(a.x), __hisnan(a.y)}; }
inline int __hisinf(_H a) { return __builtin_isinf_sign(float(a)); }

#undef _H
#undef _H2
#undef _FRACTION
#undef _TO_FLOAT
#undef _NAMED
#undef _RAW
#undef _SPLAT
