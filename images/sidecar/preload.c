/* Puts the launcher in front of an image's ENTRYPOINT, which the operator cannot see and so cannot wrap.
 *
 * The container's first dynamically linked program loads this through LD_PRELOAD, before it has done anything, and
 * is replaced by the launcher with the same command. It links no C library, so it takes the program's own.
 */
#include <fcntl.h>
#include <unistd.h>

#define MOST_BYTES (2 * 1024 * 1024)
#define MOST_WORDS 4096

__attribute__((constructor)) static void become_the_launcher(void) {
    static char text[MOST_BYTES], *words[MOST_WORDS] = {"/.debugjob/tools/launch"};
    /* Only once, since `kubectl exec` and probes get the container's variables too. */
    int claim = open("/.debugjob/run/preloaded", O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0644);
    if (claim < 0) return;
    close(claim);
    int file = open("/proc/self/cmdline", O_RDONLY | O_CLOEXEC), count = 1;
    ssize_t length = 0;
    for (ssize_t got; (got = read(file, text + length, MOST_BYTES - 1 - length)) > 0;) length += got;
    close(file);
    for (ssize_t at = 0; at < length; at++) {
        if (at > 0 && text[at - 1]) continue;
        if (count == MOST_WORDS - 1) return;
        words[count++] = text + at;
    }
    if (count > 1) execv(words[0], words);
}
