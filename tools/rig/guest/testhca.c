// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * An adapter with one port that carries only MADs, for tests inside a guest.
 *
 * A program plays the fabric on /dev/testhca. Reads and writes there move whole records, as many as
 * fit. Writing RECORD_PLUG plugs the adapter in, and closing the device pulls it out. Everything
 * above the queue pairs is the kernel's own: receive queues, timeouts, RMPP and umad.
 */
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/poll.h>
#include <rdma/ib_mad.h>
#include <rdma/ib_smi.h>
#include <rdma/ib_verbs.h>
#include <rdma/opa_addr.h>

/* examples/hca/device.rs declares the same records. */
enum record_kind {
	/* A MAD on the link, either way. */
	RECORD_WIRE,
	/* A directed SMP for the adapter itself, and its answer. An empty answer drops it. */
	RECORD_LOCAL,
	/* To the adapter: struct identity. */
	RECORD_PLUG,
	/* To the adapter: struct port_status. */
	RECORD_PORT,
	/* From the adapter: the u32 of capabilities that software has set, such as IsSM. */
	RECORD_CAPABILITIES,
};

struct record {
	u16 kind;
	/* Of what follows. */
	u16 length;
	/* The far end's. */
	u32 lid;
	u32 qp;
	u16 pkey_index;
	u8 sl;
	u8 reserved;
};

struct identity {
	__be64 node_guid, system_guid, port_guid;
	u16 pkeys[3];
	/* Not 0 for an Omni-Path adapter, whose MADs have up to 2,048 bytes. */
	u16 omni_path;
};

struct port_status {
	u32 lid, sm_lid;
	u8 state, physical_state, lmc, sm_sl;
};

struct packet {
	struct list_head link;
	struct record record;
	u8 payload[];
};

struct receive {
	struct ib_cqe *cqe;
	u8 *buffer;
	u32 length;
};

/* Both rings have a power of two of entries, and counts that wrap. */
struct test_qp {
	struct ib_qp qp;
	struct receive *ring;
	u32 size, taken, posted;
};

struct test_cq {
	struct ib_cq cq;
	struct ib_wc *ring;
	u32 size, taken, posted;
	bool armed;
};

struct test_ah {
	struct ib_ah ah;
	struct rdma_ah_attr attr;
};

struct test_pd {
	struct ib_pd pd;
};

struct test_device {
	struct ib_device device;
};

static uint drops;
module_param(drops, uint, 0644);
MODULE_PARM_DESC(drops, "MADs that found the receive queue full");

static atomic_t is_open;
static struct test_device *adapter;
static struct identity identity;
static struct port_status port;
static u32 capabilities;

/* Guards the rings, and the three below. */
static DEFINE_SPINLOCK(lock);
static LIST_HEAD(outgoing);
static struct test_qp *qps[2];
static struct {
	struct ib_mad *out;
	size_t length;
	bool refused;
} local;

static DECLARE_WAIT_QUEUE_HEAD(readers);
static DEFINE_MUTEX(one_local_smp);
static DECLARE_COMPLETION(local_answered);

static struct packet *new_packet(enum record_kind kind, size_t length, gfp_t flags)
{
	struct packet *packet = kmalloc(struct_size(packet, payload, length), flags);

	if (packet)
		packet->record = (struct record){ .kind = kind, .length = length };
	return packet;
}

static void send_to_fabric(struct packet *packet)
{
	unsigned long flags;

	spin_lock_irqsave(&lock, flags);
	list_add_tail(&packet->link, &outgoing);
	spin_unlock_irqrestore(&lock, flags);
	wake_up(&readers);
}

/* The MAD layer sizes its queue for all the work that it can post, so the ring cannot overflow. */
static void complete_work(struct ib_cq *ib_cq, const struct ib_wc *wc)
{
	struct test_cq *cq = container_of(ib_cq, struct test_cq, cq);

	lockdep_assert_held(&lock);
	cq->ring[cq->posted++ & (cq->size - 1)] = *wc;
	if (cq->armed) {
		cq->armed = false;
		ib_cq->comp_handler(ib_cq, ib_cq->cq_context);
	}
}

