// The emulated GPU: its memory, and the launches and blocks of one run.
#pragma once
#include <map>
#include <memory>
#include <vector>

#include "interface.h"
#include "warp.h"

// What the shadow of memory keeps of one access. Its block's serial number is unique in a run, and
// zero means no access. Its time is by that block's clock. `Visit::record_in` knows this layout.
struct Access {
  static constexpr u32 IN_FLIGHT = (1 << 30) - 1;
  u32 block;
  // Of a plain write: whether other threads have stored the same value.
  u32 time : 30, is_repeated_in_warp : 1, is_repeated_elsewhere : 1;
  u32 thread : 10, scope : 2, instruction : 20;
};

// The shadow of a kilobyte. Its cells are as large as the smallest access that it has seen.
// Each list is allocated when it is first needed.
struct Page {
  static constexpr u32 BYTES = 1024, LARGEST_SHIFT = 4;
  // For each cell: the last plain write, two reads, and two atomic or volatile writes.
  std::unique_ptr<Access[]> writes, reads, updates;
  u32 shift = LARGEST_SHIFT;
};

// An array, a shared variable, a warp's stacks or a launch's parameters.
struct Region {
  static constexpr u8 DEFINED = 0, UNWRITTEN = 1, FIRST_ORIGIN = 2;
  u64 address = 0, size = 0;
  u8* data = nullptr;
  bool is_read_only = false;
  // The block that holds a shared variable.
  Block* owner = nullptr;
  // In a warp's stacks, each lane has `size` bytes of its own.
  u64 lane_stride = 0;
  // For each byte, one of the constants above or an origin. It is empty while all are defined.
  std::vector<u8> undefined;
  // Holds the data of a region that is not an array of Python's.
  std::vector<u8> storage;

  std::vector<Page> pages;
  // By cell, the first store from each further warp that repeated the cell's value.
  std::map<std::pair<u64, u64>, Access> repeats;
  // By word, what a thread learns when it reads that word atomically.
  std::map<u64, Knowledge> published;

  u64 all_bytes() const { return lane_stride ? lane_stride * LANES : size; }
  void start_unwritten(u64 first_address, u64 bytes, u64 stride = 0);
  void forget_accesses();
};

struct Place {
  Region* region;
  u64 offset;

  u8* data() const { return region->data + offset; }
  u64 address() const { return region->address + offset; }
};

// Where some lanes of one instruction land, all in one region.
struct Places {
  Region* region;
  u32 lanes;
  u64 offsets[LANES];

  Place of(u32 lane) const { return {region, offsets[lane]}; }
};

// An asynchronous copy that nothing has waited for yet.
struct Copy {
  Place to;
  u32 bytes, group;
  // How many copies its thread had started before it.
  u64 number;
};

// A phase of a barrier waits for the first `count` copies of a thread, which arrived at `time`.
struct AwaitedCopies {
  u32 thread, phase, time;
  u64 count;
};

struct MemoryBarrier {
  u32 expected, missing, phase;
  i64 missing_bytes;
  std::vector<Copy> copies;
  std::vector<AwaitedCopies> awaited;
  Knowledge gathered, published;
};

struct NamedBarrier {
  u32 warps, expected_warps, threads, true_threads;
  // It is a barrier of the whole block only if no warp went on without waiting.
  u32 waiting_warps;
  Knowledge gathered;
};

// What one thread needs beyond its registers. Few kernels need any of it.
struct ThreadState {
  std::vector<Copy> copies;
  u32 committed_groups = 0;
  u64 started_copies = 0;
  std::vector<u32> saved_registers;
};

struct Launch;
struct Cluster;

struct Block {
  Launch* launch;
  Cluster* cluster;
  u32 serial, index[3], rank, sm;
  // A bit for each warp that has a live lane, and for each that has not yet let dependents start.
  u32 live_warps, untriggered_warps;
  // It ticks at each synchronisation. Everything before `barrier_time` is known to every thread.
  u32 clock, barrier_time;
  u32 barriers_since_poll;
  std::vector<Warp> warps;
  std::vector<Slot> registers;
  std::vector<Undefined> undefined;
  std::vector<Region> shared, stacks;
  NamedBarrier barriers[16];
  std::map<const u8*, MemoryBarrier> memory_barriers;
  std::map<u32, ThreadState> threads;
  // The last access to its shared memory, and its address, by each warp of the other blocks.
  std::map<const Warp*, std::pair<Access, u64>> visits;
};

