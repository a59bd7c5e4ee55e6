// A warp: its registers, where its lanes are, and what it knows.
#pragma once
#include "knowledge.h"

constexpr u32 LANES = 32, ALL_LANES = ~0u;
// A predicate is a register like any other, and holds all ones or zero.
constexpr u32 TRUE = ~0u;

// Lets a loop visit the lanes of a mask: for (u32 lane : Lanes{mask}).
struct Lanes {
  u32 mask;
  Lanes begin() const { return *this; }
  Lanes end() const { return {0}; }
  bool operator==(const Lanes&) const = default;
  u32 operator*() const { return __builtin_ctz(mask); }
  void operator++() { mask &= mask - 1; }
};

inline u32 first_lane(u32 mask) { return *Lanes{mask}; }

struct LaneBits {
  alignas(64) u32 of[LANES];
  constexpr LaneBits() {
    for (u32 lane = 0; lane < LANES; ++lane) of[lane] = 1u << lane;
  }
};
constexpr LaneBits LANE_BITS;

struct alignas(64) Slot {
  u32 lanes[LANES];
};

// The lanes of a register whose values mean nothing, and the number of the event that caused it.
struct Undefined {
  u32 lanes;
  u8 origin;
};

struct Block;
struct Region;

struct Warp {
  // For each lane, all ones if it takes part in the running instruction.
  Slot active_bits;
  // Where each lane goes on. For the lanes of `group` it is out of date.
  Slot next_of;
  // The registers, and then the module's constants.
  Slot* banks[2];
  const Instruction *code, *next, *rejoin;
  // `group` has the lanes that run together, and `active` those of them whose predicate holds.
  // A deferred lane is waiting for something, and runs no further in this turn of the warp.
  u32 alive, group, active, deferred;
  u32 carries;
  i32 loops_left;
  // Whether it has polled since it last went round a loop.
  bool has_polled;
  // The range of addresses that it has polled while all warps were idle.
  u64 lowest_polled, highest_polled;
  // Set when lanes leave the group, after which the interpreter chooses one anew.
  bool must_choose;

  // Until a warp meets an undefined value, nothing keeps `undefined` up to date.
  bool has_undefined;
  Undefined* undefined;

  Block* block;
  u32 block_serial, number;
  Region* stack;
  // The lanes that wait at a barrier of the block, and those that it has let go.
  u32 at_barrier, past_barrier, barrier_number, barrier_threads, barrier_true_threads;
  // The lanes that have arrived at the cluster's barrier, and in which of its phases.
  u32 at_cluster_barrier, cluster_phase_of[LANES];

  Knowledge known;
  // Shortcuts into `known`: this block's times, and a range of blocks that have ended.
  const Times* known_of_block;
  u32 first_ended, ended_count;
  // When all the lanes last met. If only some have met since, `met_at` has the time for each pair.
  u32 all_met_at;
  bool have_some_met;
  Slot met_at[LANES];

  u32* low(Operand operand) const { return banks[operand.is_constant][operand.slot].lanes; }
  u64 get(Operand operand, u32 lane) const {
    const u32* words = low(operand);
    return words[lane] | (operand.is_wide ? u64(words[LANES + lane]) << 32 : 0);
  }
  void set(Operand operand, u32 lane, u64 value) {
    u32* words = low(operand);
    words[lane] = value;
    if (operand.is_wide) words[LANES + lane] = value >> 32;
  }
  u32 true_lanes(Operand predicate) const {
    const u32* words = low(predicate);
    u32 mask = 0;
    for (u32 lane = 0; lane < LANES; ++lane) mask |= words[lane] ? LANE_BITS.of[lane] : 0;
    return mask;
  }
  Undefined undefined_in(Operand operand) const {
    return has_undefined && !operand.is_constant ? undefined[operand.slot] : Undefined{};
  }

  u32 thread(u32 lane) const { return number * LANES + lane; }
  void activate(u32 lanes);
  void fill(Operand result, u64 value);
  // Replaces what is undefined in the active lanes of a result.
  void mark(Operand result, Undefined fresh);
  // These lanes leave the group, and go on at another instruction.
  void send(u32 lanes, const Instruction* to);
  // These lanes cannot complete the instruction yet, and will try it again.
  void retry(u32 lanes, const Instruction& instruction);
};

// Runs a definition's formula in each active lane.
void apply_formula(Warp& warp, const Instruction& instruction);
// What an atomic or a reduction leaves in the place of `old`.
u64 combine(const Form& form, u64 old, u64 value, u64 replacement);
u64 combine_floats(const Form& form, u64 old, u64 value);
Outcome compare_floats(const Form& form, const Type& type, u64 a, u64 b);

// Notes an event whose result is undefined, and returns its number.
u8 new_origin(const char* kind, const Warp& warp, const Instruction& instruction, u32 lane,
              u64 address = 0);
