/* fill SOURCE TARGET: copies a directory of the user's image into the volume that will be mounted over it.
 *
 * It is static, so the image needs no shell, cp or tar. Directories are open to all, since the sidecar, which may
 * be another user, replaces files in them.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

static char source_root[PATH_MAX];
static const char *target_root;

static int copy_file(const char *source, const char *target, const struct stat *found) {
    int from = open(source, O_RDONLY);
    if (from < 0) return errno == EACCES ? 0 : -1; /* the program could not have read it either */
    int to = open(target, O_WRONLY | O_CREAT | O_TRUNC, (found->st_mode & 0777) | 0644);
    ssize_t copied = to;
    while (to >= 0 && (copied = sendfile(to, from, NULL, 1 << 30)) > 0) {}
    const struct timespec times[] = {found->st_atim, found->st_mtim}; /* so that bytecode stays valid */
    if (copied == 0) futimens(to, times);
    close(from);
    return copied < 0 ? -1 : close(to);
}

static int copy_link(const char *source, const char *target) {
    char destination[PATH_MAX] = {0};
    return readlink(source, destination, sizeof destination - 1) < 0 ? -1 : symlink(destination, target);
}

static int copy(const char *source, const struct stat *found, int kind, struct FTW *walk) {
    char *target;
    if (walk->level == 0 || asprintf(&target, "%s%s", target_root, source + strlen(source_root)) < 0) return 0;
    int result = 0;
    if (kind == FTW_D) result = mkdir(target, 0777);
    if (kind == FTW_SL) result = copy_link(source, target);
    if (kind == FTW_F && S_ISREG(found->st_mode)) result = copy_file(source, target, found);
    free(target);
    if (result == 0 || errno == EEXIST) return 0;
    fprintf(stderr, "debugjob: cannot copy %s for sync.path: %s\n", source, strerror(errno));
    return 1;
}

int main(int count, char **arguments) {
    if (count != 3) {
        fprintf(stderr, "usage: fill SOURCE TARGET\n");
        return 2;
    }
    if (!realpath(arguments[1], source_root)) return 0; /* the image has no such directory, so it starts empty */
    target_root = arguments[2];
    umask(0);
    return nftw(source_root, copy, 32, FTW_PHYS) != 0;
}
