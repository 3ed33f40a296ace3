// SPDX-License-Identifier: BSD-3-Clause
/*
 * tap FROM-PORT TO-PORT
 *
 * Relays connections on 127.0.0.1, one at a time, and copies
 * every byte of both directions to standard output.
 */
#include <netinet/in.h>
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static int loopback(const char *port, bool listens)
{
	struct sockaddr_in address = { .sin_family = AF_INET,
				       .sin_port = htons(strtol(port, NULL, 10)),
				       .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	int fd = socket(AF_INET, SOCK_STREAM, 0);

	if (listens ? bind(fd, (struct sockaddr *)&address, sizeof(address)) || listen(fd, 8)
		    : connect(fd, (struct sockaddr *)&address, sizeof(address))) {
		perror("tap");
		exit(1);
	}
	return fd;
}

/* The copy comes first, so it is whole once the peer has the bytes. */
static bool pass(int from, int to)
{
	char buf[65536];
	ssize_t len = read(from, buf, sizeof(buf));

	return len > 0 && write(STDOUT_FILENO, buf, len) == len &&
	       send(to, buf, len, MSG_NOSIGNAL) == len;
}

int main(int argc, char **argv)
{
	int listener;

	if (argc != 3)
		return 2;
	listener = loopback(argv[1], true);
	fputs("ready\n", stderr);
	for (;;) {
		struct pollfd ends[2] = { { accept(listener, NULL, NULL), POLLIN, 0 } };

		ends[1] = (struct pollfd){ loopback(argv[2], false), POLLIN, 0 };
		while (poll(ends, 2, -1) > 0 &&
		       (!ends[0].revents || pass(ends[0].fd, ends[1].fd)) &&
		       (!ends[1].revents || pass(ends[1].fd, ends[0].fd)))
			;
		close(ends[0].fd);
		close(ends[1].fd);
	}
}
