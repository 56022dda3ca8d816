/* framing.h: how a message becomes ZeroMQ frames in one direction of one connection, and back.
 *
 * How it works
 *   Both ends count the messages, from 0. The count never travels. There are three framings:
 *   - Bare, within one host: a frame with the envelope, and one with the payload if there is one.
 *   - Checked, on TCP without a key: the same, but the envelope ends with the field `checksum`, an XXH3
 *     of the count, the rest of the envelope and the payload. It finds accidents, and stops no attacker.
 *   - Sealed, on TCP with a key: AES-128-OCB (RFC 7253) encrypts the whole message, with the count as nonce.
 *       plaintext:  payload | envelope | envelope's length (4 bytes) | whether there is a payload (1 byte)
 *       sent:       tag (16 bytes) | ciphertext, cut into frames of SEALED_FRAME_BYTES and a rest
 *     The key is derived from the direction's secret. Before a key would protect more than `bytes_per_key`,
 *     both ends derive the next secret and key from that secret, and erase the old ones.
 *
 * What always holds
 *   - No key is used twice with one nonce: the count only rises, and each secret belongs to one framing.
 *   - Nothing of a message is interpreted or handed out before its checksum or tag has been verified. Until
 *     then, only the sizes of its frames are used.
 *   - So a message that was altered, repeated, moved, or taken from another direction or connection fails.
 *   - After one failure, a framing refuses everything.
 *
 * A framing either writes or reads. Any thread may use it, but one at a time. */
#pragma once
#include "common/buffer.h"
#include "common/net/keyring.h"
#include "common/vector.h"

enum {
    /* ZeroMQ makes room for a frame on the word of a peer that has proved nothing, so frames are small. */
    SEALED_FRAME_BYTES = 256 << 10,
};
#define BYTES_PER_KEY ((uint64_t)256 << 30)

enum framing_kind { FRAMING_BARE, FRAMING_CHECKED, FRAMING_SEALED };

/* Zeros make a bare framing, and zeros with FRAMING_CHECKED a checked one. */
struct framing {
    enum framing_kind kind;
    uint64_t count;
    bool failed;

    const struct keyring *keyring;
    EVP_CIPHER_CTX *cipher;
    uint8_t secret[SECRET_BYTES]; /* From which the next key will come. */
    uint64_t bytes_per_key, bytes_under_key;
};

/* These two hold a reference to each buffer. */
struct packed_message {
    struct buffer *envelope; /* In protobuf's encoding. */
    struct buffer *payload;  /* May be NULL. */
};
struct frames {
    VECTOR(struct buffer *) list;
};

/* Both leave zeros. */
void packed_message_clear(struct packed_message *message);
void frames_clear(struct frames *frames);

/* Takes over the reference. False if `frame` is NULL or memory is short. */
bool frames_add(struct frames *frames, struct buffer *frame);
size_t frames_bytes(const struct frames *frames);

/* Makes a sealed framing, which borrows the keyring. False when memory is short. Free it in either case. */
bool framing_init_sealed(struct framing *framing, const struct keyring *keyring,
                         const uint8_t secret[SECRET_BYTES], bool writes);
void framing_free(struct framing *framing);

/* Each fills its last argument, which must be zeros, and leaves it so on failure. Writing fails only when
 * memory is short. */
bool framing_write(struct framing *framing, const struct packed_message *message, struct frames *frames);
enum reading { READING_VALID, READING_INVALID, READING_NO_MEMORY };
enum reading framing_read(struct framing *framing, const struct frames *frames,
                          struct packed_message *message);
