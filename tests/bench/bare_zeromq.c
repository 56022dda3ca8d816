/* bare_zeromq WORKERS FLOATS ENDPOINT: the least that a parameter server on ZeroMQ can do. Workers send 1 MiB
 * pieces without a copy; the server sums each, updates it in place, and sends it back at once. There are no
 * versions, leases or commits. Prints the median milliseconds of a step. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>
#include <zmq.h>

#include "common/buffer.h"
#include "common/util.h"

enum { PIECE_FLOATS = 1 << 18, BLOCK_FLOATS = 1024, MAX_WORKERS = 16, STEPS = 40, WARM_UP_STEPS = 14 };

static size_t workers, pieces, piece_floats;

static void require(int holds)
{
    if (holds) return;
    perror("bare_zeromq");
    exit(1);
}

static float *new_vector(float value)
{
    float *vector = malloc(pieces * piece_floats * sizeof *vector);
    require(vector != NULL);
    for (size_t i = 0; i < pieces * piece_floats; i++) vector[i] = value;
    return vector;
}

static void *new_socket(int type)
{
    void *socket = zmq_socket(zmq_ctx_new(), type);
    int unlimited = 0;
    require(socket && zmq_setsockopt(socket, ZMQ_SNDHWM, &unlimited, sizeof unlimited) == 0);
    return socket;
}

static void send_piece(void *socket, float *vector, size_t piece)
{
    zmq_msg_t frame;
    zmq_msg_init_data(&frame, vector + piece * piece_floats, piece_floats * sizeof *vector, NULL, NULL);
    require(zmq_msg_send(&frame, socket, 0) >= 0);
}

static void receive(void *socket, zmq_msg_t *frame)
{
    zmq_msg_init(frame);
    require(zmq_msg_recv(frame, socket, 0) >= 0);
}

/* It keeps a step's weights until the next ones come, as a worker that computed would have to. */
static _Noreturn void work(const char *endpoint, uint8_t number)
{
    float *gradient = new_vector(1e-3F);
    zmq_msg_t *weights = calloc(pieces, sizeof *weights);
    void *socket = new_socket(ZMQ_DEALER);
    uint8_t name = number + 1;
    require(weights && zmq_setsockopt(socket, ZMQ_ROUTING_ID, &name, 1) == 0 &&
            zmq_connect(socket, endpoint) == 0);
    for (;;) {
        for (size_t piece = 0; piece < pieces; piece++) send_piece(socket, gradient, piece);
        for (size_t piece = 0; piece < pieces; piece++) receive(socket, &weights[piece]);
        for (size_t piece = 0; piece < pieces; piece++) zmq_msg_close(&weights[piece]);
    }
}

#ifdef __x86_64__
__attribute__((target_clones("avx2", "default")))
#endif
static void
update(zmq_msg_t *parts, float *restrict weights, float *restrict velocities)
{
    for (size_t first = 0; first < piece_floats; first += BLOCK_FLOATS) {
        float sum[BLOCK_FLOATS] = {0};
        for (size_t worker = 0; worker < workers; worker++) {
            const float *part = (const float *)zmq_msg_data(&parts[worker]) + first;
            for (size_t i = 0; i < BLOCK_FLOATS; i++) sum[i] += part[i];
        }
        for (size_t i = first; i < first + BLOCK_FLOATS; i++) {
            velocities[i] = 0.9F * velocities[i] + sum[i - first] + 1e-4F * weights[i];
            weights[i] -= 0.1F * velocities[i];
        }
    }
}

static void serve_step(void *socket, zmq_msg_t *parts, float *weights, float *velocities)
{
    size_t received[MAX_WORKERS] = {0};
    for (size_t piece = 0; piece < pieces; piece++) {
        for (size_t worker = 0; worker < workers; worker++) {
            while (received[worker] <= piece) {
                uint8_t name = 0;
                require(zmq_recv(socket, &name, 1, 0) == 1);
                receive(socket, &parts[received[name - 1]++ * workers + name - 1]);
            }
        }
        update(&parts[piece * workers], weights + piece * piece_floats, velocities + piece * piece_floats);
        for (size_t worker = 0; worker < workers; worker++) {
            uint8_t name = (uint8_t)(worker + 1);
            zmq_msg_close(&parts[piece * workers + worker]);
            require(zmq_send(socket, &name, 1, ZMQ_SNDMORE) == 1);
            send_piece(socket, weights, piece);
        }
    }
}

int main(int argc, char **argv)
{
    workers = argc == 4 ? strtoul(argv[1], NULL, 10) : 0;
    size_t floats = argc == 4 ? strtoul(argv[2], NULL, 10) : 0;
    if (workers < 1 || workers > MAX_WORKERS || floats == 0) {
        fputs("usage: bare_zeromq WORKERS FLOATS ENDPOINT\n", stderr);
        return 2;
    }
    pieces = divide_up(floats, PIECE_FLOATS);
    piece_floats = round_up(floats / pieces, BLOCK_FLOATS);
    buffer_keep_freed_memory();
    for (size_t number = 0; number < workers; number++) {
        if (fork() != 0) continue;
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        work(argv[3], (uint8_t)number);
    }

    void *socket = new_socket(ZMQ_ROUTER);
    zmq_msg_t *parts = calloc(pieces * workers, sizeof *parts);
    float *weights = new_vector(1), *velocities = new_vector(1);
    require(parts && zmq_bind(socket, argv[3]) == 0);
    double seconds[STEPS];
    for (int step = 0; step < STEPS; step++) {
        double began = monotonic_seconds();
        serve_step(socket, parts, weights, velocities);
        seconds[step] = monotonic_seconds() - began;
    }
    sort_doubles(seconds + WARM_UP_STEPS, STEPS - WARM_UP_STEPS);
    printf("%.3f\n", 1e3 * seconds[(WARM_UP_STEPS + STEPS) / 2]);
    fflush(stdout);
    _exit(0);
}
