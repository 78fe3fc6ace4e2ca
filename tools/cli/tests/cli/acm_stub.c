/* Lets Debian's ibacm run without hardware. Preloaded, this is two active single-port adapters, the first
 * in two partitions. Loaded as a provider, it gives each endpoint counters that tell it from the others. */
#include <infiniband/acm_prov.h>
#include <infiniband/umad.h>
#include <infiniband/verbs.h>
#include <net/if.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>
#undef ibv_query_port

static struct ibv_device devices[] = {{.name = "test0"}, {.name = "test1"}};
static struct ibv_device *list[] = {&devices[0], &devices[1], NULL};

/* A new network namespace starts with its loopback interface down. */
__attribute__((constructor)) static void raise_loopback(void)
{
	struct ifreq request = {.ifr_name = "lo", .ifr_flags = IFF_UP};
	int fd = socket(AF_INET, SOCK_DGRAM, 0);

	ioctl(fd, SIOCSIFFLAGS, &request);
	close(fd);
}

struct ibv_device **ibv_get_device_list(int *count)
{
	*count = 2;
	return list;
}

void ibv_free_device_list(struct ibv_device **list) {}

__be64 ibv_get_device_guid(struct ibv_device *device)
{
	return htobe64(0xa0 + (device - devices));
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	struct ibv_context *context = calloc(1, sizeof *context);

	context->device = device;
	context->async_fd = eventfd(0, 0);
	return context;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attributes)
{
	*attributes = (struct ibv_device_attr){.phys_port_cnt = 1};
	return 0;
}

int ibv_query_port(struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *compat)
{
	struct ibv_port_attr *attributes = (void *)compat;

	attributes->state = IBV_PORT_ACTIVE;
	attributes->link_layer = IBV_LINK_LAYER_INFINIBAND;
	attributes->lid = attributes->sm_lid = 1;
	attributes->lmc = attributes->sm_sl = 0;
	attributes->gid_tbl_len = 1;
	attributes->pkey_tbl_len = context->device == devices ? 2 : 1;
	return 0;
}

int ibv_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid)
{
	gid->global.subnet_prefix = htobe64(0xfe80ull << 48);
	gid->global.interface_id = ibv_get_device_guid(context->device);
	return index != 0;
}

int ibv_query_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *pkey)
{
	*pkey = htobe16(index ? 0x8001 : 0xffff);
	return 0;
}

int umad_init(void) { return 0; }
int umad_open_port(const char *name, int port) { return eventfd(0, 0); }
int umad_register(int port, int class, int version, uint8_t rmpp, long methods[16 / sizeof(long)]) { return 0; }

static int open_device(const struct acm_device *device, void **context) { return 0; }
static int open_port(const struct acm_port *port, void *device, void **context) { return 0; }
static int add_address(const struct acm_address *address, void *endpoint, void **context) { return 0; }
static void release(void *context) {}

static int open_endpoint(const struct acm_endpoint *endpoint, void *port, void **context)
{
	*context = (void *)endpoint;
	return 0;
}

/* The first counter is the adapter's GUID, and the second the partition. */
static void query_perf(void *context, uint64_t *values, uint8_t *count)
{
	const struct acm_endpoint *endpoint = context;

	values[0] = endpoint->port->dev->dev_guid;
	values[1] = htobe64(endpoint->pkey);
	*count = 2;
}

int provider_query(struct acm_provider **provider, uint32_t *version)
{
	static struct acm_provider ours = {
		.size = sizeof ours, .version = ACM_PROV_VERSION, .name = "ibacmp",
		.open_device = open_device, .close_device = release,
		.open_port = open_port, .close_port = release,
		.open_endpoint = open_endpoint, .close_endpoint = release,
		.add_address = add_address, .remove_address = release,
		.query_perf = query_perf,
	};

	*provider = &ours;
	*version = ACM_PROV_VERSION;
	return 0;
}
