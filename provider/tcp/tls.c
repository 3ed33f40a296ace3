// SPDX-License-Identifier: BSD-3-Clause
#include "tcp/tls.h"

#include <openssl/err.h>
#include <openssl/rand.h>
#include <openssl/x509v3.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>

#define RECORD_BYTES	 SSL3_RT_MAX_PLAIN_LENGTH
#define RECORDS_PER_SEND 4U
#define PIPE_BYTES	 (RECORDS_PER_SEND * RECORD_BYTES + KIB)

/* RFC 8446 allows AES-GCM 2^24.5 records under one key. */
#define RECORDS_PER_KEY (1U << 23)

/* Those whose hash a pre-shared key has. */
#define CIPHERS	      "TLS_AES_128_GCM_SHA256:TLS_CHACHA20_POLY1305_SHA256"
#define BINDING_LABEL "EXPORTER-Channel-Binding" /* RFC 9266 */

struct tls {
	SSL *ssl;
	BIO *wire; /* our end of the pair */
	int fd;
	bool heard;  /* from the peer */
	size_t owed; /* bytes that are encrypted, and not all sent */
	uint32_t records;
	const char *reason;
	struct pv_peer claim; /* the pre-shared key that a client asked for */
	char record[RECORD_BYTES];
};

static const struct pv_tls *opts_of(const SSL *ssl)
{
	return SSL_CTX_get_app_data(SSL_get_SSL_CTX(ssl));
}

static unsigned offer_secret(SSL *ssl, const char *hint, char *name, unsigned name_max,
			     unsigned char *secret, unsigned secret_max)
{
	snprintf(name, name_max, "%s", opts_of(ssl)->name);
	memcpy(secret, opts_of(ssl)->secret, SECRET_BYTES);
	return SECRET_BYTES;
}

/* An unknown name gets a random key, so that it fails exactly as a wrong secret does. */
static unsigned find_secret(SSL *ssl, const char *name, unsigned char *secret, unsigned secret_max)
{
	struct tls *tls = SSL_get_app_data(ssl);
	const struct pv_tls *opts = opts_of(ssl);

	snprintf(tls->claim.name, sizeof(tls->claim.name), "%s", name);
	if (!opts->find_secret(opts->arg, name, tls->claim.secret) &&
	    RAND_bytes(tls->claim.secret, SECRET_BYTES) != 1)
		return 0;
	memcpy(secret, tls->claim.secret, SECRET_BYTES);
	return SECRET_BYTES;
}

/* OpenSSL would otherwise ask the terminal. */
static int no_passphrase(char *buf, int size, int writing, void *arg)
{
	return -1;
}

/* Leaves the thread's queue of errors empty, as SSL_get_error() needs it. */
static const char *take_reason(void)
{
	unsigned long code = ERR_get_error();

	ERR_clear_error();
	if (ERR_SYSTEM_ERROR(code))
		return strerror(ERR_GET_REASON(code));
	return ERR_reason_error_string(code) ?: "the peer ended the session";
}

static int bad_file(const char *path, const char *expected, struct error *err)
{
	return failure(err, -EINVAL, "%.300s: %s; expected %s", path, take_reason(), expected);
}

static int load_files(SSL_CTX *context, const struct pv_tls *opts, struct error *err)
{
	int rc;

	if (opts->ca_path && !SSL_CTX_load_verify_file(context, opts->ca_path))
		return bad_file(opts->ca_path, "authorities' certificates in PEM", err);
	if (!opts->cert_path)
		return 0;
	rc = secret_check_file(opts->key_path, err);
	if (rc)
		return failure(err, rc, "%.300s: %s", opts->key_path, err->text);
	if (!SSL_CTX_use_certificate_chain_file(context, opts->cert_path))
		return bad_file(opts->cert_path, "a certificate in PEM", err);
	if (!SSL_CTX_use_PrivateKey_file(context, opts->key_path, SSL_FILETYPE_PEM) ||
	    !SSL_CTX_check_private_key(context))
		return bad_file(opts->key_path, "the certificate's key in PEM, with no passphrase",
				err);
	return 0;
}

