/* Runs the user's command with the agent on its PYTHONPATH, and stays as its parent.
 *
 * It is static, so it needs nothing of the image. It is not a shell script, because a shell makes its background
 * children ignore SIGINT and drops variables whose names it dislikes. It passes signals and the exit code on,
 * reaps orphans, and notes the exact time and manner of a death (see debugjob/wire/exits.py).
 */
#define _GNU_SOURCE
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define BOOT "/.debugjob/tools/debugjob/agent/boot"
#define ENDED_MARKER "/.debugjob/run/ended"
#define REGISTERED_MARKER "/.debugjob/run/registered"
#define HOSTS "/.debugjob/hosts" /* mounted as /etc/hosts too */
#define MASTER_IP "/.debugjob-pod/master-ip"
#define MASTER_WAIT_SECONDS 60
#define AGENT_WAIT_SECONDS 30

static const struct timespec TICK = {0, 20 * 1000 * 1000};
static const struct timespec SLOW_TICK = {1, 0};

/* Adds rank 0 to /etc/hosts if the operator has told its address. Returns whether nothing is left to do. */
static int pin_master(void) {
    const char *name = getenv("_DEBUGJOB_MASTER_NAME");
    FILE *told = name ? fopen(MASTER_IP, "r") : NULL;
    if (!told) return !name;
    char ip[64];
    int found = fscanf(told, "%63[0-9a-fA-F:.]", ip) == 1;
    fclose(told);
    FILE *hosts = found ? fopen(HOSTS, "a") : NULL;
    if (hosts) {
        fprintf(hosts, "%s\t%s\n", ip, name);
        fclose(hosts);
    }
    return found;
}

static int await_master(void) {
    sigset_t stop;
    sigemptyset(&stop);
    sigaddset(&stop, SIGTERM);
    sigaddset(&stop, SIGINT);
    const long ticks_per_second = 1000 * 1000 * 1000 / TICK.tv_nsec;
    for (long tick = 0; tick < MASTER_WAIT_SECONDS * ticks_per_second; tick++) {
        if (pin_master()) return 1;
        if (tick == 2 * ticks_per_second)
            fprintf(stderr, "debugjob: waiting up to %d s for rank 0 to get an address\n", MASTER_WAIT_SECONDS);
        int received = sigtimedwait(&stop, NULL, &TICK);
        if (received > 0) exit(128 + received);
    }
    fprintf(stderr, "debugjob: rank 0 has no address yet; starting anyway\n");
    return 0;
}

static void run(char **command, const sigset_t *mask) {
    const char *own = getenv("PYTHONPATH");
    char *path = BOOT;
    if (own && *own && asprintf(&path, "%s:%s", BOOT, own) < 0) _exit(126);
    setenv("PYTHONPATH", path, 1);
    sigprocmask(SIG_SETMASK, mask, NULL);
    execvp(command[0], command);
    int cause = errno;
    fprintf(stderr, "debugjob: cannot run %s: %s; check spec.command\n", command[0], strerror(cause));
    _exit(cause == ENOENT ? 127 : 126);
}

static void check_for_agent(void) {
    if (access(REGISTERED_MARKER, F_OK) != 0)
        fprintf(stderr, "debugjob: no Python process has loaded the debugging agent. It needs Python 3.9 or newer, "
                        "run without -I, -E or -S, by a command that keeps PYTHONPATH.\n");
}

static int finish(int status) {
    int killer = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
    int code = killer ? 128 + killer : WEXITSTATUS(status);
    if (code == 0 && access(ENDED_MARKER, F_OK) == 0) code = 128 + SIGTERM;
    const char *path = getenv("_DEBUGJOB_EXIT_NOTES");
    FILE *notes = code && path ? fopen(path, "a") : NULL;
    if (notes) {
        struct timespec now;
        clock_gettime(CLOCK_REALTIME, &now);
        fprintf(notes, "\n{\"at\": %lld.%09ld, \"signal\": %d}\n", (long long)now.tv_sec, now.tv_nsec, killer);
        fclose(notes);
    }
    return code;
}

int main(int count, char **arguments) {
    if (count < 2) {
        fprintf(stderr, "usage: launch COMMAND [ARGUMENT...]\n");
        return 2;
    }
    sigset_t all, original;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &original);
    prctl(PR_SET_CHILD_SUBREAPER, 1); /* we are not process 1 in a pod that shares its process namespace */

    int pinned = await_master();
    pid_t child = fork();
    if (child < 0) {
        perror("debugjob: fork");
        return 126;
    }
    if (child == 0) run(arguments + 1, &original);

    time_t check_at = time(NULL) + AGENT_WAIT_SECONDS;
    for (;;) {
        int received = pinned && !check_at ? sigwaitinfo(&all, NULL) : sigtimedwait(&all, NULL, &SLOW_TICK);
        pinned = pinned || pin_master();
        if (check_at && time(NULL) >= check_at) {
            check_for_agent();
            check_at = 0;
        }
        if (received > 0 && received != SIGCHLD) kill(child, received);
        int status;
        for (pid_t ended; (ended = waitpid(-1, &status, WNOHANG)) > 0;)
            if (ended == child) {
                if (check_at) check_for_agent();
                return finish(status);
            }
    }
}
