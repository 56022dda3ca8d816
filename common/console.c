#include "common/console.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/queue.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/signals.h"
#include "common/util.h"

enum {
    MAX_QUEUED_BYTES = 256 << 10,
    BEHIND_BYTES = 4 << 10,
    LAST_WORDS_BYTES = 1 << 10,
    LARGEST_PIPE_BYTES = 1 << 20, /* What Linux allows any user, by default. */
};

static const double HAND_OVER_SECONDS = 0.1;
/* At exit: how long a reader has for all that is queued, and then for the log's last lines. */
static const double BACKLOG_SECONDS = 2, LAST_WORDS_SECONDS = 8;

struct text {
    STAILQ_ENTRY(text) next;
    int stream;
    size_t bytes;
    char characters[];
};

/* One for each file, so that a stalled one does not hold up the other. */
struct queue {
    int stream;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    STAILQ_HEAD(, text) texts;
    size_t queued_bytes;
    size_t dropped;       /* Since the last write. */
    size_t unwritten;     /* Texts, including the one that is being written. */
    size_t unwritten_log; /* Those of them for standard error. */
};

static struct queue *queues[STDERR_FILENO + 1]; /* By stream; NULL where writes block. */
static pid_t process;                           /* A forked child has the queues, but not their threads. */

static struct queue *queue_of(int stream)
{
    return getpid() == process ? queues[stream] : NULL;
}

/* Text that a closed pipe or a full disk refuses is dropped. */
static void write_all(int stream, const char *text, size_t bytes)
{
    while (bytes > 0) {
        ssize_t written = write(stream, text, bytes);
        if (written > 0) {
            text += written;
            bytes -= (size_t)written;
        } else if (written < 0 && errno == EAGAIN) {
            poll(&(struct pollfd){.fd = stream, .events = POLLOUT}, 1, -1);
        } else if (written == 0 || errno != EINTR) {
            return;
        }
    }
}

/* A warning must not kill a program that has left SIGPIPE at its default, as a user of the library may. */
static void write_without_sigpipe(int stream, const char *text, size_t bytes)
{
    sigset_t sigpipe, mask, pending;
    sigemptyset(&sigpipe);
    sigaddset(&sigpipe, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &sigpipe, &mask);
    sigpending(&pending);
    write_all(stream, text, bytes);
    if (!sigismember(&pending, SIGPIPE)) sigtimedwait(&sigpipe, NULL, &(struct timespec){0});
    signals_restore(&mask);
}

static struct text *take_oldest(struct queue *queue)
{
    struct text *text = STAILQ_FIRST(&queue->texts);
    STAILQ_REMOVE_HEAD(&queue->texts, next);
    queue->queued_bytes -= text->bytes;
    return text;
}

static void retire(struct queue *queue, struct text *text)
{
    queue->unwritten--;
    queue->unwritten_log -= text->stream == STDERR_FILENO;
    free(text);
}

/* Always keeps the newest text. */
static void drop_down_to(struct queue *queue, size_t bytes)
{
    while (queue->queued_bytes > bytes && STAILQ_NEXT(STAILQ_FIRST(&queue->texts), next)) {
        retire(queue, take_oldest(queue));
        queue->dropped++;
    }
}

static _Noreturn void *keep_writing(void *argument)
{
    struct queue *queue = argument;
    pthread_mutex_lock(&queue->lock);
    for (;;) {
        while (STAILQ_EMPTY(&queue->texts)) pthread_cond_wait(&queue->changed, &queue->lock);
        struct text *text = take_oldest(queue);
        size_t dropped = queue->dropped;
        queue->dropped = 0;
        pthread_mutex_unlock(&queue->lock);

        if (dropped) {
            char note[96];
            snprintf(note, sizeof note, "[%zu lines are left out here: nobody was reading]\n", dropped);
            write_all(text->stream, note, strlen(note));
        }
        write_all(text->stream, text->characters, text->bytes);

        pthread_mutex_lock(&queue->lock);
        retire(queue, text);
        pthread_cond_broadcast(&queue->changed);
    }
}

/* With the lock held. Returns whether the count has reached 0. */
static bool wait_for_zero(struct queue *queue, const size_t *count, double deadline)
{
    struct timespec until = {.tv_sec = (time_t)deadline};
    until.tv_nsec = (long)((deadline - (double)until.tv_sec) * 1e9);
    while (*count && pthread_cond_clockwait(&queue->changed, &queue->lock, CLOCK_MONOTONIC, &until) == 0) {
    }
    return *count == 0;
}