int tls_context(const struct pv_tls *opts, bool server, SSL_CTX **out, struct error *err)
{
	SSL_CTX *context = SSL_CTX_new(server ? TLS_server_method() : TLS_client_method());
	int rc;

	if (!context || !SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) ||
	    !SSL_CTX_set_ciphersuites(context, CIPHERS) ||
	    /* A server that verifies needs one; a client that has one refuses its own key. */
	    (server && !SSL_CTX_set_session_id_context(context, (const uint8_t *)"pmkv", 4)) ||
	    !SSL_CTX_set_app_data(context, (void *)opts)) {
		SSL_CTX_free(context);
		return failure(err, -ENOMEM, "cannot set up TLS: %s", take_reason());
	}
	/* With no tickets, a session counts as resumed only if a principal's secret made it. */
	SSL_CTX_set_num_tickets(context, 0);
	SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
	/* One call then works on one record, so a flood of key updates cannot hold the thread. */
	SSL_CTX_clear_mode(context, SSL_MODE_AUTO_RETRY);
	SSL_CTX_set_default_passwd_cb(context, no_passphrase);
	/* A client that names no authority trusts none, so only its secret can satisfy it. */
	if (!server || opts->ca_path)
		SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
	if (opts->find_secret)
		SSL_CTX_set_psk_server_callback(context, find_secret);
	if (opts->secret && !opts->ca_path)
		SSL_CTX_set_psk_client_callback(context, offer_secret);

	rc = load_files(context, opts, err);
	if (rc)
		SSL_CTX_free(context);
	else
		*out = context;
	return rc;
}

struct tls *tls_new(SSL_CTX *context, int fd, const char *host)
{
	struct tls *tls = OPENSSL_zalloc(sizeof(*tls));
	BIO *theirs;

