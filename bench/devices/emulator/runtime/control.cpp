// Branches, calls, special registers, and the functions that the driver supplies.
#include <stdio.h>

#include "order.h"

namespace {

void branch(Warp& warp, const Instruction& instruction) {
  const Instruction* target = warp.code + *warp.low(instruction.operands[0]);
  const bool is_loop = target <= &instruction;
  if (is_loop && warp.has_polled) {
    // The lanes that spin give way, since what they wait for may be another lane's to do.
    warp.has_polled = false;
    warp.deferred |= warp.active;
    warp.send(warp.active, target);
  } else if ((is_loop && --warp.loops_left < 0) || warp.active != warp.group ||
             target > warp.rejoin) {
    warp.send(warp.active, target);
  } else {
    warp.next = target;
  }
}

// For a return, and a call through a pointer.
void branch_to_register(Warp& warp, const Instruction& instruction) {
  for (u32 lane : Lanes{warp.active}) {
    const u64 target = warp.get(instruction.operands[0], lane);
    if (!target || target >= warp.block->launch->module->code.size())
      fail("bad call", warp, instruction, lane);
    warp.send(1u << lane, warp.code + target);
  }
}

// The operands are the stack pointer and the size of the frame that starts there.
void check_stack(Warp& warp, const Instruction& instruction) {
  for (u32 lane : Lanes{warp.active})
    if (address_in(warp, instruction.operands, lane, Space::GENERIC) > warp.stack->size)
      fail("stack overflow", warp, instruction, lane);
}

// All functions use the same slots, so one that calls another saves them. The operands are the
// first of those slots, and their count.
void save_registers(Warp& warp, const Instruction& instruction) {
  const Slot* slots = warp.banks[0] + instruction.operands[0].slot;
  for (u32 lane : Lanes{warp.active}) {
    auto& saved = warp.block->threads[warp.thread(lane)].saved_registers;
    for (u32 at = 0; at < warp.get(instruction.operands[1], lane); ++at)
      saved.push_back(slots[at].lanes[lane]);
  }
}

void restore_registers(Warp& warp, const Instruction& instruction) {
  const u32 first = instruction.operands[0].slot, count = *warp.low(instruction.operands[1]);
  for (u32 lane : Lanes{warp.active}) {
    auto& saved = warp.block->threads[warp.thread(lane)].saved_registers;
    for (u32 at = count; at--; saved.pop_back())
      warp.banks[0][first + at].lanes[lane] = saved.back();
  }
  for (u32 at = 0; at < count; ++at) warp.mark({.slot = first + at}, {});
}

// Time passes faster while all threads wait, so that a wait for some time ends soon.
u64 read_clock(Warp& warp, const Instruction& instruction) {
  poll(warp, instruction, first_lane(warp.active), 0);
  return run->machine.nanoseconds += 1 + run->idle_rounds;
}

u32 axis(const Instruction& instruction) {
  return instruction.form->has("y") + 2 * instruction.form->has("z");
}

void read_thread_index(Warp& warp, const Instruction& instruction) {
  const u32* extent = warp.block->launch->block;
  const u32 strides[] = {1, extent[0], extent[0] * extent[1]}, along = axis(instruction);
  const bool is_flat = !along && extent[0] == warp.block->launch->threads;
  for (u32 lane : Lanes{warp.active}) {
    const u32 thread = warp.thread(lane);
    warp.set(instruction.operands[0], lane,
             is_flat ? thread : thread / strides[along] % extent[along]);
  }
}

// The arguments of the driver's functions lie on the stack, 16 bytes apart and after the result.
class Call {
 public:
  Call(Warp& warp, const Instruction& instruction, u32 lane)
      : warp(warp), instruction(instruction), lane(lane) {}

  u64 load(u64 address, u32 bytes) const {
    return load_element(warp, instruction, lane, address, bytes);
  }
  u64 argument(u32 number, u32 bytes = 8) const { return load(frame() + 16 * number, bytes); }
  void give(u32 result) const {
    store_bytes(warp, instruction, lane, locate(warp, instruction, lane, frame(), 4, 4), &result,
                4);
  }
  std::vector<char> text(u64 address) const {
    std::vector<char> letters;
    do letters.push_back(load(address++, 1));
    while (letters.back());
    return letters;
  }

 private:
  u64 frame() const { return LOCAL_WINDOW + warp.get(instruction.operands[0], lane); }

