// SPDX-License-Identifier: GPL-2.0 OR MIT
/* The device that the kernel sees: what it says of itself and its port, and the SMPs addressed to it. */
#include <linux/module.h>
#include <rdma/ib_smi.h>

#include "testhca.h"

struct test_device {
	struct ib_device device;
};

struct identity identity;
static struct test_device *adapter;
static struct port_status port = { .state = IB_PORT_DOWN };
static u32 capabilities;

/* As on a virtual function. These two count from when the adapter is plugged in. */
static bool requires_grh;
module_param(requires_grh, bool, 0644);
static bool lacks_qp0;
module_param(lacks_qp0, bool, 0644);
/* Rotates the P_Key table, as a subnet manager may reorder it. */
static uint pkey_shift;
module_param(pkey_shift, uint, 0644);

u16 pkey_at(u16 index)
{
	return identity.pkeys[(index + pkey_shift) % ARRAY_SIZE(identity.pkeys)];
}

/* The SMP that waits for its answer. */
static struct {
	struct ib_mad *out;
	size_t length;
	bool refused;
} local;
static DEFINE_SPINLOCK(local_lock);
static DEFINE_MUTEX(one_local_smp);
static DECLARE_COMPLETION(local_answered);

/* A directed SMP of no hops never reaches post_send, and needs its answer before this returns. */
static int process_mad(struct ib_device *device, int flags, u32 port_number, const struct ib_wc *wc,
		       const struct ib_grh *grh, const struct ib_mad *in, struct ib_mad *out, size_t *size,
		       u16 *pkey_index)
{
	const struct ib_mad_hdr *header = &in->mad_hdr;
	struct packet *packet;
	bool waiting;

	/* Only sysfs asks without a completion, for counters. */
	if (!wc)
		return IB_MAD_RESULT_FAILURE;
	if (header->mgmt_class != IB_MGMT_CLASS_SUBN_DIRECTED_ROUTE || header->method & IB_MGMT_METHOD_RESP ||
	    (header->attr_id == IB_SMP_ATTR_SM_INFO && capabilities & IB_PORT_SM))
		return IB_MAD_RESULT_SUCCESS;

	packet = new_packet(RECORD_LOCAL, wc->byte_len - sizeof(*grh), GFP_KERNEL);
	if (!packet)
		return IB_MAD_RESULT_FAILURE;
	packet->record.pkey_index = wc->pkey_index;
	memcpy(packet->payload, in, packet->record.length);

	mutex_lock(&one_local_smp);
	reinit_completion(&local_answered);
	spin_lock_irq(&local_lock);
	waiting = !local.refused;
	local.out = waiting ? out : NULL;
	local.length = waiting ? *size : 0;
	spin_unlock_irq(&local_lock);
	send_to_fabric(packet);
	if (waiting)
		wait_for_completion(&local_answered);
	*size = local.length ?: *size;
	*pkey_index = wc->pkey_index;
	flags = local.length ? IB_MAD_RESULT_REPLY : IB_MAD_RESULT_CONSUMED;
	mutex_unlock(&one_local_smp);
	return IB_MAD_RESULT_SUCCESS | flags;
}

void answer_local_smp(const u8 *mad, size_t length)
{
	spin_lock_irq(&local_lock);
	if (local.out) {
		local.length = min(local.length, length);
		memcpy(local.out, mad, local.length);
		local.out = NULL;
		complete(&local_answered);
	}
	spin_unlock_irq(&local_lock);
}

static int query_device(struct ib_device *device, struct ib_device_attr *attr, struct ib_udata *udata)
{
	attr->sys_image_guid = identity.system_guid;
	attr->kernel_cap_flags = IBK_LOCAL_DMA_LKEY;
	attr->max_pkeys = ARRAY_SIZE(identity.pkeys);
	return 0;
}

static int query_port(struct ib_device *device, u32 number, struct ib_port_attr *attr)
{
	attr->state = port.state;
	attr->phys_state = port.physical_state;
	attr->lid = port.lid;
	attr->lmc = port.lmc;
	attr->sm_lid = port.sm_lid;
	attr->sm_sl = port.sm_sl;
	attr->port_cap_flags = capabilities;
	attr->gid_tbl_len = 1;
	attr->pkey_tbl_len = ARRAY_SIZE(identity.pkeys);
	attr->max_mtu = attr->active_mtu = IB_MTU_4096;
	/* Only sysfs shows this rate. PortInfo has the fabric's. */
	attr->active_width = IB_WIDTH_4X;
	attr->active_speed = IB_SPEED_EDR;
	return 0;
}

