// SPDX-License-Identifier: BSD-3-Clause
/* Letting clients in, telling them what they may not do, and putting them out when rules change. */
#include <stdarg.h>
#include <stdio.h>
#include <sys/random.h>

#include "shard/internal.h"

void session_log(struct shard *shard, const struct session *session, const char *verb,
		 const char *format, ...)
{
	char why[ERROR_TEXT_MAX];
	va_list args;

	if (!throttle_pass(&shard->throttle))
		return;
	va_start(args, format);
	vsnprintf(why, sizeof(why), format, args);
	va_end(args);
	shard_log(shard, LOG_WARNING, "%s a client: %s (%s%s%s)", verb, why,
		  session->principal ? session->principal->name : "",
		  session->principal ? ", " : "", session->who.place);
}

static uint32_t connections_of(const struct shard *shard, const struct principal *principal)
{
	const struct session *session;
	uint32_t count = 0;

	LIST_FOREACH(session, &shard->sessions, link)
		count += session->principal == principal;
	return count;
}

static int refuse_stranger(struct call *call)
{
	const struct pv_peer *who = &call->session->who;
	struct error *err = &call->shard->err;

	if (who->proof == PV_USER)
		return failure(err, -EACCES,
			       "no principal has user %u; have one added with pmkvadm access",
			       who->user);
	if (who->proof == PV_CERTIFICATE)
		return failure(
			err, -EACCES,
			"no principal has the certificate \"%s\"; have one added with pmkvadm access",
			who->name);
	if (who->proof == PV_SECRET || *call->session->challenge.name)
		return failure(
			err, -EACCES,
			"the principal is unknown, or its secret is wrong; get new credentials from pmkvadm access add");
	return failure(
		err, -EACCES,
		"the daemon admits only principals; name your credentials in PMKV_CREDENTIALS");
}

/* The client has shown all that it will. It gets one try. */
static int admit(struct call *call)
{
	struct shard *shard = call->shard;
	struct session *session = call->session;
	const struct principal *principal = NULL;
	int rc = 0;

	if (shard->access && !access_admits(shard->access, &session->who, &principal))
		rc = refuse_stranger(call);
	else if (shard->admitted >= shard->opts.connections_max)
		rc = failure(
			&shard->err, -EUSERS,
			"the shard has its %u connections; close some, or raise limits.connections in the configuration",
			shard->opts.connections_max);
	else if (principal && connections_of(shard, principal) >= principal->connections_max)
		rc = failure(
			&shard->err, -EUSERS,
			"principal \"%s\" has its %u connections; close some, or have its limit raised",
			principal->name, principal->connections_max);
	if (rc) {
		session->awaits = AWAITS_NOTHING;
		session_log(shard, session, "refused", "%s", shard->err.text);
		return rc;
	}
	session->principal = principal;
	session->awaits = 0;
	shard->admitted++;
	TAILQ_REMOVE(&shard->strangers, session, stranger_link);
	return 0;
}

static int challenge(struct call *call)
{
	const struct wire_request *request = call->request;
	struct session *session = call->session;
	struct wire_challenge *challenge = &session->challenge;

	session->awaits = AWAITS_NOTHING;
	if (request->key_len > PRINCIPAL_NAME_MAX || request->data_len != WIRE_NONCE_BYTES)
		return failure(&call->shard->err, -EINVAL, "the request is malformed");
	if (getentropy(challenge->shard_nonce, WIRE_NONCE_BYTES))
		return failure(&call->shard->err, -errno, "cannot choose a challenge: %m");
	memcpy(challenge->name, wire_key(request), request->key_len);
	memcpy(challenge->client_nonce, wire_data(request), WIRE_NONCE_BYTES);
	memcpy(challenge->binding, session->who.binding, sizeof(challenge->binding));

	memcpy(reply_data(call), challenge->shard_nonce, WIRE_NONCE_BYTES);
	call->reply->data_len = WIRE_NONCE_BYTES;
	session->awaits = WIRE_PROVE;
	return 0;
}

int serve_hello(struct call *call)
{
	if (call->request->expected != WIRE_MAGIC || call->request->arg < WIRE_VERSION)
		return failure(
			&call->shard->err, -EPROTONOSUPPORT,
			"the daemon speaks version %u of pmkv's protocol, and the client does not",
			WIRE_VERSION);
	/* A newer client learns the version here, and speaks that. */
	call->reply->result = WIRE_VERSION;
	if (!call->session->awaits)
		return 0;
	return call->shard->access && call->request->key_len ? challenge(call) : admit(call);
}

