// Reading test vectors, which are raw little-endian arrays, and comparing results with them.
#pragma once
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <type_traits>
#include <vector>

static int failures = 0;

template <class T> std::vector<T> load(const char* path, size_t count) {
  std::vector<T> values(count);
  std::FILE* file = std::fopen(path, "rb");
  if (!file || (count && std::fread(values.data(), sizeof(T), count, file) != count)) {
    std::fprintf(stderr, "cannot read %s: run this in the folder that holds vectors/\n", path);
    std::exit(2);
  }
  std::fclose(file);
  return values;
}

// Integers must be equal. The error of floats is a share of the largest expected magnitude.
template <class T>
void compare(const char* label, const std::vector<T>& got, const std::vector<T>& want,
             double tolerance) {
  double scale = 1e-30, worst = 0;
  for (T value : want)
    if (std::isfinite(double(value))) scale = std::fmax(scale, std::fabs(double(value)));
  size_t wrong = 0;
  for (size_t i = 0; i < want.size(); ++i) {
    if (got[i] == want[i] || (got[i] != got[i] && want[i] != want[i])) continue;
    const double error = std::fabs(double(got[i]) - double(want[i])) / scale;
    wrong += std::is_integral<T>::value || !(error <= tolerance);
    worst = std::fmax(worst, error);
  }
  std::printf("%s %s: %zu of %zu values differ, largest error %.1e\n", wrong ? "FAIL" : "ok", label,
              wrong, want.size(), worst);
  failures += wrong != 0;
}