struct Cluster {
  std::vector<std::unique_ptr<Block>> blocks;
  u32 live_threads, arrived_threads, phase;
  Knowledge gathered, published;
};

struct Module {
  std::vector<Form> forms;
  std::vector<Operand> operands;
  std::vector<Instruction> code;
  std::vector<Slot> constants;
  // Whether any instruction could see a flag.
  bool observes = false;
};

struct Launch : LaunchRequest {
  u32 number, first_serial, blocks, threads, cluster_blocks;
  u32 started_blocks = 0, ended_blocks = 0, triggered_blocks = 0;
  // The blocks start in the order of their numbers times this step.
  u64 order_step = 1;
  bool has_ended = false;
  Launch *previous = nullptr, *following = nullptr;
  Knowledge known_at_start, known_at_end;
  Region parameter_region;
};

struct Machine {
  std::map<u64, Region> arrays;
  // The causes of undefined values, by the numbers that registers and bytes carry.
  Fault origins[256];
  u8 next_origin = Region::FIRST_ORIGIN;
  u64 nanoseconds = 0;
  // Blocks are kept for their allocations.
  std::vector<std::unique_ptr<Block>> spare_blocks;
};

// After this many idle rounds, the scheduler starts more blocks if it may.
constexpr u64 ROUNDS_BEFORE_STUCK = 16;

// The state of one run, of which a thread of the host has at most one.
struct Run {
  Machine& machine;
  RunSettings& settings;
  std::vector<Launch> launches;
  // How many of the first launches lie in one stream.
  u32 chained_launches = 0;
  bool observes = false;
  std::vector<Region*> shadowed_arrays;
  std::map<const Instruction*, u8> origin_of;

  // A round of all the warps is idle if it changes nothing that a waiting thread could see.
  bool has_progressed = false;
  u64 idle_rounds = 0, idle_turns = 0;
  Fault deadlock{"deadlock"};
};
extern thread_local Run* run __attribute__((tls_model("initial-exec")));

// scheduler.cpp
void run_launches();
void end_lanes(Warp& warp, u32 lanes);
void trigger_dependents(Warp& warp);

// interpreter.cpp
void take_turn(Warp& warp);
// Notes that the warp has looked at something that it may be waiting for.
void poll(Warp& warp, const Instruction& instruction, u32 lane, u64 address);
void find_block_index(const Launch& launch, u32 serial, u32* index);
Side side_of(const Warp& warp, const Instruction& instruction, u32 lane);
Side side_of(const Access& access);
[[noreturn]] void fail(const char* kind, const Warp& warp, const Instruction& instruction, u32 lane,
                       u64 address = 0);

// races.cpp
enum class Effect {
  READ,
  WRITE,
  // A store that leaves the value as it was.
  REPEAT,
  // The write of an asynchronous copy, which no access may follow until it has landed.
  START_COPY
};
void check_order(Warp& warp, const Instruction& instruction, u32 lane, Place place, u32 bytes,
                 Effect effect);
void check_reads(Warp& warp, const Instruction& instruction, const Places& places, u32 bytes);
// A block's shared memory ends with it, so it must know that other blocks' accesses are over.
void note_visit(Warp& warp, const Instruction& instruction, u32 lane, Place place);
void check_visits(Block& block);
// From now on, the copy counts as a write by this thread at this time.
void land(const Copy& copy, const Block& block, u32 thread, u32 time);

// accesses.cpp
u64 address_in(const Warp& warp, const Operand* base_and_offset, u32 lane, Space space);
Region* array_at(Machine& machine, u64 address);
Place locate(Warp& warp, const Instruction& instruction, u32 lane, u64 address, u32 bytes,
             u32 alignment);
// These two check the order as well. The value of an undefined element is some other bits.
u64 load_element(Warp& warp, const Instruction& instruction, u32 lane, u64 address, u32 bytes);
void store_bytes(Warp& warp, const Instruction& instruction, u32 lane, Place place,
                 const void* values, u32 bytes);
// Copies data and what is undefined in it, with no check.
void transfer(Warp& warp, const Instruction& instruction, u32 lane, Place to, Place from,
              u32 bytes);
void set_undefined(Place place, u64 bytes, u8 origin);

// collectives.cpp. For an instruction that needs the whole warp. If it is not there, lanes retry.
bool is_warp_complete(Warp& warp, const Instruction& instruction);

// barriers.cpp
void leave_barriers(Warp& warp, u32 ended_lanes);
