// The functions that g++ calls from a kernel because of -fsanitize. No sanitizer's own
// library is linked.
#pragma once

namespace emulator {

// The start of each record that g++ passes to a handler.
struct SourceLocation {
  const char* file;
  unsigned line, column;
};

struct FloatCast {
  SourceLocation at;
  const struct { unsigned short kind, width; }* from;
};

}  // namespace emulator

EMULATOR_HIDDEN void __ubsan_handle_type_mismatch_v1(const emulator::SourceLocation* at, void*) {
  emulator::fail("%s:%u: misaligned access", at->file, at->line);
}

EMULATOR_HIDDEN void __ubsan_handle_divrem_overflow(const emulator::SourceLocation* at) {
  emulator::fail("%s:%u: integer division by zero", at->file, at->line);
}

EMULATOR_HIDDEN void __ubsan_handle_missing_return(const emulator::SourceLocation* at) {
  emulator::fail("%s:%u: the function ended without returning a value", at->file, at->line);
}

// C++ leaves the next two undefined. A GPU saturates, and kernels that count on that work there.
EMULATOR_HIDDEN void __ubsan_handle_shift_out_of_bounds(const emulator::SourceLocation* at, void*,
                                                        void*) {
  emulator::refuse_undefined(at->file, at->line, "it shifts by a type's whole width or more");
}

EMULATOR_HIDDEN void __ubsan_handle_float_cast_overflow(const emulator::FloatCast* cast, size_t bits) {
  using namespace emulator;
  // A NaN most likely comes from poisoned memory. That is a fault, which the output should show.
  if (cast->from->width == 32 ? isnan(as<float>(bits)) : isnan(as<double>(bits))) return;
  refuse_undefined(cast->at.file, cast->at.line, "it casts a float to an integer that cannot hold it");
}

// Other threads run before each volatile access. That ends spin-waits, and keeps the lanes of a
// warp in step where a kernel counts on it.
#define EMULATOR_ACCESS_HOOKS(bytes)                                                              \
  EMULATOR_HIDDEN void __tsan_read##bytes(void*) {}                                               \
  EMULATOR_HIDDEN void __tsan_write##bytes(void*) {}                                              \
  EMULATOR_HIDDEN void __tsan_volatile_read##bytes(void* word) { emulator::before_poll(word); }   \
  EMULATOR_HIDDEN void __tsan_volatile_write##bytes(void*) { emulator::before_write(); }

EMULATOR_ACCESS_HOOKS(1)
EMULATOR_ACCESS_HOOKS(2)
EMULATOR_ACCESS_HOOKS(4)
EMULATOR_ACCESS_HOOKS(8)
EMULATOR_ACCESS_HOOKS(16)
EMULATOR_HIDDEN void __tsan_init() {}
EMULATOR_HIDDEN void __tsan_read_range(void*, size_t) {}
EMULATOR_HIDDEN void __tsan_write_range(void*, size_t) {}
EMULATOR_HIDDEN void __tsan_vptr_update(void*, void*) {}
