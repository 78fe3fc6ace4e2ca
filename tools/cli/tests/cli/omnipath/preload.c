/*
 * Stands in for libibumad and libibverbs under opapmaquery and opasmaquery. They see one adapter, and
 * their umad records go back to back to the stream socket at $SIMULATOR_SOCKET.
 */
#include <errno.h>
#include <infiniband/umad.h>
#include <infiniband/verbs.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define DEVICE "hfi1_0"
#define GUID htobe64(0x0011750100000011)
#define HEADER sizeof(ib_user_mad_t)

/* The simulator's replies name no agent, and the tools have one request out at a time. */
static int last_agent;

/* The library's own versions of these four take the header for shorter until it has opened a port. */
size_t umad_size(void) { return HEADER; }
void *umad_get_mad(void *record) { return (char *)record + HEADER; }
int umad_get_pkey(void *record) { return ((ib_user_mad_t *)record)->addr.pkey_index; }

int umad_set_pkey(void *record, int index)
{
	((ib_user_mad_t *)record)->addr.pkey_index = index;
	return 0;
}

int umad_init(void) { return 0; }
int umad_release_ca(umad_ca_t *adapter) { return 0; }
int umad_release_port(umad_port_t *port) { return 0; }
int umad_unregister(int fd, int agent) { return 0; }
int umad_close_port(int fd) { return close(fd); }

int umad_get_cas_names(char names[][UMAD_CA_NAME_LEN], int most)
{
	strcpy(names[0], DEVICE);
	return 1;
}

int umad_get_ca(const char *name, umad_ca_t *adapter)
{
	*adapter = (umad_ca_t){ .ca_name = DEVICE, .node_type = 1, .numports = 1, .node_guid = GUID };
	return 0;
}

int umad_get_port(const char *name, int number, umad_port_t *port)
{
	static uint16_t keys[] = { 0x8001, 0x7fff, 0xffff };

	*port = (umad_port_t){
		.ca_name = DEVICE, .portnum = 1, .base_lid = 1, .sm_lid = 1, .state = 4, .phys_state = 5,
		.rate = 100, .gid_prefix = htobe64(0xfe80ULL << 48), .port_guid = GUID,
		.pkeys_size = 3, .pkeys = keys,
	};
	return 0;
}

int umad_open_port(const char *name, int number)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	int fd = socket(AF_UNIX, SOCK_STREAM, 0);

	strncpy(address.sun_path, getenv("SIMULATOR_SOCKET"), sizeof(address.sun_path) - 1);
	return connect(fd, (struct sockaddr *)&address, sizeof(address)) ? -EIO : fd;
}

int umad_register2(int fd, struct umad_reg_attr *wanted, uint32_t *agent)
{
	static uint32_t next;

	*agent = next++;
	return 0;
}

int umad_send(int fd, int agent, void *record, int length, int timeout_ms, int retries)
{
	last_agent = agent;
	((ib_user_mad_t *)record)->length = HEADER + length;
	return send(fd, record, HEADER + length, MSG_NOSIGNAL) < 0 ? -EIO : 0;
}

/* The simulator drops nothing here, so a loaded machine's delay is never taken for a timeout. */
int umad_recv(int fd, void *record, int *length, int timeout_ms)
{
	struct pollfd readable = { .fd = fd, .events = POLLIN };
	ib_user_mad_t *header = record;
	int room = *length;

	if (poll(&readable, 1, 60000) <= 0 || recv(fd, header, HEADER, MSG_PEEK | MSG_WAITALL) != HEADER)
		return -(errno = EIO);
	*length = header->length - HEADER;
	if (*length > room)
		return -(errno = ENOSPC);
	recv(fd, record, HEADER + *length, MSG_WAITALL);
	return header->agent_id = last_agent;
}

/* The tools open a verbs context only to watch it for events. */
static struct ibv_device device = { .name = DEVICE }, *devices[] = { &device, NULL };

struct ibv_device **ibv_get_device_list(int *count)
{
	if (count)
		*count = 1;
	return devices;
}

void ibv_free_device_list(struct ibv_device **list) {}

struct ibv_context *ibv_open_device(struct ibv_device *wanted)
{
	struct ibv_context *context = calloc(1, sizeof(*context));

	context->device = wanted;
	context->async_fd = eventfd(0, 0);
	return context;
}

int ibv_close_device(struct ibv_context *context)
{
	close(context->async_fd);
	free(context);
	return 0;
}
