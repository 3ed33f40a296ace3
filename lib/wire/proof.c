// SPDX-License-Identifier: BSD-3-Clause
/* How each side shows the other that it has a principal's secret, without sending it. */
#include <openssl/crypto.h>
#include <openssl/hmac.h>

#include "wire/wire.h"

bool wire_prove(const uint8_t secret[SECRET_BYTES], const struct wire_challenge *challenge,
		enum wire_prover prover, uint8_t proof[WIRE_PROOF_BYTES])
{
	struct {
		uint8_t prover;
		struct wire_challenge challenge;
	} text = { (uint8_t)prover, *challenge };

	static_assert(sizeof(text) == 162, "protocol changed");
	return HMAC(EVP_sha256(), secret, SECRET_BYTES, (const uint8_t *)&text, sizeof(text), proof,
		    NULL);
}

bool wire_proof_holds(const uint8_t secret[SECRET_BYTES], const struct wire_challenge *challenge,
		      enum wire_prover prover, const void *proof, size_t len)
{
	uint8_t right[WIRE_PROOF_BYTES];

	return len == sizeof(right) && wire_prove(secret, challenge, prover, right) &&
	       !CRYPTO_memcmp(right, proof, len);
}
