#include "knowledge.h"

struct Knowledge::Branch : Node {
  Knowledge sides[2];
};

Knowledge::Knowledge(u64 key, u64 bit, const Knowledge& low, const Knowledge& high)
    : node(new Branch{{1, key, bit}, {low, high}}) {}

const Knowledge* Knowledge::sides() const { return static_cast<Branch*>(node)->sides; }

void Knowledge::destroy() {
  if (node->bit) delete static_cast<Branch*>(node);
  else delete static_cast<Leaf*>(node);
}

const Times* Knowledge::find(u64 key) const {
  if (!node) return nullptr;
  const Knowledge* at = this;
  while (at->node->bit) at = at->sides() + bool(key & at->node->bit);
  return at->node->key == key ? &at->times() : nullptr;
}

// Of two equal subtrees, every join returns the one at the lower address. Versions that have come
// to agree then share their nodes again.
Knowledge Knowledge::joined(const Knowledge& other) const {
  if (!other.node || node == other.node) return *this;
  if (!node) return other;
  const bool is_same_level = node->bit == other.node->bit;
  if (is_same_level ? other.node < node : other.node->bit > node->bit) return other.joined(*this);

  const u64 differing = node->key ^ other.node->key;
  const u64 top_bit = differing ? u64(1) << (63 - __builtin_clzll(differing)) : 0;
  if (top_bit > node->bit) {
    if (node->key & top_bit) return {node->key, top_bit, other, *this};
    return {node->key, top_bit, *this, other};
  }
  if (!node->bit) return joined_leaves(other);

  Knowledge both[2] = {sides()[0], sides()[1]};
  if (is_same_level) {
    for (int side = 0; side < 2; ++side) both[side] = both[side].joined(other.sides()[side]);
  } else {
    Knowledge& side = both[bool(other.node->key & node->bit)];
    side = side.joined(other);
  }
  if (both[0] == sides()[0] && both[1] == sides()[1]) return *this;
  if (is_same_level && both[0] == other.sides()[0] && both[1] == other.sides()[1]) return other;
  return {node->key, node->bit, both[0], both[1]};
}

Knowledge Knowledge::joined_leaves(const Knowledge& other) const {
  Times latest;
  u32 beyond_this = 0, beyond_other = 0;
  for (u32 scope = 0; scope < SCOPE_COUNT; ++scope) {
    for (u32 warp = 0; warp < 32; ++warp) {
      const u32 own = times().before[scope][warp], others = other.times().before[scope][warp];
      const u32 later = latest.before[scope][warp] = larger(own, others);
      beyond_this |= later ^ own;
      beyond_other |= later ^ others;
    }
  }
  if (!beyond_this) return *this;
  if (!beyond_other) return other;
  return {node->key, latest};
}