static bool has_room(int stream)
{
    return poll(&(struct pollfd){.fd = stream, .events = POLLOUT}, 1, 0) > 0;
}

void console_write(int stream, const char *text, size_t bytes)
{
    struct queue *queue = queue_of(stream);
    if (!queue) {
        (stream == STDERR_FILENO ? write_without_sigpipe : write_all)(stream, text, bytes);
        return;
    }
    struct text *copy = malloc(sizeof *copy + bytes);
    if (!copy) return;
    *copy = (struct text){.stream = stream, .bytes = bytes};
    memcpy(copy->characters, text, bytes);

    pthread_mutex_lock(&queue->lock);
    /* Where the reader keeps up, a log line is out before its consequences: a crash does not lose it, and it
     * precedes what other processes log in reply. */
    bool hands_over = stream == STDERR_FILENO && queue->unwritten == 0 && has_room(stream);
    STAILQ_INSERT_TAIL(&queue->texts, copy, next);
    queue->queued_bytes += bytes;
    queue->unwritten++;
    queue->unwritten_log += stream == STDERR_FILENO;
    drop_down_to(queue, MAX_QUEUED_BYTES);
    pthread_cond_broadcast(&queue->changed);
    if (hands_over) wait_for_zero(queue, &queue->unwritten_log, monotonic_seconds() + HAND_OVER_SECONDS);
    pthread_mutex_unlock(&queue->lock);
}

void console_print(const char *format, ...)
{
    char text[8192];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    console_write(STDOUT_FILENO, text, strlen(text));
}

bool console_is_behind(void)
{
    struct queue *queue = queue_of(STDOUT_FILENO);
    if (!queue) return false;
    pthread_mutex_lock(&queue->lock);
    bool behind = queue->queued_bytes > BEHIND_BYTES;
    pthread_mutex_unlock(&queue->lock);
    return behind;
}

static void finish(struct queue *queue, double began)
{
    pthread_mutex_lock(&queue->lock);
    if (!wait_for_zero(queue, &queue->unwritten, monotonic_seconds() + HAND_OVER_SECONDS)) {
        /* A pipe that is made larger takes the rest, and keeps it for however late a reader. */
        int pipe_bytes = fcntl(queue->stream, F_GETPIPE_SZ);
        if (pipe_bytes > 0 && pipe_bytes < LARGEST_PIPE_BYTES)
            fcntl(
                queue->stream, F_SETPIPE_SZ,
                (int)MIN_OF((size_t)pipe_bytes + 2 * queue->queued_bytes + BEHIND_BYTES, LARGEST_PIPE_BYTES));
    }
    if (!wait_for_zero(queue, &queue->unwritten, began + BACKLOG_SECONDS)) {
        drop_down_to(queue, LAST_WORDS_BYTES);
        wait_for_zero(queue, &queue->unwritten_log, began + BACKLOG_SECONDS + LAST_WORDS_SECONDS);
    }
    pthread_mutex_unlock(&queue->lock);
}

void console_finish(void)
{
    double began = monotonic_seconds();
    struct queue *out = queue_of(STDOUT_FILENO), *log = queue_of(STDERR_FILENO);
    if (out && out != log) finish(out, began);
    if (log) finish(log, began);
}

/* NULL if the system has no thread to give. */
static struct queue *start_queue(struct queue *queue, int stream)
{
    queue->stream = stream;
    pthread_mutex_init(&queue->lock, NULL);
    pthread_cond_init(&queue->changed, NULL);
    STAILQ_INIT(&queue->texts);
    sigset_t mask = signals_block();
    pthread_t thread;
    bool started = pthread_create(&thread, NULL, keep_writing, queue) == 0;
    signals_restore(&mask);
    if (started) pthread_detach(thread);
    return started ? queue : NULL;
}

static bool streams_share_a_file(void)
{
    struct stat out, log;
    return fstat(STDOUT_FILENO, &out) == 0 && fstat(STDERR_FILENO, &log) == 0 && out.st_dev == log.st_dev &&
           out.st_ino == log.st_ino;
}

void console_start(void)
{
    static struct queue out, log;
    /* The number of a closed stream would go to the next file that is opened, and the output with it. */
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDWR);
    process = getpid();
    queues[STDERR_FILENO] = start_queue(&log, STDERR_FILENO);
    /* One queue keeps the order of both streams' lines. */
    queues[STDOUT_FILENO] = streams_share_a_file() ? queues[STDERR_FILENO] : start_queue(&out, STDOUT_FILENO);
    atexit(console_finish);
}
