// How PEERS neighbouring blocks exchange a word for each row, through global memory. A quad of the first ROW_THREADS
// threads has OWN_ROWS rows, and writes to the same quad of every peer. Peers wait for each other. They all get to run,
// since blocks start in order and those of earlier rows end without them.

constexpr int QUAD = 4;
// The threads of a quad take turns with the peers.
constexpr int PEER_TURNS = (PEERS + QUAD - 1) / QUAD;

// Every slot is empty between launches, since whoever reads a letter clears it. A block may be one tile ahead of its
// peers, so even and odd tiles have slots of their own.
struct Mailbox {
  static constexpr int INBOX_SLOTS = OWN_ROWS * PEERS * ROW_THREADS / QUAD;
  u64* start;
  int own_peer;

  DEVICE Mailbox(u64* all, int turn, int own_peer)
      : start(all + (blockIdx.x / PEERS * 2 + turn % 2) * PEERS * INBOX_SLOTS), own_peer(own_peer) {}

  static DEVICE int peer_in(int turn) { return turn * QUAD + threadIdx.x % QUAD; }
  DEVICE u64* slot(int receiver, int sender, int row) const {
    return start + receiver * INBOX_SLOTS + (row * PEERS + sender) * (ROW_THREADS / QUAD) + threadIdx.x / QUAD;
  }

  static DEVICE void fence() { asm volatile("fence.acq_rel.gpu;" ::: "memory"); }
  static DEVICE void put(u64* slot, u64 letter) { asm volatile("st.relaxed.gpu.global.u64 [%0], %1;" ::"l"(slot), "l"(letter) : "memory"); }
  static DEVICE u64 poll(const u64* slot) {
    u64 letter;
    asm volatile("ld.relaxed.gpu.global.u64 %0, [%1];" : "=l"(letter) : "l"(slot) : "memory");
    return letter;
  }

  // Calls `visit(row, turn, peer)` for each letter that this thread sends, and so for each that it gets.
  template <class Visit> static DEVICE void each_letter(Visit visit) {
    UNROLL for (int turn = 0; turn < PEER_TURNS; turn++) {
      if (peer_in(turn) >= PEERS) continue;
      UNROLL for (int row = 0; row < OWN_ROWS; row++) visit(row, turn, peer_in(turn));
    }
  }

  template <class Letter> DEVICE void send(Letter letter_of) const {
    each_letter([&](int row, int, int peer) { put(slot(peer, own_peer, row), letter_of(row)); });
  }

  DEVICE void receive(u64 (&letters)[OWN_ROWS][PEER_TURNS]) const {
    // About a minute. A peer that never gets an SM becomes an error instead of a hang.
    constexpr int MOST_POLLS = 1 << 27;
    bool is_complete = false;
#pragma unroll 1
    for (int polls = 0; !is_complete; polls++) {
      if (polls == MOST_POLLS) asm volatile("trap;");
      each_letter([&](int row, int turn, int peer) { letters[row][turn] = poll(slot(own_peer, peer, row)); });
      is_complete = true;
      each_letter([&](int row, int turn, int) { is_complete &= letters[row][turn] != 0; });
    }
    each_letter([&](int row, int, int peer) { put(slot(own_peer, peer, row), 0); });
  }
};
