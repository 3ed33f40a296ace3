// SPDX-License-Identifier: BSD-3-Clause
/*
 * transcript record PORT CLIENT   prints what the program CLIENT and the daemon say
 * transcript replay PORT          says the client's part again, and compares the daemon's
 * transcript prove                prints both proofs for the challenge that ./record describes
 *
 * A line is ">" and a client's frame, or "<" and one reply or other frame of the daemon, which may
 * go on past the line's end. A word is 8 bytes in hexadecimal, with dots for those that may vary.
 * "?N" notes a word that the daemon chooses, and "$N" is that word again.
 *
 * The framing is spelt out here in numbers, so that a change to the headers does not change it.
 */
#include <ctype.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "compat.h"
#include "wire/wire.h"

#define WORDS_MAX 32768U
#define NOTES_MAX 256U
#define GRANT	  3U /* the first notes are a grant's id, key and address; the rest are times */

struct side {
	int fd;
	bool greeted;
	uint64_t frame[WORDS_MAX];
	size_t len, next; /* in words: of the frame, and where its next reply starts */
};

static struct side client, server;
static uint64_t notes[NOTES_MAX];
static size_t note_count = GRANT;

static struct sockaddr_in loopback(uint16_t port)
{
	return (struct sockaddr_in){ AF_INET, htons(port), .sin_addr = { htonl(INADDR_LOOPBACK) } };
}

static bool take(struct side *side, size_t bytes)
{
	if (bytes % 8 || bytes / 8 > WORDS_MAX - side->len)
		errx(1, "a frame has %zu bytes", bytes);
	side->len += bytes / 8;
	return !bytes || recv(side->fd, side->frame + side->len - bytes / 8, bytes, MSG_WAITALL) ==
				 (ssize_t)bytes;
}

static bool read_frame(struct side *side)
{
	uint32_t type;

	side->len = side->next = 0;
	if (!side->greeted)
		return (side->greeted = take(side, 16));
	if (!take(side, 8))
		return false;
	type = (uint32_t)side->frame[0];
	return take(side, type == 2 || type == 3 ? 16 : 0) &&
	       take(side, type == 3 ? 0 : side->frame[0] >> 32);
}

static bool is_message(const struct side *side)
{
	return (uint32_t)side->frame[0] == 1;
}

static void write_frame(const struct side *from, const struct side *to)
{
	if (send(to->fd, from->frame, from->len * 8, MSG_NOSIGNAL) != (ssize_t)from->len * 8)
		err(1, "send");
}

/* Timing decides how replies are packed and what signs of life come, so neither counts. */
static const uint64_t *next_reply(size_t *len)
{
	while (server.next < server.len) {
		const uint64_t *words = server.frame + (server.next ?: is_message(&server));

		*len = is_message(&server) ? 3 + ((uint32_t)words[1] + 7UL) / 8 : server.len;
		server.next = (size_t)(words - server.frame) + *len;
		if (!is_message(&server) || (uint16_t)words[0])
			return words;
	}
	return NULL;
}

static void hex(char text[17], uint64_t word)
{
	sprintf(text, "%016" PRIx64, __builtin_bswap64(word));
}

/* Recording */

static uint16_t opcodes[65536]; /* by tag */

/* Bit n of @varies is for byte n. Whatever is within a day of now is taken for a time. */
static void print_word(uint64_t word, unsigned varies)
{
	size_t note = GRANT;
	char text[17];

	if (!varies && llabs((long long)(word / 1000000000) - time(NULL)) < 86400) {
		while (note < note_count && notes[note] != word)
			note++;
		printf(" %c%zu", note < note_count ? '$' : '?', note);
		notes[note] = word;
		note_count += note == note_count;
		return;
	}
	hex(text, word);
	for (size_t i = 0; i < 16; i++)
		text[i] = varies >> i / 2 & 1 ? '.' : text[i];
	printf(" %s", text);
}

static void print_requests(void)
{
	uint32_t type = (uint32_t)client.frame[0];
	size_t next = 1, grant_at = 0;

	printf(">");
	for (size_t i = 0; i < client.len; i++) {
		const struct wire_request *request = (const void *)&client.frame[i];

		if (type == 1 && i == next) {
			opcodes[request->tag] = request->opcode;
			if (request->opcode == WIRE_RELEASE || request->flags & WIRE_DIRECT)
				grant_at = i + 3;
			next += wire_request_size(request) / 8;
		}
		if (i && i == grant_at)
			printf(" $0");
		else if ((type == 2 || type == 3) && (i == 1 || i == 2))
			printf(" $%zu", i);
		else
			print_word(client.frame[i], 0);
	}
	puts("");
}

/* The structs that may grow have a size, and figures that are the engine's own affair. */
static unsigned varies(unsigned opcode, size_t word)
{
	if (opcode != WIRE_STATS && opcode != WIRE_POOL_INFO)
		return 0;
	if (word == 1 || word == 3)
		return 0x0f;
	if (opcode == WIRE_POOL_INFO) /* bytes used */
		return word == 6 || word == 7 ? 0xff : 0;
	/* uptime, clients, requests and commits */
	return word == 4 || word == 5 || word == 7 || word == 16 ? 0xff : 0;
}

