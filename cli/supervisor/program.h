/* program.h: the copies of a user's command, which are the workers of its jobs. Use from the main thread.
 *
 * A copy that a signal kills is started again. One that exits with a failure is not, since it would most
 * likely fail again. Copies share the supervisor's standard output. Their standard error goes through the
 * relay, so that a traceback which all of them print is shown once. */
#pragma once
#include "cli/supervisor/child.h"
#include "cli/supervisor/relay.h"
#include "cli/supervisor/requester.h"

struct program_copy {
    struct child child;
    struct requester requester;
    struct program *program;
    bool came_too_late; /* For a job that it was not told of. It has been sent SIGTERM. */
    double kill_time;
};

struct program {
    struct launches launches;
    struct program_copy *copies; /* One for each launch. */
    struct relay *relay;
    bool verbose, may_request;
    /* The supervisor sets it. A copy that then waits for a chief, and has asked for no job, is ended. */
    bool no_chief_will_come;
    bool is_ending;  /* No copy is started any more, and their complaints are echoes. */
    int stop_signal; /* Due at `signal_time`. 0 until program_stop. */
    double signal_time;
    /* The copy whose failure has ended the last job; NULL if none has. The others' failures are then echoes.
     * The supervisor clears it when the next job begins. */
    const struct program_copy *culprit;
    /* The first copy that has failed for good; NULL if none has. */
    const struct child *failed;
    struct error failure;
    int status;
};

/* Borrows the relay. Without a command in the settings there are no copies. `join` is NULL while there is no
 * chief yet. Returns false when memory is short; free the program in any case. */
bool program_init(struct program *program, const struct host_plan *plan, const struct settings *settings,
                  const char *join, struct relay *relay);
void program_free(struct program *program);

/* Takes in what the copies have said and which have ended, and does what is due. */
void program_advance(struct program *program);
void program_watch(const struct program *program, struct wake_up *wake_up);

/* Sends the copies this signal after `delay` seconds, and kills those that then stay. Only the first call
 * counts. */
void program_stop(struct program *program, int number, double delay);
void program_signal(const struct program *program, int number);

/* Whether it runs, or is going to. */
bool program_copy_is_alive(const struct program_copy *copy);
bool program_has_ended(const struct program *program);
