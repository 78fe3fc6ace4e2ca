// SPDX-License-Identifier: GPL-2.0 OR MIT
/* The kernel's two queue pairs for MADs, with their completion queues and address handles. */
#include <linux/module.h>
#include <rdma/opa_addr.h>

#include "testhca.h"

struct receive {
	struct ib_cqe *cqe;
	u8 *buffer;
	u32 length;
};

struct test_pd {
	struct ib_pd pd;
};

uint drops;
module_param(drops, uint, 0644);
/* Not 0: the error with which each request on QP1 is refused. */
static uint refusal;
module_param(refusal, uint, 0644);
/* Refuses requests on QP1 that have no GRH. Unlike requires_grh, it lets a subnet manager run here. */
bool requests_need_grh;
module_param(requests_need_grh, bool, 0644);
MODULE_PARM_DESC(drops, "MADs that found the receive queue full");

/* Guards the rings and qps. */
static DEFINE_SPINLOCK(lock);
static struct test_qp *qps[2];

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

static void fill_receive(const struct record *record, const u8 *mad)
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
	if (record->guid || (record->lid >= 0xc000 && record->lid != 0xffff)) {
		__be64 prefix = cpu_to_be64(0xfe80ULL << 48);

		*(struct ib_grh *)slot->buffer = (struct ib_grh){
			.hop_limit = 1,
			.sgid.global = { prefix, record->guid ?: OPA_MAKE_ID(record->lid) },
			.dgid.global = { prefix, identity.port_guid },
		};
		wc.wc_flags = IB_WC_GRH;
	}
	wc.wr_cqe = slot->cqe;
	wc.qp = &qp->qp;
	complete_work(qp->qp.recv_cq, &wc);
}

void receive_mad(const struct record *record, const u8 *mad)
{
	if (record->near_qp > 1)
		return receive_user_mad(record, mad);
	spin_lock_irq(&lock);
	fill_receive(record, mad);
	spin_unlock_irq(&lock);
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
	if (qp->uobject)
		return ring_doorbell(container_of(qp, struct test_qp, qp));
	for (; wr; wr = wr->next) {
		const struct rdma_ah_attr *to = &container_of(ud_wr(wr)->ah, struct test_ah, ah)->attr;
		struct ib_wc wc = { .wr_cqe = wr->wr_cqe, .opcode = IB_WC_SEND, .qp = qp };
		const struct ib_mad_hdr *header = address_of(wr->sg_list);
		bool is_request = qp->qp_num == 1 && !(header->method & IB_MGMT_METHOD_RESP);
		bool has_grh = rdma_ah_get_ah_flags(to) & IB_AH_GRH;
		struct packet *packet;
		unsigned long flags;
		size_t length = 0;
		int i;

		if (is_request && (refusal || (requests_need_grh && !has_grh))) {
			*bad = wr;
			return refusal ? -refusal : -EINVAL;
		}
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
		if (has_grh && !identity.omni_path)
			packet->record.guid = rdma_ah_read_grh(to)->dgid.global.interface_id;

		spin_lock_irqsave(&lock, flags);
		complete_work(qp->send_cq, &wc);
		spin_unlock_irqrestore(&lock, flags);
		/* No port accepts a packet that is sent under an empty entry of the P_Key table. */
		if (is_request && !pkey_at(packet->record.pkey_index))
			kfree(packet);
		else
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

static int create_cq(struct ib_cq *ib_cq, const struct ib_cq_init_attr *attr, struct ib_udata *udata)
{
	struct test_cq *cq = container_of(ib_cq, struct test_cq, cq);

	if (udata)
		return create_user_cq(cq, attr->cqe, udata);
	cq->size = roundup_pow_of_two(attr->cqe);
	cq->ring = kvcalloc(cq->size, sizeof(*cq->ring), GFP_KERNEL);
	return cq->ring ? 0 : -ENOMEM;
}

static int destroy_cq(struct ib_cq *cq, struct ib_udata *udata)
{
	free_ring(&container_of(cq, struct test_cq, cq)->user);
	kvfree(container_of(cq, struct test_cq, cq)->ring);
	return 0;
}

static int create_qp(struct ib_qp *ib_qp, struct ib_qp_init_attr *attr, struct ib_udata *udata)
{
	struct test_qp *qp = container_of(ib_qp, struct test_qp, qp);

	if (udata)
		return create_user_qp(qp, attr, udata);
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
	if (qp->qp_num > 1)
		return destroy_user_qp(container_of(qp, struct test_qp, qp));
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

static int modify_qp(struct ib_qp *ib_qp, struct ib_qp_attr *attr, int mask, struct ib_udata *udata)
{
	struct test_qp *qp = container_of(ib_qp, struct test_qp, qp);
	enum ib_qp_state next = mask & IB_QP_STATE ? attr->qp_state : qp->state;

	if (udata && !ib_modify_qp_is_ok(qp->state, next, ib_qp->qp_type, mask))
		return -EINVAL;
	qp->state = next;
	if (mask & IB_QP_QKEY)
		qp->qkey = attr->qkey;
	if (mask & IB_QP_PKEY_INDEX)
		qp->pkey_index = attr->pkey_index;
	return 0;
}

/* The core insists on these, and MADs need nothing of them. */
static int keep_no_pd(struct ib_pd *pd, struct ib_udata *udata) { return 0; }
static struct ib_mr *get_dma_mr(struct ib_pd *pd, int access) { return ERR_PTR(-EOPNOTSUPP); }

const struct ib_device_ops queue_ops = {
	.alloc_pd = keep_no_pd, .dealloc_pd = keep_no_pd,
	.create_cq = create_cq, .destroy_cq = destroy_cq, .poll_cq = poll_cq, .req_notify_cq = req_notify_cq,
	.create_qp = create_qp, .modify_qp = modify_qp, .destroy_qp = destroy_qp,
	.post_send = post_send, .post_recv = post_recv,
	.create_ah = create_ah, .query_ah = query_ah,
	.get_dma_mr = get_dma_mr,
	INIT_RDMA_OBJ_SIZE(ib_pd, test_pd, pd), INIT_RDMA_OBJ_SIZE(ib_ah, test_ah, ah),
	INIT_RDMA_OBJ_SIZE(ib_cq, test_cq, cq), INIT_RDMA_OBJ_SIZE(ib_qp, test_qp, qp),
};