static void receive_mad(const struct record *record, const u8 *mad)
{
	struct test_qp *qp = qps[record->qp != 0];
	struct receive *slot = qp && qp->taken != qp->posted ? &qp->ring[qp->taken & (qp->size - 1)] : NULL;
	struct ib_wc wc = {
		.opcode = IB_WC_RECV,
		.byte_len = sizeof(struct ib_grh) + record->length,
		.slid = record->lid,
		.src_qp = record->qp,
		.pkey_index = record->pkey_index,
		.sl = record->sl,
		.port_num = 1,
	};

	if (!slot || wc.byte_len > slot->length) {
		drops++;
		return;
	}
	qp->taken++;
	memcpy(slot->buffer + sizeof(struct ib_grh), mad, record->length);
	/* The MAD layer takes a reply to a request with a GID only if it has one too, so hfi1 makes one up. */
	if (record->lid >= 0xc000 && record->lid != 0xffff) {
		__be64 prefix = cpu_to_be64(0xfe80ULL << 48);

		*(struct ib_grh *)slot->buffer = (struct ib_grh){
			.hop_limit = 1,
			.sgid.global = { prefix, OPA_MAKE_ID(record->lid) },
			.dgid.global = { prefix, identity.port_guid },
		};
		wc.wc_flags = IB_WC_GRH;
	}
	wc.wr_cqe = slot->cqe;
	wc.qp = &qp->qp;
	complete_work(qp->qp.recv_cq, &wc);
}

/* A device without DMA is given kernel addresses. */
static void *address_of(const struct ib_sge *sge)
{
	return (void *)(uintptr_t)sge->addr;
}

/* As hfi1 has it: a LID beyond InfiniBand's unicast range means multicast unless it comes in a GID. */
static u32 destination(const struct rdma_ah_attr *to)
{
	union ib_gid gid = rdma_ah_read_grh(to)->dgid;
	u32 lid = rdma_ah_get_dlid(to);

	if (identity.omni_path && ib_is_opa_gid(&gid))
		return opa_get_lid_from_gid(&gid);
	return lid >= 0xc000 && lid < 0xffff ? 0 : lid;
}

static int post_send(struct ib_qp *qp, const struct ib_send_wr *wr, const struct ib_send_wr **bad)
{
	for (; wr; wr = wr->next) {
		const struct rdma_ah_attr *to = &container_of(ud_wr(wr)->ah, struct test_ah, ah)->attr;
		struct ib_wc wc = { .wr_cqe = wr->wr_cqe, .opcode = IB_WC_SEND, .qp = qp };
		struct packet *packet;
		unsigned long flags;
		size_t length = 0;
		int i;

		for (i = 0; i < wr->num_sge; i++)
			length += wr->sg_list[i].length;
		packet = new_packet(RECORD_WIRE, length, GFP_ATOMIC);
		if (!packet) {
			*bad = wr;
			return -ENOMEM;
		}
		for (i = 0, length = 0; i < wr->num_sge; length += wr->sg_list[i++].length)
			memcpy(packet->payload + length, address_of(&wr->sg_list[i]), wr->sg_list[i].length);
		packet->record.lid = destination(to);
		packet->record.sl = rdma_ah_get_sl(to);
		packet->record.qp = ud_wr(wr)->remote_qpn;
		packet->record.pkey_index = ud_wr(wr)->pkey_index;

		spin_lock_irqsave(&lock, flags);
		complete_work(qp->send_cq, &wc);
		spin_unlock_irqrestore(&lock, flags);
		send_to_fabric(packet);
	}
	return 0;
}

static int post_recv(struct ib_qp *ib_qp, const struct ib_recv_wr *wr, const struct ib_recv_wr **bad)
{
	struct test_qp *qp = container_of(ib_qp, struct test_qp, qp);
	unsigned long flags;

	spin_lock_irqsave(&lock, flags);
	for (; wr; wr = wr->next)
		qp->ring[qp->posted++ & (qp->size - 1)] =
			(struct receive){ wr->wr_cqe, address_of(wr->sg_list), wr->sg_list->length };
	spin_unlock_irqrestore(&lock, flags);
	return 0;
}

