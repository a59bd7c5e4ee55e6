// Shuffles, votes, matches and reductions among the lanes of a warp.
#pragma once

#define EMULATOR_EACH_LANE(lane, lanes) \
  for (unsigned left_##lane = lanes, lane; left_##lane && (lane = __builtin_ctz(left_##lane), true); \
       left_##lane &= left_##lane - 1)

namespace emulator {

// CUDA leaves the value from an absent lane undefined. Here it is a NaN, so that its use shows.
inline void take_from_sources(Exchange& all, unsigned lanes) {
  EMULATOR_EACH_LANE(lane, lanes) {
    const unsigned source = all.sources[lane];
    all.results[lane] = lanes >> source & 1 ? all.values[source] : ~0ull;
  }
}

inline void give_to_all(Exchange& all, unsigned lanes, Bits result) {
  EMULATOR_EACH_LANE(lane, lanes) all.results[lane] = result;
}

inline void gather_votes(Exchange& all, unsigned lanes) {
  Bits votes = 0;
  EMULATOR_EACH_LANE(lane, lanes) votes |= all.values[lane] << lane;
  give_to_all(all, lanes, votes | Bits(lanes) << 32);
}

inline void find_equals(Exchange& all, unsigned lanes) {
  EMULATOR_EACH_LANE(lane, lanes) {
    Bits equals = 0;
    EMULATOR_EACH_LANE(other, lanes) equals |= Bits(all.values[other] == all.values[lane]) << other;
    all.results[lane] = equals | Bits(lanes) << 32;
  }
}

template <class T, T (*MERGE)(T, T)>
void merge_values(Exchange& all, unsigned lanes) {
  T merged = all.values[__builtin_ctz(lanes)];
  EMULATOR_EACH_LANE(lane, lanes & (lanes - 1)) merged = MERGE(merged, all.values[lane]);
  give_to_all(all, lanes, merged);
}

inline void only_meet(Exchange&, unsigned) {}

// Moves a value of any size, eight bytes at a time.
template <class T>
EMULATOR_INLINE T shuffle(unsigned mask, T value, unsigned source) {
  for (size_t at = 0; at < sizeof(T); at += sizeof(Bits)) {
    const size_t bytes = sizeof(T) - at < sizeof(Bits) ? sizeof(T) - at : sizeof(Bits);
    Bits part = 0;
    __builtin_memcpy(&part, reinterpret_cast<char*>(&value) + at, bytes);
    part = exchange(mask, part, source, take_from_sources);
    __builtin_memcpy(reinterpret_cast<char*>(&value) + at, &part, bytes);
  }
  return value;
}

// The first lane of this lane's group of `width`.
EMULATOR_INLINE unsigned first_lane(int width) {
  if (width < 1 || width > 32 || width & (width - 1))
    fail("a shuffle's width is %d, which is no power of two up to 32", width);
  return lane() & -width;
}

// The low half has the lanes whose vote is true, and the high half all that voted.
EMULATOR_INLINE Bits vote(unsigned mask, bool vote) { return exchange(mask, vote, 0, gather_votes); }

inline unsigned active_mask(unsigned line) {
  hand_over(arrive_at_active_mask(line));
  return exchange_of_warp->results[lane()];
}

template <class T> T sum(T a, T b) { return a + b; }
template <class T> T least(T a, T b) { return b < a ? b : a; }
template <class T> T greatest(T a, T b) { return a < b ? b : a; }
template <class T> T both(T a, T b) { return a & b; }
template <class T> T either(T a, T b) { return a | b; }
template <class T> T differing(T a, T b) { return a ^ b; }

}  // namespace emulator

template <class T>
EMULATOR_INLINE T __shfl_sync(unsigned mask, T value, int source, int width = 32) {
  return emulator::shuffle(mask, value, emulator::first_lane(width) + (source & (width - 1)));
}

// The hardware reads only the low five bits of a distance.
template <class T>
EMULATOR_INLINE T __shfl_up_sync(unsigned mask, T value, unsigned distance, int width = 32) {
  const int lane = emulator::lane(), source = lane - distance % 32;
  return emulator::shuffle(mask, value, source < int(emulator::first_lane(width)) ? lane : source);
}

template <class T>
EMULATOR_INLINE T __shfl_down_sync(unsigned mask, T value, unsigned distance, int width = 32) {
  const unsigned lane = emulator::lane(), source = lane + distance % 32;
  return emulator::shuffle(mask, value, source < emulator::first_lane(width) + width ? source : lane);
}

template <class T>
EMULATOR_INLINE T __shfl_xor_sync(unsigned mask, T value, int bits, int width = 32) {
  const unsigned lane = emulator::lane(), source = lane ^ (bits & 31);
  return emulator::shuffle(mask, value, source < emulator::first_lane(width) + width ? source : lane);
}

EMULATOR_INLINE void __syncwarp(unsigned mask = ~0u) {
  emulator::exchange(mask, 0, 0, emulator::only_meet);
}

inline unsigned __activemask(unsigned line = __builtin_LINE()) { return emulator::active_mask(line); }
inline unsigned __ballot_sync(unsigned mask, int vote) { return emulator::vote(mask, vote); }
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }

inline int __uni_sync(unsigned mask, int vote) {
  const emulator::Bits votes = emulator::vote(mask, vote);
  return unsigned(votes) == 0 || unsigned(votes) == votes >> 32;
}

template <class T>
unsigned __match_any_sync(unsigned mask, T value) {
  return emulator::exchange(mask, emulator::as<emulator::Bits>(value), 0, emulator::find_equals);
}

template <class T>
unsigned __match_all_sync(unsigned mask, T value, int* are_equal) {
  using namespace emulator;
  const Bits equals = exchange(mask, as<Bits>(value), 0, find_equals);
  *are_equal = unsigned(equals) == equals >> 32;
  return *are_equal ? mask : 0;
}

#define EMULATOR_REDUCE(name, T, merge)                                               \
  inline T __reduce_##name##_sync(unsigned mask, T value) {                           \
    return emulator::exchange(mask, value, 0, emulator::merge_values<T, emulator::merge<T>>); \
  }

EMULATOR_REDUCE(add, int, sum)
EMULATOR_REDUCE(add, unsigned, sum)
EMULATOR_REDUCE(min, int, least)
EMULATOR_REDUCE(min, unsigned, least)
EMULATOR_REDUCE(max, int, greatest)
EMULATOR_REDUCE(max, unsigned, greatest)
EMULATOR_REDUCE(and, unsigned, both)
EMULATOR_REDUCE(or, unsigned, either)
EMULATOR_REDUCE(xor, unsigned, differing)
