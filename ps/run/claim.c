#include "ps/run/claim.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/durable_file.h"
#include "common/log.h"
#include "common/util.h"

enum { BEAT_MILLISECONDS = 250, LOOK_MILLISECONDS = 20, BOOT_ID_BYTES = 36, SIGNATURE_BYTES = 200 };

struct claim {
    char path[PATH_MAX];
    ino_t folder_inode;
    int file, stop;
    pthread_t thread;
    bool beating, seized;
    /* While `file` is -1: the silent holder, and its file as last seen. */
    struct stat silent_beat;
    char silent_holder[SIGNATURE_BYTES];
};

/* The holder's kernel (its boot id), a space, and words for people. A second line has its folder's inode. */
struct signature {
    char text[SIGNATURE_BYTES];
    ino_t folder_inode; /* 0 if the file does not say. */
};

static struct signature own_signature(void)
{
    char boot_id[BOOT_ID_BYTES + 1] = "";
    int file = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    if (file < 0 || read(file, boot_id, BOOT_ID_BYTES) < 0) boot_id[0] = '\0';
    if (file >= 0) close(file);
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof host - 1);
    struct signature signature = {0};
    snprintf(signature.text, sizeof signature.text, "%-*s process %d on %s", BOOT_ID_BYTES, boot_id, getpid(),
             host);
    return signature;
}

/* An unsigned file gives an empty text. */
static bool read_signature(int file, const char *path, struct signature *signature, struct error *err)
{
    *signature = (struct signature){0};
    if (pread(file, signature->text, sizeof signature->text - 1, 0) < 0)
        return error_reading(err, path, errno);
    char *line_end = strchr(signature->text, '\n');
    if (line_end && line_end > signature->text) {
        signature->folder_inode = strtoull(line_end + 1, NULL, 10);
        *line_end = '\0';
    }
    return !signature->text[0] || has_prefix(signature->text + BOOT_ID_BYTES, " process ") ||
           error_usage(err, "%s was not written by a run; move it away, or choose another --dir", path);
}

static bool is_at(int file, const char *path)
{
    struct stat held;
    struct stat named;
    /* A passing fault of a network file system proves nothing. */
    if (fstat(file, &held) != 0 || stat(path, &named) != 0) return errno != ENOENT && errno != ESTALE;
    return held.st_dev == named.st_dev && held.st_ino == named.st_ino;
}

/* A copy of a folder that is made of links shares the original's claim file. */
static bool is_another_folders(const char *path, const struct signature *holder, ino_t folder_inode)
{
    struct stat named;
    return lstat(path, &named) == 0 &&
           (S_ISLNK(named.st_mode) ||
            (named.st_nlink > 1 && holder->folder_inode && holder->folder_inode != folder_inode));
}

/* Locks may be missing or local to a host, so one proves only that no holder lives under this kernel. */
static bool lock_proves_free(int file, const struct signature *holder)
{
    if (flock(file, LOCK_EX | LOCK_NB) != 0) return errno != EWOULDBLOCK && !holder->text[0];
    return !holder->text[0] || strncmp(holder->text, own_signature().text, BOOT_ID_BYTES) == 0;
}

static bool replace_file(struct claim *claim, struct error *err)
{
    struct durable_file fresh;
    if (!durable_file_begin(&fresh, claim->path, err)) return false;
    int file = fcntl(fileno(fresh.stream), F_DUPFD_CLOEXEC, 0);
    if (file < 0) error_writing(err, claim->path, errno);
    if (file >= 0) flock(file, LOCK_EX | LOCK_NB);
    if (file >= 0 && durable_file_finish(&fresh, err)) {
        claim->file = file;
        return true;
    }
    durable_file_discard(&fresh);
    if (file >= 0) close(file);
    return false;
}

static bool same_beat(const struct stat *a, const struct stat *b)
{
    return a->st_ino == b->st_ino && a->st_mtim.tv_sec == b->st_mtim.tv_sec &&
           a->st_mtim.tv_nsec == b->st_mtim.tv_nsec;
}

/* Counts looks rather than reading a clock, so that time spent frozen here does not count against the holder.
 */
