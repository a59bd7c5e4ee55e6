// Switches from one stack to another. The library's swapcontext makes a system call each time.
#pragma once

#if defined(__x86_64__) && !defined(EMULATOR_PORTABLE_SWITCH)
#define EMULATOR_INLINE_SWITCH
#endif

namespace emulator {

struct Context {
  void* words[5];
};

#ifdef EMULATOR_INLINE_SWITCH

// Inlined, each shuffle and barrier has a jump of its own, which the processor predicts well.
__attribute__((always_inline)) inline void switch_context(Context* from, Context* to) {
  __asm__ volatile(
      "lea 1f(%%rip), %%rax; mov %%rax, (%0); mov %%rsp, 8(%0); mov %%rbp, 16(%0);"
      "mov 8(%1), %%rsp; mov 16(%1), %%rbp; jmp *(%1); 1:"
      : "+D"(from), "+S"(to)
      :
      : "rax", "rbx", "rcx", "rdx", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "xmm0",
        "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11",
        "xmm12", "xmm13", "xmm14", "xmm15", "cc", "memory");
}

#else

// `noipa` stops callers from assuming that any scratch register survives.
[[noreturn]] __attribute__((noipa)) inline void enter_context(Context* to) {
  __builtin_longjmp(to->words, 1);
}

__attribute__((noipa)) inline void switch_context(Context* from, Context* to) {
  if (!__builtin_setjmp(from->words)) enter_context(to);
}

#endif

}  // namespace emulator
