// The functions of the C library that behave differently in a kernel.
#pragma once
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "emulator/scheduler.h"

namespace emulator {

// A launch may print as much as CUDA's buffer for printf holds by default.
constexpr int PRINT_BYTES = 1024 * 1024;
inline int printed_bytes;

}  // namespace emulator

#define HOOK extern "C" EMULATOR_EXPORT

// It prints to stderr, since stdout may hold a command's JSON.
HOOK int emulator_printf(const char* format, ...) {
  static char text[16384];
  if (emulator::printed_bytes >= emulator::PRINT_BYTES) return 0;
  va_list values;
  va_start(values, format);
  int length = vsnprintf(text, sizeof text, format, values);
  va_end(values);
  if (length >= int(sizeof text)) length = sizeof text - 1;
  if (length > 0) emulator::printed_bytes += write(STDERR_FILENO, text, length);
  return length;
}

HOOK void emulator_assert_fail(const char* condition, const char* file, unsigned line) {
  emulator::fail("%s:%u: the assertion `%s` failed", file, line, condition);
}

HOOK long emulator_clock() { return emulator::tick(); }
