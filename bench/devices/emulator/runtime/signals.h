// Catches the signals that a faulty kernel raises, for as long as a launch runs.
#pragma once
#include <pthread.h>
#include <signal.h>

namespace emulator {

class CaughtSignals {
 public:
  using Handler = void (*)(int number, const siginfo_t& details, void* instruction);

  explicit CaughtSignals(Handler handler) {
    on_fault = handler;
    owner = pthread_self();
    // The handler has a stack of its own, since the fault may be that a stack is full.
    static char memory[256 * 1024];
    const stack_t stack{memory, 0, sizeof memory};
    sigaltstack(&stack, &earlier_stack);
    struct sigaction action {};
    action.sa_sigaction = receive;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    for (int i = 0; i < COUNT; ++i) sigaction(NUMBERS[i], &action, earlier + i);
  }

  ~CaughtSignals() {
    restore_handlers();
    sigaltstack(&earlier_stack, nullptr);
  }

 private:
  static void receive(int number, siginfo_t* details, void* context) {
    if (pthread_equal(pthread_self(), owner)) on_fault(number, *details, instruction_of(context));
    // The fault is not a kernel's, so it goes to the handler that the process had.
    restore_handlers();
    raise(number);
  }

  static void* instruction_of(void* context) {
    const mcontext_t& registers = static_cast<ucontext_t*>(context)->uc_mcontext;
#if defined(__x86_64__)
    return reinterpret_cast<void*>(registers.gregs[REG_RIP]);
#elif defined(__aarch64__)
    return reinterpret_cast<void*>(registers.pc);
#else
    return nullptr;
#endif
  }

  static void restore_handlers() {
    for (int i = 0; i < COUNT; ++i) sigaction(NUMBERS[i], earlier + i, nullptr);
  }

  static constexpr int COUNT = 6;
  static constexpr int NUMBERS[COUNT] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGABRT};
  static inline struct sigaction earlier[COUNT];
  static inline Handler on_fault;
  static inline pthread_t owner;
  stack_t earlier_stack;
};

}  // namespace emulator
