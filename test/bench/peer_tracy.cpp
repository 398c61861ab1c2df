/*
 * Tracy as a peer. A zone's begin and end count as two events. Its queue is emptied between turns,
 * so it reuses its memory, and the thread that compresses and sends is not timed. Tracy keeps
 * nothing itself, so this file plays the viewer too, and counts what arrives.
 */
#include <arpa/inet.h>
#include <err.h>
#include <unistd.h>

#include <atomic>
#include <common/TracySocket.hpp>
#include <common/tracy_lz4.hpp>
#include <tracy/Tracy.hpp>
#include <tracy/TracyC.h>

#include "peer.h"

#define PORT 8086
#define PATIENCE_S 30

static std::atomic<bool> broadcast_off;
static std::atomic<uint64_t> emitted;
static uint64_t received;
static tracy::LZ4_streamDecode_t *stream;
static int viewer;

/* The library has no switch for its broadcasts, but sends none if this, its own function, fails. */
bool tracy::UdpBroadcast::Open(const char *, uint16_t)
{
	broadcast_off = true;
	return false;
}

static void emit_from_c(size_t events)
{
	for (size_t i = 0; i < events; i += 2) {
		TracyCZoneN(zone, "zone", true);
		TracyCZoneEnd(zone);
	}
	emitted += events;
}

static void emit_inline(size_t events)
{
	for (size_t i = 0; i < events; i += 2) {
		ZoneScopedN("zone");
	}
	emitted += events;
}

static void receive(void *to, size_t bytes)
{
	if (recv(viewer, to, bytes, MSG_WAITALL) != (ssize_t)bytes)
		errx(EXIT_FAILURE, "Tracy delivered %lu of %lu events", received, emitted.load());
}

static bool connect_viewer()
{
	sockaddr_in address = {AF_INET, htons(PORT), {htonl(INADDR_LOOPBACK)}, {}};
	timeval patience = {PATIENCE_S, 0};

	viewer = socket(AF_INET, SOCK_STREAM, 0);
	setsockopt(viewer, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
	for (int tries = 0; tries < 100 * PATIENCE_S; tries++, usleep(10000))
		if (connect(viewer, (sockaddr *)&address, sizeof(address)) == 0)
			return true;
	return false;
}

static bool start()
{
	uint32_t version = tracy::ProtocolVersion;
	tracy::HandshakeStatus status;
	tracy::WelcomeMessage welcome;

	if (!connect_viewer())
		return false;
	send(viewer, tracy::HandshakeShibboleth, tracy::HandshakeShibbolethSize, 0);
	send(viewer, &version, sizeof(version), 0);
	receive(&status, sizeof(status));
	if (status != tracy::HandshakeWelcome)
		return false;
	receive(&welcome, sizeof(welcome));
	stream = tracy::LZ4_createStreamDecode();
	/* Or Tracy would hold the process at exit, waiting for the viewer's last questions. */
	atexit([] { close(viewer); });
	return broadcast_off;
}

static void count_zones(const char *at, const char *end)
{
	using tracy::QueueType;

	while (at < end) {
		auto type = (QueueType)*at;

		if (type >= QueueType::StringData)
			errx(EXIT_FAILURE, "Tracy sent an item of type %d unasked", (int)type);
		received += type == QueueType::ZoneBegin || type == QueueType::ZoneEnd;
		at += tracy::QueueDataSize[(int)type];
		if (type == QueueType::SingleStringData || type == QueueType::SecondStringData)
			at += sizeof(uint16_t) + tracy::MemRead<uint16_t>(at);
	}
}

static void drain()
{
	/* A frame refers back to earlier ones, so they go round a buffer as the sender's do. */
	static char frames[3 * tracy::TargetFrameSize], packed[tracy::LZ4Size];
	static size_t at;
	time_t deadline = time(nullptr) + PATIENCE_S;

	while (received < emitted) {
		tracy::lz4sz_t size;

		receive(&size, sizeof(size));
		receive(packed, std::min<size_t>(size, sizeof(packed)));

		int bytes = tracy::LZ4_decompress_safe_continue(stream, packed, frames + at,
								(int)size, tracy::TargetFrameSize);
		if (bytes < 0 || time(nullptr) > deadline)
			errx(EXIT_FAILURE, "Tracy delivered %lu of %lu events", received,
			     emitted.load());
		count_zones(frames + at, frames + at + bytes);
		at = at + bytes > 2 * tracy::TargetFrameSize ? 0 : at + bytes;
	}
}

extern "C" const peer bench_peers[] = {
	{"Tracy, from C", {1.3, 1.3}, 16000, emit_from_c, start, drain},
	{"Tracy, inline in C++", {1.3, 1.3}, 40000, emit_inline, nullptr, nullptr},
	{},
};