static int poll_cq(struct ib_cq *ib_cq, int most, struct ib_wc *wc)
{
	struct test_cq *cq = container_of(ib_cq, struct test_cq, cq);
	unsigned long flags;
	int count;

	spin_lock_irqsave(&lock, flags);
	for (count = 0; count < most && cq->taken != cq->posted; count++)
		wc[count] = cq->ring[cq->taken++ & (cq->size - 1)];
	spin_unlock_irqrestore(&lock, flags);
	return count;
}

static int req_notify_cq(struct ib_cq *ib_cq, enum ib_cq_notify_flags notify)
{
	struct test_cq *cq = container_of(ib_cq, struct test_cq, cq);
	unsigned long flags;
	bool missed;

	spin_lock_irqsave(&lock, flags);
	cq->armed = true;
	missed = (notify & IB_CQ_REPORT_MISSED_EVENTS) && cq->taken != cq->posted;
	spin_unlock_irqrestore(&lock, flags);
	return missed;
}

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
	spin_lock_irq(&lock);
	waiting = !local.refused;
	local.out = waiting ? out : NULL;
	local.length = waiting ? *size : 0;
	spin_unlock_irq(&lock);
	send_to_fabric(packet);
	if (waiting)
		wait_for_completion(&local_answered);
	*size = local.length ?: *size;
	*pkey_index = wc->pkey_index;
	flags = local.length ? IB_MAD_RESULT_REPLY : IB_MAD_RESULT_CONSUMED;
	mutex_unlock(&one_local_smp);
	return IB_MAD_RESULT_SUCCESS | flags;
}

static void answer_local_smp(const u8 *mad, size_t length)
{
	lockdep_assert_held(&lock);
	if (!local.out)
		return;
	local.length = min(local.length, length);
	memcpy(local.out, mad, local.length);
	local.out = NULL;
	complete(&local_answered);
}

static int create_cq(struct ib_cq *ib_cq, const struct ib_cq_init_attr *attr, struct ib_udata *udata)
{
	struct test_cq *cq = container_of(ib_cq, struct test_cq, cq);

	cq->size = roundup_pow_of_two(attr->cqe);
	cq->ring = kvcalloc(cq->size, sizeof(*cq->ring), GFP_KERNEL);
	return cq->ring ? 0 : -ENOMEM;
}

static int destroy_cq(struct ib_cq *cq, struct ib_udata *udata)
{
	kvfree(container_of(cq, struct test_cq, cq)->ring);
	return 0;
}

static int create_qp(struct ib_qp *ib_qp, struct ib_qp_init_attr *attr, struct ib_udata *udata)
{
	struct test_qp *qp = container_of(ib_qp, struct test_qp, qp);

	if (attr->qp_type != IB_QPT_SMI && attr->qp_type != IB_QPT_GSI)
		return -EOPNOTSUPP;
	qp->size = roundup_pow_of_two(attr->cap.max_recv_wr);
	qp->ring = kvcalloc(qp->size, sizeof(*qp->ring), GFP_KERNEL);
	if (!qp->ring)
		return -ENOMEM;
	ib_qp->qp_num = attr->qp_type == IB_QPT_GSI;
	qps[ib_qp->qp_num] = qp;
	return 0;
}

static int destroy_qp(struct ib_qp *qp, struct ib_udata *udata)
{
	spin_lock_irq(&lock);
	qps[qp->qp_num] = NULL;
	spin_unlock_irq(&lock);
	kvfree(container_of(qp, struct test_qp, qp)->ring);
	return 0;
}

static int create_ah(struct ib_ah *ah, struct rdma_ah_init_attr *init, struct ib_udata *udata)
{
	container_of(ah, struct test_ah, ah)->attr = *init->ah_attr;
	return 0;
}

