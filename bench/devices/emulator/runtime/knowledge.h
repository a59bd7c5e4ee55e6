// What a warp knows to have happened before its next instruction: a vector clock.
//
// A clock that was copied at every hand-over would make a grid's time grow with the square of its
// blocks. So this one is an immutable Patricia tree whose versions share their subtrees, and
// joining two versions costs only as much as they differ.
#pragma once
#include "program.h"

// For each warp of one block, the time before which its accesses are known. Row NO_SCOPE counts
// hand-overs with no fence, and each other row those with a fence of at least that scope.
struct Times {
  u32 before[SCOPE_COUNT][32];
};

class Knowledge {
 public:
  Knowledge() = default;
  Knowledge(u64 key, const Times& times) : node(new Leaf{{1, key, 0}, times}) {}
  Knowledge(const Knowledge& other) noexcept : node(other.node) {
    if (node) ++node->users;
  }
  Knowledge& operator=(Knowledge other) {
    Node* const old = node;
    node = other.node;
    other.node = old;
    return *this;
  }
  ~Knowledge() {
    if (node && !--node->users) destroy();
  }

  bool operator==(const Knowledge&) const = default;
  const Times* find(u64 key) const;
  Knowledge joined(const Knowledge& other) const;

 private:
  // All the keys below a node agree above `bit`. A leaf has no such bit.
  struct Node {
    u64 users, key, bit;
  };
  struct Leaf : Node {
    Times times;
  };
  struct Branch;

  Knowledge(u64 key, u64 bit, const Knowledge& low, const Knowledge& high);
  const Times& times() const { return static_cast<Leaf*>(node)->times; }
  const Knowledge* sides() const;
  Knowledge joined_leaves(const Knowledge& other) const;
  void destroy();

  Node* node = nullptr;
};
