// Arithmetic as ONNX defines it, with no undefined behaviour on any input.
#pragma once
#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>
#include <vector>

namespace kernel {

// Integers wrap round, which C++ promises only of unsigned ones.
template <class T>
using Wrapping = typename std::conditional<std::is_integral<T>::value, uint64_t, T>::type;

template <class T> T add(T a, T b) { return T(Wrapping<T>(a) + Wrapping<T>(b)); }
template <class T> T subtract(T a, T b) { return T(Wrapping<T>(a) - Wrapping<T>(b)); }
template <class T> T multiply(T a, T b) { return T(Wrapping<T>(a) * Wrapping<T>(b)); }
template <class T> T negate(T a) { return T(-Wrapping<T>(a)); }
template <class T> T absolute(T a) { return a < T(0) ? negate(a) : a == T(0) ? T(0) : a; }

template <class T> T divide(T a, T b) {
  if (std::is_integral<T>::value && b == T(0)) return T(0);
  if (std::is_signed<T>::value && b == T(-1)) return negate(a);
  return T(a / b);
}

// Both pass NaN on.
template <class T> T larger(T a, T b) { return a > b || a != a ? a : b; }
template <class T> T smaller(T a, T b) { return a < b || a != a ? a : b; }

template <class T> T most() {
  using Limits = std::numeric_limits<T>;
  return Limits::has_infinity ? Limits::infinity() : Limits::max();
}

template <class T> T least() {
  using Limits = std::numeric_limits<T>;
  return Limits::has_infinity ? negate(Limits::infinity()) : Limits::lowest();
}

template <class To, class From> To convert(From a) {
  if (!std::is_integral<To>::value || std::is_integral<From>::value) return To(a);
  return std::fabs(double(a)) < 9223372036854775808.0 ? To(int64_t(a)) : least<To>();
}

template <class From, class To> void copy(const From* from, int64_t count, To* to) {
  for (int64_t i = 0; i < count; ++i) to[i] = To(from[i]);
}

// A negative index counts from the end. One that is out of range takes the nearest element.
inline int64_t position(int64_t index, int64_t size) {
  if (index < 0) index += size;
  return index < 0 ? 0 : index < size ? index : size - 1;
}

template <class T> int64_t arg_max(const T* x, int64_t size, int64_t stride, bool last) {
  int64_t best = 0;
  for (int64_t i = 1; i < size; ++i)
    if (x[i * stride] > x[best * stride] || (last && x[i * stride] == x[best * stride])) best = i;
  return best;
}

}  // namespace kernel