/* RMPP finds the transfer that an acknowledgement belongs to by its address. */
static int query_ah(struct ib_ah *ah, struct rdma_ah_attr *attr)
{
	*attr = container_of(ah, struct test_ah, ah)->attr;
	attr->grh.sgid_attr = NULL;
	return 0;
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
	*pkey = identity.pkeys[index];
	return 0;
}

static int get_port_immutable(struct ib_device *device, u32 number, struct ib_port_immutable *facts)
{
	facts->gid_tbl_len = 1;
	facts->pkey_tbl_len = ARRAY_SIZE(identity.pkeys);
	facts->max_mad_size = identity.omni_path ? OPA_MGMT_MAD_SIZE : IB_MGMT_MAD_SIZE;
	facts->core_cap_flags = identity.omni_path ? RDMA_CORE_PORT_INTEL_OPA : RDMA_CORE_PORT_IBA_IB;
	return 0;
}

/* The core insists on these, and MADs need nothing of them. */
static int modify_qp(struct ib_qp *qp, struct ib_qp_attr *attr, int mask, struct ib_udata *udata) { return 0; }
static int destroy_ah(struct ib_ah *ah, u32 flags) { return 0; }
static int keep_no_pd(struct ib_pd *pd, struct ib_udata *udata) { return 0; }
static int dereg_mr(struct ib_mr *mr, struct ib_udata *udata) { return 0; }
static struct ib_mr *get_dma_mr(struct ib_pd *pd, int access) { return ERR_PTR(-EOPNOTSUPP); }
static struct ib_mr *reg_user_mr(struct ib_pd *pd, u64 start, u64 length, u64 address, int access,
				 struct ib_udata *udata) { return ERR_PTR(-EOPNOTSUPP); }

static const struct ib_device_ops device_ops = {
	.owner = THIS_MODULE, .driver_id = RDMA_DRIVER_UNKNOWN,
	.query_device = query_device, .query_port = query_port, .modify_port = modify_port,
	.query_gid = query_gid, .query_pkey = query_pkey, .get_port_immutable = get_port_immutable,
	.alloc_pd = keep_no_pd, .dealloc_pd = keep_no_pd,
	.create_cq = create_cq, .destroy_cq = destroy_cq, .poll_cq = poll_cq, .req_notify_cq = req_notify_cq,
	.create_qp = create_qp, .modify_qp = modify_qp, .destroy_qp = destroy_qp,
	.post_send = post_send, .post_recv = post_recv, .process_mad = process_mad,
	.create_ah = create_ah, .query_ah = query_ah, .destroy_ah = destroy_ah,
	.get_dma_mr = get_dma_mr, .reg_user_mr = reg_user_mr, .dereg_mr = dereg_mr,
	INIT_RDMA_OBJ_SIZE(ib_pd, test_pd, pd), INIT_RDMA_OBJ_SIZE(ib_ah, test_ah, ah),
	INIT_RDMA_OBJ_SIZE(ib_cq, test_cq, cq), INIT_RDMA_OBJ_SIZE(ib_qp, test_qp, qp),
};

/* hfi1's ports have this directory, by which programs know Omni-Path. Ours is empty. */
static struct attribute *no_attributes[] = { NULL };
static const struct attribute_group sl2sc = { .name = "sl2sc", .attrs = no_attributes };
static const struct attribute_group *omni_path_groups[] = { &sl2sc, NULL };

static int plug(const struct identity *wanted)
{
	struct test_device *fresh = ib_alloc_device(test_device, device);
	int error;

	if (!fresh)
		return -ENOMEM;
	identity = *wanted;
	fresh->device.node_type = RDMA_NODE_IB_CA;
	fresh->device.node_guid = identity.node_guid;
	fresh->device.phys_port_cnt = 1;
	fresh->device.num_comp_vectors = 1;
	ib_set_device_ops(&fresh->device, &device_ops);
	if (identity.omni_path)
		fresh->device.ops.port_groups = omni_path_groups;
	error = ib_register_device(&fresh->device, "test%d", NULL);
	if (error)
		ib_dealloc_device(&fresh->device);
	else
		adapter = fresh;
	return error;
}