static bool contend(struct claim *claim, const char *folder, double patience_seconds, struct error *err)
{
    struct stat first = {0};
    for (int look = 0;; look++) {
        struct stat named;
        if (lstat(claim->path, &named) == 0 && S_ISLNK(named.st_mode) && access(claim->path, F_OK) != 0)
            unlink(claim->path); /* Opening it would make a file in another folder. */
        /* Opened anew each time, which makes NFS fetch fresh attributes. */
        int file = open(claim->path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
        if (file < 0)
            return error_fail(err, "cannot write to the run folder %s: %s; choose another with --dir", folder,
                              strerror(errno));
        struct signature holder;
        if (!read_signature(file, claim->path, &holder, err)) {
            close(file);
            return false;
        }
        if (is_another_folders(claim->path, &holder, claim->folder_inode)) {
            close(file);
            return replace_file(claim, err);
        }
        if (lock_proves_free(file, &holder) && is_at(file, claim->path)) {
            claim->file = file;
            return true;
        }
        struct stat now = {0};
        bool seen = fstat(file, &now) == 0 || error_reading(err, claim->path, errno);
        close(file);
        if (!seen) return false;
        if (look == 0) first = now;
        const char *who = holder.text[0] ? holder.text + BOOT_ID_BYTES + 1 : "another process";
        if (!same_beat(&first, &now))
            return error_usage(err,
                               "another job is running in %s (%s); stop it first, or choose another --dir",
                               folder, who);
        if (look * LOOK_MILLISECONDS >= patience_seconds * 1000) {
            claim->silent_beat = now;
            copy_text(claim->silent_holder, sizeof claim->silent_holder, who);
            return true;
        }
        poll(NULL, 0, LOOK_MILLISECONDS);
    }
}

static void *beat(void *argument)
{
    const struct claim *claim = argument;
    struct pollfd stop = {.fd = claim->stop, .events = POLLIN};
    while (poll(&stop, 1, BEAT_MILLISECONDS) <= 0) futimens(claim->file, NULL);
    return NULL;
}

static bool start_beating(struct claim *claim, struct error *err)
{
    /* On a full disk the file stays unsigned, and the lock alone protects it. */
    char text[SIGNATURE_BYTES + 32];
    int length =
        snprintf(text, sizeof text, "%s\n%ju\n", own_signature().text, (uintmax_t)claim->folder_inode);
    off_t end = 0;
    if (ftruncate(claim->file, 0) == 0 && append_whole(claim->file, &end, text, (size_t)length))
        fsync(claim->file);

    sigset_t all;
    sigset_t old;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &old);
    claim->stop = eventfd(0, EFD_CLOEXEC);
    claim->beating = claim->stop >= 0 && pthread_create(&claim->thread, NULL, beat, claim) == 0;
    pthread_sigmask(SIG_SETMASK, &old, NULL);
    return claim->beating ||
           error_fail(err, "cannot start a thread; raise the limits on processes and memory");
}

static ino_t inode_of(const char *folder)
{
    struct stat status;
    return stat(folder, &status) == 0 ? status.st_ino : 0;
}

struct claim *claim_acquire(const char *folder, double patience_seconds, struct error *err)
{
    struct claim *claim = malloc(sizeof *claim);
    if (!claim) {
        error_fail(err, "no memory to claim %s; free some", folder);
        return NULL;
    }
    *claim = (struct claim){.folder_inode = inode_of(folder), .file = -1, .stop = -1};
    snprintf(claim->path, sizeof claim->path, "%s/" CLAIM_FILE, folder);
    if (contend(claim, folder, patience_seconds, err) &&
        (claim_is_pending(claim) || start_beating(claim, err)))
        return claim;
    claim_release(claim);
    return NULL;
}

void claim_release(struct claim *claim)
{
    if (!claim) return;
    if (claim->beating) {
        eventfd_write(claim->stop, 1);
        pthread_join(claim->thread, NULL);
    }
    if (claim->file >= 0 && !claim_lost(claim)) unlink(claim->path);
    if (claim->file >= 0) close(claim->file);
    if (claim->stop >= 0) close(claim->stop);
    free(claim);
}

bool claim_was_seized(const struct claim *claim)
{
    return claim->seized;
}

bool claim_is_pending(const struct claim *claim)
{
    return claim->file < 0;
}

bool claim_seize(struct claim *claim, struct error *err)
{
    log_warning("taking over %.*s: its chief (%s) is silent", (int)(strrchr(claim->path, '/') - claim->path),
                claim->path, claim->silent_holder);
    claim->seized = true;
    return replace_file(claim, err) && start_beating(claim, err);
}

bool claim_lost(const struct claim *claim)
{
    if (!claim_is_pending(claim)) return !is_at(claim->file, claim->path);
    struct stat now;
    int file = open(claim->path, O_RDONLY | O_CLOEXEC);
    if (file < 0) return errno == ENOENT || errno == ESTALE;
    bool woke = fstat(file, &now) == 0 && !same_beat(&claim->silent_beat, &now);
    close(file);
    return woke;
}

bool claim_has_successor(const struct claim *claim, const char *folder)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/" CLAIM_FILE, folder);
    return claim_is_pending(claim) || (access(path, F_OK) == 0 && !is_at(claim->file, path));
}

bool claim_is_held(const char *folder)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/" CLAIM_FILE, folder);
    struct stat first = {0};
    for (int look = 0; look * LOOK_MILLISECONDS < CLAIM_LEAST_PATIENCE_SECONDS * 1000; look++) {
        struct signature holder;
        struct stat now;
        int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
        if (file < 0) return false;
        bool seen = read_signature(file, path, &holder, &(struct error){0}) && fstat(file, &now) == 0;
        close(file);
        if (!seen || is_another_folders(path, &holder, inode_of(folder))) return false;
        if (look == 0) first = now;
        if (!same_beat(&first, &now)) return true;
        poll(NULL, 0, LOOK_MILLISECONDS);
    }
    return false;
}
