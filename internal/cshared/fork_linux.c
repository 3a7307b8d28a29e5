// The child of a fork holds copies of its parent's sockets. While it lives, peers would
// not see the parent close or die, and the parent's ports would stay taken.
#include <dirent.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "private.h"

static void close_if_marked(int fd)
{
	enum { MARK = 16 }; // forkmark.Signal
	if (fcntl(fd, F_GETSIG) == MARK)
		close(fd);
}

// Other threads may have held any lock at the fork, so this makes only system calls.
void weft_close_sockets(void)
{
	int dir = open("/proc/self/fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (dir < 0) {
		for (long fd = sysconf(_SC_OPEN_MAX) - 1; fd >= 0; fd--)
			close_if_marked(fd);
		return;
	}
	_Alignas(struct dirent64) char entries[2048];
	for (long size; (size = syscall(SYS_getdents64, dir, entries, sizeof entries)) > 0;) {
		for (char *at = entries; at < entries + size; at += ((struct dirent64 *)at)->d_reclen) {
			const char *name = ((struct dirent64 *)at)->d_name;
			int fd = 0;
			for (; *name >= '0' && *name <= '9'; name++)
				fd = 10 * fd + *name - '0';
			if (!*name)
				close_if_marked(fd);
		}
	}
	close(dir);
}