static void update_port(const struct port_status *status)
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

static int take_record(const struct record *record, const void *payload)
{
	if (record->kind == RECORD_PLUG && record->length == sizeof(identity) && !adapter)
		return plug(payload);
	if (record->kind == RECORD_PORT && record->length == sizeof(port)) {
		update_port(payload);
		return 0;
	}
	if (record->kind != RECORD_WIRE && record->kind != RECORD_LOCAL)
		return -EINVAL;
	spin_lock_irq(&lock);
	if (record->kind == RECORD_WIRE)
		receive_mad(record, payload);
	else
		answer_local_smp(payload, record->length);
	spin_unlock_irq(&lock);
	return 0;
}

/* The fabric's program has one thread, so the calls below never overlap. */
static ssize_t fabric_write(struct file *file, const char __user *buffer, size_t size, loff_t *offset)
{
	static u8 payload[OPA_MGMT_MAD_SIZE] __aligned(8);
	struct record record;
	size_t done;
	int error;

	for (done = 0; done < size; done += sizeof(record) + record.length) {
		if (size - done < sizeof(record) || copy_from_user(&record, buffer + done, sizeof(record)) ||
		    record.length > min(sizeof(payload), size - done - sizeof(record)) ||
		    copy_from_user(payload, buffer + done + sizeof(record), record.length))
			return -EINVAL;
		error = take_record(&record, payload);
		if (error)
			return error;
	}
	return size;
}

/* Never waits: it gives 0 bytes if nothing has been sent. */
static ssize_t fabric_read(struct file *file, char __user *buffer, size_t size, loff_t *offset)
{
	struct packet *packet, *next;
	LIST_HEAD(waiting);
	size_t done = 0;

	spin_lock_irq(&lock);
	list_splice_init(&outgoing, &waiting);
	spin_unlock_irq(&lock);
	list_for_each_entry_safe(packet, next, &waiting, link) {
		size_t length = sizeof(packet->record) + packet->record.length;

		if (length > size - done || copy_to_user(buffer + done, &packet->record, length))
			break;
		done += length;
		list_del(&packet->link);
		kfree(packet);
	}
	spin_lock_irq(&lock);
	list_splice(&waiting, &outgoing);
	spin_unlock_irq(&lock);
	return done;
}

static __poll_t fabric_poll(struct file *file, poll_table *table)
{
	poll_wait(file, &readers, table);
	return list_empty(&outgoing) ? EPOLLOUT : EPOLLOUT | EPOLLIN;
}

static int fabric_open(struct inode *inode, struct file *file)
{
	if (atomic_xchg(&is_open, 1))
		return -EBUSY;
	port = (struct port_status){ .state = IB_PORT_DOWN };
	capabilities = 0;
	local.refused = false;
	return stream_open(inode, file);
}

static int fabric_release(struct inode *inode, struct file *file)
{
	struct packet *packet, *next;

	/* Unregistering waits for whoever is in process_mad. */
	spin_lock_irq(&lock);
	local.refused = true;
	answer_local_smp("", 0);
	spin_unlock_irq(&lock);
	if (adapter) {
		ib_unregister_device(&adapter->device);
		ib_dealloc_device(&adapter->device);
		adapter = NULL;
	}
	list_for_each_entry_safe(packet, next, &outgoing, link)
		kfree(packet);
	INIT_LIST_HEAD(&outgoing);
	atomic_set(&is_open, 0);
	return 0;
}

static const struct file_operations fabric_ops = {
	.owner = THIS_MODULE,
	.open = fabric_open,
	.release = fabric_release,
	.read = fabric_read,
	.write = fabric_write,
	.poll = fabric_poll,
};

static struct miscdevice fabric = { .minor = MISC_DYNAMIC_MINOR, .name = "testhca", .fops = &fabric_ops };
module_misc_device(fabric);

MODULE_LICENSE("Dual MIT/GPL");
MODULE_DESCRIPTION("An adapter that carries only MADs, for tests");
