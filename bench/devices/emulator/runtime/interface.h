// The records that pass between Python and the runtime. native.py declares the same ones.
#pragma once
#include "program.h"

// A generic address in one of these spaces has the space's window in its top byte.
constexpr u64 SHARED_WINDOW = u64(1) << 56, LOCAL_WINDOW = u64(2) << 56,
              PARAMETER_WINDOW = u64(3) << 56;
// A shared address is a block's rank in its cluster plus one (or zero for the thread's own block),
// the number of a variable, and an offset. So variables lie far apart, and an index that leaves one
// cannot land in the next.
constexpr u32 VARIABLE_SHIFT = 18, RANK_SHIFT = 27;

struct InstructionRow {
  u32 form, first_operand, results, count, condition;
  Operand predicate;
  u32 atomic_bits;
};

struct Module;

struct LaunchRequest {
  const Module* module;
  const u8* parameters;
  // The size of each shared variable, with dynamic shared memory first.
  const u32* shared_bytes;
  // The launches that it waits for, besides the one before it in its stream.
  const u32* after;
  // What cooperative groups use for the grid's barrier. It is zero in other launches.
  u64 grid_workspace;
  // Python's number for the kernel, which comes back in a fault.
  u32 kernel;
  u32 entry, slots, stack_bytes, parameter_bytes, shared_count, after_count;
  u32 grid[3], block[3], cluster[3];
  u32 stream, is_dependent, starts_in_order;
  // How many blocks run at once, and how many may if all of those wait.
  u32 resident, most_resident;
};

struct RunSettings {
  u32 sms, seed, allows_races;
  // The byte that fills whatever is undefined.
  u32 poison;
  // A kernel may launch `uploaded_graph`, and sees `current_graph` as the one that it runs in.
  u64 current_graph, uploaded_graph;
  // What the kernels asked of their graph.
  u64 launched_graph, condition, condition_value;
};

// One thread at one instruction.
struct Side {
  u32 kernel, launch, instruction, block[3], thread[3];
};

struct Fault {
  // The key of its message in faults.py.
  const char* kind;
  u64 address;
  u32 side_count;
  Side sides[2];
  char text[200];
};