static int modify_port(struct ib_device *device, u32 number, int mask, struct ib_port_modify *change)
{
	struct packet *packet = new_packet(RECORD_CAPABILITIES, sizeof(capabilities), GFP_KERNEL);

	if (!packet)
		return -ENOMEM;
	capabilities = (capabilities | change->set_port_cap_mask) & ~change->clr_port_cap_mask;
	memcpy(packet->payload, &capabilities, sizeof(capabilities));
	send_to_fabric(packet);
	return 0;
}

static int query_gid(struct ib_device *device, u32 number, int index, union ib_gid *gid)
{
	gid->global.subnet_prefix = cpu_to_be64(0xfe80ULL << 48);
	gid->global.interface_id = identity.port_guid;
	return 0;
}

static int query_pkey(struct ib_device *device, u32 number, u16 index, u16 *pkey)
{
	if (index >= ARRAY_SIZE(identity.pkeys))
		return -EINVAL;
	*pkey = pkey_at(index);
	return 0;
}

static int get_port_immutable(struct ib_device *device, u32 number, struct ib_port_immutable *facts)
{
	facts->gid_tbl_len = 1;
	facts->pkey_tbl_len = ARRAY_SIZE(identity.pkeys);
	facts->max_mad_size = identity.omni_path ? OPA_MGMT_MAD_SIZE : IB_MGMT_MAD_SIZE;
	facts->core_cap_flags = identity.omni_path ? RDMA_CORE_PORT_INTEL_OPA : RDMA_CORE_PORT_IBA_IB;
	if (requires_grh)
		facts->core_cap_flags |= RDMA_CORE_CAP_IB_GRH_REQUIRED;
	if (lacks_qp0)
		facts->core_cap_flags &= ~RDMA_CORE_CAP_IB_SMI;
	return 0;
}

/* By this id libibverbs picks its rxe provider, whose rings user.c keeps. */
static const struct ib_device_ops device_ops = {
	.owner = THIS_MODULE, .driver_id = RDMA_DRIVER_RXE, .uverbs_abi_ver = 2,
	.query_device = query_device, .query_port = query_port, .modify_port = modify_port,
	.query_gid = query_gid, .query_pkey = query_pkey, .get_port_immutable = get_port_immutable,
	.process_mad = process_mad,
};

/* hfi1's ports have this directory, by which programs know Omni-Path. Ours is empty. */
static struct attribute *no_attributes[] = { NULL };
static const struct attribute_group sl2sc = { .name = "sl2sc", .attrs = no_attributes };
static const struct attribute_group *omni_path_groups[] = { &sl2sc, NULL };

int plug_adapter(const struct identity *wanted)
{
	struct test_device *fresh;
	int error;

	if (adapter)
		return -EBUSY;
	fresh = ib_alloc_device(test_device, device);
	if (!fresh)
		return -ENOMEM;
	identity = *wanted;
	fresh->device.node_type = RDMA_NODE_IB_CA;
	fresh->device.node_guid = identity.node_guid;
	fresh->device.phys_port_cnt = 1;
	fresh->device.num_comp_vectors = 1;
	ib_set_device_ops(&fresh->device, &device_ops);
	ib_set_device_ops(&fresh->device, &queue_ops);
	ib_set_device_ops(&fresh->device, &user_ops);
	fresh->device.uverbs_cmd_mask |= BIT_ULL(IB_USER_VERBS_CMD_POST_SEND) | BIT_ULL(IB_USER_VERBS_CMD_REQ_NOTIFY_CQ);
	if (identity.omni_path)
		fresh->device.ops.port_groups = omni_path_groups;
	error = ib_register_device(&fresh->device, "test%d", NULL);
	if (error)
		ib_dealloc_device(&fresh->device);
	else
		adapter = fresh;
	return error;
}

/* Leaves everything as it was before the adapter was plugged in. */
void pull_adapter(void)
{
	if (adapter) {
		/* Unregistering waits for whoever is in process_mad. */
		spin_lock_irq(&local_lock);
		local.refused = true;
		spin_unlock_irq(&local_lock);
		answer_local_smp("", 0);
		ib_unregister_device(&adapter->device);
		ib_dealloc_device(&adapter->device);
	}
	adapter = NULL;
	port = (struct port_status){ .state = IB_PORT_DOWN };
	capabilities = 0;
	local.refused = false;
}

void update_port(const struct port_status *status)
{
	struct ib_event event = { .element.port_num = 1, .event = IB_EVENT_LID_CHANGE };

	if (status->state != port.state)
		event.event = status->state == IB_PORT_ACTIVE ? IB_EVENT_PORT_ACTIVE : IB_EVENT_PORT_ERR;
	port = *status;
	if (adapter) {
		event.device = &adapter->device;
		ib_dispatch_event(&event);
	}
}