int serve_prove(struct call *call)
{
	static const struct principal nobody; /* so that an unknown name takes as long */
	const struct wire_challenge *challenge = &call->session->challenge;
	struct pv_peer *who = &call->session->who;
	const struct principal *holder;
	int rc;

	if (call->session->awaits != WIRE_PROVE)
		return failure(&call->shard->err, -EINVAL, "no challenge awaits an answer");
	holder = access_secret_holder(call->shard->access, challenge->name) ?: &nobody;
	who->proof = PV_NO_PROOF;
	if (wire_proof_holds(holder->secret, challenge, WIRE_CLIENT, wire_data(call->request),
			     call->request->data_len) &&
	    holder != &nobody) {
		who->proof = PV_SECRET;
		memcpy(who->name, holder->name, sizeof(who->name));
		memcpy(who->secret, holder->secret, sizeof(who->secret));
	}
	rc = admit(call);
	if (!rc && wire_prove(who->secret, challenge, WIRE_SHARD, reply_data(call)))
		call->reply->data_len = WIRE_PROOF_BYTES;
	return rc;
}

void strangers_expire(struct shard *shard)
{
	uint64_t now_ns = monotonic_ns();
	struct session *session, *next;

	TAILQ_FOREACH_SAFE(session, &shard->strangers, stranger_link, next) {
		uint64_t deadline_ns = session->opened_ns + shard->opts.handshake_ns;

		if (now_ns < deadline_ns) {
			shard_due(shard, deadline_ns);
			return;
		}
		session_log(shard, session, "dropped", "it did not finish its handshake in time");
		session_close(shard, session);
	}
}

/* The words are the same whether the pool exists or not. */
int call_refuse(struct call *call, uint32_t lacking)
{
	const struct wire_request *request = call->request;
	const char *who = call->session->principal->name;
	const char *pool = call->handle ? call->handle->pool->name : (char *)wire_key(request);
	int len = (int)(call->handle ? strlen(pool) : MIN(request->key_len, PMKV_NAME_MAX));
	struct error *err = &call->shard->err;

	if (lacking & MAY_WATCH)
		return failure(
			err, -EACCES,
			"the shard's counters cover every pool, so principal \"%s\" needs read or administer on \"*\"; see pmkvadm access grant",
			who);
	if (lacking & (MAY_USE | MAY_MAP))
		return failure(
			err, -EACCES,
			"principal \"%s\" may not %s pool \"%.*s\"; see pmkvadm access grant", who,
			lacking & MAY_MAP ? "map" : "open", len, pool);
	return failure(
		err, -EACCES,
		"principal \"%s\" lacks the right to %s on pool \"%.*s\"; see pmkvadm access grant",
		who, right_names[__builtin_ctz(lacking)], len, pool);
}

void shard_set_access(struct shard *shard, struct access *access)
{
	pthread_mutex_lock(&shard->lock);
	access_put(shard->newest_access);
	shard->newest_access = access_get(access);
	pthread_mutex_unlock(&shard->lock);
	atomic_store(&shard->access_changed, true);
	pv_cq_wake(shard->cq);
}

bool shard_find_secret(void *arg, const char *name, uint8_t secret[SECRET_BYTES])
{
	struct shard *shard = arg;
	const struct principal *holder;

	pthread_mutex_lock(&shard->lock);
	holder = access_secret_holder(shard->newest_access, name);
	if (holder)
		memcpy(secret, holder->secret, SECRET_BYTES);
	pthread_mutex_unlock(&shard->lock);
	return holder;
}

/* Gives the session its new rights. False if it has lost one on a pool that it has open. */
static bool session_review(struct shard *shard, struct session *session)
{
	if (!access_admits(shard->access, &session->who, &session->principal))
		return false;
	for (uint32_t i = 0; i < WIRE_HANDLES_MAX; i++) {
		struct handle *handle = &session->handles[i];
		uint32_t rights;

		if (!handle->pool)
			continue;
		rights = session_rights(session, handle->pool->name, strlen(handle->pool->name));
		if (handle->rights & ~rights & ~MAY_WATCH)
			return false;
		handle->rights = (uint16_t)rights;
	}
	return true;
}

/* Ending the connection ends all that it holds, but for mappings, which no one can take back. */
static void session_revoke(struct shard *shard, struct session *session)
{
	bool mapped = false;

	for (uint32_t i = 0; i < WIRE_HANDLES_MAX; i++) {
		const struct handle *handle = &session->handles[i];

		/* Every client then asks for the pool again, before it next reads it. */
		if (handle->pool && handle->mapped) {
			store_view_close(handle->pool->store);
			mapped = true;
		}
	}
	session_log(shard, session, "dropped", "its rights were revoked%s",
		    mapped ? "; until its process ends, it can keep the pools that it has mapped"
			   : "");
	session_close(shard, session);
}

void sessions_review(struct shard *shard)
{
	struct access *old = shard->access;
	struct session *session, *next;

	atomic_store(&shard->access_changed, false);
	pthread_mutex_lock(&shard->lock);
	shard->access = access_get(shard->newest_access);
	pthread_mutex_unlock(&shard->lock);

	LIST_FOREACH_SAFE(session, &shard->sessions, link, next) {
		if (!session->awaits && !session_review(shard, session))
			session_revoke(shard, session);
	}
	access_put(old);
}
