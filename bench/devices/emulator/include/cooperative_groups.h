// Takes the place of CUDA's header of this name: the grid, the cluster, the block, and the groups
// that lie within one warp.
#pragma once
#include <stdint.h>

namespace emulator {

inline Bits ravel(dim3 at, dim3 size) { return at.x + size.x * (at.y + Bits(size.y) * at.z); }

inline dim3 divide(dim3 a, dim3 b) { return {a.x / b.x, a.y / b.y, a.z / b.z}; }

// A stand-in for what a barrier's arrive() returns. The whole wait happens in its wait().
struct ArrivalToken {};

}  // namespace emulator

namespace cooperative_groups {

// Every group can be passed as one of these. It is a scope, or else some lanes of a warp.
class thread_group {
 public:
  unsigned long long size() const { return threads; }
  unsigned long long num_threads() const { return threads; }
  unsigned long long thread_rank() const { return rank; }

  void sync() const {
    if (lanes) __syncwarp(lanes);
    else emulator::barrier(scope);
  }

 protected:
  thread_group(emulator::Scope scope, unsigned threads, unsigned rank, unsigned lanes = 0)
      : scope(scope), threads(threads), rank(rank), lanes(lanes) {}

  emulator::Scope scope;
  unsigned threads, rank, lanes;
};

template <emulator::Scope SCOPE>
class emulated_scope : public thread_group {
 public:
  using arrival_token = emulator::ArrivalToken;
  static void sync() { emulator::barrier(SCOPE); }
  static arrival_token barrier_arrive() { return {}; }
  static void barrier_wait(arrival_token = {}) { sync(); }

 protected:
  emulated_scope(unsigned threads, unsigned rank) : thread_group(SCOPE, threads, rank) {}
};

struct thread_block : emulated_scope<emulator::BLOCK> {
  thread_block() : emulated_scope(size(), thread_rank()) {}
  static unsigned size() { return emulator::volume(blockDim); }
  static unsigned num_threads() { return size(); }
  static unsigned thread_rank() { return emulator::thread_in_block; }
  static dim3 group_index() { return blockIdx; }
  static dim3 thread_index() { return threadIdx; }
  static dim3 dim_threads() { return blockDim; }
  static dim3 group_dim() { return blockDim; }
};

struct cluster_group : emulated_scope<emulator::CLUSTER> {
  cluster_group() : emulated_scope(size(), thread_rank()) {}
  static dim3 dim_blocks() { return emulator::current->cluster_size; }
  static unsigned num_blocks() { return emulator::volume(dim_blocks()); }
  static unsigned block_rank() { return emulator::current->rank_in_cluster; }
  static unsigned size() { return num_blocks() * thread_block::size(); }
  static unsigned num_threads() { return size(); }

  static unsigned thread_rank() {
    return block_rank() * thread_block::size() + thread_block::thread_rank();
  }

  static dim3 block_index() {
    const dim3 size = dim_blocks();
    return {blockIdx.x % size.x, blockIdx.y % size.y, blockIdx.z % size.z};
  }

  template <class T>
  static T* map_shared_rank(T* address, int rank) {
    return static_cast<T*>(emulator::in_block_of_cluster((const void*)address, rank));
  }
};

struct grid_group : emulated_scope<emulator::GRID> {
  grid_group()
      : emulated_scope(num_blocks() * thread_block::size(),
                       block_rank() * thread_block::size() + thread_block::thread_rank()) {}
  static bool is_valid() { return emulator::current->is_cooperative; }
  static dim3 dim_blocks() { return gridDim; }
  static dim3 group_dim() { return gridDim; }
  static dim3 block_index() { return blockIdx; }
  static unsigned long long num_blocks() { return emulator::volume(gridDim); }
  static unsigned long long block_rank() { return emulator::ravel(blockIdx, gridDim); }
  static dim3 dim_clusters() { return emulator::divide(gridDim, cluster_group::dim_blocks()); }
  static dim3 cluster_index() { return emulator::divide(blockIdx, cluster_group::dim_blocks()); }
  static unsigned long long num_clusters() { return emulator::volume(dim_clusters()); }
  static unsigned long long cluster_rank() { return emulator::ravel(cluster_index(), dim_clusters()); }
};

// Any lanes of one warp. A thread's rank is its place among them.
class coalesced_group : public thread_group {
 public:
  explicit coalesced_group(unsigned lanes, unsigned groups = 1, unsigned group = 0)
      : thread_group(emulator::BLOCK, __popc(lanes), __popc(lanes & ~(~0u << emulator::lane())), lanes),
        groups(groups), group(group) {}

  unsigned size() const { return threads; }
  unsigned num_threads() const { return threads; }
  unsigned thread_rank() const { return rank; }
  unsigned meta_group_size() const { return groups; }
  unsigned meta_group_rank() const { return group; }

  template <class T>
  T shfl(T value, unsigned source) const {
    return emulator::shuffle(lanes, value, lane_of(source % threads));
  }
  template <class T>
  T shfl_up(T value, unsigned by) const { return shfl(value, by <= rank ? rank - by : rank); }
  template <class T>
  T shfl_down(T value, unsigned by) const { return shfl(value, rank + by < threads ? rank + by : rank); }