	if (!tls)
		return NULL;
	tls->fd = fd;
	tls->ssl = SSL_new(context);
	/* SSL_set1_host() takes IP addresses too. */
	if (!tls->ssl || !SSL_set_app_data(tls->ssl, tls) ||
	    (host && !SSL_set1_host(tls->ssl, host)) ||
	    !BIO_new_bio_pair(&theirs, PIPE_BYTES, &tls->wire, PIPE_BYTES)) {
		tls_free(tls);
		return NULL;
	}
	SSL_set_bio(tls->ssl, theirs, theirs);
	SSL_set_hostflags(tls->ssl, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
	if (host)
		SSL_set_connect_state(tls->ssl);
	else
		SSL_set_accept_state(tls->ssl);
	return tls;
}

void tls_free(struct tls *tls)
{
	if (!tls)
		return;
	SSL_free(tls->ssl);
	BIO_free(tls->wire);
	OPENSSL_clear_free(tls, sizeof(*tls));
}

const char *tls_reason(const struct tls *tls)
{
	return tls->reason;
}

/* After a call of OpenSSL's gave @result: 0 if it is only waiting. */
static int judge(struct tls *tls, int result)
{
	int error = SSL_get_error(tls->ssl, result);
	bool distrusted;

	if (error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE)
		return 0;
	distrusted = ERR_GET_REASON(ERR_peek_last_error()) == SSL_R_CERTIFICATE_VERIFY_FAILED;
	tls->reason = take_reason();
	if (distrusted)
		tls->reason = X509_verify_cert_error_string(SSL_get_verify_result(tls->ssl));
	return error == SSL_ERROR_ZERO_RETURN ? -ECONNRESET : -EKEYREJECTED;
}

static int flush(struct tls *tls)
{
	while (BIO_ctrl_pending(tls->wire)) {
		char *at;
		int len = BIO_nread0(tls->wire, &at);
		ssize_t sent = send(tls->fd, at, (size_t)len, MSG_NOSIGNAL);

		if (sent < 0)
			return errno == EAGAIN ? -EAGAIN : -ECONNRESET;
		BIO_nread(tls->wire, &at, (int)sent);
	}
	return 0;
}

size_t tls_input_room(struct tls *tls, char **at)
{
	return (size_t)BIO_nwrite0(tls->wire, at);
}

void tls_input_add(struct tls *tls, size_t len)
{
	char *at;

	BIO_nwrite(tls->wire, &at, (int)len);
}

bool tls_holds_input(const struct tls *tls)
{
	return BIO_ctrl_wpending(tls->wire) || SSL_pending(tls->ssl);
}

/* 0 once there is input, POLLIN, or -errno. */
static int fill(struct tls *tls)
{
	size_t room;
	ssize_t got;
	char *at;

	if (tls_holds_input(tls))
		return 0;
	room = tls_input_room(tls, &at);
	got = recv(tls->fd, at, room, 0);
	if (got <= 0)
		return got && errno == EAGAIN ? POLLIN : -ECONNRESET;
	if (!tls->heard && *at == *tcp_greeting.magic)
		return -ENOTSUP;
	tls->heard = true;
	tls_input_add(tls, (size_t)got);
	return 0;
}

int tls_handshake(struct tls *tls)
{
	int rc = 0;

	while (!rc) {
		int result, flushed;

		ERR_clear_error();
		result = SSL_do_handshake(tls->ssl);
		rc = result == 1 ? 0 : judge(tls, result);
		flushed = flush(tls); /* an alert too */
		if (rc)
			return rc;
		if (flushed == -EAGAIN)
			return POLLOUT;
		if (result == 1)
			return 0;
		/* If the peer has hung up, what it said first tells why. */
		rc = fill(tls);
	}
	return rc;
}

ssize_t tls_read(struct tls *tls, void *buf, size_t len)
{
	size_t got;

	if (!tls_holds_input(tls))
		return 0;
	/* The application may use OpenSSL too. */
	if (unlikely(ERR_peek_error()))
		ERR_clear_error();
	return SSL_read_ex(tls->ssl, buf, len, &got) ? (ssize_t)got : judge(tls, 0);
}

static int seal(struct tls *tls, const void *bytes, size_t len)
{
	size_t written;

	if (unlikely(++tls->records % RECORDS_PER_KEY == 0))
		SSL_key_update(tls->ssl, SSL_KEY_UPDATE_NOT_REQUESTED);
	if (!SSL_write_ex(tls->ssl, bytes, len, &written))
		return judge(tls, 0) ?: -EPROTO;
	tls->owed += len;
	return 0;
}

/* Makes whole records. Small pieces are gathered, and large ones are encrypted where they lie. */
static int seal_some(struct tls *tls, const struct iovec *iov, size_t count)
{
	size_t gathered = 0, used = 0;
	int rc = 0;

	while (count && !rc && tls->owed < RECORDS_PER_SEND * RECORD_BYTES) {
		const char *at = (const char *)iov->iov_base + used;
		size_t len = MIN(iov->iov_len - used, RECORD_BYTES - gathered);

		if (len < RECORD_BYTES)
			memcpy(tls->record + gathered, at, len);
		gathered += len;
		used += len;
		if (used == iov->iov_len) {
			used = 0;
			iov++;
			count--;
		}
		if (gathered == RECORD_BYTES || !count) {
			rc = seal(tls, len == RECORD_BYTES ? at : tls->record, gathered);
			gathered = 0;
		}
	}
	return rc;
}

ssize_t tls_write(struct tls *tls, const struct iovec *iov, size_t count)
{
	int rc = (tls->owed ? 0 : seal_some(tls, iov, count)) ?: flush(tls);
	size_t sent = tls->owed;

	if (rc)
		return rc;
	tls->owed = 0;
	return (ssize_t)sent;
}

int tls_join(struct tls *tls, uint64_t deadline_ns)
{
	struct greeting greeting = tcp_greeting;
	size_t seen = 0;
	int rc;

	while ((rc = tls_handshake(tls)) > 0 && !(rc = sock_wait(tls->fd, (short)rc, deadline_ns)))
		;
	/* The server has yet to judge our certificate, so its answer may be an alert. */
	if (!rc)
		tls_write(tls, &(struct iovec){ &greeting, sizeof(greeting) }, 1);
	while (!rc && seen < sizeof(greeting)) {
		ssize_t got = tls_read(tls, (char *)&greeting + seen, sizeof(greeting) - seen);

		rc = got ? (int)MIN(got, 0) : fill(tls);
		if (rc > 0)
			rc = sock_wait(tls->fd, POLLIN, deadline_ns);
		seen += (size_t)MAX(got, 0);
	}
	return rc ?: memcmp(&greeting, &tcp_greeting, sizeof(greeting)) ? -EPROTONOSUPPORT : 0;
}

/* False unless the subject has exactly one common name, which fits and holds no NUL. */
static bool common_name(const X509 *cert, char name[PRINCIPAL_NAME_MAX + 1])
{
	const X509_NAME *subject = X509_get_subject_name(cert);
	int at = X509_NAME_get_index_by_NID(subject, NID_commonName, -1);
	unsigned char *text;
	int len;

	if (at < 0 || X509_NAME_get_index_by_NID(subject, NID_commonName, at) >= 0)
		return false;
	len = ASN1_STRING_to_UTF8(&text,
				  X509_NAME_ENTRY_get_data(X509_NAME_get_entry(subject, at)));
	if (len < 0)
		return false;
	snprintf(name, PRINCIPAL_NAME_MAX + 1, "%.*s", len, text);
	OPENSSL_free(text);
	return len && strlen(name) == (size_t)len;
}

void tls_identify(const struct tls *tls, struct pv_peer *peer)
{
	const X509 *cert = SSL_get0_peer_certificate(tls->ssl);

	if (SSL_session_reused(tls->ssl)) {
		peer->proof = PV_SECRET;
		memcpy(peer->name, tls->claim.name, sizeof(peer->name));
		memcpy(peer->secret, tls->claim.secret, sizeof(peer->secret));
	} else if (cert) {
		peer->proof = PV_CERTIFICATE;
		if (!common_name(cert, peer->name))
			peer->name[0] = '\0';
	}
	if (SSL_export_keying_material(tls->ssl, peer->binding, sizeof(peer->binding),
				       BINDING_LABEL, strlen(BINDING_LABEL), NULL, 0, 0) != 1)
		RAND_bytes(peer->binding, sizeof(peer->binding)); /* so that no proof holds */
}
