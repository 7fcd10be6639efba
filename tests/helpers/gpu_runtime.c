// The native part of the GPU emulator. It is built as libcuda.so.1, so that NVIDIA's bindings load it.
//
// Each thread of a block is a coroutine. A warp runs as far as it can, one thread at a time, before the next
// warp starts. That is the order in which a missing barrier does most harm.

#include <setjmp.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

void *(*emulated_lookup)(const char *name);

int cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags, int *status) {
    *function = emulated_lookup(name);
    if (status) *status = *function ? 0 : 1;
    return 0;
}

enum { WARP = 32, MOST_THREADS = 256, STACK_BYTES = 16 << 20, TILE_BYTES = 256 << 10, POISON = 0xFF };
enum State { READY, AT_SHUFFLE, AT_BARRIER, DONE };
enum Fault { NO_FAULT, OUTSIDE_SHARED_MEMORY, DIVERGENT_SHUFFLE, DIVERGENT_BARRIER };

typedef void Kernel(int64_t, int64_t, int64_t, int64_t, int64_t, int64_t, int64_t);

static struct Thread {
    jmp_buf resume;
    int is_started, state;
    int32_t offered, distance, received;
} threads[MOST_THREADS];

static jmp_buf scheduler;
static Kernel *kernel;
static const int64_t *arguments, *grid;
static int running, block[3];

unsigned char emulated_tile[TILE_BYTES] __attribute__((aligned(16)));

static void stop(int state) {
    threads[running].state = state;
    if (!_setjmp(threads[running].resume)) _longjmp(scheduler, 1);
}

int32_t emulated_tid_x(void) { return running; }
int32_t emulated_ctaid_x(void) { return block[0]; }
int32_t emulated_ctaid_y(void) { return block[1]; }
int32_t emulated_ctaid_z(void) { return block[2]; }
int32_t emulated_nctaid_x(void) { return grid[0]; }
int32_t emulated_nctaid_y(void) { return grid[1]; }
void emulated_barrier(void) { stop(AT_BARRIER); }

int32_t emulated_shuffle(int32_t members, int32_t value, int32_t distance, int32_t last_lane) {
    threads[running].offered = value;
    threads[running].distance = members == -1 && last_lane == WARP - 1 ? distance : WARP;
    stop(AT_SHUFFLE);
    return threads[running].received;
}

static void run_kernels(void) {
    for (;;) {
        const int64_t *a = arguments;
        kernel(a[0], a[1], a[2], a[3], a[4], a[5], a[6]);
        stop(DONE);
    }
}

static void resume(int thread) {
    static ucontext_t context;
    running = thread;
    if (_setjmp(scheduler)) return;
    if (threads[thread].is_started) _longjmp(threads[thread].resume, 1);
    // Only the first switch uses a context, since each such switch is a system call.
    threads[thread].is_started = 1;
    getcontext(&context);
    context.uc_stack.ss_size = STACK_BYTES;
    context.uc_stack.ss_sp =
        mmap(0, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    makecontext(&context, run_kernels, 0);
    setcontext(&context);
}

static int count_in(int state, const int64_t *order, int count) {
    int found = 0;
    for (int position = 0; position < count; position++) found += threads[order[position]].state == state;
    return found;
}

static int run_warp(const int64_t *lanes) {
    for (;;) {
        for (int position = 0; position < WARP; position++) resume(lanes[position]);
        int shuffling = count_in(AT_SHUFFLE, lanes, WARP);
        if (shuffling != WARP) return shuffling ? DIVERGENT_SHUFFLE : NO_FAULT;
        for (int position = 0; position < WARP; position++) {
            struct Thread *thread = &threads[lanes[position]];
            if (thread->distance >= WARP) return DIVERGENT_SHUFFLE;
            thread->received = threads[lanes[position] ^ thread->distance].offered;
        }
    }
}

static int run_block(const int64_t *order, int count, int64_t shared_bytes) {
    memset(emulated_tile, POISON, shared_bytes);
    for (;;) {
        for (int first = 0; first < count; first += WARP) {
            int fault = run_warp(order + first);
            if (fault) return fault;
        }
        int done = count_in(DONE, order, count);
        if (done) return done == count ? NO_FAULT : DIVERGENT_BARRIER;
    }
}

// `order` lists the block's threads, warp by warp.
int emulated_launch(Kernel *function, const int64_t *values, const int64_t *extents, const int64_t *order,
                    int count, int64_t shared_bytes, int backwards) {
    int fault = NO_FAULT;
    int64_t blocks = extents[0] * extents[1] * extents[2];
    kernel = function, arguments = values, grid = extents;
    memset(emulated_tile, POISON, TILE_BYTES);
    for (int64_t turn = 0; turn < blocks && !fault; turn++) {
        int64_t number = backwards ? blocks - 1 - turn : turn;
        block[0] = number % grid[0], block[1] = number / grid[0] % grid[1], block[2] = number / grid[0] / grid[1];
        fault = run_block(order, count, shared_bytes);
    }
    if (fault)  // the threads have stopped in the middle of a kernel
        for (int thread = 0; thread < MOST_THREADS; thread++) threads[thread].is_started = 0;
    for (int64_t byte = shared_bytes; byte < TILE_BYTES && !fault; byte++)
        if (emulated_tile[byte] != POISON) fault = OUTSIDE_SHARED_MEMORY;
    return fault;
}
