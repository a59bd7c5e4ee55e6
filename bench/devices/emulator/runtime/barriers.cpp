// The barriers of a block and of a cluster, and the wait of a dependent launch.
// A thread that has ended counts as having arrived, as it does on a GPU.
#include "order.h"

namespace {

void release_if_complete(Block& block, u32 number) {
  NamedBarrier& barrier = block.barriers[number];
  const u32 arrived = __builtin_popcount(barrier.warps);
  if (!arrived || (barrier.expected_warps ? arrived < barrier.expected_warps
                                          : block.live_warps & ~barrier.warps))
    return;
  // A barrier of the whole block needs no vector clock, which is what makes it cheap.
  if (!(block.live_warps & ~barrier.waiting_warps)) block.barrier_time = ++block.clock;
  for (u32 each : Lanes{barrier.waiting_warps}) {
    Warp& warp = block.warps[each];
    learn(warp, barrier.gathered);
    warp.past_barrier = warp.at_barrier;
    warp.at_barrier = 0;
    warp.barrier_true_threads = barrier.true_threads;
    warp.barrier_threads = barrier.threads;
  }
  barrier = {};
  // A block that goes through barriers is computing, unless it polls between them.
  run->has_progressed |= ++block.barriers_since_poll > ROUNDS_BEFORE_STUCK;
}

void arrive_as_warp(Warp& warp, u32 number, bool waits) {
  NamedBarrier& barrier = warp.block->barriers[number];
  if (barrier.expected_warps) fence(warp, BLOCK);
  barrier.gathered = barrier.gathered.joined(warp.known);
  barrier.warps |= 1u << warp.number;
  barrier.waiting_warps |= u32(waits) << warp.number;
  release_if_complete(*warp.block, number);
}

// Reads the barrier's number and its count of threads, and returns the number.
u32 choose_barrier(Warp& warp, const Instruction& instruction, u32 lane) {
  const Operand* sources = instruction.sources();
  const bool has_count = instruction.source_count() - instruction.results > 1;
  const u32 number = warp.get(sources[0], lane),
            threads = has_count ? warp.get(sources[1], lane) : 0;
  if (number >= 16 || threads % LANES) fail("bad barrier", warp, instruction, lane);
  warp.block->barriers[number].expected_warps = threads / LANES;
  return number;
}

void synchronise(Warp& warp, const Instruction& instruction) {
  if (const u32 arriving = warp.active & ~warp.at_barrier & ~warp.past_barrier) {
    const u32 number = warp.barrier_number =
        choose_barrier(warp, instruction, first_lane(arriving));
    NamedBarrier& barrier = warp.block->barriers[number];
    if (instruction.results) {
      const u32 ayes = warp.true_lanes(instruction.operands[instruction.count - 1]);
      barrier.true_threads += __builtin_popcount(ayes & arriving);
      barrier.threads += __builtin_popcount(arriving);
    }
    warp.at_barrier |= arriving;
    if (warp.at_barrier == warp.alive) arrive_as_warp(warp, number, true);
  }
  const u32 passing = warp.active & warp.past_barrier;
  warp.past_barrier &= ~passing;
  if (warp.active != passing) warp.retry(warp.active & ~passing, instruction);
  if (!instruction.results || !passing) return;
  const Form& form = *instruction.form;
  const u32 ayes = warp.barrier_true_threads;
  const bool holds = form.has("and") ? ayes == warp.barrier_threads : ayes > 0;
  warp.activate(passing);
  warp.fill(instruction.operands[0], form.has("popc") ? ayes : holds ? TRUE : 0);
}

void arrive_without_waiting(Warp& warp, const Instruction& instruction) {
  if (!is_warp_complete(warp, instruction)) return;
  const u32 number = choose_barrier(warp, instruction, first_lane(warp.active));
  // A warp that arrives twice before the barrier opens would on a GPU be counted twice.
  if (warp.block->barriers[number].warps >> warp.number & 1)
    return warp.retry(warp.active, instruction);
  arrive_as_warp(warp, number, false);
}

void release_cluster_if_complete(Cluster& cluster) {
  if (!cluster.arrived_threads || cluster.arrived_threads < cluster.live_threads) return;
  ++cluster.phase;
  cluster.arrived_threads = 0;
  cluster.published = cluster.gathered;
}

void arrive_at_cluster(Warp& warp, const Instruction& instruction) {
  Cluster& cluster = *warp.block->cluster;
  if (!instruction.form->has("relaxed")) fence(warp, CLUSTER);
  cluster.gathered = cluster.gathered.joined(knowledge_to_publish(warp));
  for (u32 lane : Lanes{warp.active}) warp.cluster_phase_of[lane] = cluster.phase;
  warp.at_cluster_barrier |= warp.active;
  cluster.arrived_threads += __builtin_popcount(warp.active);
  release_cluster_if_complete(cluster);
}

// Those of these lanes that have arrived in the phase that is still open.
u32 counted_by_cluster(const Warp& warp, u32 lanes) {
  u32 counted = 0;
  for (u32 lane : Lanes{lanes & warp.at_cluster_barrier})
    counted |= u32(warp.cluster_phase_of[lane] == warp.block->cluster->phase) << lane;
  return counted;
}

void wait_for_cluster(Warp& warp, const Instruction& instruction) {
  const u32 waiting =
      counted_by_cluster(warp, warp.active) | (warp.active & ~warp.at_cluster_barrier);
  if (waiting) warp.retry(waiting, instruction);
  if (waiting == warp.active) return;
  warp.at_cluster_barrier &= ~warp.active | waiting;
  learn(warp, warp.block->cluster->published);
}

void wait_for_prerequisite(Warp& warp, const Instruction& instruction) {
  const Launch* previous = warp.block->launch->previous;
  if (!previous) return;
  if (previous->has_ended) learn(warp, previous->known_at_end);
  else warp.retry(warp.active, instruction);
}

}  // namespace

void leave_barriers(Warp& warp, u32 ended_lanes) {
  Block& block = *warp.block;
  if (warp.at_barrier && warp.at_barrier == warp.alive)
    arrive_as_warp(warp, warp.barrier_number, true);
  for (u32 number = 0; !warp.alive && number < 16; ++number)
    if (block.barriers[number].warps) release_if_complete(block, number);
  if (block.launch->cluster_blocks > 1)
    block.cluster->gathered = block.cluster->gathered.joined(knowledge_to_publish(warp));
  block.cluster->arrived_threads -= __builtin_popcount(counted_by_cluster(warp, ended_lanes));
  block.cluster->live_threads -= __builtin_popcount(ended_lanes);
  release_cluster_if_complete(*block.cluster);
}

#define OF_BLOCK " cta aligned "

const Definition BARRIERS[] = {
    {"barrier.cluster.arrive", " release relaxed aligned ", arrive_at_cluster},
    {"barrier.cluster.wait", " acquire aligned ", wait_for_cluster},
    {"bar", " arrive" OF_BLOCK, arrive_without_waiting},
    {"barrier", " arrive" OF_BLOCK, arrive_without_waiting},
    {"bar", " sync red popc and or u32 pred" OF_BLOCK, synchronise},
    {"barrier", " sync red popc and or u32 pred" OF_BLOCK, synchronise},
    {"griddepcontrol.wait", "", wait_for_prerequisite},
    {"griddepcontrol.launch_dependents", "",
     [](Warp& warp, const Instruction&) { trigger_dependents(warp); }},
    {}};
