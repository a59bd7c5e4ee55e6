// Starts launches and blocks when they may start, and gives the warps their turns.
//
// Races are found by order, whatever the schedule. The schedule matters only for what is exempt
// from that, such as flags and volatile data, and so it varies with the seed.
#include "order.h"

void trigger_dependents(Warp& warp) {
  Block& block = *warp.block;
  if (!(block.untriggered_warps >> warp.number & 1)) return;
  block.untriggered_warps &= ~(1u << warp.number);
  block.launch->triggered_blocks += !block.untriggered_warps;
  run->has_progressed = true;
}

void end_lanes(Warp& warp, u32 lanes) {
  warp.alive &= ~lanes;
  warp.send(lanes, warp.code);
  if (!warp.alive) {
    warp.block->live_warps &= ~(1u << warp.number);
    trigger_dependents(warp);
    if (!warp.block->live_warps) check_visits(*warp.block);
  }
  leave_barriers(warp, lanes);
  run->has_progressed = true;
}

namespace {

template <class Item>
void grow_to(std::vector<Item>& items, size_t count) {
  if (items.size() < count) items.resize(count);
}

void start_warp(Warp& warp, Block& block, u32 number) {
  const Launch& launch = *block.launch;
  warp.banks[0] = &block.registers[number * launch.slots];
  // A variable that the kernel reads before it sets it would otherwise hold a harmless zero.
  memset(warp.banks[0], run->settings.poison, launch.slots * sizeof(Slot));
  warp.banks[1] = const_cast<Slot*>(launch.module->constants.data());
  warp.undefined = &block.undefined[number * launch.slots];
  warp.code = launch.module->code.data();
  warp.block = &block;
  warp.block_serial = block.serial;
  warp.number = number;
  warp.alive = low_bits(smaller(LANES, launch.threads - number * LANES));
  warp.send(ALL_LANES, warp.code + launch.entry);
  warp.at_barrier = warp.past_barrier = warp.at_cluster_barrier = 0;
  warp.has_undefined = warp.has_polled = warp.have_some_met = false;
  warp.all_met_at = warp.first_ended = warp.ended_count = 0;
  warp.known = launch.known_at_start;
  warp.known_of_block = nullptr;
  warp.stack = launch.stack_bytes ? &block.stacks[number] : nullptr;
  if (warp.stack) warp.stack->start_unwritten(LOCAL_WINDOW, launch.stack_bytes, launch.stack_bytes);
}

void start_block(Block& block, Launch& launch, u32 serial) {
  const u32 warps = (launch.threads + LANES - 1) / LANES;
  block.launch = &launch;
  block.serial = serial;
  find_block_index(launch, serial, block.index);
  block.live_warps = block.untriggered_warps = low_bits(warps);
  block.clock = block.barrier_time = block.barriers_since_poll = 0;
  for (NamedBarrier& barrier : block.barriers)
    if (barrier.warps || barrier.threads) barrier = {};
  block.memory_barriers.clear();
  block.threads.clear();
  block.visits.clear();
  grow_to(block.warps, warps);
  grow_to(block.stacks, warps);
  grow_to(block.registers, size_t(warps) * launch.slots);
  grow_to(block.undefined, size_t(warps) * launch.slots);
  grow_to(block.shared, launch.shared_count);
  for (u32 at = 0; at < launch.shared_count; ++at) {
    block.shared[at].owner = &block;
    block.shared[at].start_unwritten(SHARED_WINDOW + (u64(at + 1) << VARIABLE_SHIFT),
                                     launch.shared_bytes[at]);
  }
  for (u32 number = 0; number < warps; ++number) start_warp(block.warps[number], block, number);
}

class Scheduler {
 public:
  Scheduler() : random_state(run->settings.seed), blocks_on_sm(run->settings.sms) {
    std::map<u32, Launch*> last_in_stream;
    for (Launch& launch : run->launches) {
      Launch*& last = last_in_stream[launch.stream];
      launch.previous = last;
      if (last) last->following = &launch;
      else waiting.push_back(&launch);
      last = &launch;
      run->chained_launches += last_in_stream.size() == 1;
    }
  }

  void run_all() {
    for (admit(USUAL_LAUNCHES); !running.empty(); admit(USUAL_LAUNCHES)) {
      for (Launch* launch : running) start_blocks(*launch);
      run->has_progressed = false;
      const u64 turns = run_round();
      retire();
      if (run->has_progressed || (++run->idle_rounds == ROUNDS_BEFORE_STUCK && make_room())) {
        run->idle_rounds = run->idle_turns = run->deadlock.side_count = run->deadlock.address = 0;
      } else if (run->idle_rounds > ROUNDS_BEFORE_STUCK &&
                 (run->idle_turns += turns) > TURNS_BEFORE_DEADLOCK) {
        throw run->deadlock;
      }
    }
  }

 private:
  // More launches than this run at once only if these are all waiting.
  static constexpr size_t USUAL_LAUNCHES = 3;
  // A kernel may give up a wait after some number of polls, and gets this long to do so.
  static constexpr u64 TURNS_BEFORE_DEADLOCK = 2'000'000;