  Warp& warp;
  const Instruction& instruction;
  const u32 lane;
};

// It writes to stderr, because stdout may be JSON.
void print(const Call& call) {
  const std::vector<char> format = call.text(call.argument(1));
  u64 values = call.argument(2);
  const auto take = [&](u32 bytes) {
    values = (values + bytes - 1) / bytes * bytes + bytes;
    return call.load(values - bytes, bytes);
  };
  for (const char* at = format.data(); *at; ++at) {
    const size_t length = *at == '%' ? 1 + strspn(at + 1, "-+ #0123456789.hlz") : 0;
    if (!length || length > 20 || !at[length] || !strchr("cdiouxXpeEfFgGaAs", at[length])) {
      fputc(*at, stderr);
      at += at[0] == '%' && at[1] == '%';
      continue;
    }
    char one[24] = {};
    memcpy(one, at, length + 1);
    at += length;
    if (*at == 's') fprintf(stderr, one, call.text(take(8)).data());
    else if (strchr("eEfFgGaA", *at)) fprintf(stderr, one, bits_as<double>(take(8)));
    else fprintf(stderr, one, take(strpbrk(one, "lzp") ? 8 : 4));
  }
  call.give(0);
}

void fail_assertion(Warp& warp, const Instruction& instruction) {
  const u32 lane = first_lane(warp.active);
  const Call call(warp, instruction, lane);
  Fault fault{"assertion", 0, 1, {side_of(warp, instruction, lane)}};
  snprintf(fault.text, sizeof fault.text, "%s", call.text(call.argument(0)).data());
  throw fault;
}

void set_condition(const Call& call) {
  run->settings.condition = call.argument(0);
  run->settings.condition_value = call.argument(1, 4);
}

// Only a tail launch of the uploaded graph succeeds, and only once.
void launch_graph(const Call& call) {
  constexpr u64 TAIL_LAUNCH_STREAM = u64(1) << 56;
  RunSettings& settings = run->settings;
  const u64 graph = call.argument(1);
  const bool is_valid = graph && graph == settings.uploaded_graph && !settings.launched_graph &&
                        call.argument(2) == TAIL_LAUNCH_STREAM;
  if (is_valid) settings.launched_graph = graph;
  call.give(!is_valid);
}

template <void (*FUNCTION)(const Call&)>
void call_in_each_lane(Warp& warp, const Instruction& instruction) {
  for (u32 lane : Lanes{warp.active}) FUNCTION({warp, instruction, lane});
}

void trap(Warp& warp, const Instruction& instruction) {
  fail("trap", warp, instruction, first_lane(warp.active));
}

}  // namespace

#define UNIFORM(name, expression)                                    \
  {name, " x y z ", [](Warp& warp, const Instruction& instruction) { \
     const Block& block = *warp.block;                               \
     const Launch& launch = *block.launch;                           \
     const u32 along = axis(instruction);                            \
     warp.fill(instruction.operands[0], expression);                 \
   }}
#define BY_LANE(name, expression)                                                             \
  {name, "", [](Warp& warp, const Instruction& instruction) {                                 \
     for (u32 lane : Lanes{warp.active}) warp.set(instruction.operands[0], lane, expression); \
   }}

const Definition CONTROL[] = {
    {"bra", " uni ", branch},
    {"branch_to_register", "", branch_to_register},
    {"check_stack", "", check_stack},
    {"save_registers", "", save_registers},
    {"restore_registers", "", restore_registers},
    {"exit", "", [](Warp& warp, const Instruction&) { end_lanes(warp, warp.active); }},
    {"trap", "", trap},
    {"brkpt", "", trap},
    {"nanosleep.u32", "",
     [](Warp& warp, const Instruction& instruction) { read_clock(warp, instruction); }},
    {"setmaxnreg", " inc dec sync aligned u32 ", [](Warp&, const Instruction&) {}},
    {"call:vprintf", "", call_in_each_lane<print>},
    {"call:__assertfail", "", fail_assertion},
    {"call:cudaGraphSetConditional", "", call_in_each_lane<set_condition>},
    {"call:cudaGraphLaunch", "", call_in_each_lane<launch_graph>},
    {"%tid", " x y z ", read_thread_index},
    UNIFORM("%ntid", launch.block[along]),
    UNIFORM("%ctaid", block.index[along]),
    UNIFORM("%nctaid", launch.grid[along]),
    UNIFORM("%warpid", warp.number),
    UNIFORM("%nwarpid", 64),
    UNIFORM("%smid", block.sm),
    UNIFORM("%nsmid", run->settings.sms),
    UNIFORM("%gridid", launch.number),
    UNIFORM("%clusterid", block.index[along] / launch.cluster[along]),
    UNIFORM("%nclusterid", launch.grid[along] / launch.cluster[along]),
    UNIFORM("%cluster_ctaid", block.index[along] % launch.cluster[along]),
    UNIFORM("%cluster_nctaid", launch.cluster[along]),
    UNIFORM("%cluster_ctarank", block.rank),
    UNIFORM("%cluster_nctarank", launch.cluster_blocks),
    UNIFORM("%is_explicit_cluster", launch.cluster_blocks > 1 ? TRUE : 0),
    UNIFORM("%dynamic_smem_size", launch.shared_bytes[0]),
    UNIFORM("%envreg1", launch.grid_workspace >> 32),
    UNIFORM("%envreg2", u32(launch.grid_workspace)),
    UNIFORM("%current_graph_exec", run->settings.current_graph),
    UNIFORM("%clock", read_clock(warp, instruction)),
    UNIFORM("%clock64", read_clock(warp, instruction)),
    UNIFORM("%globaltimer", read_clock(warp, instruction)),
    UNIFORM("%globaltimer_lo", read_clock(warp, instruction)),
    BY_LANE("%laneid", lane),
    BY_LANE("%lanemask_eq", 1u << lane),
    BY_LANE("%lanemask_lt", low_bits(lane)),
    BY_LANE("%lanemask_le", low_bits(lane + 1)),
    BY_LANE("%lanemask_gt", ~low_bits(lane + 1)),
    BY_LANE("%lanemask_ge", ~low_bits(lane)),
    {}};