/* The bytes of a word that are part of a time in decimal, as the versioning plugin gives it. */
static unsigned decimal_time(const uint64_t *words, size_t len, size_t word)
{
	const char *text = (const char *)words;
	unsigned bytes = 0;
	size_t digits = 0;

	for (size_t i = word > 3 ? (word - 3) * 8 : 0; i < MIN(len, word + 4) * 8; i++) {
		digits = isdigit((unsigned char)text[i]) ? digits + 1 : 0;
		for (size_t at = i - 18; digits == 19 && at <= i; at++)
			bytes |= at / 8 == word ? 1U << at % 8 : 0;
	}
	return bytes;
}

static void print_reply(const uint64_t *words, size_t len)
{
	const struct wire_reply *reply = is_message(&server) ? (const void *)words : NULL;
	unsigned opcode = reply ? opcodes[reply->tag] : 0;

	printf("<");
	if (reply && reply->status) {
		/* The text of a failure may change, and so its length. */
		print_word(words[0], 0);
		print_word(words[1], 0x0f);
		len = 0;
	}
	for (size_t i = 0; i < len; i++) {
		if (!reply || !(reply->flags & WIRE_DIRECT) || i < 3 || i > 3 + GRANT)
			print_word(words[i], varies(opcode, i) | decimal_time(words, len, i));
		else if (i < 3 + GRANT)
			printf(" ?%zu", i - 3);
		else
			print_word(words[i], 0xff); /* the grant's place in the pool */
	}
	puts("");
}

static int record(char **program)
{
	struct sockaddr_in address = loopback(0);
	int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), status;
	const uint64_t *words;
	char uri[32];
	size_t len;

	if (bind(listener, (void *)&address, sizeof(address)) || listen(listener, 1) ||
	    getsockname(listener, (void *)&address, &(socklen_t){ sizeof(address) }))
		err(1, "listen");
	sprintf(uri, "tcp://127.0.0.1:%u", ntohs(address.sin_port));
	if (!fork()) {
		setenv("PMKV_URI", uri, 1);
		execv(*program, program);
		err(1, "%s", *program);
	}
	client.fd = accept(listener, NULL, NULL);
	for (;;) {
		struct pollfd ends[] = { { client.fd, POLLIN, 0 }, { server.fd, POLLIN, 0 } };

		if (poll(ends, 2, -1) < 0 || !read_frame(ends[0].revents ? &client : &server))
			return wait(&status) < 0 || status;
		if (ends[0].revents) {
			print_requests();
			write_frame(&client, &server);
			continue;
		}
		while ((words = next_reply(&len)))
			print_reply(words, len);
		write_frame(&server, &client);
	}
}

/* Replaying */

static uint64_t *note_of(const char *token)
{
	return &notes[strtoul(token + 1, NULL, 10) % NOTES_MAX];
}

static void say(void)
{
	const char *token;

	for (client.len = 0; client.len < WORDS_MAX && (token = strtok(NULL, " \n")); client.len++)
		client.frame[client.len] = *token == '$'
						   ? *note_of(token)
						   : __builtin_bswap64(strtoull(token, NULL, 16));
	write_frame(&client, &server);
}

static bool matches(const char *token, uint64_t word, char text[17])
{
	hex(text, word);
	if (*token == '?')
		*note_of(token) = word;
	if (*token == '?' || *token == '$')
		return *note_of(token) == word;
	for (size_t i = 0; i < 16; i++) {
		if (token[i] != '.' && token[i] != text[i])
			return false;
	}
	return true;
}

static void hear(unsigned line)
{
	char text[17] = "missing";
	const uint64_t *words;
	const char *token;
	size_t len;

	while (!(words = next_reply(&len))) {
		if (!read_frame(&server))
			errx(1, "line %u: the daemon does not answer", line);
	}
	for (size_t i = 0; (token = strtok(NULL, " \n")); i++) {
		if (i >= len || !matches(token, words[i], text))
			errx(1, "line %u: word %zu is %s, not %s", line, i + 1,
			     i < len ? text : "missing", token);
	}
}

static int replay(void)
{
	static char text[WORDS_MAX * 17 + 8];
	unsigned line = 0;

	while (fgets(text, sizeof(text), stdin)) {
		line++;
		if (*strtok(text, " ") == '>')
			say();
		else
			hear(line);
	}
	return !line;
}

static int prove(void)
{
	struct wire_challenge challenge = { .name = "alice" };
	uint8_t secret[SECRET_BYTES], proof[WIRE_PROOF_BYTES];

	memset(secret, 'k', sizeof(secret));
	memset(challenge.client_nonce, 'c', sizeof(challenge.client_nonce));
	memset(challenge.shard_nonce, 's', sizeof(challenge.shard_nonce));
	memset(challenge.binding, 'b', sizeof(challenge.binding));
	for (int shard = 0; shard < 2; shard++) {
		MUST(!wire_prove(secret, &challenge, shard ? WIRE_SHARD : WIRE_CLIENT, proof));
		printf("%s ", shard ? "S" : "C");
		for (size_t i = 0; i < sizeof(proof); i++)
			printf("%02x", proof[i]);
		puts("");
	}
	return 0;
}

int main(int argc, char **argv)
{
	struct sockaddr_in address;

	if (argc < 3)
		return prove();
	address = loopback((uint16_t)strtoul(argv[2], NULL, 10));
	server.fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	if (connect(server.fd, (void *)&address, sizeof(address)) ||
	    setsockopt(server.fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){ .tv_sec = 30 },
		       sizeof(struct timeval)))
		err(1, "connect");
	return argc > 3 ? record(argv + 3) : replay();
}