  u32 random() {
    random_state = random_state * 6364136223846793005 + 1442695040888963407;
    return random_state >> 33;
  }

  static bool may_start(const Launch& launch) {
    for (u32 at = 0; at < launch.after_count; ++at)
      if (!run->launches[launch.after[at]].has_ended) return false;
    const Launch* previous = launch.previous;
    return !previous || previous->has_ended ||
           (launch.is_dependent && previous->triggered_blocks == previous->blocks);
  }

  bool admit(size_t most) {
    const size_t before = running.size();
    for (size_t at = 0; at < waiting.size() && running.size() < most;) {
      Launch& launch = *waiting[at];
      if (!may_start(launch)) {
        ++at;
        continue;
      }
      waiting.erase(waiting.begin() + at);
      if (launch.following) waiting.push_back(launch.following);
      begin(launch);
    }
    return running.size() > before;
  }

  void begin(Launch& launch) {
    if (const Launch* previous = launch.previous)
      launch.known_at_start =
          launch.is_dependent ? previous->known_at_start : previous->known_at_end;
    for (u32 at = 0; at < launch.after_count; ++at)
      launch.known_at_start =
          launch.known_at_start.joined(run->launches[launch.after[at]].known_at_end);
    // A prime above any count of blocks shuffles them, and one less than the count reverses them.
    const u64 steps[] = {1, 1, launch.blocks / launch.cluster_blocks - 1, 4294967311};
    if (!launch.starts_in_order)
      launch.order_step = steps[(run->settings.seed + launch.number) % 4];
    running.push_back(&launch);
  }

  void start_blocks(Launch& launch) {
    const u32 size = launch.cluster_blocks, most = larger(launch.resident, size);
    while (launch.started_blocks < launch.blocks &&
           launch.started_blocks - launch.ended_blocks + size <= most) {
      const u64 turn = launch.started_blocks / size + (launch.order_step != 1);
      const u32 number = turn * launch.order_step % (launch.blocks / size);
      Cluster& cluster = *resident.emplace_back(new Cluster{.live_threads = size * launch.threads});
      for (u32 rank = 0; rank < size; ++rank) {
        auto& spare = run->machine.spare_blocks;
        if (spare.empty()) spare.emplace_back(new Block{});
        Block& block = *cluster.blocks.emplace_back(std::move(spare.back()));
        spare.pop_back();
        block.cluster = &cluster;
        block.rank = rank;
        block.sm = emptiest_sm();
        ++blocks_on_sm[block.sm];
        start_block(block, launch, launch.first_serial + number * size + rank);
      }
      launch.started_blocks += size;
    }
  }

  u32 emptiest_sm() const {
    u32 best = 0;
    for (u32 sm = 1; sm < blocks_on_sm.size(); ++sm)
      if (blocks_on_sm[sm] < blocks_on_sm[best]) best = sm;
    return best;
  }

  // Some blocks and warps sit a round out, so that they drift apart. None does in an idle round.
  u64 run_round() {
    u64 turns = 0;
    for (const auto& cluster : resident) {
      for (const auto& block : cluster->blocks) {
        const bool is_idle = run->idle_rounds;
        if (!is_idle && random() % 4 == 0) continue;
        const u32 chosen =
            block->live_warps & (is_idle ? ALL_LANES : random() << 1 | random() | random());
        const u32 later = ~u32(low_bits(random() % (32 - __builtin_clz(chosen | 1))));
        for (u32 part : {chosen & later, chosen & ~later})
          for (u32 number : Lanes{part}) take_turn(block->warps[number]), ++turns;
      }
    }
    return turns;
  }

  void retire() {
    std::erase_if(resident, [&](const std::unique_ptr<Cluster>& cluster) {
      if (cluster->live_threads) return false;
      for (auto& block : cluster->blocks) {
        ++block->launch->ended_blocks;
        --blocks_on_sm[block->sm];
        run->machine.spare_blocks.push_back(std::move(block));
      }
      return true;
    });
    // A launch lies after its prerequisite in this list, so both can end in one pass.
    std::erase_if(running, [](Launch* launch) {
      if (launch->ended_blocks < launch->blocks ||
          (launch->previous && !launch->previous->has_ended))
        return false;
      launch->known_at_end = knowledge_of_end(*launch);
      return launch->has_ended = true;
    });
  }

  // All the warps are waiting, perhaps for work that a larger GPU would have started.
  bool make_room() {
    bool has_grown = admit(2 * running.size());
    for (Launch* launch : running) {
      if (launch->started_blocks == launch->blocks || launch->resident >= launch->most_resident)
        continue;
      launch->resident = smaller(2 * launch->resident, launch->most_resident);
      has_grown = true;
    }
    return has_grown;
  }

  u64 random_state;
  std::vector<u32> blocks_on_sm;
  // The next launch of each stream, and the launches that have begun and not ended.
  std::vector<Launch*> waiting, running;
  std::vector<std::unique_ptr<Cluster>> resident;
};

}  // namespace

void run_launches() { Scheduler().run_all(); }