  int any(int vote) const { return __any_sync(lanes, vote); }
  int all(int vote) const { return __all_sync(lanes, vote); }
  unsigned ballot(int vote) const { return ranks_of(__ballot_sync(lanes, vote)); }
  template <class T>
  unsigned match_any(T value) const { return ranks_of(__match_any_sync(lanes, value)); }
  template <class T>
  unsigned match_all(T value, int& are_equal) const {
    return ranks_of(__match_all_sync(lanes, value, &are_equal));
  }

  // The group of those threads that pass the same label.
  template <class Label>
  coalesced_group emulated_part(Label label, unsigned groups = 1, unsigned group = 0) const {
    return coalesced_group(__match_any_sync(lanes, label), groups, group);
  }

 private:
  unsigned lane_of(unsigned rank) const {
    const unsigned first = __builtin_ctz(lanes), packed = lanes >> first;
    if (!(packed & (packed + 1))) return first + rank;
    unsigned left = lanes;
    while (rank--) left &= left - 1;
    return __builtin_ctz(left);
  }

  unsigned ranks_of(unsigned some_lanes) const {
    unsigned ranks = 0;
    for (unsigned at = 0; at < threads; ++at) ranks |= (some_lanes >> lane_of(at) & 1) << at;
    return ranks;
  }

  unsigned groups, group;
};

// The tile of `size` neighbouring threads that this thread is in.
inline coalesced_group emulated_tile(const thread_group& parent, unsigned size) {
  if (size < 1 || size > 32 || size & (size - 1))
    emulator::fail("a tile's size is %u, which is no power of two up to 32", size);
  return coalesced_group(~0u >> (32 - size) << (emulator::lane() & -size),
                         (parent.size() + size - 1) / size, parent.thread_rank() / size);
}

template <unsigned SIZE, class Parent = void>
struct thread_block_tile : coalesced_group {
  static_assert(SIZE <= 32, "a tile of more than one warp is not emulated");

  explicit thread_block_tile(const coalesced_group& lanes) : coalesced_group(lanes) {}
  template <class Other>
  thread_block_tile(const thread_block_tile<SIZE, Other>& other) : coalesced_group(other) {}

  static constexpr unsigned size() { return SIZE; }
  static constexpr unsigned num_threads() { return SIZE; }
  template <class T>
  T shfl_xor(T value, unsigned bits) const { return __shfl_xor_sync(lanes, value, bits, SIZE); }
};

inline thread_block this_thread_block() { return {}; }
inline cluster_group this_cluster() { return {}; }
inline grid_group this_grid() { return {}; }

inline coalesced_group coalesced_threads(unsigned line = __builtin_LINE()) {
  return coalesced_group(emulator::active_mask(line));
}

template <unsigned SIZE, class Parent>
thread_block_tile<SIZE, Parent> tiled_partition(const Parent& parent) {
  return thread_block_tile<SIZE, Parent>(emulated_tile(parent, SIZE));
}

inline thread_block_tile<1> this_thread() { return tiled_partition<1>(thread_block()); }

inline coalesced_group tiled_partition(const thread_group& parent, unsigned size) {
  return emulated_tile(parent, size);
}

inline coalesced_group tiled_partition(const coalesced_group& parent, unsigned size) {
  const unsigned tile = parent.thread_rank() / size;
  return parent.emulated_part(tile, (parent.size() + size - 1) / size, tile);
}

template <class Label>
coalesced_group labeled_partition(const coalesced_group& parent, Label label) {
  return parent.emulated_part(label);
}

inline coalesced_group binary_partition(const coalesced_group& parent, bool label) {
  return parent.emulated_part(label, 2, label);
}

template <class Group> void sync(const Group& group) { group.sync(); }
template <class Group> auto thread_rank(const Group& group) { return group.thread_rank(); }
template <class Group> auto group_size(const Group& group) { return group.size(); }

template <class Group, class Function, class... Arguments>
void invoke_one(const Group& group, Function&& function, Arguments&&... arguments) {
  if (group.thread_rank() == 0) function(arguments...);
}

// `less` and `greater` return the lesser and the greater value, not a truth.
#define EMULATOR_OPERATOR(name, function) \
  template <class T> struct name { T operator()(T a, T b) const { return emulator::function(a, b); } };
EMULATOR_OPERATOR(plus, sum)
EMULATOR_OPERATOR(less, least)
EMULATOR_OPERATOR(greater, greatest)
EMULATOR_OPERATOR(bit_and, both)
EMULATOR_OPERATOR(bit_or, either)
EMULATOR_OPERATOR(bit_xor, differing)

template <class T, class Operator = plus<T>>
T inclusive_scan(const coalesced_group& group, T value, Operator merge = {}) {
  for (unsigned by = 1; by < group.size(); by *= 2) {
    const T earlier = group.shfl_up(value, by);
    if (group.thread_rank() >= by) value = merge(earlier, value);
  }
  return value;
}

template <class T, class Operator = plus<T>>
T exclusive_scan(const coalesced_group& group, T value, Operator merge = {}) {
  const T earlier = group.shfl_up(inclusive_scan(group, value, merge), 1);
  return group.thread_rank() == 0 ? T{} : earlier;
}

template <class T, class Operator>
auto reduce(const coalesced_group& group, T value, Operator merge) {
  const decltype(merge(value, value)) first = value;
  return group.shfl(inclusive_scan(group, first, merge), group.size() - 1);
}

}  // namespace cooperative_groups
